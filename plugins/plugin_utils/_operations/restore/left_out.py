"""The hosts that a restore goes without, and whether they could go on as a cluster of their own."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from ....module_utils._node import paths
from ....module_utils._node.system.etcd import Member
from ..._common import LOOPBACK, names
from ..._plan import Draft, Host, Refusal
from ..._plan.components import etcd_health
from ..._plan.inventory import groups
from ..backup import backup
from ..backup.backup import BackupFile
from . import old_cluster
from .snapshot import SnapshotContents

DESTROYED = "slotwise_destroyed_hosts"


@dataclass(frozen=True)
class UnusedHost:
    """A control plane or an etcd host of the inventory that --limit does not select, or that is named as destroyed."""

    addresses: list[str]
    in_etcd_group: bool


@dataclass(frozen=True)
class Electorate:
    """etcd's voting members, by one account of them."""

    size: int
    left_out: list[str]

    @property
    def stays_with_old_cluster(self) -> bool:
        return len(self.left_out) > self.size // 2


@dataclass(frozen=True)
class LeftOut:
    addresses: dict[str, list[str]] = field(default_factory=dict)  # By the host's name, or else by its member's.
    electorates: list[Electorate] = field(default_factory=list)
    earlier: dict[str, list[str]] = field(default_factory=dict)  # By an earlier restore. Nothing else may list them.

    @property
    def to_watch(self) -> dict[str, list[str]]:
        """The addresses at which an old cluster may come back."""
        return {**self.earlier, **self.addresses}

    @property
    def members(self) -> list[str]:
        return sorted({name for electorate in self.electorates for name in electorate.left_out})

    def leads_to(self, url: str) -> bool:
        return any(urlsplit(url).hostname in addresses for addresses in self.addresses.values())


def find(
    restored: Sequence[Host], unused: Mapping[str, UnusedHost], source: BackupFile, contents: SnapshotContents
) -> LeftOut:
    """A member that was only deleted from the inventory is left out too, so etcd's own lists are read as well."""
    known = {name: list(host.addresses) for name, host in unused.items()}
    for name, saved in source.hosts.items():
        known[name] = [*saved.addresses, *known.get(name, ())]
    addresses = {name: known[name] for name in unused}

    running = [seen.state.voters for host in restored if (seen := etcd_health.view(host)) and seen.state.voters]
    in_snapshot = [member for member in contents.members if not member.learner]
    electorates = []
    accounts = running
    # An etcd that has none of the snapshot's members may have come up empty, and then knows nothing of the others.
    if not {member.id for voters in running for member in voters} & {member.id for member in in_snapshot}:
        accounts = [*running, in_snapshot]
        electorates.append(_by_inventory(restored, unused, source))
    for voters in accounts:
        missing = []
        for member in voters:
            if not any(_is_on(member, host) for host in restored):
                name = _host_of(member, known)
                missing.append(name)
                addresses[name] = [*addresses.get(name, ()), *_addresses(member)]
        electorates.append(Electorate(len(voters), missing))

    earlier = old_cluster.restored_etcd(restored)
    left_out_earlier = earlier.record.left_out if earlier else {}
    return LeftOut(_without(restored, addresses), electorates, _without(restored, left_out_earlier))


def _without(restored: Sequence[Host], addresses: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """Several hosts may be reached through one address, and an address may have passed to a host that is restored."""
    taken = {*LOOPBACK, *(address for host in restored for address in host.seen.system.addresses)}
    included = {host.name for host in restored}
    remaining = {}
    for name, of_host in addresses.items():
        untaken = [address for address in dict.fromkeys(of_host) if address not in taken]
        if untaken and name not in included:
            remaining[name] = untaken
    return remaining


def describe(left_out: LeftOut, still_running: Mapping[str, str], destroyed: Sequence[str], draft: Draft) -> None:
    """`still_running` has those of the left-out hosts that answer, each with where."""
    for name, where in still_running.items():
        raise Refusal(
            f"{name} is left out, and still answers at {where}. It would go on with the old data. Include it, or "
            "switch it off."
        )
    for electorate in left_out.electorates:
        if electorate.stays_with_old_cluster and not set(electorate.left_out) <= set(destroyed):
            raise Refusal(
                f"The restore leaves out {names(sorted(electorate.left_out))}: {len(electorate.left_out)} of etcd's "
                f"{electorate.size} members, which is a majority. Switched on again, they would be a second cluster "
                "that takes writes, behind the same address. If they can be started, do that and include them. If "
                f"they are gone for good, say so: -e {DESTROYED}={','.join(sorted({*destroyed, *left_out.members}))}"
            )
    if members := left_out.members:
        draft.note(
            f"left out of etcd: {names(members)}. Take each out of the API's load balancer. If one comes back with "
            "its old data, run the playbook rejoin at once; if it is gone or reinstalled, use remove_node"
        )
    if others := sorted(left_out.addresses.keys() - set(members)):
        draft.note(f"left out, and not taken back to the backup's files: {names(others)}")


def check_api_address(host: Host, left_out: LeftOut) -> None:
    conf = host.seen.kubelet_conf
    if conf and conf.server and left_out.leads_to(conf.server):
        raise Refusal(
            f"Its kubelet reaches the API at {conf.server}, which is a host that is left out. Give that address to a "
            f"control plane that is restored, or put another into {paths.KUBELET_KUBECONFIG}."
        )


def _by_inventory(restored: Sequence[Host], unused: Mapping[str, UnusedHost], source: BackupFile) -> Electorate:
    is_stacked = _is_stacked(restored, source)
    missing = [name for name, host in unused.items() if is_stacked or host.in_etcd_group]
    included = [host for host in restored if is_stacked or groups.ETCD in host.groups]
    return Electorate(len(included) + len(missing), missing)


def _is_stacked(restored: Sequence[Host], source: BackupFile) -> bool:
    """Returns whether etcd is a static pod on any host, in the backup or now."""
    in_backup = any(saved.member and saved.member.image for saved in source.hosts.values())
    return in_backup or any(etcd_health.has_stacked_etcd(host) for host in restored)


def _addresses(member: Member) -> list[str]:
    return [*member.peer_hosts, *filter(None, [urlsplit(member.url or "").hostname])]


def _is_on(member: Member, host: Host) -> bool:
    """Its peer URL may have a name in it, or an address that is translated to the host's."""
    own = {*host.seen.system.addresses, *LOOPBACK, host.name, host.seen.hostname}
    with suppress(Refusal):
        if configured := backup.member_of(host):
            own |= {urlsplit(url).hostname or "" for url in configured.peer_urls.split(",")}
    return bool(own.intersection(member.peer_hosts))


def _host_of(member: Member, known: Mapping[str, list[str]]) -> str:
    by_address = (name for name, addresses in known.items() if set(addresses) & set(member.peer_hosts))
    return next(by_address, None) or member.name or member.peer_hosts[0]
