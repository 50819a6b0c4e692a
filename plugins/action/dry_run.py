# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from typing import Any

from ..plugin_utils._ansible.console import Console
from ..plugin_utils._ansible.internals import run_dir
from ..plugin_utils._ansible.node_action import NodeAction
from ..plugin_utils._common.errors import HostUnreachable, SlotwiseError
from ..plugin_utils._run import replanning
from ..plugin_utils._run.store import RunStore


class ActionModule(NodeAction):
    ARGUMENTS = {"staged": {"type": "bool", "default": False}}  # noqa: RUF012

    def perform(self, args: dict[str, Any]) -> dict[str, Any]:
        store = RunStore(run_dir())
        if args["staged"]:
            added = replanning.after_staging(store, self.host, self.dry_run)
            Console().plain("\n  ".join([f"{self.host}: compared now that it is staged", *added]))
            return {"changed": False}
        host = store.observations.load(self.delegate).host
        try:
            replanning.with_dry_runs(store, host, store.cluster.load(), self.dry_run)
        except HostUnreachable as error:
            # Ansible would put it down to the host that the task was delegated from.
            raise SlotwiseError(f"{host.name} no longer answers, and nothing was changed: {error}") from None
        return {"changed": False}
