"""A transaction that a dead run left open on a host is settled: smoke-checked, and then committed or rolled back.

Where the plan changes the same service again, that change's own transaction does so as it begins.
"""

from collections.abc import Mapping
from typing import Any

from ...module_utils._node.transaction import Confirm, Transaction
from .._kube.objects.nodes import Node
from . import Cause, Draft, Host, Level, Phase


def is_open(host: Host, directory: str) -> bool:
    """`directory` is that of an undo log."""
    return bool(_log(host, directory).get("open"))


def open_mark(host: Host, directory: str) -> str:
    """The mark of the transaction that is open in this undo log. It is empty if none is open."""
    return str(_log(host, directory).get("mark", "")) if is_open(host, directory) else ""


def has_log(host: Host, directory: str) -> bool:
    return bool(_log(host, directory))


def _log(host: Host, directory: str) -> Mapping[str, Any]:
    return host.record(f"{directory}/index.json") or {}


def is_unverified(host: Host, node: Node, directory: str) -> bool:
    """Whether the host has committed a change, and the run that made it did not get through its checks from the API."""
    log = _log(host, directory)
    since = (node.unfinished or {}).get("since")
    return bool(since and log.get("existed")) and log.get("mark") == since


def settle(draft: Draft, level: Level, phase: Phase, transaction: Transaction) -> None:
    """`transaction` has nothing to write. It only says how the service is checked and restarted."""
    reason = f"a change that was kept in {transaction.directory} is not proven yet; it is checked, or else rolled back"
    draft.change("open_transaction", level, reason, cause=Cause.INTERRUPTION)
    draft.step(phase, Confirm(transaction))
