"""A plan as a person reads it in a terminal or a log."""

import textwrap
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ..._common import redact
from .outline import Outline, Tone


class Paragraph(NamedTuple):
    text: str
    tone: Tone = Tone.PLAIN


def paragraphs(outline: Outline, width: int | None = None, hide: Callable[[str], str] = redact) -> list[Paragraph]:
    """Returns the plan. With no `width` a change stays on one line, for whoever searches a log.

    Secrets are hidden first, as one that is spread over two lines would not be recognised.
    """

    def laid_out(lines: Iterable[str], indent: str = "") -> str:
        return "\n".join(_wrapped(hide(line), indent, width) for line in lines)

    plan = outline.plan
    parts = [Paragraph(laid_out([outline.opening()]))]
    for title, lines, tone in outline.sections():
        parts.append(Paragraph(f"{laid_out([f'{title}:'])}\n{laid_out(lines, '  ')}", tone))

    rows = outline.table()
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    parts.append(Paragraph("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)))
    tone = {"up_to_date": Tone.GOOD, "drift": Tone.CHANGE}.get(plan.result, Tone.WARNING)
    return [*parts, Paragraph(laid_out([outline.total()]), tone)]


def _wrapped(line: str, indent: str, width: int | None) -> str:
    if width is None:
        return f"{indent}{line}"
    # A flag or a path that is split could not be searched for.
    return textwrap.fill(
        line,
        width,
        initial_indent=indent,
        subsequent_indent=f"{indent}    ",
        break_long_words=False,
        break_on_hyphens=False,
    )
