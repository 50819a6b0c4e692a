# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from typing import Any

from ..plugin_utils._ansible.action import Action
from ..plugin_utils._ansible.console import Console
from ..plugin_utils._ansible.internals import run_dir
from ..plugin_utils._run import stale_leases
from ..plugin_utils._run.store import RunStore


class ActionModule(Action):
    def perform(self, args: dict[str, Any]) -> dict[str, Any]:
        store = RunStore(run_dir())
        client = store.connection.load().client()
        namespace = store.options.load().namespace
        stale_leases.remove(client, namespace, store.leftovers.load(), Console().say)
        store.leftovers.clear()
        return {}
