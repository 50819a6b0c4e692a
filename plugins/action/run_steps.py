# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from functools import cache, partial
from typing import Any, ClassVar

from ..module_utils._node.protocol import Result
from ..plugin_utils._ansible import soaking
from ..plugin_utils._ansible.cluster_action import ClusterAction
from ..plugin_utils._ansible.console import Console
from ..plugin_utils._ansible.internals import run_dir
from ..plugin_utils._ansible.node_action import NodeAction
from ..plugin_utils._common import HostUnreachable, SlotwiseError
from ..plugin_utils._plan import Api, HostPlan, Level, Phase, Step
from ..plugin_utils._plan.shared import LastChecks
from ..plugin_utils._report.outside_slots import CLUSTER, FAILED, OK
from ..plugin_utils._run.phases import StepRunner
from ..plugin_utils._run.store import API_PATIENCE, RunStore
from ..plugin_utils._slots.deadlines import SlotDeadlines


class ActionModule(NodeAction, ClusterAction):
    ARGUMENTS = {"steps": {"type": "list", "elements": "int", "required": True}, "of_cluster": {"type": "bool"}}  # noqa: RUF012
    _failed: ClassVar[bool] = False
    """Ansible goes on with a loop after an item has failed. All its items run in one process, which ends with them."""

    def perform(self, args: dict[str, Any]) -> dict[str, Any]:
        store = RunStore(run_dir())
        of_cluster = args["of_cluster"]
        plan = store.cluster_plan.load() if of_cluster else store.plans.load(self.host)
        steps = [plan.steps[position] for position in args["steps"]]
        if ActionModule._failed or (self.check_mode and not steps[0].in_check_mode):
            return {"skipped": True, "skip_reason": "In check mode, or after a failure."}

        ActionModule._failed = True  # It stays so if an exception ends this item.
        phase = steps[0].phase
        if phase <= Phase.STAGE:
            self.proxies = store.observations.load(self.host).host.wanted.proxies

        work = CLUSTER if of_cluster else self.host
        store.events.write("began", work=work)
        results = self._run_steps(store, plan, steps)
        errors = [result.error for result in results if result.error]
        ActionModule._failed = bool(errors)

        if errors:
            store.events.write("ended", work=work, outcome=FAILED)
            if phase in (Phase.JOIN, Phase.JOINED):
                errors.append(plan.after_failure(phase))
        elif plan.is_done_after(args["steps"][-1]):
            store.events.write("ended", work=work, outcome=OK)
            if not of_cluster:
                self._announce_end(plan)

        messages = [result.message for result in results if result.message]
        return {
            "changed": any(result.changed for result in results),
            "failed": bool(errors),
            "msg": "\n".join(errors or messages),
            "diff": [result.diff for result in results if result.diff],
        }

    def _run_steps(self, store: RunStore, plan: HostPlan, steps: list[Step]) -> list[Result]:
        """Runs the steps, shows their warnings, and stores the values that later steps need."""

        @cache
        def api() -> Api:
            client = self.slot_guarded_client(store.connection.load().access).patient(API_PATIENCE)
            timeout = store.observations.load(self.host).host.wanted.timeout
            return Api(client, plan.node, timeout, self.on_node)

        # Before the node counts as finished, so that no moment is left in which a killed run would skip its soak.
        rollout = Console.rollout
        is_finishing = steps[0].phase is Phase.FINISH and plan.shared.find(LastChecks) is not None
        if is_finishing and rollout and rollout.soaks_or_has_gates(self.host):
            soaking.mark_node(api().client, rollout, self.host)

        await_slot = partial(SlotDeadlines.wait, self.host)
        runner = StepRunner(plan, api, self.on_node, await_slot, store.values.load(self.host))
        try:
            runner.run(steps)
        except HostUnreachable as error:
            if any(step.always for step in steps):
                raise SlotwiseError(f"{error} Run the same command again when it is back.") from None
            raise
        finally:
            warnings = [f"{self.host}: {warning}" for result in runner.results for warning in result.warnings]
            self.warn(*warnings)

        if runner.values:
            store.guard()
            store.values.save(runner.values, self.host)
        return runner.results

    def _announce_end(self, plan: HostPlan) -> None:
        """Says in brief output that a host without a slot is done."""
        if Console.brief and plan.changes and not plan.needs_slot and not self.check_mode:
            ending = "has joined" if plan.level is Level.JOIN else "is done"
            Console().say(f"{self.host} {ending}.")
