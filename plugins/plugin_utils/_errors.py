"""The errors that libraries raise. Only an entry point turns one into a failed task."""

from __future__ import annotations

from collections.abc import Iterable


class SlotwiseError(Exception):
    """Something that the operator can act on. The message names the object, the cause and the way out."""


class InputError(SlotwiseError):
    """One or more variables are wrong or ambiguous."""

    def __init__(self, problems: str | Iterable[str]) -> None:
        self.problems = (problems,) if isinstance(problems, str) else tuple(dict.fromkeys(problems))
        super().__init__(self.problems[0] if len(self.problems) == 1 else bullets("Bad input:", self.problems))


def bullets(heading: str, lines: Iterable[str]) -> str:
    return "\n".join([heading, *(f"  - {line}" for line in lines)])
