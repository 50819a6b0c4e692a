# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from ..plugin_utils._action import Action, plain
from ..plugin_utils._errors import SlotwiseError, bullets
from ..plugin_utils._plan import groups, layouts, render
from ..plugin_utils._plan.kubespray_variables import not_compared
from ..plugin_utils._plan.model import Goal
from ..plugin_utils._report import finish
from ..plugin_utils._run import run_dir, write_private
from ..plugin_utils._slots.console import Console
from ..plugin_utils._steps import deciding, session
from ..plugin_utils._steps.sweeping import sweep


class ActionModule(Action):
    ARGUMENTS = {  # noqa: RUF012
        "goal": {"type": "str", "choices": [goal.value for goal in Goal], "required": True},
        "after_dry_runs": {"type": "bool", "default": False},
    }

    def perform(self, args: dict[str, Any]) -> dict[str, Any]:
        goal, inventory, link = Goal(args["goal"]), plain(self.task_vars["groups"]), session.LINK.load()
        options = link.options
        plan, scene = deciding.after_dry_runs(goal) if args["after_dry_runs"] else deciding.draft(goal, inventory)
        if not args["after_dry_runs"] and deciding.postpone(plan, scene):
            return {"changed": False}
        if goal is not Goal.BALANCE:
            plan = deciding.annotate(plan, scene, self._not_compared_on_etcd_hosts(inventory))
        say = Console().plain
        say(f"\n{render.text(plan, inventory, options.list_not_compared)}\n")
        document = render.document(plan, {host.name: layouts.describe(host.facts) for host in scene.hosts})
        if goal is Goal.BALANCE and (run_dir() / "plan.json").exists():
            document = json.loads((run_dir() / "plan.json").read_bytes()) | {"balancers": document["hosts"]}
        content = json.dumps(document, indent=1) + "\n"
        write_private(run_dir() / "plan.json", content.encode())
        if options.plan_file:
            _write(options.plan_file, content)
        if goal not in (Goal.PLAN, Goal.BALANCE):
            # A run that takes no slot must not leave the report of an earlier one in place.
            paths = {f"{kind}_path": options.slots.get(f"report_{kind}") for kind in ("json", "html")}
            finish(run_dir() / "journal.jsonl", say=say, **paths)
        if plan.refusals:
            raise SlotwiseError(bullets("Refused, and nothing was changed:", render.refusals(plan)))
        if options.fail_on_drift and (goal is Goal.PLAN or self.check_mode) and not plan.empty:
            raise SlotwiseError("The cluster differs from the inventory, and slotwise_fail_on_drift is set.")
        if goal not in (Goal.PLAN, Goal.BALANCE) and not self.check_mode:
            nodes = {host.node for host in plan.hosts.values()}
            sweep(link.client(), options.namespace, nodes, scene.cluster.nodes.values(), Console().say)
        deciding.shelve(plan, scene, self.check_mode)
        return {"changed": False}

    def _not_compared_on_etcd_hosts(self, inventory: groups.Groups) -> set[str]:
        """A host that runs only etcd is in no play."""
        apart = set(groups.members(inventory, groups.ETCD)) - set(groups.members(inventory, groups.CLUSTER))
        return {name for host in apart for name in not_compared(map(str, self.task_vars["hostvars"][host]))}


def _write(typed: str, content: str) -> None:
    try:
        path = Path(typed).expanduser()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
    except (OSError, RuntimeError) as error:
        raise SlotwiseError(f"slotwise_plan_file ({typed}) cannot be written: {error}.") from None
