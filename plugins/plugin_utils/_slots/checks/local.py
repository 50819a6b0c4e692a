"""What may hold a host back with no cluster: only the clock. `ClusterChecks` adds the rest."""

import math
import time
from collections.abc import Mapping, Sequence

from ..admission import CheckResults, Checks
from ..model import Candidate, Wait
from ..play_spec import PlaySpec


class LocalChecks(Checks):
    def __init__(self, spec: PlaySpec) -> None:
        self.spec = spec

    def prepare(self) -> None:
        """Get ready to admit the first hosts. This may replace `spec`."""

    @property
    def prepare_further_at(self) -> float:
        """When to call `prepare_further`, between admissions."""
        return math.inf

    def prepare_further(self) -> bool:
        """Get ready to admit more hosts, and return whether the hosts have to be put in order again."""
        return False

    def candidates(self) -> Sequence[Candidate]:
        """Return the hosts that can have a turn, as far as is known."""
        return self.spec.candidates

    def chains(self, candidates: Sequence[Candidate]) -> Mapping[str, float]:
        """Return, by node, the seconds of work that a PodDisruptionBudget forces into single file."""
        return {}

    def in_order(self, candidates: Sequence[Candidate], chains: Mapping[str, float]) -> Sequence[Candidate]:
        """Return the hosts in the given order, but for those that had better come later."""
        return candidates

    def check(self, claimed: set[str], exact: bool) -> CheckResults:
        if self.spec.check_mode:
            return CheckResults()
        schedule = self.spec.settings.hours
        moment = time.time()
        closed = schedule.closed(moment)
        wait = Wait("hours", closed) if closed else None
        return CheckResults(hold=lambda _groups: wait, stop=schedule.over(moment))

    def admitted(self, host: str) -> None:
        pass

    def released(self, host: str, outcome: str) -> None:
        pass

    def close(self) -> None:
        pass
