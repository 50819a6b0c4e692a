"""The report as one HTML page: no script, and nothing fetched."""

from dataclasses import dataclass, replace
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from .._common import names, span
from .timeline import WAITING, WORKING, Play, Report, Row, Span

# By the class that colours them.
LEGEND = {
    "queued": "waiting for a slot",
    "budget": "waiting for a PodDisruptionBudget",
    "held": "paused or held",
    "draining": "draining",
    "applying": "applying",
    "verifying": "verifying",
    WORKING: "other work",
}
_WAITS = {"budget": "budget", "paused": "held", "hours": "held", "gate": "held", "api": "held"}
_TICKS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400)
_DENSE_FROM = 40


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
    """One play, in percent of its length."""

    def __init__(self, play: Play) -> None:
        self.play = play
        self.dense = len(play.hosts) >= _DENSE_FROM
        self._length = max(play.end - play.start, 0.001)
        self.ceiling = max(1, min(play.window, len(play.hosts)), *(running for _moment, running in play.slot_use))

    def bars(self, row: Row) -> list[Bar]:
        merged: list[Span] = []
        for each in row.spans:
            if merged and each.step == merged[-1].step == WAITING and _look(each) == _look(merged[-1]):
                merged[-1] = replace(each, start=merged[-1].start)
            else:
                merged.append(each)
        return [
            Bar(
                _look(each),
                self._percent(each.start),
                round(self._percent(each.end) - self._percent(each.start), 3),
                f"{row.host}: {each.step} {span(each.end - each.start)}{f', {each.why}' if each.why else ''}",
            )
            for each in merged
        ]

    def ticks(self) -> list[tuple[float, str]]:
        step = next((tick for tick in _TICKS if self._length / tick <= 8), _TICKS[-1])
        offsets = [offset for offset in range(0, int(self._length) + 1, step) if offset <= 0.96 * self._length]
        return [(self._percent(self.play.start + offset), span(offset)) for offset in offsets]

    def slot_path(self) -> str:
        steps = (f"H{self._percent(moment)}V{self.ceiling - running}" for moment, running in self.play.slot_use)
        return f"M0 {self.ceiling}{''.join(steps)}H100V{self.ceiling}Z"

    def overview(self) -> dict[str, str]:
        """All rows at once, one unit high each: an SVG path for each look."""
        paths: dict[str, list[str]] = {}
        for number, row in enumerate(self.play.hosts):
            for piece in self.bars(row):
                paths.setdefault(piece.look, []).append(f"M{piece.left} {number}h{piece.width}v1H{piece.left}z")
        return {look: "".join(parts) for look, parts in paths.items()}

    def legend(self) -> dict[str, str]:
        shown = {piece.look for row in self.play.hosts for piece in self.bars(row) if piece.width >= 0.1}
        return {look: label for look, label in LEGEND.items() if look in shown}

    def _percent(self, moment: float) -> float:
        return round(100 * (moment - self.play.start) / self._length, 3)


def render(run: Report) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"span": span, "names": names}
    template = environment.from_string(Path(__file__).with_name("page.html.j2").read_text(encoding="utf-8"))
    untouched = [host for host, wanted in run.plan.items() if not wanted["actions"]]
    return template.render(run=run, charts=map(Chart, run.plays), changes=_changes(run), untouched=untouched)


def _look(each: Span) -> str:
    if each.step == WAITING:
        return _WAITS.get(each.kind, "queued")
    return each.step if each.step in ("draining", "applying", "verifying") else WORKING


def _changes(run: Report) -> dict[ChangeRow, list[str]]:
    """Hosts with the same plan and the same outcome share a line."""
    outcomes = run.outcomes
    changes: dict[ChangeRow, list[str]] = {}
    for host, wanted in run.plan.items():
        if reasons := tuple(action["reason"] for action in wanted["actions"]):
            changes.setdefault(ChangeRow(wanted["level"], reasons, outcomes.get(host, "")), []).append(host)
    return changes
