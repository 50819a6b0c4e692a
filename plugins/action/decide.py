# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

import gc
from typing import Any

from ..plugin_utils._ansible.action import Action
from ..plugin_utils._ansible.console import Console
from ..plugin_utils._ansible.internals import run_dir
from ..plugin_utils._plan import Goal, Plan, PlanInput
from ..plugin_utils._run import annotating, planning, presenting, stale_leases
from ..plugin_utils._run.recovery import rejoining, restoring, starting
from ..plugin_utils._run.store import RunStore


class ActionModule(Action):
    ARGUMENTS = {  # noqa: RUF012
        "goal": {"type": "str", "choices": [goal.value for goal in Goal], "required": True},
        "after_dry_runs": {"type": "bool", "default": False},
        "offline": {"type": "bool", "default": False},
    }

    def perform(self, args: dict[str, Any]) -> dict[str, Any]:
        # This worker keeps most of what it reads. Python's default would search all that for cycles again and again.
        gc.set_threshold(50_000)
        store = RunStore(run_dir())
        goal = Goal(args["goal"])
        inventory = self.groups

        if goal is Goal.RESTORE:
            plan, given = restoring.plan(store, inventory)
        elif goal is Goal.REJOIN:
            plan, given = rejoining.plan(store, inventory)
        elif args["offline"]:
            plan, given = starting.plan(store, goal, inventory)
        elif store.is_offline.find():
            # This run changes nothing, so the API stays down, and that plan is all that there is.
            return {}
        else:
            if args["after_dry_runs"]:
                plan, given = planning.with_answers(store, goal, inventory)
            else:
                plan, given = planning.first_plan(store, goal, inventory)
                if planning.ask_hosts(store, plan, given):
                    return {}
            if goal is not Goal.UPDATE_ENDPOINTS:
                plan = annotating.annotated(store, plan, given, inventory)

        presenting.present(store, plan, given, inventory, self.check_mode, Console().plan)
        self._note_stale_leases(store, goal, plan, given)
        planning.save(store, plan, given, self.check_mode)
        Console().report(store)
        return {}

    def _note_stale_leases(self, store: RunStore, goal: Goal, plan: Plan, given: PlanInput) -> None:
        """Notes what dead runs may have left, to remove it after the work. With no work or no Lease, removes it now."""
        if goal in (Goal.PLAN, Goal.UPDATE_ENDPOINTS) or self.check_mode or plan.offline:
            return
        client = store.connection.load().client()
        nodes = {host.node for host in plan.hosts.values()}
        namespace = store.options.load().namespace
        noted = stale_leases.note(client, namespace, nodes, given.cluster.nodes.values())
        if noted.leases and not plan.empty:
            store.leftovers.save(noted)
        else:
            stale_leases.remove(client, namespace, noted, Console().say)
