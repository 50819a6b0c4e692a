"""Gives etcd's free space back: it defragments a member, and ends the alarm of an etcd that is full."""

from __future__ import annotations

from ...protocol import NodeError, NodeTask, Result
from ...system import etcd, etcd_state
from ...system.commands import wait_out_errors
from ...system.etcd import Member
from ...system.etcd_gateway import Gateway
from ...system.etcd_state import NOSPACE, Alarm, EtcdState, MemberStatus
from .etcd_health import free_disk

_LONGEST_REQUEST = 800  # A database of 8 GiB on a slow disk. Another run's step waits 900 s for this one.


def room_for_copy(status: MemberStatus) -> int:
    """A defragmentation writes what is in use to a new file, before it deletes the old one."""
    return int(status.used * 1.2)


class Defragment(NodeTask):
    """It runs on the member's host. The member answers nothing meanwhile."""

    member_id: str
    healthy: list[str]  # The IDs of the members that have to be in the quorum, before and after.
    timeout: float
    compacts: bool = False  # Whether history is dropped first. The API server cannot do that in a full etcd.
    gateway: Gateway | None = None

    def run(self) -> Result:
        gateway = self.gateway or Gateway.of_host()
        state = etcd_state.await_members(gateway, self._missing_members, self.timeout)
        member = next(each for each in state.members if each.id == self.member_id)
        before = state.statuses[member.id]
        if self.compacts:
            compact(gateway, str(member.url), before.revision)
        _require_room(gateway, member)
        if len(state.in_quorum) > 1:
            etcd.transfer_leadership(member.peer_hosts, self.timeout, gateway)
        defragment(gateway, str(member.url))
        after = etcd_state.await_members(gateway, self._missing_members, self.timeout).statuses[member.id]
        return Result(message=f"etcd's member {member.name} went from {before.size >> 20} to {after.size >> 20} MiB.")

    def _missing_members(self, state: EtcdState) -> str | None:
        names = {member.id: member.name for member in state.members}
        missing = set(self.healthy) - {member.id for member in state.in_quorum}
        if not missing:
            return None
        listed = ", ".join(sorted(names.get(each, each) for each in missing))
        return f"these etcd members are not in the quorum: {listed}. Fix etcd, then run again"


class ClearSpaceAlarm(NodeTask):
    timeout: float
    gateway: Gateway | None = None

    def run(self) -> None:
        clear_space_alarm(self.gateway or Gateway.of_host(), self.timeout)


def compact(gateway: Gateway, url: str, revision: int) -> None:
    """Returns once the member at that URL has dropped the history, also where another was asked for it first."""
    try:
        next(gateway.call(url, "/v3/kv/compaction", {"revision": revision, "physical": True}, _LONGEST_REQUEST))
    except NodeError as error:
        if "required revision has been compacted" not in str(error):
            raise


def defragment(gateway: Gateway, url: str) -> None:
    next(gateway.call(url, "/v3/maintenance/defragment", {}, _LONGEST_REQUEST))


def disarm(gateway: Gateway, alarm: Alarm) -> None:
    gateway.ask("/v3/maintenance/alarm", {"action": "DEACTIVATE", "memberID": alarm.member_id, "alarm": alarm.name})


def clear_space_alarm(gateway: Gateway, timeout: float) -> None:
    """Each member that met its quota has raised an alarm of its own."""

    def attempt() -> str | None:
        for alarm in etcd_state.read(gateway).alarms:
            if alarm.name == NOSPACE:
                disarm(gateway, alarm)
        # A full etcd refuses a lease as it does any write. This one holds no key, and ends by itself.
        gateway.ask("/v3/lease/grant", {"TTL": 5})
        return f"etcd still has the alarm {NOSPACE}" if etcd_state.read(gateway).is_full else None

    _require_space(etcd_state.read(gateway))
    wait_out_errors(attempt, timeout)


def _require_room(gateway: Gateway, member: Member) -> None:
    """An etcd that runs out of disk while it defragments may crash."""
    status = etcd_state.status_of(gateway, str(member.url))
    free = free_disk()
    if status and free is not None and free < room_for_copy(status):
        raise NodeError(
            f"etcd's member {member.name} was not defragmented: its disk has {free >> 20} MiB free, and the copy "
            f"needs {room_for_copy(status) >> 20}. Free some space, and run again."
        )


def _require_space(state: EtcdState) -> None:
    for member in state.members:
        status = state.statuses.get(member.id)
        if status and status.quota and status.size >= status.quota:
            raise NodeError(
                f"etcd stays full: with no history and no free pages, its member {member.name} still has "
                f"{status.size >> 20} MiB, and a quota of {status.quota >> 20}. Delete objects, which works while etcd "
                "is full, or raise --quota-backend-bytes on every member. Then run upgrade again."
            )
