# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from typing import Any

from ..plugin_utils._ansible.cluster_action import NODE_ARGUMENTS, ClusterAction
from ..plugin_utils._common import Problems
from ..plugin_utils._kube.draining import drain
from ..plugin_utils._kube.draining.drain_options import DrainOptions


class ActionModule(ClusterAction):
    ARGUMENTS = NODE_ARGUMENTS

    def perform(self, args: dict[str, Any]) -> dict[str, Any]:
        problems = Problems()
        access, identity = self.access(args, problems), self.identity(args, problems)
        options = DrainOptions.parse(self.variable, problems)
        problems.check()
        client = self.slot_guarded_client(access)
        node = self.node(client.patient(drain.API_PATIENCE), identity)
        if self.check_mode:
            outcome = drain.preview(client, node, options)
        else:
            outcome = drain.drain(client, node, options, self.progress)
        self.warn(*outcome.warnings)
        return {
            "changed": outcome.changed,
            "node": node,
            "cordon": outcome.cordon.value,
            "evicted": outcome.evicted,
            "deleted": outcome.deleted,
        }
