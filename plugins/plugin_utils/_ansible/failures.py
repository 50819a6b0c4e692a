"""A failed task as plain text: its cause, and then the way out."""

from collections.abc import Mapping
from typing import Any

from .known_secrets import redacted

_AGAIN = "Fix the cause, and run the same command again."
_MOST_LINES = 15  # Of a command's output.


def message(result: Any, unreachable: bool = False) -> str:
    task, data = result._task, result._result
    items = [each for each in data.get("results") or () if isinstance(each, Mapping)]
    failed = [each for each in items if each.get("failed") or each.get("unreachable")] or [data]
    cause = redacted("\n".join(dict.fromkeys(map(_cause, failed))))
    if unreachable:
        return f"{cause}\nCheck that it is up and answers SSH, and run the same command again."
    # Our actions say what has failed and what to do, unless Ansible has cut them off, as it does a gate that hangs.
    says_all = task.action.startswith("slotwise.kube.") and not data.get("timedout")
    if says_all or task.action.rpartition(".")[2] in ("fail", "assert"):
        return cause
    return f"{task.name or task.action}: {cause}\n{_AGAIN}"


def _cause(data: Mapping[str, Any]) -> str:
    said = str(data.get("censored") or data.get("msg") or "").removeprefix("Task failed: ").strip()
    if data.get("url"):
        said += f" ({data.get('response') or 'no answer'}; {data['url']})"
    if data.get("rc"):
        said += f" (status {data['rc']})"
    printed = [line for key in ("stdout", "stderr") for line in str(data.get(key) or "").splitlines()]
    return "\n".join([said, *printed[-_MOST_LINES:]]).strip() or "It failed, and did not say why."


class Once:
    """Many hosts may fail in the same words."""

    def __init__(self) -> None:
        self._first: dict[str, str] = {}

    def __call__(self, host: str, text: str) -> str:
        first = self._first.setdefault(text, host)
        return text if first == host else f"the same as {first}."
