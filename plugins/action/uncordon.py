# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from typing import Any

from ..plugin_utils._ansible.cluster_action import NODE_ARGUMENTS, ClusterAction
from ..plugin_utils._common import Problems, duration
from ..plugin_utils._kube import records
from ..plugin_utils._kube.draining import drain
from ..plugin_utils._kube.records import Cordon


class ActionModule(ClusterAction):
    ARGUMENTS = NODE_ARGUMENTS | {
        "timeout": {"type": "raw"},
        "since": {"type": "int"},
        "version": {"type": "str"},
        "daemonsets": {"type": "bool", "default": True},
    }

    def perform(self, args: dict[str, Any]) -> dict[str, Any]:
        problems = Problems()
        access = self.access(args, problems)
        identity = self.identity(args, problems)
        timeout = problems.parse("timeout", args["timeout"], duration, 600.0)
        problems.check()

        client = self.slot_guarded_client(access)
        node = self.node(client.patient(drain.API_PATIENCE), identity)
        if self.check_mode:
            cordon = records.cordon_of(records.get_node(client.patient(drain.API_PATIENCE), node))
        else:
            cordon = drain.uncordon(
                client,
                node,
                timeout=timeout,
                since=args["since"],
                version=args["version"],
                daemonsets=args["daemonsets"],
            )
        self.warn(*drain.warnings_after_uncordon(node, cordon))
        return {"changed": cordon is Cordon.OURS, "node": node, "cordon": cordon.value}
