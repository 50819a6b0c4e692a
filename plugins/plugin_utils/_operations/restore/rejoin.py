"""The plan that brings the hosts which a restore left out into the restored cluster. It needs no API."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from urllib.parse import urlsplit

from ....module_utils._node import paths
from ....module_utils._node.operations.etcd_restore import StopControlPlane
from ....module_utils._node.operations.host_files import Entry, RewriteFiles
from ....module_utils._node.operations.lock import HoldLock
from ....module_utils._node.operations.rejoin import MEMBERS, BeginRejoin, FinishRejoin, RejoinEtcd
from ....module_utils._node.operations.restore_record import RestoredEtcd
from ....module_utils._node.operations.startup import AwaitControlPlane, StartKubelet
from ....module_utils._node.system import etcd
from ....module_utils._node.system.etcd_gateway import Gateway
from ..._common import names
from ..._plan import KUBELET, Draft, Goal, Host, Level, Phase, Plan, Refusal
from ..._plan.components import etcd_health, etcd_hosts, kubeadm
from ..._plan.verification.node_health import WaitForNode
from ..._subjects.control_plane import component_settings, manifests
from .. import offline, startup
from ..backup import backup
from ..backup.backup import EtcdMember
from . import old_cluster, options_files, stopping
from .node_role import MarkControlPlane
from .options_files import Manifest, OptionsFile
from .snapshot import etcd_minor

_START_OVER = "Switch it off, remove it with remove_node, reinstall it, and add it with scale."


@dataclass(frozen=True)
class RejoinInput:
    hosts: Sequence[Host]  # The control planes and the etcd hosts.
    encryption: Mapping[str, str]  # By host, the fingerprint of its encryption configuration.
    holder: str
    now: float


@dataclass(frozen=True)
class Rejoin:
    """What the plans of all hosts go by."""

    given: RejoinInput
    restored: RestoredEtcd

    @cached_property
    def answering(self) -> list[Host]:
        return [host for host in self.given.hosts if host.facts]

    @cached_property
    def returning(self) -> list[Host]:
        """The hosts whose members have to join, or to finish what a killed run began."""
        unfinished = [host for host in self.answering if old_cluster.is_rejoining(host) and self.was_left_out(host)]
        with_member = {host.name for host in unfinished if options_files.of_etcd(host)}
        return [
            host
            for host in self.answering
            if host.name in with_member or old_cluster.has_old_member(host, self.restored)
        ]

    @cached_property
    def returning_addresses(self) -> list[str]:
        left_out = self.restored.record.left_out
        return [address for host in self.returning for address in left_out[self.was_left_out(host)]]

    @cached_property
    def absent(self) -> dict[str, list[str]]:
        """The hosts that stay left out, with their addresses."""
        here = {self.was_left_out(host) for host in self.answering}
        return {
            name: addresses
            for name, addresses in self.restored.record.left_out.items()
            if name not in here and not etcd.own(self.restored.state.members, addresses)
        }

    @cached_property
    def peer(self) -> Host | None:
        """A control plane of the restored cluster."""
        planes = [host for host in self.answering if host.seen.control_plane]
        restored = [host for host in planes if not self.was_left_out(host)]
        rejoined = [host for host in planes if self.votes(host)]
        return next(iter([*restored, *rejoined]), None)

    def was_left_out(self, host: Host) -> str:
        """Returns the name by which the restore knew it. That is empty for a host that was restored."""
        return old_cluster.left_out_as(host, self.restored) or ""

    def votes(self, host: Host) -> bool:
        member = old_cluster.member_on(host, self.restored)
        return member is not None and not member.learner


def encryption_files(host: Host) -> list[str]:
    """Returns the API server's encryption configuration by its path on the host, which a volume may change."""
    manifest = _api_server(host)
    path = manifest.option("encryption-provider-config") if manifest else None
    if not (manifest and path):
        return []
    settings = component_settings.of_manifest(manifests.parse("kube-apiserver", manifest.text))
    return [component_settings.host_path(settings, path) or path]


def fingerprint(entries: Mapping[str, Entry]) -> str:
    contents = [entry["content"] for entry in entries.values() if "content" in entry]
    return hashlib.sha256("".join(contents).encode()).hexdigest()


def make_plan(given: RejoinInput) -> Plan:
    drafts = {host.name: Draft() for host in given.hosts}
    restored = old_cluster.restored_etcd(given.hosts)
    with Draft() as whole:
        if restored:
            rejoin = Rejoin(given, restored)
            _describe(rejoin, whole)
            for host in rejoin.answering:
                with drafts[host.name] as draft:
                    _propose(host, rejoin, draft)
        elif _is_one_healthy_cluster(given.hosts):
            whole.note("etcd is one healthy cluster, so no host has to rejoin")
        else:
            raise Refusal(
                "No etcd that answers was made by the playbook restore, so it cannot be told which data to keep. "
                "Include the restored hosts, and see that their etcd runs. After a restore by other means, run "
                "restore with all hosts."
            )
    proposals = {name: draft.proposal for name, draft in drafts.items()}
    plan = offline.plan_of(Goal.REJOIN, given.hosts, proposals, whole.proposal)
    if not any(proposal.steps for proposal in proposals.values()):
        return replace(plan, rounds=())
    return plan


def _is_one_healthy_cluster(hosts: Sequence[Host]) -> bool:
    found = etcd_health.assess(hosts, offline.cluster_of(hosts, Goal.REJOIN))
    return found.state.has_quorum and not found.problems


def _describe(rejoin: Rejoin, draft: Draft) -> None:
    if running := [name for name in rejoin.restored.running_apart if name in rejoin.absent]:
        raise Refusal(
            f"The old cluster also runs on {names(running)}, which this run does not reach. Include each in the "
            "inventory and in --limit and check SSH to it, or switch it off."
        )
    if rejoin.absent:
        draft.note(f"still left out, as they do not answer: {names(sorted(rejoin.absent))}")
    if not rejoin.returning:
        return
    _check_restored_etcd(rejoin)
    if old := [host.name for host in rejoin.returning if not rejoin.votes(host)]:
        draft.note(old_cluster.sides(rejoin.restored, old))
        reason = "what was written to the old cluster is not carried over to the restored one"
        draft.change("rejoin", Level.API, reason)


def _check_restored_etcd(rejoin: Rejoin) -> None:
    """etcd adds a member only while all the others are well."""
    state = rejoin.restored.state
    others = [member for member in state.members if not set(member.peer_hosts) & set(rejoin.returning_addresses)]
    if alarms := sorted({alarm.name for alarm in state.alarms}):
        raise Refusal(
            f"The restored etcd has the alarm {names(alarms)}, and takes no member. Switch the old hosts off and run "
            "plan, which names the cure."
        )
    for member in others:
        name = member.name or etcd_health.hexadecimal(member.id)
        if member.learner:
            raise Refusal(f"The restored etcd has the learner {name}, and takes no second. Remove it with etcdctl.")
        if member.id not in state.statuses:
            raise Refusal(f"The restored etcd's member {name} does not answer, so no other can join. Start it.")


def _propose(host: Host, rejoin: Rejoin, draft: Draft) -> None:
    returns = any(host is each for each in rejoin.returning)
    plane = host.seen.control_plane
    # With etcd on hosts, any API server may have reached the old members.
    has_external_etcd = plane is not None and "etcd" not in plane.manifests
    if not (returns or old_cluster.is_rejoining(host) or (has_external_etcd and rejoin.returning)):
        return
    for phase in (Phase.DRAINED, Phase.REPAIR, Phase.APPLY, Phase.RESTARTED, Phase.VERIFY):
        draft.step(phase, HoldLock(rejoin.given.holder))
    draft.step(Phase.DRAINED, BeginRejoin())

    member = backup.member_of(host) if returns else None
    urls = kubeadm.health_urls(plane)
    stop = stopping.stop_task(host, member, is_control_plane=plane is not None)
    if rejoin.was_left_out(host) and not rejoin.votes(host):
        _check_fit(host, rejoin)
        draft.step(Phase.DRAINED, stop)
    if member:
        _rejoin_member(host, member, stop, rejoin, draft)
    if plane:
        draft.change("rejoin", Level.RESTART, "its control plane and its kubelet restart")
        draft.restart(KUBELET, *urls)
        # Those that were left out serve again before those that were restored restart.
        phase = Phase.RESTARTED if rejoin.was_left_out(host) else Phase.VERIFY
        if has_external_etcd:
            _list_members(host, rejoin, phase, draft)
            draft.step(phase, StartKubelet(urls))
        draft.step(phase, AwaitControlPlane(urls, host.wanted.timeout))
        draft.step(Phase.FINISH, WaitForNode(None, {}, was_broken=True))
        if rejoin.peer and rejoin.was_left_out(host):
            draft.step(Phase.FINISH, MarkControlPlane(like=rejoin.peer.node_name))
    draft.step(Phase.FINISH, FinishRejoin())


def _check_fit(host: Host, rejoin: Rejoin) -> None:
    """The restore took the others back to the backup's version and files, and not this host."""
    if expired := startup.expired(host):
        raise Refusal(f"These certificates of its own have expired: {names(sorted(expired))}. {_START_OVER}")
    if not host.seen.control_plane:
        return
    peer = rejoin.peer
    if peer is None:
        raise Refusal("No control plane that was restored has answered, to compare it with. Run without --limit.")
    own = offline.version_of(host.seen.control_plane)
    theirs = offline.version_of(peer.seen.control_plane)
    if own and theirs and own.minor != theirs.minor:
        raise Refusal(
            f"Its control plane is at {own}, and the restored one on {peer.name} at {theirs}. Run the same restore "
            "with all hosts, which takes this one to the backup's version."
        )
    if rejoin.given.encryption[host.name] != rejoin.given.encryption[peer.name]:
        path = next(iter([*encryption_files(peer), *encryption_files(host)]))
        raise Refusal(
            f"Its --encryption-provider-config ({path}) differs from that on {peer.name}, so one could not read the "
            f"other's Secrets. Make it as it is on {peer.name}, or run the same restore with all hosts."
        )


def _rejoin_member(host: Host, member: EtcdMember, stop: StopControlPlane, rejoin: Rejoin, draft: Draft) -> None:
    config = options_files.of_etcd(host)
    if config is None:
        raise Refusal(f"The options of its etcd.service are not all in one environment file. {_START_OVER}")
    if member.wal_dir:
        raise Refusal(f"Its etcd has a --wal-dir of its own, which is not set aside. {_START_OVER}")
    _check_etcd_version(host, rejoin)
    aside = f"member.{offline.stamp(rejoin.given.now)}"
    task = RejoinEtcd(
        gateway=_gateway(host, config, rejoin),
        name=member.name,
        peer_urls=member.peer_urls.split(","),
        data_dir=member.data_dir,
        aside=aside,
        config_path=config.path,
        config=config.with_options({"initial-cluster": MEMBERS, "initial-cluster-state": "existing"}),
        stop=stop,
        returning=rejoin.returning_addresses,
        timeout=host.wanted.timeout,
    )
    draft.restart("etcd")
    if rejoin.votes(host):
        # The others may need its vote to add the next one.
        draft.change("rejoin", Level.RESTART, "an interrupted run has made it a member already, and its etcd restarts")
        draft.step(Phase.REPAIR, task)
        return
    reason = (
        f"its etcd stops, its data is set aside as {member.data_dir}/{aside}, and it joins the restored etcd as a "
        f"learner, which gets a vote once it has caught up; {config.path} gets the list of members"
    )
    draft.change("rejoin", Level.RESTART, reason, outcome="a member of the restored etcd")
    draft.step(Phase.APPLY, task)


def _check_etcd_version(host: Host, rejoin: Rejoin) -> None:
    service = etcd_hosts.service(host)
    if service is None:
        return
    own = service.program.version_on_disk or ""
    has = etcd_minor(own)
    for status in rejoin.restored.state.statuses.values():
        running = etcd_minor(status.version)
        if has and running and has < running:
            raise Refusal(f"Its etcd {own} cannot join a cluster of etcd {status.version}. Install that release first.")


def _gateway(host: Host, config: OptionsFile, rejoin: Rejoin) -> Gateway:
    """To the restored members, with the certificate by which this host reaches etcd anyway."""
    others = [
        each for each in rejoin.restored.state.voters if not set(each.peer_hosts) & set(rejoin.returning_addresses)
    ]
    endpoints = [member.url for member in others if member.url]
    if api_server := _api_server(host):
        return Gateway(endpoints, *(api_server.option(f"etcd-{name}") for name in ("cafile", "certfile", "keyfile")))
    return Gateway(endpoints, *(config.option(f"{name}-file") for name in ("trusted-ca", "cert", "key")))


def _list_members(host: Host, rejoin: Rejoin, phase: Phase, draft: Draft) -> None:
    """Gives the API server the endpoints that the restore took from it, and none of a host that is still left out."""
    manifest = _api_server(host)
    if manifest is None:
        return
    listed = options_files.etcd_servers(manifest)
    members = {
        *rejoin.returning_addresses,
        *(urlsplit(each.url or "").hostname for each in rejoin.restored.state.voters),
    }
    absent = {address for addresses in rejoin.absent.values() for address in addresses}
    back = [url for url in rejoin.restored.record.dropped_endpoints if urlsplit(url).hostname in members]
    wanted = [url for url in dict.fromkeys([*listed, *back]) if urlsplit(url).hostname not in absent]
    if wanted and wanted != listed:
        aside = f"{paths.SET_ASIDE}/{offline.stamp(rejoin.given.now)}"
        draft.differs("rejoin", Level.RESTART, "kube-apiserver --etcd-servers", ",".join(listed), ",".join(wanted))
        draft.note(f"{manifest.path} is kept in {aside}")
        text = manifest.with_options({"etcd-servers": ",".join(wanted)})
        draft.step(phase, RewriteFiles({manifest.path: text}, aside))


def _api_server(host: Host) -> Manifest | None:
    plane = host.seen.control_plane
    if plane is None or kubeadm.api_server(plane) is None:
        return None
    return Manifest("kube-apiserver", plane.manifests["kube-apiserver"])
