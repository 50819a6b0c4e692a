# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from typing import Any

from ..module_utils._node.operations.lock import ReleaseLock
from ..plugin_utils._ansible.cluster_action import ClusterAction
from ..plugin_utils._ansible.console import Console
from ..plugin_utils._ansible.internals import run_dir
from ..plugin_utils._ansible.node_action import NodeAction
from ..plugin_utils._common import HostUnreachable, SlotwiseError, names
from ..plugin_utils._common.node_calls import ask
from ..plugin_utils._kube import holders
from ..plugin_utils._operations import offline
from ..plugin_utils._operations.backup import backup_options
from ..plugin_utils._plan import Goal
from ..plugin_utils._run.recovery import etcd_trouble, host_lock, rejoining, restoring, starting
from ..plugin_utils._run.store import RunStore

_STEPS = [
    "lock",
    "plan_again",
    "unlock",
    "fetch",
    "open",
    "inspect",
    "inspect_for_rejoin",
    "upload",
    "open_etcd",
    "forget_old_runs",
]


class ActionModule(NodeAction, ClusterAction):
    ARGUMENTS = {  # noqa: RUF012
        "step": {"type": "str", "choices": _STEPS, "required": True},
        "completed": {"type": "bool", "default": False},
    }

    def perform(self, args: dict[str, Any]) -> dict[str, Any]:
        self._store = RunStore(run_dir())
        self._completed = args["completed"]
        try:
            return {"changed": bool(getattr(self, f"_{args['step']}")())}
        except HostUnreachable as error:
            if not self.delegate:
                raise
            # Ansible would put it down to the host that the task was delegated from.
            raise SlotwiseError(f"{self.delegate} no longer answers: {error} Run the same command again.") from None

    def _lock(self) -> None:
        # Ansible goes on with a loop after an item has failed, and the next host's lock must not be taken then.
        if not self._store.lock_refused.find():
            self._store.lock_refused.save(value=True)
            host_lock.take(self.on_node, self._work(), Console().say)
            self._store.lock_refused.save(value=False)

    def _work(self) -> str:
        goal = self._store.outline.load().goal
        if goal is Goal.RESTORE:
            return offline.RESTORE
        if goal is Goal.REJOIN:
            return offline.REJOIN
        if etcd_trouble.assess(self._store.observations.values()).state.is_full:
            return offline.CURE
        return offline.RENEWAL

    def _plan_again(self) -> None:
        self.warn(*starting.plan_again(self._store, self.groups))
        Console().say("Starting the control plane, and waiting for the API.")

    def _unlock(self) -> None:
        ask(self.on_node, ReleaseLock(holders.this_run(), self._completed))

    def _fetch(self) -> None:
        typed = self._backup_path()
        seen = self._store.observations.find(self.delegate)
        if restoring.is_on_a_host(typed) and seen and seen.host.facts and not self._store.backup.find():
            restoring.fetch(self._store, typed, self.on_node)

    def _open(self) -> None:
        def addresses_of(name: str) -> list[str]:
            return [str(self.variable_of(name, "ip") or self.variable_of(name, "ansible_host") or name)]

        restoring.open_backup(self._store, self._backup_path())
        restoring.find_left_out(self._store, self.groups, addresses_of)

    def _inspect(self) -> None:
        host = self._store.observations.load(self.host).host
        if offline.has_lock(host):
            restoring.inspect(self._store, host, self.on_node)

    def _inspect_for_rejoin(self) -> None:
        host = self._store.observations.load(self.host).host
        if offline.has_lock(host):
            rejoining.inspect(self._store, host, self.on_node)

    def _open_etcd(self) -> bool:
        return restoring.open_etcd(self._store, self.host, self.on_node)

    def _upload(self) -> bool:
        return restoring.upload(self._store, self.host, self.on_node)

    def _forget_old_runs(self) -> bool:
        client = self._store.connection.load().client()
        observed_nodes = {observation.host.node_name for observation in self._store.observations.values()}
        nodes = restoring.forget_old_runs(client, self._store.options.load().namespace)
        gone = sorted(set(nodes) - observed_nodes - set(self.groups["all"]))
        if gone:
            self.warn(f"The backup has the Node {names(gone)}, and the inventory does not. If it is gone, delete it.")
        return True

    def _backup_path(self) -> str:
        if typed := self._store.options.load().backup.file:
            return typed
        raise SlotwiseError(f"{backup_options.FILE} is not set. Name the backup, or the snapshot, to restore.")
