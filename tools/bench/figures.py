"""What a benchmark returns, and how it is printed."""

import statistics
from dataclasses import dataclass, field


@dataclass
class Figure:
    """One value for each repetition. A ratio is taken within each repetition, so both sides met the same load."""

    label: str
    unit: str
    values: list[float] = field(default_factory=list)
    baseline: "Figure | None" = None
    target: float | None = None
    """The most that the ratio may be, or with no baseline, the median."""

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    @property
    def ratio(self) -> float:
        assert self.baseline
        return statistics.median(ours / theirs for ours, theirs in zip(self.values, self.baseline.values, strict=True))

    def cells(self) -> list[str]:
        spread = ", ".join(f"{value:.4g}" for value in self.values) if len(self.values) > 1 else ""
        ratio = f"{self.ratio:.2f} x {self.baseline.label}" if self.baseline else ""
        verdict = ""
        if self.target is not None:
            met = (self.ratio if self.baseline else self.median) <= self.target
            verdict = f"{self.target:g} {'x' if self.baseline else self.unit}: {'met' if met else 'MISSED'}"
        return [self.label, f"{self.median:.4g} {self.unit}", spread, ratio, verdict]


def table(figures: list[Figure]) -> str:
    rows = [["", "median", "each", "ratio", "target"], ["---"] * 5, *(figure.cells() for figure in figures)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)
