"""The I/O of a restore that is no step of its plan."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from ....module_utils._node import paths
from ....module_utils._node.recovery import snapshots
from ....module_utils._node.recovery.etcd_restore import FindEtcdTool, PrepareEtcdData
from ....module_utils._node.recovery.host_files import FindListeners, ReadFiles
from ....module_utils._node.recovery.lock import HoldLock
from ..._common import NodeFailure, SlotwiseError
from ..._common.node_calls import OnNode, ask
from ..._kube import controls, records, unfinished
from ..._kube.client import Client, NotFound
from ..._kube.draining import surge, waiting_taint
from ..._plan import Goal, Host, Plan
from ..._plan.etcd import etcd_hosts
from ..._plan.inventory import groups
from ..._plan.planner import PlanInput
from ..._plan.recovery import offline, restore
from ..._plan.recovery.restore import Inspection, RestoreInput
from ..._slots.stores import lease_store
from ..store import RunStore, in_play
from . import backing_up, backup_file, host_lock

_PIECE = 8 << 20


def is_on_a_host(typed: str) -> bool:
    return typed.startswith(f"{paths.SNAPSHOTS}/") and not Path(typed).exists()


def fetch(store: RunStore, typed: str, on_node: OnNode) -> None:
    """One of our snapshots, if this host has it."""
    store.guard()
    copy = store.directory / "snapshot.db"
    try:
        with copy.open("wb") as file:
            file.writelines(backing_up.pieces_of(typed, on_node))
    except backing_up.NoSuchFile:
        return
    except OSError as error:
        raise SlotwiseError(f"{typed} cannot be copied to the controller: {error.strerror}.") from None
    store.backup.save(backup_file.read(copy, typed))


def open_backup(store: RunStore, typed: str) -> None:
    if is_on_a_host(typed) and not store.backup.find():
        raise SlotwiseError(
            f"{backup_file.VARIABLE} ({typed}) is on no control plane or etcd member. Correct the path."
        )
    if not store.backup.find():
        found = backup_file.read(Path(typed).expanduser(), typed)
        store.guard()
        store.backup.save(found)


def left_out(store: RunStore, inventory: groups.Groups) -> list[str]:
    chosen = {host.name for host in in_play(store.observations.values(), Goal.RESTORE)}
    everyone = dict.fromkeys(
        [*groups.members(inventory, groups.CONTROL_PLANE), *groups.members(inventory, groups.ETCD)]
    )
    return [name for name in everyone if name not in chosen]


def inspect(
    store: RunStore, host: Host, others: Sequence[str], addresses_of: Callable[[str], Iterable[str]], on_node: OnNode
) -> None:
    """`others` are left out of the restore."""
    source, service = store.backup.load(), etcd_hosts.service(host)
    saved = restore.saved_for(host, source)
    known = {name: source.hosts[name].addresses if name in source.hosts else [*addresses_of(name)] for name in others}
    files, tool, listeners = (
        ask(on_node, task)
        for task in (
            ReadFiles(list(saved.files if saved else ()), recursive=False),
            FindEtcdTool(service.program.path.rpartition("/")[0] if service else ""),
            FindListeners(known),
        )
    )
    store.inspections.save(Inspection(files["entries"], tool["directory"], listeners), host.name)


def plan(store: RunStore, inventory: groups.Groups) -> tuple[Plan, PlanInput]:
    seen = {host.name: host for host in in_play(store.observations.values(), Goal.RESTORE)}
    hosts = [seen[name] for name in inventory["all"] if name in seen]
    inspections = {host.name: store.inspections.load(host.name) for host in hosts if offline.has_lock(host)}
    source, others = store.backup.load(), left_out(store, inventory)
    given = RestoreInput(source, hosts, inspections, others, host_lock.holder(), time.time())
    return restore.make_plan(given), PlanInput(Goal.RESTORE, offline.cluster_of(hosts, Goal.RESTORE), hosts)


def upload(store: RunStore, name: str, on_node: OnNode) -> bool:
    """Whether the host is one that gets the snapshot."""
    source, task = store.backup.load(), store.plans.load(name).find(PrepareEtcdData)
    for number, piece in enumerate(backup_file.pieces_of(source, _PIECE) if task else ()):
        write = snapshots.WritePiece(restore.SNAPSHOT, number * _PIECE, snapshots.pack(piece), source.size)
        if error := on_node([HoldLock(host_lock.holder()), write])[-1].error:
            raise NodeFailure(f"The snapshot cannot be put on the host, and nothing was stopped. {error}")
    return task is not None


def forget_old_runs(client: Client, namespace: str) -> list[str]:
    """A snapshot is often taken in the middle of a run, whose slots, cordons and orders are long over.

    Returns the names of the Nodes.
    """
    path = controls.leases_path(namespace)
    leases = [lease["metadata"]["name"] for lease in client.list(path, labelSelector=lease_store.SELECTOR)]
    for name in (*leases, controls.NAME):
        with suppress(NotFound):
            client.delete(f"{path}/{name}")
    surge.give_back(client, surge.surged(client))
    nodes = list(client.list(records.NODES))
    waiting_taint.clear(client, waiting_taint.stale(nodes, ()))
    for node in nodes:
        if records.cordoned_by_us(node):
            records.uncordon(client, node["metadata"]["name"])
        if unfinished.is_marked(node):
            unfinished.clear(client, node["metadata"]["name"])
    return [node["metadata"]["name"] for node in nodes]
