# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from typing import Any

from ..plugin_utils._ansible.internals import run_dir
from ..plugin_utils._ansible.node_action import NodeAction
from ..plugin_utils._run import fetching
from ..plugin_utils._run.store import RunStore


class ActionModule(NodeAction):
    def perform(self, args: dict[str, Any]) -> dict[str, Any]:
        if self.check_mode:
            return {"skipped": True, "skip_reason": "In check mode."}
        store = RunStore(run_dir())
        host = store.observations.load(self.host).host
        self.proxies = host.wanted.proxies
        return {"changed": fetching.fetch(host, store.plans.load(self.host), self.on_node)}
