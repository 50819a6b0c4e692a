# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from functools import cache, partial
from typing import Any, ClassVar

from ..plugin_utils._ansible.cluster_action import ClusterAction
from ..plugin_utils._ansible.console import Console
from ..plugin_utils._ansible.internals import run_dir
from ..plugin_utils._ansible.node_action import NodeAction
from ..plugin_utils._common import HostUnreachable, SlotwiseError
from ..plugin_utils._plan import Api, Level, Phase, ShowDiff
from ..plugin_utils._plan.membership.join_tasks import FailUnreachable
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
        plan = store.cluster_plan.load() if args["of_cluster"] else store.plans.load(self.host)
        steps = [plan.steps[position] for position in args["steps"]]
        if ActionModule._failed or (self.check_mode and not isinstance(steps[0].task, ShowDiff | FailUnreachable)):
            return {"skipped": True, "skip_reason": "In check mode, or after a failure."}
        ActionModule._failed = True
        if steps[0].phase <= Phase.STAGE:
            self.proxies = store.observations.load(self.host).host.wanted.proxies

        @cache
        def api() -> Api:
            client = self.slot_guarded_client(store.connection.load().access).patient(API_PATIENCE)
            return Api(client, plan.node, store.observations.load(self.host).host.wanted.timeout, self.on_node)

        work = CLUSTER if args["of_cluster"] else self.host
        store.events.write("began", work=work)
        await_slot = partial(SlotDeadlines.wait, self.host)
        runner = StepRunner(plan, api, self.on_node, await_slot, store.values.load(self.host))
        try:
            runner.run(steps)
        except HostUnreachable as error:
            if any(step.always for step in steps):
                raise SlotwiseError(f"{error} Run the same command again when it is back.") from None
            raise
        finally:
            self.warn(*(f"{self.host}: {warning}" for result in runner.results for warning in result.warnings))
        if runner.values:
            store.guard()
            store.values.save(runner.values, self.host)
        errors = [result.error for result in runner.results if result.error]
        ActionModule._failed = bool(errors)
        if errors or args["steps"][-1] == plan.last_step:
            store.events.write("ended", work=work, outcome=FAILED if errors else OK)
            if Console.brief and not (errors or plan.needs_slot or args["of_cluster"] or self.check_mode):
                Console().say(f"{self.host} {'has joined' if plan.level is Level.JOIN else 'is done'}.")
        if errors and steps[0].phase in (Phase.JOIN, Phase.JOINED):
            errors.append(plan.after_failure(steps[0].phase))
        return {
            "changed": any(result.changed for result in runner.results),
            "failed": bool(errors),
            "msg": "\n".join(errors or [result.message for result in runner.results if result.message]),
            "diff": [result.diff for result in runner.results if result.diff],
        }
