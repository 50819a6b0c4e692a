"""A plan as Markdown, for a pull request. All that comes from the cluster or the inventory stands in code blocks."""

import re
from collections.abc import Sequence
from dataclasses import replace

from .. import approval
from .outline import Outline, Tone, refusals


def markdown(outline: Outline) -> str:
    outline = replace(outline, in_full=True, lists_ignored=True)
    ca_keys = ", ".join(approval.identity(outline.given.cluster)) or "unknown"
    parts = ["## Plan", _block([outline.opening(), f"Its CA has the key {ca_keys}."])]
    if refused := refusals(outline.plan, len(outline.plan.hosts) + 1):
        parts += ["### Refused", _block(refused)]

    heading = ""
    for title, lines, tone in outline.sections():
        previous = heading
        heading = "Changes" if tone is Tone.CHANGE else title
        if heading != previous:
            parts.append(f"### {heading}")
        # The title of a change's section has hosts' names.
        parts.append(_block([f"{title}:", *(f"  {line}" for line in lines)] if tone is Tone.CHANGE else lines))

    header, *rows = outline.table()
    table = [
        [cell.capitalize() for cell in header],
        ["---"] * len(header),
        *([_code(row[0]), *row[1:]] for row in rows),
    ]
    parts += ["### Total", "\n".join(f"| {' | '.join(row)} |" for row in table), _block([outline.total()])]
    return "\n\n".join(parts) + "\n"


def _block(lines: Sequence[str]) -> str:
    body = "\n".join(lines)
    longest_backticks = max(map(len, re.findall("`+", body)), default=0)
    fence = "`" * max(3, longest_backticks + 1)
    return f"{fence}text\n{body}\n{fence}"


def _code(name: str) -> str:
    return f"`{re.sub(r'[`|]', '?', ' '.join(name.split()))}`"
