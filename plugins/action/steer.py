# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from typing import Any

from ..plugin_utils._ansible.cluster_action import NAMESPACE_ARGUMENTS, ClusterAction
from ..plugin_utils._ansible.console import Console
from ..plugin_utils._ansible.internals import run_dir
from ..plugin_utils._common import Problems
from ..plugin_utils._control import steer
from ..plugin_utils._run.store import RunStore


class ActionModule(ClusterAction):
    ARGUMENTS = NAMESPACE_ARGUMENTS | {option: {"type": "raw"} for option in steer.VARIABLES}

    def perform(self, args: dict[str, Any]) -> dict[str, Any]:
        problems = Problems()
        steer.check_names(map(str, self.task_vars), problems)
        request = steer.parse(args, self.groups, problems)
        client, namespace = self.for_operator(args, RunStore(run_dir()).access(), problems)

        commands = steer.SteerCommands(client, namespace, self.check_mode)
        answer = commands.run(request, self.inventory())

        if self.task_vars.get("ansible_limit") and request.order != "release":
            self.warn("--limit does not narrow an order. Pause and resume take slotwise_steer_group.")
        prefix = "In check mode, so nothing was done: " if self.check_mode else ""
        Console().plain(f"\n{prefix}{answer.message}\n")
        return {"changed": answer.changed, "msg": answer.message}
