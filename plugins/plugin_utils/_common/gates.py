"""An operator's gates: commands that must succeed before a host counts as done."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...module_utils._node.redaction import redact
from .values import duration, mapping, sequence, text

GATE_DELAY = 3
_MODULE_START = 20  # A task's time-out also counts Ansible's packing the module, connecting and starting Python.


@dataclass(frozen=True)
class Gate:
    name: str
    command: str
    delegate_to: str | None
    timeout: float


def parse_gates(variable_name: str, value: object) -> tuple[Gate, ...]:
    """A gate with no name is called by its place, as its command may hold a token."""
    gates: list[Gate] = []
    is_one_command = isinstance(value, str) and not value.lstrip().startswith("[")
    entries = [value] if is_one_command else sequence(value)
    for entry in entries:
        given = {"command": entry} if isinstance(entry, str) else mapping(entry)
        if "command" not in given or given.keys() - {"name", "command", "delegate_to", "timeout"}:
            raise ValueError("give each gate a command, and at most a name, a delegate_to and a timeout")
        command = text(given["command"])
        delegate = text(given["delegate_to"]) if given.get("delegate_to") else None
        name = text(given.get("name") or f"{variable_name}[{len(gates)}]")
        gates.append(Gate(name, command, delegate, duration(given.get("timeout", 600))))
    return tuple(gates)


def loop_items(gates: Sequence[Gate], host: str) -> list[dict[str, Any]]:
    """Returns what a task needs to know of each gate. That leaves out the command."""
    return [
        {
            "position": position,
            "name": redact(gate.name),
            "delegate_to": gate.delegate_to or host,
            "limit": math.ceil(gate.timeout) + _MODULE_START,
            "delay": GATE_DELAY,
            "retries": math.ceil(gate.timeout / GATE_DELAY),
        }
        for position, gate in enumerate(gates)
    ]
