"""The plan of a restore, up to the point where every host has its data and its files. `startup` goes on from there."""

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ....module_utils._node import paths
from ....module_utils._node.recovery import etcd_restore, snapshots
from ....module_utils._node.recovery.host_files import Entry, PrepareSystem, PutFiles
from ....module_utils._node.recovery.lock import HoldLock
from ....module_utils._node.subjects.version import PullImages, StageRelease
from ....module_utils._node.system.programs import Release
from ..._common import Version, long_span, names, x509
from .. import KUBELET, Draft, Goal, Host, Level, Phase, Plan, Refusal, downloads
from ..control_plane import kubeadm
from ..etcd import etcd_hosts
from ..inventory import groups
from ..membership import join
from ..subjects.version import way_back
from . import backup, offline, startup
from .backup import BackupFile, EtcdMember, FileKind, SavedHost

SNAPSHOT = f"{snapshots.IN_TRANSIT}restore"
_REVISIONS_A_SECOND = 10_000  # More than any cluster makes, so that each restore ends above all before it.
_LOCAL_URL = "https://127.0.0.1:{}"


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
    left_out: Sequence[str]  # Control planes and members that --limit does not select.
    holder: str
    now: float

    @property
    def stamp(self) -> str:
        return time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(self.now))


def saved_for(host: Host, source: BackupFile) -> SavedHost | None:
    """By its address, as etcd and the certificates know it; a name may have been given to another machine."""
    own = set(host.seen.system.addresses)
    by_address = (each for each in source.hosts.values() if own.intersection(each.addresses))
    return next(by_address, None) or source.hosts.get(host.name)


def make_plan(given: RestoreInput) -> Plan:
    drafts, members = {host.name: Draft() for host in given.hosts}, dict[str, EtcdMember]()
    restored = [host for host in given.hosts if groups.runs_control_plane_or_etcd(host.groups)]
    for host in given.hosts:
        with drafts[host.name]:
            _check_identity(host, given.backup)
            if host in restored and (member := _member(host, given, restored)):
                members[host.name] = member
    version = _version_afterwards(given.backup, restored)
    for host in (host for host in given.hosts if not drafts[host.name].proposal.refusals):
        with drafts[host.name] as draft:
            if host in restored:
                _restore(host, given, members, draft)
            if not _is_control_plane(host, given.backup):
                _worker(host, version, draft)
    with Draft() as whole:
        _describe(given, version, whole)
        if not (members or any(draft.proposal.refusals for draft in drafts.values())):
            raise Refusal(
                "No host of kube_control_plane or etcd has an etcd member. Add etcd's hosts to the inventory."
            )
    proposals = {name: draft.proposal for name, draft in drafts.items()}
    return offline.plan_of(Goal.RESTORE, given.hosts, proposals, whole.proposal)


def _describe(given: RestoreInput, version: Version | None, draft: Draft) -> None:
    source, age = given.backup, max(0.0, given.now - given.backup.created)
    old = long_span(age)
    taken = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(source.created))
    reason = f"API outage: all objects go back to {taken}; the backup is {old} old, and what changed since is lost"
    draft.change("restore", Level.API, reason, outcome=source.sha256)
    if not source.hosts:
        draft.note(
            "this is a bare snapshot, whose origin is unchecked: nothing says that it is of this cluster",
            f"the control plane stays at {version}; if the snapshot is from before an upgrade, run that again",
        )
    for name, where in (item for each in given.inspections.values() for item in each.still_running.items()):
        raise Refusal(
            f"{name} is left out, and still answers at {where}. It would go on with the old data. Include it, or "
            "switch it off."
        )
    if given.left_out:
        draft.note(
            f"{names(given.left_out)} is left out of etcd; before it is switched on again, reinstall it. Then "
            "remove_node and scale bring it back"
        )


def _check_identity(host: Host, source: BackupFile) -> None:
    """A host with no CA is no other cluster's."""
    own = etcd_hosts.service(host)
    for has, saved in ((offline.ca_of(host), source.ca), (own.ca if own else None, source.etcd_ca)):
        if (keys := x509.key_hashes(has)) and saved and not set(keys) & set(saved):
            raise Refusal(
                f"The backup is of another cluster: its CA's key is {names(saved)}, and this host trusts "
                f"{names(keys)}. Check slotwise_backup_file and the inventory."
            )


def _is_control_plane(host: Host, source: BackupFile) -> bool:
    saved = saved_for(host, source) if host.facts and groups.runs_control_plane_or_etcd(host.groups) else None
    return bool((saved and saved.api_server) or (host.facts and host.facts.control_plane))


def _version_afterwards(source: BackupFile, restored: Sequence[Host]) -> Version | None:
    saved = [Version.find(each.api_server) for each in source.hosts.values()]
    running = [offline.version_of(host.facts.control_plane) for host in restored if host.facts]
    return min(filter(None, saved), default=None) or min(filter(None, running), default=None)


def _member(host: Host, given: RestoreInput, restored: Sequence[Host]) -> EtcdMember | None:
    if not host.facts:
        limit = ",".join(f"!{each.name}" for each in restored if not each.facts)
        raise Refusal(
            f"It does not answer ({host.failure}), and would come back with the old data. If it is gone for good, "
            f"leave it out: --limit 'all,{limit}'"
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


def _restore(host: Host, given: RestoreInput, members: Mapping[str, EtcdMember], draft: Draft) -> None:
    saved, member, plane = saved_for(host, given.backup), members.get(host.name), host.seen.control_plane
    for phase in (Phase.PREPARE, Phase.STAGE, Phase.CHECK, Phase.DRAINED, Phase.APPLY):
        draft.step(phase, HoldLock(given.holder, stops=phase is Phase.DRAINED))
    static_pods = {}
    if _is_control_plane(host, given.backup):
        static_pods = {name: _LOCAL_URL.format(port) for name, port in kubeadm.PORTS.items()} | kubeadm.health_urls(
            plane
        )
        static_pods |= {"etcd": _LOCAL_URL.format(2379)} if member and member.image else {}
        draft.change("restore", Level.RESTART, "its control plane is stopped meanwhile")
        draft.restart(KUBELET, *static_pods)
    draft.step(Phase.DRAINED, etcd_restore.StopControlPlane(static_pods, bool(member and member.binary)))
    if saved:
        _put_back(host, saved, given, draft)
    elif plane and given.backup.hosts and offline.version_of(plane) != _version_afterwards(given.backup, []):
        raise Refusal("The backup has none of its files, and is of another version. Leave it out, and switch it off.")
    if member:
        _restore_member(host, member, given, members, draft)


def _restore_member(
    host: Host, member: EtcdMember, given: RestoreInput, members: Mapping[str, EtcdMember], draft: Draft
) -> None:
    own, tool_dir, source = etcd_hosts.service(host), given.inspections[host.name].tool_dir, given.backup
    has = own.program.version_on_disk if own else None
    if member.binary and has and source.etcd and Version.of_program(has)[:2] < Version.of_program(source.etcd)[:2]:
        raise Refusal(f"Its etcd {has} cannot open a snapshot of etcd {source.etcd}. Install that release first.")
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
        peers={each.name: each.peer_urls for each in members.values()},
        token=f"restore-{given.stamp}",
        revision=int(given.now) * _REVISIONS_A_SECOND,
        data_dir=member.data_dir,
        image=member.image,
        tool_dir=tool_dir or "",
    )
    reason = f"its etcd member gets the snapshot; any data that it has is kept as {member.data_dir}/member.DATE"
    draft.change("restore", Level.RESTART, reason, outcome=source.sha256)
    draft.restart("etcd")
    draft.step(Phase.CHECK, prepare, HoldLock(given.holder))
    draft.step(Phase.APPLY, etcd_restore.SwapEtcdData(member.data_dir, f"member.{given.stamp}"))


def _put_back(host: Host, saved: SavedHost, given: RestoreInput, draft: Draft) -> None:
    has, facts = given.inspections[host.name].files, host.seen
    is_new = not (facts.kubelet and facts.kubelet_conf if saved.kubelet else etcd_hosts.service(host))
    moves = bool(saved.api_server or is_new) and _install_kubernetes(host, saved, draft)
    replaced = {FileKind.CONTROL_PLANE, *[FileKind.KUBELET] * (moves or is_new), *[FileKind.RUNTIME] * is_new}
    added = set(FileKind) if is_new else {FileKind.CREDENTIAL, *replaced}

    def goes_back(path: str, entry: Entry) -> bool:
        if path not in has:
            return entry["kind"] in added
        return entry["kind"] in replaced and any(entry.get(key) != has[path].get(key) for key in ("content", "link"))

    chosen = {path: entry for path, entry in saved.files.items() if goes_back(path, entry)}
    early = {
        path: entry for path, entry in chosen.items() if entry["kind"] in (FileKind.RUNTIME, FileKind.PACKAGE_SOURCE)
    }
    aside = f"{paths.SET_ASIDE}/{given.stamp}"
    if is_new:
        draft.change("restore", Level.RESTART, "it was reinstalled, and gets its files from the backup")
        draft.step(Phase.PREPARE, PutFiles(early, aside))
    elif files := [path for path, entry in chosen.items() if entry.keys() & {"content", "link"}]:
        reason = f"these go back to the backup's, and are kept in {paths.SET_ASIDE}: {names(files, 12)}"
        draft.change("restore", Level.RESTART, reason, outcome="the backup's files")
    draft.step(Phase.APPLY, PutFiles({path: entry for path, entry in chosen.items() if path not in early}, aside))
    if is_new and saved.kubelet:
        if facts.system.swap and not saved.swap:
            raise Refusal("Its swap is on, with which its kubelet does not start. Turn it off, also in /etc/fstab.")
        if packages := join.missing_packages(host):
            draft.add(packages=packages)
            draft.change("packages", Level.JOIN, f"it gets the packages {', '.join(packages)}", outcome="packages")
        # The first is for etcd's image to be pulled, and the second for the kernel's settings.
        draft.step(Phase.CHECK, PrepareSystem(restart_containerd=not facts.other_runtime))
        draft.step(Phase.APPLY, PrepareSystem(restart_containerd=False), etcd_restore.EnableKubelet())
    if saved.api_server:
        draft.step(Phase.CHECK, PullImages(backup.images_of(saved)))


def _install_kubernetes(host: Host, saved: SavedHost, draft: Draft) -> bool:
    """Whether its kubelet gets another binary."""
    kubelet, wanted, server = host.seen.kubelet, Version.find(saved.kubelet), Version.find(saved.api_server)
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
            draft.note(f"its {has} kubelet will be newer than the API server: {way_back(has, version)}")
