"""The report as one HTML page: no script, and nothing fetched."""

from dataclasses import dataclass, replace
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from .._common import names, span
from .timeline import WAITING, WORKING, Play, Report, Row, Span

# What each look means. A look is the CSS class that colours a bar.
LEGEND = {
    "queued": "waiting for a slot",
    "budget": "waiting for a PodDisruptionBudget",
    "held": "paused or held",
    "draining": "draining",
    "applying": "applying",
    "verifying": "verifying",
    WORKING: "other work",
}
_LOOK_OF_WAIT = {"budget": "budget", "paused": "held", "hours": "held", "gate": "held", "api": "held"}
_TICK_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400)
_DENSE_FROM_HOSTS = 40


@dataclass(frozen=True)
class Bar:
    look: str
    left: float
    width: float
    title: str


@dataclass(frozen=True)
class ChangeRow:
    level: str
    reasons: tuple[str, ...]
    outcome: str


class Chart:
    """The timeline of one play, with all positions in percent of the play's length."""

    def __init__(self, play: Play) -> None:
        self.play = play
        self.dense = len(play.hosts) >= _DENSE_FROM_HOSTS
        self._length = max(play.end - play.start, 0.001)
        usable_slots = min(play.window, len(play.hosts))
        self.ceiling = max(1, usable_slots, play.peak_slots)

    def bars(self, row: Row) -> list[Bar]:
        return [self._bar(row.host, period) for period in _merge_waits(row.spans)]

    def _bar(self, host: str, period: Span) -> Bar:
        left = self._percent(period.start)
        width = round(self._percent(period.end) - left, 3)
        title = f"{host}: {period.step} {span(period.seconds)}"
        if period.why:
            title += f", {period.why}"
        return Bar(_look(period), left, width, title)

    def ticks(self) -> list[tuple[float, str]]:
        """Return the position and the label of each mark on the time axis."""
        step = next((tick for tick in _TICK_SECONDS if self._length / tick <= 8), _TICK_SECONDS[-1])
        offsets = [offset for offset in range(0, int(self._length) + 1, step) if offset <= 0.96 * self._length]
        return [(self._percent(self.play.start + offset), span(offset)) for offset in offsets]

    def slot_path(self) -> str:
        """Return the SVG path that shows how many slots were in use over time."""
        steps = (f"H{self._percent(moment)}V{self.ceiling - running}" for moment, running in self.play.slot_use)
        return f"M0 {self.ceiling}{''.join(steps)}H100V{self.ceiling}Z"

    def overview(self) -> dict[str, str]:
        """Return an SVG path for each look, which together draw all rows, each one unit high."""
        paths: dict[str, list[str]] = {}
        for number, row in enumerate(self.play.hosts):
            for drawn in self.bars(row):
                paths.setdefault(drawn.look, []).append(f"M{drawn.left} {number}h{drawn.width}v1H{drawn.left}z")
        return {look: "".join(parts) for look, parts in paths.items()}

    def legend(self) -> dict[str, str]:
        shown = {drawn.look for row in self.play.hosts for drawn in self.bars(row) if drawn.width >= 0.1}
        return {look: label for look, label in LEGEND.items() if look in shown}

    def _percent(self, moment: float) -> float:
        return round(100 * (moment - self.play.start) / self._length, 3)


def render(run: Report) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"span": span, "names": names}
    template = environment.from_string(Path(__file__).with_name("page.html.j2").read_text(encoding="utf-8"))
    untouched = [host for host, host_plan in run.plan.items() if not host_plan["actions"]]
    return template.render(run=run, charts=map(Chart, run.plays), changes=_changes(run), untouched=untouched)


def _merge_waits(spans: list[Span]) -> list[Span]:
    """Join the waits that follow each other and look the same. The last one gives the reason."""
    merged: list[Span] = []
    for period in spans:
        previous = merged[-1] if merged else None
        if previous and period.step == previous.step == WAITING and _look(period) == _look(previous):
            merged[-1] = replace(period, start=previous.start)
        else:
            merged.append(period)
    return merged


def _look(period: Span) -> str:
    if period.step == WAITING:
        return _LOOK_OF_WAIT.get(period.kind, "queued")
    return period.step if period.step in ("draining", "applying", "verifying") else WORKING


def _changes(run: Report) -> dict[ChangeRow, list[str]]:
    """Return the hosts of each row in the table of changes. Hosts with the same plan and outcome share a row."""
    outcomes = run.outcomes
    changes: dict[ChangeRow, list[str]] = {}
    for host, host_plan in run.plan.items():
        reasons = tuple(action["reason"] for action in host_plan["actions"])
        if reasons:
            row = ChangeRow(host_plan["level"], reasons, outcomes.get(host, ""))
            changes.setdefault(row, []).append(host)
    return changes
