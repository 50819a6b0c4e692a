# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from typing import Any

from ansible.utils.display import Display

from ..plugin_utils._cluster import drain
from ..plugin_utils._cluster.action import NODE_ARGUMENTS, ClusterAction
from ..plugin_utils._cluster.drain_options import DrainOptions
from ..plugin_utils._values import Problems


class ActionModule(ClusterAction):
    ARGUMENTS = NODE_ARGUMENTS

    def perform(self, args: dict[str, Any]) -> dict[str, Any]:
        problems = Problems()
        access, identity = self.access(args, problems), self.identity(args, problems)
        options = DrainOptions.parse(self.variable, problems)
        problems.check()
        client = self.fenced(access)
        node = self.node(client.patient(drain.API_PATIENCE), identity)
        if self.check_mode:
            outcome = drain.preview(client, node, options)
        else:
            # Standard output belongs to the callback, which may be writing JSON.
            outcome = drain.drain(client, node, options, lambda line: Display().display(line, stderr=True))
        for warning in outcome.warnings:
            Display().warning(warning)
        return {
            "changed": outcome.changed,
            "node": node,
            "cordon": outcome.cordon.value,
            "evicted": outcome.evicted,
            "deleted": outcome.deleted,
        }
