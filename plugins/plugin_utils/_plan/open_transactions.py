"""A transaction that a dead run left open on a host is settled: smoke-checked, and then committed or rolled back.

Where the plan changes the same service again, that change's own transaction does so as it begins.
"""

from ...module_utils._node.transaction import Confirm, Transaction
from .._kube.objects.nodes import Node
from . import Cause, Draft, Host, Level, Phase


def is_open(host: Host, directory: str) -> bool:
    """`directory` is that of an undo log."""
    return bool((host.record(f"{directory}/index.json") or {}).get("open"))


def is_unverified(host: Host, node: Node, directory: str) -> bool:
    """Whether the host has committed a change, and the run that made it did not get through its checks from the API."""
    log = host.record(f"{directory}/index.json") or {}
    since = (node.unfinished or {}).get("since")
    return bool(since and log.get("existed")) and log.get("mark") == since


def settle(draft: Draft, level: Level, phase: Phase, transaction: Transaction) -> None:
    """`transaction` has nothing to write. It only says how the service is checked and restarted."""
    reason = f"a change that was kept in {transaction.directory} is not proven yet; it is checked, or else rolled back"
    draft.change("open_transaction", level, reason, cause=Cause.INTERRUPTION)
    draft.step(phase, Confirm(transaction))
