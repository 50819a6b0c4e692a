"""The plan of a restore, up to the point where every host has its data and its files. `startup` goes on from there."""

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ....module_utils._node import paths
from ....module_utils._node.operations import etcd_restore, snapshots
from ....module_utils._node.operations.host_files import Entry, PrepareSystem, PutFiles
from ....module_utils._node.operations.lock import HoldLock
from ....module_utils._node.operations.rejoin import FinishRejoin
from ....module_utils._node.operations.restore_record import RestoreRecord
from ....module_utils._node.operations.restored_etcd import OpenRestoredEtcd
from ....module_utils._node.subjects.version import PullImages, StageRelease
from ....module_utils._node.system.etcd_state import NOSPACE
from ....module_utils._node.system.programs import Release
from ..._common import Version, long_span, mebibytes, names
from ..._plan import KUBELET, Draft, Goal, Host, Level, Phase, Plan, Refusal, Trait, downloads
from ..._plan.components import etcd_health, etcd_hosts, version_change
from ..._plan.inventory import groups
from .. import offline, startup
from ..backup import backup
from ..backup.backup import BackupFile, EtcdMember, FileKind, SavedHost
from ..join import join
from . import adjustments, after_rotation, bundles, instance_config, left_out, old_cluster, snapshot, stopping
from .adjustments import RestoredHost
from .left_out import LeftOut
from .snapshot import SnapshotContents

SNAPSHOT = f"{snapshots.IN_TRANSIT}restore"
_REVISIONS_A_SECOND = 10_000  # More than any cluster makes, so that each restore ends above all before it.


@dataclass(frozen=True)
class Inspection:
    """What a restore asks of a control plane or an etcd member besides its facts."""

    files: Mapping[str, Entry] = field(default_factory=dict)  # Its own, where the backup has one.
    tool_dir: str | None = None
    still_running: Mapping[str, str] = field(default_factory=dict)  # Of those left out, each with where it listens.


@dataclass(frozen=True)
class RestoreInput:
    backup: BackupFile
    hosts: Sequence[Host]
    inspections: Mapping[str, Inspection]
    contents: SnapshotContents
    left_out: LeftOut
    destroyed: Sequence[str]
    holder: str
    now: float

    @cached_property
    def restored(self) -> list[Host]:
        """The control planes and the etcd hosts, but for those that are left out."""
        staying = [host for host in self.hosts if host.name not in self.destroyed]
        return [host for host in staying if groups.runs_control_plane_or_etcd(host.groups)]

    @property
    def stamp(self) -> str:
        return offline.stamp(self.now)

    @property
    def aside(self) -> str:
        """Where the files are kept that this restore replaces."""
        return f"{paths.SET_ASIDE}/{self.stamp}"


@dataclass(frozen=True)
class NewEtcd:
    """The etcd cluster that the restore makes."""

    members: Mapping[str, EtcdMember]  # By host.
    hosts: Sequence[RestoredHost]
    record: RestoreRecord
    defragments: bool


def saved_for(host: Host, source: BackupFile) -> SavedHost | None:
    """By its address, as etcd and the certificates know it; a name may have been given to another machine."""
    own = set(host.seen.system.addresses)
    by_address = (each for each in source.hosts.values() if own.intersection(each.addresses))
    saved = next(by_address, None) or source.hosts.get(host.name)
    return instance_config.completed(saved) if saved else None


def make_plan(given: RestoreInput) -> Plan:
    drafts = {host.name: Draft() for host in given.hosts}
    members: dict[str, EtcdMember] = {}
    for host in given.hosts:
        with drafts[host.name] as draft:
            if host.name in given.destroyed:
                _check_destroyed(host, draft)
                continue
            backup.check_identity(host, given.backup)
            if host in given.restored and (member := _member(host, given)):
                members[host.name] = member
    refused = {name for name, draft in drafts.items() if draft.proposal.refusals}

    etcd = _new_etcd(given, members)
    version = _version_afterwards(given.backup, given.restored)
    for host in given.hosts:
        if host.name in refused or host.name in given.destroyed:
            continue
        with drafts[host.name] as draft:
            if host.facts:
                left_out.check_api_address(host, given.left_out)
            if host in given.restored:
                _restore(host, given, etcd, draft)
            if not _is_control_plane(host, given.backup):
                _worker(host, version, draft)

    with Draft() as whole:
        _describe(given, version, etcd, whole)
        after_rotation.describe(given.backup, _bundles(given), given.hosts, whole)
        # A host that is refused would count as left out, and its own refusal says more.
        if not any(host.name in refused for host in given.restored):
            _check_hosts(given, etcd, whole)
    proposals = {name: draft.proposal for name, draft in drafts.items()}
    return offline.plan_of(Goal.RESTORE, given.hosts, proposals, whole.proposal)


def _bundles(given: RestoreInput) -> list[bundles.HostBundles]:
    source = given.backup
    answering = [host for host in given.restored if host.facts]
    return [
        bundles.of_host(host, given.inspections[host.name].files, saved_for(host, source), source) for host in answering
    ]


def _new_etcd(given: RestoreInput, members: Mapping[str, EtcdMember]) -> NewEtcd:
    answering = [RestoredHost(host, saved_for(host, given.backup)) for host in given.restored if host.facts]
    hosts = [each for each in answering if each.host.name in members]
    dropped = {url for each in answering for url in each.etcd_servers() if given.left_out.leads_to(url)}
    record = RestoreRecord(given.now, list(members), given.left_out.to_watch, sorted(dropped))
    # A snapshot is as large as the database was, with its history and its free pages.
    is_large = any(given.backup.size > each.quota * etcd_health.NEARLY_FULL for each in hosts)
    return NewEtcd(members, hosts, record, defragments=is_large or NOSPACE in given.contents.alarms)


def _describe(given: RestoreInput, version: Version | None, etcd: NewEtcd, draft: Draft) -> None:
    source = given.backup
    age = long_span(max(0.0, given.now - source.created))
    taken = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(source.created))
    reason = f"API outage: all objects go back to {taken}; the backup is {age} old, and what changed since is lost"
    draft.change("restore", Level.API, reason, outcome=source.sha256)
    if not source.hosts:
        draft.note(
            "this is a bare snapshot, whose origin is unchecked: nothing says that it is of this cluster",
            "its age is taken from the file's name or time, so the data of a copied file may be older",
            f"the control plane stays at {version}; if the snapshot is from before an upgrade, run that again",
        )
    snapshot.describe(source, given.contents, draft)
    if etcd.defragments:
        sizes = f"it has {mebibytes(source.size)}, of which objects take {mebibytes(given.contents.live_size)}"
        draft.change("restore", Level.API, f"the restored etcd is defragmented: {sizes}")


def _check_hosts(given: RestoreInput, etcd: NewEtcd, draft: Draft) -> None:
    if not etcd.members:
        raise Refusal("No host of kube_control_plane or etcd has an etcd member. Add etcd's hosts to the inventory.")
    still_running = {name: where for each in given.inspections.values() for name, where in each.still_running.items()}
    left_out.describe(given.left_out, still_running, given.destroyed, draft)
    if not any(_is_control_plane(host, given.backup) for host in given.restored):
        raise Refusal("No control plane is among the hosts, so there would be no API. Include one.")


def _check_destroyed(host: Host, draft: Draft) -> None:
    if host.facts:
        raise Refusal(f"It is named in {left_out.DESTROYED}, and answers. Take it out of that, to restore it too.")
    draft.note("it is named as destroyed, and is left out")


def _is_control_plane(host: Host, source: BackupFile) -> bool:
    saved = saved_for(host, source) if host.facts and groups.runs_control_plane_or_etcd(host.groups) else None
    return bool((saved and saved.api_server) or (host.facts and host.facts.control_plane))


def _version_afterwards(source: BackupFile, restored: Sequence[Host]) -> Version | None:
    saved = [Version.find(each.api_server) for each in source.hosts.values()]
    running = [offline.version_of(host.facts.control_plane) for host in restored if host.facts]
    return min(filter(None, saved), default=None) or min(filter(None, running), default=None)


def _member(host: Host, given: RestoreInput) -> EtcdMember | None:
    if not host.facts:
        silent = [each.name for each in given.restored if not each.facts]
        raise Refusal(
            f"It does not answer ({host.failure}), and would come back with the old data. Start it. If it is gone for "
            f"good, say so: -e {left_out.DESTROYED}={','.join([*given.destroyed, *silent])}"
        )
    saved = saved_for(host, given.backup)
    if saved and (lost := set(saved.addresses) - set(host.seen.system.addresses)):
        raise Refusal(f"It had the address {min(lost)}, by which the certificates know it. Give it that address again.")
    # A static pod's manifest goes back to the backup's, and a service stays as it is.
    if saved and saved.member and (saved.member.image or not etcd_hosts.service(host)):
        member: EtcdMember | None = saved.member
    elif saved or host.seen.control_plane or etcd_hosts.service(host):
        member = backup.member_of(host)
    else:
        raise Refusal(
            "It has no control plane and no etcd, and the backup has none of its files. Leave it out with --limit, "
            "and add it with scale afterwards."
        )
    if member and member.wal_dir:
        raise Refusal("Its etcd has a --wal-dir of its own, which a restore does not handle. Use etcdutl by hand.")
    return member


def _restore(host: Host, given: RestoreInput, etcd: NewEtcd, draft: Draft) -> None:
    saved = saved_for(host, given.backup)
    member = etcd.members.get(host.name)
    plane = host.seen.control_plane
    for phase in (Phase.PREPARE, Phase.STAGE, Phase.CHECK, Phase.DRAINED, Phase.APPLY):
        draft.step(phase, HoldLock(given.holder, stops=phase is Phase.DRAINED))
    stop = stopping.stop_task(host, member, _is_control_plane(host, given.backup))
    if stop.static_pods:
        draft.change("restore", Level.RESTART, "its control plane is stopped meanwhile")
        draft.restart(KUBELET, *stop.static_pods)
    draft.step(Phase.DRAINED, stop)
    draft.share(Trait.AWAITS_STARTUP)
    if saved:
        _put_back(host, saved, given, draft)
    elif plane and given.backup.hosts and offline.version_of(plane) != _version_afterwards(given.backup, []):
        raise Refusal("The backup has none of its files, and is of another version. Leave it out, and switch it off.")
    afterwards = RestoredHost(host, saved)
    adjustments.drop_endpoints(afterwards, etcd.hosts, given.left_out, given.aside, draft)
    after_rotation.keep_signer(afterwards, given.aside, draft)
    if member:
        _restore_member(host, member, given, etcd, draft)
        adjustments.raise_quota(afterwards, given.backup, given.contents, given.aside, draft)
    if old_cluster.is_rejoining(host):
        draft.step(Phase.APPLY, FinishRejoin())


def _restore_member(host: Host, member: EtcdMember, given: RestoreInput, etcd: NewEtcd, draft: Draft) -> None:
    source = given.backup
    tool_dir = given.inspections[host.name].tool_dir
    own = etcd_hosts.service(host)
    has = own.program.version_on_disk if own else None
    if member.binary and has:
        snapshot.check_release(given.contents, source, has)
    elif member.image and not source.hosts:
        snapshot.check_release(given.contents, source, member.image)
    if member.binary and not (has and tool_dir):
        release = Release("etcd", has or source.etcd, os.path.dirname(member.binary), None, host.wanted.proxies)
        why = "for its etcdutl" if has else "and installed"
        draft.change("restore", Level.FILES, f"etcd {release.version} is downloaded {why}")
        downloads.stage(host, release, draft)
        draft.step(Phase.APPLY, etcd_restore.InstallEtcd(release, installs=not has))
        tool_dir = release.unpacked
    prepare = etcd_restore.PrepareEtcdData(
        snapshot=SNAPSHOT,
        name=member.name,
        peers={each.name: each.peer_urls for each in etcd.members.values()},
        token=f"restore-{given.stamp}",
        revision=int(given.now) * _REVISIONS_A_SECOND,
        data_dir=member.data_dir,
        image=member.image,
        tool_dir=tool_dir or "",
        has_checksum=source.has_checksum,
        spare_room=given.contents.live_size if etcd.defragments else 0,
    )
    reason = f"its etcd member gets the snapshot; any data that it has is kept as {member.data_dir}/member.DATE"
    draft.change("restore", Level.RESTART, reason, outcome=source.sha256)
    draft.restart("etcd")
    draft.step(Phase.CHECK, prepare, HoldLock(given.holder))
    draft.step(Phase.APPLY, etcd_restore.SwapEtcdData(member.data_dir, f"member.{given.stamp}"))
    draft.share(Trait.NEEDS_BACKUPS_SNAPSHOT)
    if host.name == etcd.record.members[0]:
        # It can run only once the plan that follows this one has started etcd.
        draft.share(OpenRestoredEtcd(etcd.record, etcd.defragments, host.wanted.timeout))


def _put_back(host: Host, saved: SavedHost, given: RestoreInput, draft: Draft) -> None:
    has = given.inspections[host.name].files
    is_new = _was_reinstalled(host, saved)
    _check_missing_files(saved, given, has, draft)
    moves = bool(saved.api_server or is_new) and _install_kubernetes(host, saved, draft)
    replaced = {FileKind.CONTROL_PLANE}
    if moves or is_new:
        replaced.add(FileKind.KUBELET)
    if is_new:
        replaced.add(FileKind.RUNTIME)
    added = set(FileKind) if is_new else {FileKind.CREDENTIAL, *replaced}

    def goes_back(path: str, entry: Entry) -> bool:
        if path not in has:
            return entry["kind"] in added
        return entry["kind"] in replaced and any(entry.get(key) != has[path].get(key) for key in ("content", "link"))

    offered = after_rotation.files_for(saved, given.restored)
    chosen = {path: entry for path, entry in offered.items() if goes_back(path, entry)}
    after_rotation.note_resumed(chosen, draft)
    early = {
        path: entry for path, entry in chosen.items() if entry["kind"] in (FileKind.RUNTIME, FileKind.PACKAGE_SOURCE)
    }
    aside = given.aside
    if is_new:
        draft.change("restore", Level.RESTART, "it was reinstalled, and gets its files from the backup")
        draft.step(Phase.PREPARE, PutFiles(early, aside))
    elif files := [path for path, entry in chosen.items() if entry.keys() & {"content", "link"}]:
        reason = f"these go back to the backup's, and are kept in {paths.SET_ASIDE}: {names(files, 12)}"
        draft.change("restore", Level.RESTART, reason, outcome="the backup's files")
    draft.step(Phase.APPLY, PutFiles({path: entry for path, entry in chosen.items() if path not in early}, aside))
    if is_new and saved.kubelet:
        _prepare_reinstalled_node(host, saved, draft)
    if saved.api_server:
        draft.step(Phase.CHECK, PullImages(backup.images_of(saved)))


def _was_reinstalled(host: Host, saved: SavedHost) -> bool:
    if saved.kubelet:
        return not (host.seen.kubelet and host.seen.kubelet_conf)
    return not etcd_hosts.service(host)


def _prepare_reinstalled_node(host: Host, saved: SavedHost, draft: Draft) -> None:
    facts = host.seen
    if facts.system.swap and not saved.swap:
        raise Refusal("Its swap is on, with which its kubelet does not start. Turn it off, also in /etc/fstab.")
    if packages := join.missing_packages(host):
        draft.add(packages=packages)
        draft.change("packages", Level.JOIN, f"it gets the packages {', '.join(packages)}", outcome="packages")
    # The first is for etcd's image to be pulled, and the second for the kernel's settings.
    draft.step(Phase.CHECK, PrepareSystem(restart_containerd=not facts.other_runtime))
    draft.step(Phase.APPLY, PrepareSystem(restart_containerd=False), etcd_restore.EnableKubelet())


def missing_files(saved: SavedHost, source: BackupFile) -> list[str]:
    """Those that the host had, and that could not be put into the backup."""
    names_then = [name for name, each in source.hosts.items() if each.node == saved.node]
    return [path for name in names_then for path in source.missing.get(name, ())]


def _check_missing_files(saved: SavedHost, given: RestoreInput, has: Mapping[str, Entry], draft: Draft) -> None:
    lacking = [path for path in missing_files(saved, given.backup) if path not in has]
    if not lacking:
        return
    if needed := sorted(backup.inputs_of(saved).intersection(lacking)):
        raise Refusal(
            f"Its control plane does not start without {names(needed)}, which neither the backup nor the host has. "
            "Copy that to the host, or use another backup."
        )
    draft.note(f"neither the backup nor the host has {names(lacking)}")


def _install_kubernetes(host: Host, saved: SavedHost, draft: Draft) -> bool:
    """Whether its kubelet gets another binary."""
    kubelet = host.seen.kubelet
    wanted = Version.find(saved.kubelet)
    server = Version.find(saved.api_server)
    running = offline.version_of(host.seen.control_plane)
    if server and running and running != server:
        draft.differs("restore", Level.RESTART, "the control plane", running, server)
    has = Version.find(kubelet.binary_version) if kubelet else None
    if wanted is None or (has == wanted and kubelet and "kubeadm" in kubelet.tools):
        return False
    draft.differs("restore", Level.RESTART, "kubelet", has or "none", wanted)
    if not saved.package:
        arch = host.seen.arch
        draft.add(downloads=downloads.of_release(host.wanted, saved.binaries, wanted, arch, saved.bin_dir))
    release = (str(wanted), saved.bin_dir, saved.package, saved.binaries)
    draft.step(Phase.STAGE, StageRelease(*release))
    draft.step(Phase.APPLY, etcd_restore.InstallKubernetes(*release, host.wanted.proxies))
    return True


def _worker(host: Host, version: Version | None, draft: Draft) -> None:
    if not host.facts:
        draft.note("it does not answer; when it does, restart its kubelet")
    elif host.seen.kubelet and host.seen.kubelet_conf:
        if host.expired_kubelet_certificate or startup.restarts_after_restore(host):
            draft.change("restore", Level.RESTART, "its kubelet restarts, and forgets what it knew of the cluster")
            draft.restart(KUBELET)
        else:
            draft.note("its kubelet is stopped or has changes waiting, and is left to upgrade")
        has = Version.find(host.kubelet.binary_version)
        if has and version and has > version:
            draft.note(f"its {has} kubelet will be newer than the API server: {version_change.way_back(has, version)}")
