"""Tells the controller who waits for what, and decides when a run has waited too long. It does no I/O of its own."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from .._common import span
from .held_claims import Clock, Emit
from .model import CLAIMING, Candidate, Claim, Wait
from .scheduler import SlotUsage

_UNTIMED_WAITS = ("paused", "hours", "survey")  # They are meant, or end by themselves.


class WaitReporter:
    def __init__(self, holder: str, timeout: float, clock: Clock, emit: Emit) -> None:
        self._holder = holder
        self._timeout = timeout
        self._clock = clock
        self._emit = emit
        self._report_at = -math.inf
        self._reported: dict[str, Wait] = {}  # By host, the last reason that was reported.
        self._progress_at = clock()
        self._others_at_work: frozenset[tuple[str, str]] = frozenset()  # The claims of other runs, with their steps.

    def admitted(self, host: str) -> None:
        self._reported.pop(host, None)

    def note_progress(self, others: Iterable[Claim]) -> None:
        """Restart the wait timeout if another run has taken or freed a slot, or has moved to another step."""
        admitted = [claim for claim in others if claim.turn is None and claim.step != CLAIMING]
        at_work = frozenset((claim.uid or claim.name, claim.step) for claim in admitted)
        if at_work != self._others_at_work:
            self._others_at_work = at_work
            self._progress_at = self._clock()

    def report(
        self,
        waiting: Mapping[str, Candidate],
        wait_of: Callable[[Candidate], Wait],
        usage: SlotUsage | None,
        *,
        any_running: bool,
        pause: float,
    ) -> str:
        """Say who waits for what, and return the reason to give up if that has lasted too long.

        A report costs a pass over all waiting hosts, so none follows for `pause` seconds.
        """
        moment = self._clock()
        if any_running:
            self._progress_at = moment
        if not waiting or moment < self._report_at:
            return ""
        self._report_at = moment + pause

        hosts: dict[Wait, list[str]] = defaultdict(list)
        changed: dict[Wait, list[str]] = defaultdict(list)
        for host, candidate in waiting.items():
            wait = wait_of(candidate)
            hosts[wait].append(host)
            if self._reported.get(host) != wait:
                changed[wait].append(host)
            self._reported[host] = wait
        if any(wait.kind in _UNTIMED_WAITS for wait in hosts):
            self._progress_at = moment

        waits = [usage.explain(wait, self._holder) if usage else wait for wait in hosts]
        reasons = [
            vars(wait) | {"changed": changed[wait], "first": hosts[wait][:6], "count": len(hosts[wait])}
            for wait in waits
        ]
        patience = self._timeout - (moment - self._progress_at)
        stuck = self._progress_at < moment
        self._emit({"event": "waiting", "reasons": reasons, "patience": patience if stuck else None})
        return self._timed_out(waits) if patience < 0 else ""

    def _timed_out(self, waits: list[Wait]) -> str:
        causes = "; ".join(f"{wait.why} ({wait.detail})" if wait.detail else wait.why for wait in waits[:3])
        return f"nothing has moved for {span(self._timeout)} (rolling_slots_wait_timeout): {causes}"
