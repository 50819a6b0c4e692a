"""The lines that tell an operator what runs, what waits and why. Pure: it is told the time."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from .._common import names, span
from .model import Candidate, Limits, Outcome

REPEAT_AFTER = 30.0


class Progress:
    def __init__(self, candidates: Sequence[Candidate], limits: Limits, forks: int, started: float) -> None:
        self._candidates = {candidate.host: candidate for candidate in candidates}
        self._limits, self._width, self._started = limits, min(limits.window, forks), started
        hints = [candidate.seconds for candidate in candidates if candidate.seconds is not None]
        self._hint = sum(hints) / len(hints) if hints else None
        self._left = Counter(group for candidate in candidates for group in candidate.groups & limits.groups.keys())
        self._running: dict[str, float] = {}
        self._done = self._failed = self._set_aside = 0
        self._worked = 0.0
        self._first_at, self._replaced_at = math.inf, -math.inf
        self._said: dict[tuple[str, bool], tuple[float, float]] = {}
        self.stopping = False

    def admitted(self, host: str, moment: float) -> str:
        self._running[host] = moment
        self._first_at = min(self._first_at, moment)
        waited = f" after {span(moment - self._started)}" if moment - self._started >= 1 else ""
        return f"{host} takes a slot{waited} ({self.counts(moment)})"

    def released(self, host: str, outcome: Outcome, moment: float) -> str:
        took = moment - self._running.pop(host)
        self._left.subtract(self._candidates[host].groups & self._limits.groups.keys())
        if outcome is Outcome.OK:
            self._done, self._worked = self._done + 1, self._worked + took
        else:
            self._failed += 1
        return f"{host} frees its slot: {outcome} after {span(took)} ({self.counts(moment)})"

    def waiting(self, reasons: Sequence[Mapping[str, Any]], patience: float | None, moment: float) -> list[str]:
        """A reason is given when it is new, when the run comes to a standstill over it, and then now and again."""
        lines = []
        for reason in reasons:
            if not self._due((reason["why"], patience is None), moment):
                continue
            count, first = reason["count"], reason["first"]
            who = names(first) if count == len(first) else f"{', '.join(first[:3])} and {count - 3} more"
            line = f"{who} {'is' if count == 1 else 'are'} waiting"
            line += f" ({span(moment - self._started)} so far)" if moment - self._started >= 1 else ""
            line += f": {reason['why']}" + (f" ({reason['detail']})." if reason["detail"] else ".")
            if patience is not None:
                line += f" Giving up in {span(patience)} (rolling_slots_wait_timeout)."
            lines.append(line)
        return lines

    def overdue(self, host: str, moment: float) -> str:
        line = f"{host} starts no new task until its Lease has been renewed."
        return line if self._due((line, False), moment) else ""

    def surging(self, pods: Sequence[str], seconds: float, moment: float) -> str:
        self._replaced_at = max(self._replaced_at, moment + seconds)
        return f"Starting replacements ahead, for {names(pods)}; they take about {span(seconds)}."

    def set_aside(self) -> None:
        self._set_aside += 1

    def estimate(self, moment: float) -> float | None:
        """Seconds left, if hosts go on taking as long as they have."""
        usual = self._worked / self._done if self._done else self._hint
        if usual is None:
            return None
        rest = [max(0.0, usual - (moment - since)) for since in self._running.values()]
        if self.stopping or not self._waiting():
            return max(rest, default=0.0)
        spent = usual * len(rest) - sum(rest)
        in_groups = ((usual * self._left[group] - spent) / most for group, most in self._limits.groups.items())
        alone = max(
            usual, self._replaced_at - moment + usual, (sum(rest) + usual * self._waiting()) / self._width, *in_groups
        )
        if self._done < self._width:
            return alone
        # Other runs, budgets and broken nodes narrow the window, and only the pace so far shows by how much.
        partly = len(rest) / 2
        return max(alone, (moment - self._first_at) / (self._done + partly) * (self._waiting() + partly))

    def _due(self, key: tuple[str, bool], moment: float) -> bool:
        """Each pause is twice the one before."""
        said, pause = self._said.get(key, (-math.inf, REPEAT_AFTER / 2))
        if moment - said < pause:
            return False
        self._said[key] = moment, 2 * pause
        return True

    def _waiting(self) -> int:
        return len(self._candidates) - self._done - self._failed - self._set_aside - len(self._running)

    def counts(self, moment: float) -> str:
        failed = f", {self._failed} failed" if self._failed else ""
        rest = f"{self._waiting()} {'not reached' if self.stopping else 'waiting'}"
        left = self.estimate(moment)
        estimate = f"; about {span(left)} left" if left and left >= 1 else ""
        return f"{self._done} done{failed}, {len(self._running)} running, {rest}{estimate}"
