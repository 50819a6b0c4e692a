# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from typing import Any

from ..plugin_utils._ansible.action import Action
from ..plugin_utils._ansible.console import Console
from ..plugin_utils._ansible.internals import run_dir
from ..plugin_utils._common import SlotwiseError, bullets
from ..plugin_utils._plan import Goal, Plan
from ..plugin_utils._plan.rendering import plan_text
from ..plugin_utils._run import annotating, approved_plan, planning, publishing, stale_leases
from ..plugin_utils._run.store import RunStore


class ActionModule(Action):
    ARGUMENTS = {  # noqa: RUF012
        "goal": {"type": "str", "choices": [goal.value for goal in Goal], "required": True},
        "after_dry_runs": {"type": "bool", "default": False},
    }

    def perform(self, args: dict[str, Any]) -> dict[str, Any]:
        store, goal, inventory, again = RunStore(run_dir()), Goal(args["goal"]), self.groups, args["after_dry_runs"]
        connection, approved = store.connection.load(), approved_plan.read(store)
        plan, given = planning.with_answers(store) if again else planning.first_plan(store, goal, inventory)
        if not again and planning.ask_hosts(store, plan, given):
            return {}
        if goal is not Goal.BALANCE:
            plan = annotating.annotated(store, plan, given, inventory)
        self._show(plan, connection.options.list_not_compared)
        publishing.write_files(store, plan, given, inventory)
        if approved:
            approved.check_identity(given.cluster)
        if plan.refusals:
            raise SlotwiseError(bullets("Refused, and nothing was changed:", plan_text.refusals(plan)))
        if approved:
            is_later_step = goal is Goal.BALANCE or store.is_stepping.find()
            approved.check(plan, given.cluster, "No more was changed" if is_later_step else "Nothing was changed")
        if connection.options.fail_on_drift and (goal is Goal.PLAN or self.check_mode) and not plan.empty:
            raise SlotwiseError("The cluster differs from the inventory, and slotwise_fail_on_drift is set.")
        if goal not in (Goal.PLAN, Goal.BALANCE) and not self.check_mode:
            nodes, namespace = {host.node for host in plan.hosts.values()}, connection.options.namespace
            stale_leases.remove(connection.client(), namespace, nodes, given.cluster.nodes.values(), Console().say)
        planning.save(store, plan, given, self.check_mode)
        Console().report(store)
        return {}

    def _show(self, plan: Plan, list_not_compared: bool) -> None:
        console, changed = Console(), sum(bool(host.changes or host.later) for host in plan.hosts.values())
        runs = plan.goal is not Goal.PLAN and not self.check_mode and not plan.refusals
        room = console.room_for_plan(changed, len(plan.hosts) - changed, runs)
        text = plan_text.text(plan, self.groups, list_not_compared, room)
        console.plain(text if console.brief else f"\n{text}")
