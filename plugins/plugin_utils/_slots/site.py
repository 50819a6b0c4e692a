"""Where a play runs, as the helper process sees it. This one has no cluster; `cluster.Cluster` has."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence

from .engine import Surroundings, Survey
from .job import Job
from .model import Candidate, Wait


class Site(Surroundings):
    def __init__(self, job: Job) -> None:
        self.job = job

    def prepare(self) -> Sequence[Candidate]:
        """Get ready to admit. Returns the hosts that can have a turn, and may replace `job`."""
        return self.job.candidates

    def chains(self, candidates: Sequence[Candidate]) -> Mapping[str, float]:
        return {}

    def survey(self, claimed: set[str], exact: bool) -> Survey:
        if self.job.check_mode:
            return Survey()
        hours, moment = self.job.settings.hours, time.time()
        closed = hours.closed(moment)
        wait = Wait("hours", closed) if closed else None
        return Survey(hold=lambda _groups: wait, stop=hours.over(moment))

    def admitted(self, host: str) -> None:
        pass

    def released(self, host: str, outcome: str) -> None:
        pass

    def close(self) -> None:
        pass
