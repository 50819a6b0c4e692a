"""A failed task as plain text: its cause, and then the way out."""

from collections.abc import Mapping
from typing import Any

from .known_secrets import redacted

_AGAIN = "Fix the cause, and run the same command again."
_MOST_LINES = 15  # Of a command's output.


def message(result: Any, unreachable: bool = False) -> str:
    task = result._task
    data = result._result
    items = [item for item in data.get("results") or () if isinstance(item, Mapping)]
    failed_items = [item for item in items if item.get("failed") or item.get("unreachable")]
    distinct_causes = dict.fromkeys(map(_cause, failed_items or [data]))
    cause = redacted("\n".join(distinct_causes))

    if unreachable:
        return f"{cause}\nCheck that it is up and answers SSH, and run the same command again."
    # Our actions say what has failed and what to do, unless Ansible has cut them off, as it does a gate that hangs.
    says_all = task.action.startswith("slotwise.kube.") and not data.get("timedout")
    if says_all or task.action.rpartition(".")[2] in ("fail", "assert"):
        return cause
    return f"{task.name or task.action}: {cause}\n{_AGAIN}"


def _cause(data: Mapping[str, Any]) -> str:
    headline = str(data.get("censored") or data.get("msg") or "")
    headline = headline.removeprefix("Task failed: ").strip()
    if data.get("url"):
        headline += f" ({data.get('response') or 'no answer'}; {data['url']})"
    if data.get("rc"):
        headline += f" (status {data['rc']})"

    output = str(data.get("stdout") or "").splitlines()
    output += str(data.get("stderr") or "").splitlines()
    cause = "\n".join([headline, *output[-_MOST_LINES:]]).strip()
    return cause or "It failed, and did not say why."


class Repeats:
    """Remembers the errors that were shown, since many hosts may fail in the same words."""

    def __init__(self) -> None:
        self._first_host: dict[str, str] = {}  # By the error's text.

    def abridge(self, host: str, text: str) -> str:
        """Returns the text, or a reference to the host that had the same error first."""
        first_host = self._first_host.setdefault(text, host)
        return text if first_host == host else f"the same as {first_host}."


def failed_hosts(stats: Any) -> list[str]:
    return [host for host in stats.processed if stats.failures.get(host) or stats.dark.get(host)]
