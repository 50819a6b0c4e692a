"""The errors that libraries raise. Only an entry point turns one into a failed task."""

from collections.abc import Iterable

from ...module_utils._node.redaction import redact

MOST_PROBLEMS_SHOWN = 20
LONGEST_PROBLEM = 600


class SlotwiseError(Exception):
    """Something that the operator can act on. The message names the object, the cause and the way out."""


class InputError(SlotwiseError):
    """One or more variables are wrong or ambiguous."""

    def __init__(self, problems: str | Iterable[str]) -> None:
        if isinstance(problems, str):
            problems = [problems]
        self.problems = tuple(dict.fromkeys(map(shorten, problems)))

        shown = list(self.problems[:MOST_PROBLEMS_SHOWN])
        if hidden := len(self.problems) - len(shown):
            shown.append(f"And {hidden:,} more. Fix these and run again to see the rest.")
        super().__init__(shown[0] if len(shown) == 1 else bullets("Bad input:", shown))


class TemplateError(InputError):
    """A variable cannot be templated."""


class HostUnreachable(SlotwiseError):
    """Ansible could not connect to the host, or lost the connection."""


class NodeFailure(SlotwiseError):
    """One of our modules failed on a host."""


class LimitError(SlotwiseError, ValueError):
    """A value is too large to read, or to quote. Whoever knows the variable's name reports it with `naming`."""

    def __init__(self, found: str) -> None:
        self.found = found
        super().__init__(self.naming("A value"))

    def naming(self, name: str) -> str:
        return f"{name} is too large: {self.found}."


def shorten(problem: str) -> str:
    """Redacts a message, and cuts the middle out of a long one: it starts with the variable and ends with the fix."""
    problem = redact(problem)
    if len(problem) <= LONGEST_PROBLEM:
        return problem
    half = LONGEST_PROBLEM // 2 - 3
    return f"{problem[:half]} ... {problem[-half:]}"


def bullets(heading: str, lines: Iterable[str]) -> str:
    return "\n".join([heading, *(f"  - {line}" for line in lines)])
