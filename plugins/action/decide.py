# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from typing import Any

from ..plugin_utils._ansible.action import Action
from ..plugin_utils._ansible.console import Console
from ..plugin_utils._ansible.internals import run_dir
from ..plugin_utils._common import SlotwiseError, bullets
from ..plugin_utils._plan import Goal, render
from ..plugin_utils._run import planning, stale_leases
from ..plugin_utils._run.store import RunStore


class ActionModule(Action):
    ARGUMENTS = {  # noqa: RUF012
        "goal": {"type": "str", "choices": [goal.value for goal in Goal], "required": True},
        "after_dry_runs": {"type": "bool", "default": False},
    }

    def perform(self, args: dict[str, Any]) -> dict[str, Any]:
        store, goal, inventory, again = RunStore(run_dir()), Goal(args["goal"]), self.groups, args["after_dry_runs"]
        plan, given = planning.with_answers(store) if again else planning.first_plan(store, goal, inventory)
        if not again and planning.ask_hosts(store, plan, given):
            return {}
        if goal is not Goal.BALANCE:
            plan = planning.annotated(store, plan)
        planning.publish(store, plan, given, inventory, Console().plain)
        connection = store.connection.load()
        if plan.refusals:
            raise SlotwiseError(bullets("Refused, and nothing was changed:", render.refusals(plan)))
        if connection.options.fail_on_drift and (goal is Goal.PLAN or self.check_mode) and not plan.empty:
            raise SlotwiseError("The cluster differs from the inventory, and slotwise_fail_on_drift is set.")
        if goal not in (Goal.PLAN, Goal.BALANCE) and not self.check_mode:
            nodes, namespace = {host.node for host in plan.hosts.values()}, connection.options.namespace
            stale_leases.remove(connection.client(), namespace, nodes, given.cluster.nodes.values(), Console().say)
        planning.save(store, plan, given, self.check_mode)
        return {}
