"""etcd's upkeep: a defragmentation where that pays, and the cure of an etcd that is full."""

from collections.abc import Sequence
from typing import NamedTuple

from ....module_utils._node.operations.lock import HoldLock
from ....module_utils._node.subjects.etcd.etcd_upkeep import ClearSpaceAlarm, Defragment, room_for_copy
from ....module_utils._node.system.etcd import Member
from ....module_utils._node.system.etcd_state import NOSPACE, MemberStatus
from ..._common import mebibytes, names
from ..._plan import Cluster, Draft, Host, Level, Phase, Refusal, Trait, proposes
from ..._plan.components import etcd_health
from ..._plan.components.etcd_health import NEARLY_FULL, EtcdHealth, Trouble

KIND = "etcd_defragment"
_WORTH_FREEING = 100 << 20
_WORTH_OF_QUOTA = 0.1
_OUTCOME = "a defragmented etcd member"


def pays(status: MemberStatus) -> bool:
    """Where the file is mostly free pages, or where those bring it near its quota."""
    free = status.size - status.used
    if free > _WORTH_FREEING and free > status.used:
        return True
    return bool(status.quota) and status.size > status.quota * NEARLY_FULL and free > status.quota * _WORTH_OF_QUOTA


@proposes
def defragment(host: Host, cluster: Cluster, draft: Draft) -> None:
    """In the host's slot, so that no other run takes a second member away meanwhile."""
    etcd = cluster.of(EtcdHealth)
    member = etcd.member_on(host)
    status = etcd.state.statuses.get(member.id) if member else None
    if not (member and status and pays(status) and host.wanted.defragments_etcd and host.may_defragment):
        return
    if any(problem.trouble is not Trouble.NEARLY_FULL for problem in etcd.problems):
        draft.note("its etcd member is defragmented only once etcd is healthy")
        return
    if lack := _lack_of_disk(host, status):
        draft.note(f"its etcd member is not defragmented: {lack}")
        return

    draft.change(KIND, Level.RESTART, f"etcd is defragmented: {_sizes(status)}", outcome=_OUTCOME)
    if len(etcd.state.voters) == 1:
        draft.interrupts(
            "API outage: etcd has one member, and requests wait while it is defragmented; pods keep running"
        )
    else:
        draft.interrupts("requests that reach its etcd member wait while that is defragmented")
    healthy = [voter.id for voter in etcd.state.voters]
    draft.step(Phase.BEFORE_DRAIN, Defragment(member.id, healthy, host.wanted.timeout))
    draft.share(Trait.DEFRAGMENTS_ETCD, Trait.INTERRUPTS_ETCD)


class Patient(NamedTuple):
    """A member of a full etcd."""

    member: Member
    host: Host
    status: MemberStatus


def patients(etcd: EtcdHealth, in_run: Sequence[Host]) -> list[Patient]:
    """The members to defragment, the leader last. One that is down is left: it could not be removed before the cure."""
    state = etcd.state
    if not state.has_quorum:
        raise Refusal(f"etcd is full ({NOSPACE}), and that cannot be cured while it has no leader.")
    answering = {host.name for host in in_run if host.facts}
    hosts = {member_id: host for member_id, host in etcd.hosts.items() if host.name in answering}
    if outside := [etcd.name_of(member) for member in state.in_quorum if member.id not in hosts]:
        raise Refusal(
            f"etcd is full: it has the alarm {NOSPACE}, and takes no writes. The cure needs the host of every member, "
            f"and this run has none that answers for {names(outside)}. Put those hosts in the inventory, check SSH to "
            "them, and run upgrade without --limit."
        )
    in_order = sorted(state.in_quorum, key=lambda member: (member == state.leader, hosts[member.id].name))
    return [Patient(member, hosts[member.id], state.statuses[member.id]) for member in in_order]


def announce_cure(found: Sequence[Patient], draft: Draft) -> None:
    order = ", then ".join(patient.host.name for patient in found)
    reason = f"etcd is full: its history is dropped, it is defragmented on {order}, and the alarm {NOSPACE} is cleared"
    draft.change("etcd_alarm", Level.RESTART, reason, outcome=f"no alarm {NOSPACE}")


def cure(host: Host, found: Sequence[Patient], holder: str, draft: Draft) -> None:
    """No Lease can be written, so it runs under the hosts' lock. One host has all the steps, to keep their order."""
    for patient in found:
        if patient.host.name == host.name:
            draft.change(KIND, Level.RESTART, f"etcd is defragmented: {_sizes(patient.status)}", outcome=_OUTCOME)
            draft.note("if a component of its control plane stays down afterwards, the kubelet is restarted")
    if not found or found[-1].host.name != host.name:
        return
    healthy = [patient.member.id for patient in found]
    for patient in found:
        task = Defragment(patient.member.id, healthy, host.wanted.timeout, compacts=True)
        elsewhere = None if patient.host.name == host.name else patient.host.name
        draft.step(Phase.PREPARE, HoldLock(holder), task, on=elsewhere)
    draft.step(Phase.PREPARE, ClearSpaceAlarm(host.wanted.timeout))


def _sizes(status: MemberStatus) -> str:
    return f"its file has {mebibytes(status.size)}, with {mebibytes(status.used)} in use"


def _lack_of_disk(host: Host, status: MemberStatus) -> str | None:
    seen = etcd_health.view(host)
    if seen is None or seen.free_disk is None:
        return "no etcd process was found on the host"
    if seen.free_disk < room_for_copy(status):
        return f"its disk has {mebibytes(seen.free_disk)} free, and the copy needs {mebibytes(room_for_copy(status))}"
    return None
