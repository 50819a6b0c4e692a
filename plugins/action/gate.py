# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from contextlib import suppress
from functools import partial
from typing import Any

from ..module_utils._node.gate import RunGate
from ..plugin_utils._ansible.cluster_action import ClusterAction
from ..plugin_utils._ansible.internals import run_dir
from ..plugin_utils._ansible.node_action import NodeAction
from ..plugin_utils._common import Problems, SlotwiseError, span
from ..plugin_utils._common.gates import Gate
from ..plugin_utils._common.node_calls import ask
from ..plugin_utils._kube import unfinished
from ..plugin_utils._plan.verification import operator_checks
from ..plugin_utils._run.store import RunStore
from ..plugin_utils._slots import settings


class ActionModule(NodeAction, ClusterAction):
    ARGUMENTS = {"position": {"type": "int", "required": True}, "uncordoned_node": {"type": "str"}}  # noqa: RUF012

    def perform(self, args: dict[str, Any]) -> dict[str, Any]:
        if self.check_mode:
            return {"skipped": True, "skip_reason": "In check mode.", "passed": True}
        store = RunStore(run_dir())
        is_after_uncordon = bool(args["uncordoned_node"])
        if is_after_uncordon:
            gate = settings.read_host(self.host, self.variable, Problems()).gates[args["position"]]
        else:
            gate = store.observations.load(self.host).host.wanted.gates[args["position"]]

        node = args["uncordoned_node"] or store.plans.load(self.host).node
        answer = ask(self.on_node, RunGate(gate.command, node))
        passed = answer["status"] == 0
        if not is_after_uncordon:
            self._record(store, gate, passed)
        if passed:
            return {"passed": True}

        where = gate.delegate_to or self.host
        lines = [
            f"The gate {gate.name} does not pass: on {where}, its command ends with status {answer['status']}.",
            *(f"  {line}" for line in answer["output"]),
            f"It was tried for {span(gate.timeout)}. {self._what_stays(store, is_after_uncordon)}",
            "Fix the cause, or give the gate a longer timeout, and run the same command again.",
        ]
        return {"passed": False, "failed": True, "msg": "\n".join(lines)}

    def _what_stays(self, store: RunStore, is_after_uncordon: bool) -> str:
        if is_after_uncordon:
            return f"{self.host} is not cordoned again."
        plan = store.plans.load(self.host)
        node = store.cluster.load().nodes.get(plan.node)
        if plan.drain or (node and node.cordon != "none"):
            return f"{self.host} stays cordoned and unfinished."
        return f"{self.host} is not cordoned, but stays unfinished."

    def _record(self, store: RunStore, gate: Gate, passed: bool) -> None:
        """Notes the outcome on the Node, for the next run's plan. An API error must not hide the gate's own."""
        gate_id = operator_checks.id_of(gate, store.cluster.load())
        edit = partial(operator_checks.with_outcome, gate_id=gate_id, passed=passed)
        with suppress(SlotwiseError):
            client = self.slot_guarded_client(store.connection.load().access).patient(0)
            unfinished.amend(client, store.plans.load(self.host).node, edit)
