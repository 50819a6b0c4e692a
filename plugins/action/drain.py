# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from typing import Any

from ..module_utils._node.smoke import WAIVERS
from ..plugin_utils._ansible.cluster_action import NODE_ARGUMENTS, ClusterAction
from ..plugin_utils._ansible.internals import run_dir
from ..plugin_utils._common import Problems
from ..plugin_utils._kube.draining import consent, drain, preconditions
from ..plugin_utils._kube.draining.drain_options import DrainOptions
from ..plugin_utils._plan.findings import parse_waivers
from ..plugin_utils._run.store import RunStore


class ActionModule(ClusterAction):
    ARGUMENTS = NODE_ARGUMENTS

    def perform(self, args: dict[str, Any]) -> dict[str, Any]:
        problems = Problems()
        access = self.access(args, problems)
        identity = self.identity(args, problems)
        options = consent.under_approval(DrainOptions.parse(self.variable, problems), run_dir())
        # The drain knows only its own two checks. A misspelt name is reported here.
        problems.read(self.variable, WAIVERS, parse_waivers, None)
        problems.check()

        client = self.slot_guarded_client(access)
        node = self.node(client.patient(drain.API_PATIENCE), identity)
        outline = RunStore(run_dir()).outline.find()
        if outline and self.host in outline.removed:
            preconditions.require_consent_to_remove(client.patient(drain.API_PATIENCE), node, options)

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
