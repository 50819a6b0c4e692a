"""Cordons the host's Node for a moment, so that the API's audit log shows when it was really being worked on."""

import json
import time
from typing import Any

from ansible.plugins.action import ActionBase

from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.client import Access, Client


class ActionModule(ActionBase):
    _requires_connection = False

    def run(self, task_vars: dict[str, Any]) -> dict[str, bool]:
        client, path = Client(Access(self._task.args["kubeconfig"])), f"/api/v1/nodes/{task_vars['inventory_hostname']}"
        for cordoned in (True, None):
            record = cordoned and json.dumps({"version": 1, "by": "chaos"})
            client.patch(
                path,
                {"metadata": {"annotations": {"slotwise.kube/cordon": record}}, "spec": {"unschedulable": cordoned}},
            )
            time.sleep(task_vars["seconds"] if cordoned else 0)
        return {"changed": True}
