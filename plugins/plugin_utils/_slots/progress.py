"""The lines that tell an operator what runs, what waits and why. Pure: it is told the time."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from .._common import names, span
from .model import Candidate, Limits, Outcome

REPEAT_AFTER = 30.0


class Progress:
    def __init__(self, candidates: Sequence[Candidate], limits: Limits, forks: int, started: float) -> None:
        self._candidates = {candidate.host: candidate for candidate in candidates}
        self._limits = limits
        self._width = min(limits.window, forks)  # How many hosts can be in progress at once.
        self._started = started
        hints = [each.seconds for each in candidates if each.seconds is not None and not each.is_remembered]
        self._mean_hint = sum(hints) / len(hints) if hints else None
        self._left_in_group = Counter(group for candidate in candidates for group in self._limited_groups(candidate))

        self._running: dict[str, float] = {}  # By host, when it was admitted.
        self._done = 0
        self._failed = 0
        self._set_aside = 0
        self._seconds_of_done = 0.0
        self._first_admitted_at = math.inf
        self._surges_ready_at = -math.inf
        self._repeats: dict[tuple[str, bool], tuple[float, float]] = {}  # When a text was given, and the pause after.
        self.stopping = False

    def admitted(self, host: str, moment: float) -> str:
        self._running[host] = moment
        self._first_admitted_at = min(self._first_admitted_at, moment)
        waited = moment - self._started
        after = f" after {span(waited)}" if waited >= 1 else ""
        return f"{host} takes a slot{after} ({self.counts(moment)})"

    def released(self, host: str, outcome: Outcome, moment: float) -> str:
        took = moment - self._running.pop(host)
        self._left_in_group.subtract(self._limited_groups(self._candidates[host]))
        if outcome is Outcome.OK:
            self._done += 1
            self._seconds_of_done += took
        else:
            self._failed += 1
        return f"{host} frees its slot: {outcome} after {span(took)} ({self.counts(moment)})"

    def waiting(self, reasons: Sequence[Mapping[str, Any]], patience: float | None, moment: float) -> list[str]:
        """Return a line for each reason that is due.

        A reason is given when it is new, when the run comes to a standstill over it, and then now and again.
        `patience` is the seconds until the run gives up, and None unless it is at a standstill.
        """
        standstill = patience is not None
        due = [reason for reason in reasons if self._due(reason["why"], moment, standstill=standstill)]
        return [self._waiting_line(reason, patience, moment) for reason in due]

    def overdue(self, host: str, moment: float) -> str:
        line = f"{host} starts no new task until its Lease has been renewed."
        return line if self._due(line, moment, standstill=True) else ""

    def surging(self, pods: Sequence[str], seconds: float, moment: float) -> str:
        self._surges_ready_at = max(self._surges_ready_at, moment + seconds)
        return f"Starting replacements ahead, for {names(pods)}; they take about {span(seconds)}."

    def set_aside(self) -> None:
        self._set_aside += 1

    def counts(self, moment: float) -> str:
        line = f"{self._done} done"
        if self._failed:
            line += f", {self._failed} failed"
        unstarted = "not reached" if self.stopping else "waiting"
        line += f", {len(self._running)} running, {self._waiting_count()} {unstarted}"
        seconds_left = self.estimate(moment)
        if seconds_left and seconds_left >= 1:
            line += f"; about {span(seconds_left)} left"
        return line

    def estimate(self, moment: float) -> float | None:
        """Return the seconds left if hosts go on taking as long as they have, or None with nothing to go by."""
        usual = self._seconds_of_done / self._done if self._done else self._mean_hint
        if usual is None:
            return None
        remaining = [max(0.0, usual - (moment - since)) for since in self._running.values()]
        waiting = self._waiting_count()
        if self.stopping or not waiting:
            return max(remaining, default=0.0)

        spent = usual * len(remaining) - sum(remaining)
        after_surges = self._surges_ready_at - moment + usual
        by_window = (sum(remaining) + usual * waiting) / self._width
        by_groups = [
            (usual * self._left_in_group[group] - spent) / limit for group, limit in self._limits.groups.items()
        ]
        unhindered = max(usual, after_surges, by_window, *by_groups)
        if self._done < self._width:
            return unhindered

        # Other runs, budgets and broken nodes narrow the window, and only the pace so far shows by how much.
        half_of_running = len(remaining) / 2
        seconds_per_host = (moment - self._first_admitted_at) / (self._done + half_of_running)
        return max(unhindered, seconds_per_host * (waiting + half_of_running))

    def _waiting_line(self, reason: Mapping[str, Any], patience: float | None, moment: float) -> str:
        count = reason["count"]
        first_hosts = reason["first"]
        who = names(first_hosts) if count == len(first_hosts) else f"{', '.join(first_hosts[:3])} and {count - 3} more"
        verb = "is" if count == 1 else "are"
        waited = moment - self._started
        so_far = f" ({span(waited)} so far)" if waited >= 1 else ""
        detail = f" ({reason['detail']})" if reason["detail"] else ""

        line = f"{who} {verb} waiting{so_far}: {reason['why']}{detail}."
        if patience is not None:
            line += f" Giving up in {span(patience)} (rolling_slots_wait_timeout)."
        return line

    def _due(self, text: str, moment: float, *, standstill: bool) -> bool:
        """Whether to give `text` now; if so, it counts as given. Each pause is twice as long as the one before."""
        given_at, pause = self._repeats.get((text, standstill), (-math.inf, REPEAT_AFTER / 2))
        if moment - given_at < pause:
            return False
        self._repeats[text, standstill] = (moment, 2 * pause)
        return True

    def _limited_groups(self, candidate: Candidate) -> Collection[str]:
        return candidate.groups & self._limits.groups.keys()

    def _waiting_count(self) -> int:
        return len(self._candidates) - self._done - self._failed - self._set_aside - len(self._running)
