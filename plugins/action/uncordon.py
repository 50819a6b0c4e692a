# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from typing import Any

from ansible.utils.display import Display

from ..plugin_utils._cluster import drain, records
from ..plugin_utils._cluster.action import NODE_ARGUMENTS, ClusterAction
from ..plugin_utils._cluster.records import Cordon
from ..plugin_utils._values import Problems, duration


class ActionModule(ClusterAction):
    ARGUMENTS = NODE_ARGUMENTS | {
        "timeout": {"type": "raw"},
        "since": {"type": "int"},
        "version": {"type": "str"},
        "daemonsets": {"type": "bool", "default": True},
    }

    def perform(self, args: dict[str, Any]) -> dict[str, Any]:
        problems = Problems()
        access, identity = self.access(args, problems), self.identity(args, problems)
        timeout = problems.parse("timeout", args["timeout"], duration, 600.0)
        problems.check()
        client = self.fenced(access)
        node = self.node(client.patient(drain.API_PATIENCE), identity)
        if self.check_mode:
            found = records.cordon_of(records.get_node(client.patient(drain.API_PATIENCE), node))
        else:
            wanted = {key: args[key] for key in ("since", "version", "daemonsets")}
            found = drain.restore(client, node, timeout=timeout, **wanted)
        if found is Cordon.OPERATOR:
            Display().warning(f"{node} stays cordoned: someone else cordoned it. `kubectl uncordon {node}` lifts that.")
        return {"changed": found is Cordon.OURS, "node": node, "cordon": found.value}
