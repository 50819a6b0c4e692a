"""The plan for a host that leaves an etcd on hosts. Only remove_node asks for it."""

from dataclasses import replace

from ....module_utils._node.operations.etcd_members import ResetEtcd, StopEtcdMember
from ....module_utils._node.operations.removal import RemoveEtcdMember
from ....module_utils._node.subjects.etcd.etcd_client import EtcdCertificates
from ....module_utils._node.subjects.etcd.etcd_service import EtcdService
from ....module_utils._node.system.etcd import Member
from ..._common import names, x509
from ..._plan import Cluster, Draft, Host, Level, Phase, Refusal, Role, Trait, proposes
from ..._plan.components import etcd_hosts
from ..._plan.components.etcd_health import Trouble
from .. import member_checks
from .removal import COPIES_ARE_DELETED, erases_etcd_data


@proposes
def propose(host: Host, cluster: Cluster, draft: Draft) -> None:
    if Role.ETCD not in host.roles or not cluster.external_etcd:
        return
    helper = next((each for each in cluster.members if (seen := etcd_hosts.view(each)) and seen.members), None)
    if helper is None:
        raise Refusal("No control plane that stays could list etcd's members. Check SSH to them, and etcd.")
    member = etcd_hosts.member(host, cluster)
    service = etcd_hosts.service(host)
    if why := _obstacle(host, service, member):
        raise Refusal(
            f"Its etcd is not removed here, as {why}. Remove the member with the tool that built etcd, take the host "
            "out of the group etcd, then run again."
        )
    if member:
        _check(host, member, helper, cluster)
        draft.change(
            "remove", Level.DRAIN, f"its etcd member {member.name or member.id} is removed", outcome="no etcd member"
        )
        member_checks.announce(host, cluster, len(etcd_hosts.members(host, cluster)) - 1, draft)
        leave = RemoveEtcdMember("", member.peer_hosts, host.wanted.timeout)
        draft.step(Phase.CHECK, replace(leave, only_check=True), on=helper.name)
        if service:
            draft.step(Phase.LEAVE, StopEtcdMember(member.peer_hosts, host.wanted.timeout))
        draft.step(Phase.LEAVE, leave, on=helper.name)
        draft.share(Trait.LEAVES_ETCD)
    elif not host.facts and not (host.wanted.ip or host.wanted.access_ip):
        draft.note("no etcd member has its address; if it is known to etcd by another, set ip")
    if service and _needs_reset(host, service, member, helper):
        what = "stopped for good, and its data and keys are deleted" if host.wanted.reset else "stopped for good"
        draft.change("remove", Level.DRAIN, f"its etcd.service is {what}", outcome="no etcd member")
        draft.step(Phase.LEAVE, _reset(host, service, cluster, draft))


def _obstacle(host: Host, service: EtcdService | None, member: Member | None) -> str | None:
    """Returns why the etcd on this host is not ours to remove."""
    if service and service.obstacle:
        return service.obstacle
    is_foreign = bool(service.member_id and not member) if service else etcd_hosts.listens(host)
    return "it is not this cluster's etcd.service" if is_foreign else None


def _needs_reset(host: Host, service: EtcdService, member: Member | None, helper: Host) -> bool:
    """A service that is no member any more is known as this cluster's by its CA."""
    if member:
        return True
    if not x509.same_authority(service.ca, helper.fact(EtcdCertificates).clients["apiserver"].ca):
        return False
    return service.running or (service.has_data and host.wanted.reset)


def _check(host: Host, member: Member, helper: Host, cluster: Cluster) -> None:
    staying = [each for each in etcd_hosts.members(host, cluster) if each is not member and not each.learner]
    if not staying:
        raise Refusal("It is etcd's last member. Add another with scale first.")
    if host.facts is None and not host.wanted.ungraceful:
        raise Refusal(
            "It does not answer. If that machine is off for good, run again with -e allow_ungraceful_removal=true."
        )
    member_checks.require_none_of(cluster, "leave etcd", Trouble.NO_QUORUM)
    member_checks.check_removal(host, cluster)
    # kubeadm-config follows last, so what it lists, every API server has.
    for listed in (cluster.external_etcd, etcd_hosts.servers_of(helper)):
        if listed == [member.url]:
            raise Refusal(
                f"The API servers know no member of etcd but this one. Run upgrade first, so that they get "
                f"{names([each.name for each in staying])} too."
            )


def _reset(host: Host, service: EtcdService, cluster: Cluster, draft: Draft) -> ResetEtcd:
    if not host.wanted.reset:
        return ResetEtcd()
    staying = [each for each in cluster.observed if each.facts and each.node_name not in cluster.node_counts]
    ca = host.fact(EtcdCertificates).authorities["hosts"]
    only_copy = ca.has_key and not any(each.fact(EtcdCertificates).authorities["hosts"].has_key for each in staying)
    if only_copy:
        draft.note(f"{ca.key_path} stays on it, as no other host that answered has it; copy it to the other members")
    draft.interrupts(COPIES_ARE_DELETED)
    if data_dir := service.options.get("data-dir"):
        draft.interrupts(erases_etcd_data(data_dir))
    key_dir = ca.key_path.rpartition("/")[0]
    draft.interrupts(f"the reset deletes the keys of etcd's members and clients in {key_dir}")
    kept_key = ca.key_path if only_copy else None
    return ResetEtcd(data_dir, key_dir, kept_key, clear_copies=True)
