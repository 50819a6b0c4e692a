"""What a service or a static pod has complained of."""

from __future__ import annotations

import glob
import re
from typing import Iterable

from ..redaction import redact
from . import files

_MOST_LINES = 12
_COMPLAINT = re.compile(
    r'[EF]\d{4} |[Ee]rror|panic|containerd: |.*\blevel"?[=:]"?(?:error|fatal|panic)|.*failed to load'
)


def complaints(lines: list[str]) -> list[str]:
    """Returns the last errors among the lines, or the last lines if there are no errors."""
    errors = [line for line in lines if _COMPLAINT.match(line)]
    shown = errors or lines
    return [redact(line)[:400] for line in shown[-_MOST_LINES:]]


def of_component(name: str) -> set[str]:
    """The log files of a component of the control plane: one for each start."""
    return set(glob.glob(f"/var/log/pods/kube-system_{name}-*/{name}/*.log"))


def quoted(name: str, logs: Iterable[str]) -> list[str]:
    """Returns the complaints in a container's log files under a heading, each complaint once."""
    lines = []
    for text in files.read_all(sorted(logs)).values():
        # Each line of a container's log starts with a time, a stream and a tag.
        lines += [line.split(" ", 3)[-1] for line in text.splitlines()]
    if not lines:
        return []

    by_message = {re.sub(r"^[EF]\d{4} \S+", "", line): line for line in complaints(lines)}
    return [f"From the log of {name}:", *(f"  {line}" for line in by_message.values())]
