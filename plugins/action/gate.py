# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from typing import Any

from ..module_utils._node.gate import RunGate
from ..plugin_utils._ansible.internals import run_dir
from ..plugin_utils._ansible.node_action import NodeAction
from ..plugin_utils._common.node_calls import ask
from ..plugin_utils._run.store import RunStore


class ActionModule(NodeAction):
    ARGUMENTS = {"position": {"type": "int", "required": True}}  # noqa: RUF012

    def perform(self, args: dict[str, Any]) -> dict[str, Any]:
        if self.check_mode:
            return {"skipped": True, "skip_reason": "In check mode.", "passed": True}
        store = RunStore(run_dir())
        gate = store.observations.load(self.host).host.wanted.gates[args["position"]]
        answer = ask(self.on_node, RunGate(gate.command, store.plans.load(self.host).node))
        if answer["status"] == 0:
            return {"passed": True}
        lines = [
            f"The gate {gate.name} does not pass: on {gate.delegate_to or self.host}, "
            f"its command ends with status {answer['status']}.",
            *(f"  {line}" for line in answer["output"]),
            "Fix the cause, or give the gate a longer timeout, and run the same command again.",
        ]
        return {"passed": False, "failed": True, "msg": "\n".join(lines)}
