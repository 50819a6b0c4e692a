"""The I/O of a restore that is no step of its plan."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from ....module_utils._node import paths
from ....module_utils._node.operations.etcd_restore import FindEtcdTool
from ....module_utils._node.operations.host_files import FindListeners, ReadFiles
from ....module_utils._node.operations.lock import HoldLock
from ....module_utils._node.operations.restored_etcd import OpenRestoredEtcd
from ..._common import SlotwiseError, names
from ..._common.node_calls import OnNode, ask, succeeded
from ..._kube import controls, holders, records, unfinished
from ..._kube.client import Client, NotFound
from ..._kube.draining import surge, waiting_taint
from ..._operations import offline
from ..._operations.backup import backup_options
from ..._operations.restore import bundles, left_out, restore
from ..._operations.restore.left_out import UnusedHost
from ..._operations.restore.restore import Inspection, RestoreInput
from ..._plan import Goal, Host, Plan, PlanInput, Trait
from ..._plan.components import etcd_hosts
from ..._plan.inventory import groups
from ..._slots.stores import lease_store
from ..store import RunStore, in_play
from . import backup_file, snapshot_contents, snapshot_transfer


def is_on_a_host(typed: str) -> bool:
    return typed.startswith(f"{paths.SNAPSHOTS}/") and not Path(typed).exists()


def fetch(store: RunStore, typed: str, on_node: OnNode) -> None:
    """One of our snapshots, if this host has it."""
    store.guard()
    copy = store.directory / "snapshot.db"
    try:
        with copy.open("wb") as file:
            file.writelines(snapshot_transfer.download(typed, on_node))
    except snapshot_transfer.NoSuchFile:
        return
    except OSError as error:
        raise SlotwiseError(f"{typed} cannot be copied to the controller: {error.strerror}.") from None
    store.backup.save(backup_file.read(copy, typed))


def open_backup(store: RunStore, typed: str) -> None:
    if is_on_a_host(typed) and not store.backup.find():
        raise SlotwiseError(f"{backup_options.FILE} ({typed}) is on no control plane or etcd member. Correct the path.")
    if not store.backup.find():
        found = backup_file.read(Path(typed).expanduser(), typed, store.options.load().backup.identity)
        store.guard()
        store.backup.save(found)
    store.snapshot_contents.save(snapshot_contents.read(store.backup.load()))


def find_left_out(store: RunStore, inventory: groups.Groups, addresses_of: Callable[[str], Iterable[str]]) -> None:
    destroyed = store.options.load().destroyed_hosts
    chosen = [host for host in in_play(store.observations.values(), Goal.RESTORE) if host.name not in destroyed]
    etcd_group = groups.members(inventory, groups.ETCD)
    everyone = dict.fromkeys([*groups.members(inventory, groups.CONTROL_PLANE), *etcd_group])
    absent = [name for name in everyone if name not in {host.name for host in chosen}]
    unused = {name: UnusedHost(list(addresses_of(name)), name in etcd_group) for name in absent}
    restored = [host for host in chosen if offline.has_lock(host)]
    found = left_out.find(restored, unused, store.backup.load(), store.snapshot_contents.load())
    known = {*inventory["all"], *found.addresses, *found.members, *store.backup.load().hosts}
    if unknown := [name for name in destroyed if name not in known]:
        raise SlotwiseError(
            f"{left_out.DESTROYED} names {names(unknown)}, which is neither a host of the inventory nor a member of "
            "etcd. Correct it."
        )
    store.left_out.save(found)


def inspect(store: RunStore, host: Host, on_node: OnNode) -> None:
    source = store.backup.load()
    service = etcd_hosts.service(host)
    saved = restore.saved_for(host, source)
    compared = [*saved.files, *restore.missing_files(saved, source)] if saved else []
    files = ask(on_node, ReadFiles(sorted({*compared, *bundles.paths_in(source)}), recursive=False))
    tool = ask(on_node, FindEtcdTool(service.program.path.rpartition("/")[0] if service else ""))
    listeners = ask(on_node, FindListeners(store.left_out.load().addresses))
    store.inspections.save(Inspection(files["entries"], tool["directory"], listeners), host.name)


def plan(store: RunStore, inventory: groups.Groups) -> tuple[Plan, PlanInput]:
    seen = {host.name: host for host in in_play(store.observations.values(), Goal.RESTORE)}
    hosts = [seen[name] for name in inventory["all"] if name in seen]
    given = RestoreInput(
        backup=store.backup.load(),
        hosts=hosts,
        inspections={host.name: store.inspections.load(host.name) for host in hosts if offline.has_lock(host)},
        contents=store.snapshot_contents.load(),
        left_out=store.left_out.load(),
        destroyed=store.options.load().destroyed_hosts,
        holder=holders.this_run(),
        now=time.time(),
    )
    made = restore.make_plan(given)
    # The plan that starts the cluster replaces this one.
    for name, host_plan in made.hosts.items():
        if opening := host_plan.shared.find(OpenRestoredEtcd):
            store.etcd_opening.save(opening, name)
    return made, PlanInput(Goal.RESTORE, offline.cluster_of(hosts, Goal.RESTORE), hosts)


def open_etcd(store: RunStore, name: str, on_node: OnNode) -> bool:
    """Returns whether the host is the one that does it."""
    opening = store.etcd_opening.find(name)
    if opening:
        succeeded(on_node([HoldLock(holders.this_run()), opening])[-1])
    return opening is not None


def upload(store: RunStore, name: str, on_node: OnNode) -> bool:
    """Puts the snapshot on the host if its plan needs it there, and returns whether it does."""
    source = store.backup.load()
    if Trait.NEEDS_BACKUPS_SNAPSHOT not in store.plans.load(name).shared:
        return False
    snapshot_transfer.upload(source, restore.SNAPSHOT, lambda tasks: on_node([HoldLock(holders.this_run()), *tasks]))
    return True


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
