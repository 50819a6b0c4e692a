"""The operator's gates and last task files, as an unfinished Node's record remembers them.

A later run may be given others, such as when a gate came with -e. Its plan then says which it does not repeat.
"""

import os
from collections.abc import Mapping
from typing import Any

from ..._common import redact
from ..._common.gates import Gate
from ..._kube.objects.nodes import Node
from .. import Cluster, Draft, Host, Level, binding
from ..inventory.wanted import Wanted

CHECKS = "checks"  # In the record: by its id, the name of each check that was asked for.
FAILED = "failed_check"  # The id of the gate that failed last, until it passes.


def id_of(gate: Gate, cluster: Cluster) -> str:
    """Returns a keyed digest of the gate's command, which may hold a token."""
    return binding.digest(gate.command, cluster.config_uid)


def asked_for(wanted: Wanted, cluster: Cluster) -> dict[str, str]:
    """The name of each check, by its id."""
    checks = {id_of(gate, cluster): f"the gate {redact(gate.name)}" for gate in wanted.gates}
    for name in map(os.path.basename, (*wanted.after, *wanted.hooks)):
        checks[binding.digest(name, cluster.config_uid)] = f"the task file {redact(name)}"
    return checks


def to_record(host: Host, node: Node, cluster: Cluster) -> dict[str, str]:
    """Earlier runs' checks stay in the record until the node is finished."""
    return {**_recorded(node), **asked_for(host.wanted, cluster)}


def with_outcome(record: Mapping[str, Any], gate_id: str, *, passed: bool) -> dict[str, Any]:
    if not passed:
        return {**record, FAILED: gate_id}
    return {key: value for key, value in record.items() if (key, value) != (FAILED, gate_id)}


def announce(host: Host, node: Node, cluster: Cluster, draft: Draft) -> None:
    """Names the check that failed, and each check of an earlier run that this run does not repeat."""
    now = asked_for(host.wanted, cluster)
    failed = (node.unfinished or {}).get(FAILED)
    for key, name in _recorded(node).items():
        past = "failed in an earlier run" if key == failed else "was part of the run that left it unfinished"
        if key in now:
            if key == failed:
                draft.note(f"{name} {past}, and is repeated")
        elif name in now.values():
            reason = f"{name} {past}, and is no longer asked for: the gate of that name now has another command"
            draft.change("unfinished", Level.RESTART, reason)
        else:
            reason = f"{name} {past}, and is no longer asked for: the node is finished without it"
            draft.change("unfinished", Level.RESTART, reason)


def _recorded(node: Node) -> Mapping[str, Any]:
    return (node.unfinished or {}).get(CHECKS) or {}
