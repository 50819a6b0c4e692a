"""The status of a cluster as text: what needs attention comes first, and what is empty is left out."""

from collections.abc import Sequence

from .._common import days, long_span, mebibytes, names, span
from .etcd_status import EtcdMemberStatus
from .status import ClusterStatus, Expiry, HostStatus, SlotStatus


def render(status: ClusterStatus) -> str:
    lines = [f"Cluster {_name(status)} at {status.time}", *status.notes]
    lines += [f"ETCD: {problem.message}" for problem in status.etcd.problems]
    lines += [f"PAUSED: {group}, {order}" for group, order in status.pauses.items()]
    if status.stop:
        lines.append(f"Runs were last told to stop {status.stop}")

    lines += _leases(status)
    lines += _nodes(status)

    kubelets = [("kubelet", version, names(nodes, 8)) for version, nodes in sorted(status.kubelets.items())]
    lines += _table("Versions", [("API server", status.api_server, ""), *kubelets])
    lines += _hosts(status.nodes)
    lines += _table(f"etcd (cluster {status.etcd.cluster_id})", [_member(member) for member in status.etcd.members])
    lines += _table("Certificates (the first to expire on each host)", _first_to_expire(status.certificates))
    if status.last_backup:
        lines += ["", f"Last good backup: {status.last_backup.time}, {long_span(status.last_backup.seconds)} ago"]
    elif status.etcd.members:
        lines += ["", "No backup is recorded."]
    return "\n".join(lines)


def _name(status: ClusterStatus) -> str:
    return f"{status.cluster} ({status.server})" if status.cluster else status.server


def _hosts(hosts: Sequence[HostStatus]) -> list[str]:
    rows = [(host.name, host.kubelet, host.runtime, host.kernel, host.os) for host in hosts]
    lines = _table("Hosts (kubelet, runtime, kernel, OS)", rows)
    return lines + _table("Reboots that are pending", [(host.name, host.reboot) for host in hosts if host.reboot])


def _leases(status: ClusterStatus) -> list[str]:
    live = [slot for slot in status.slots if not slot.stale]
    if live:
        rows = [(slot.node, slot.step, f"for {span(slot.seconds)}", slot.holder, slot.play) for slot in live]
        lines = _table("Slots in use", rows)
    else:
        lines = ["", "No run holds a slot."]

    waiting = [(run.holder, run.play, names(run.wants)) for run in status.queue if not run.stale]
    lines += _table("Runs waiting for a slot", waiting)

    stale = [_stale(slot) for slot in status.slots + status.queue if slot.stale]
    lines += _table("Stale Leases (the next run reclaims them)", stale)
    return lines


def _nodes(status: ClusterStatus) -> list[str]:
    lines = _table(
        "Unfinished nodes (each uses a slot; run the same playbook again, "
        "or accept a Ready one as it is with slotwise_steer=release)",
        [(entry.node, "; ".join(entry.reasons)) for entry in status.unfinished],
    )
    if status.marked_as_waiting:
        lines += ["", f"Marked as waiting: {names(status.marked_as_waiting, 12)}"]
    if status.cordoned_by_others:
        lines += ["", f"Cordoned by others: {names(status.cordoned_by_others, 12)}"]
    return lines


def _member(member: EtcdMemberStatus) -> tuple[str, ...]:
    size = ""
    if member.size:
        size = f"{mebibytes(member.size)}, {mebibytes(member.used)} in use"
    if member.quota:
        size += f", quota {mebibytes(member.quota)}"
    return member.name, member.role, member.version, " ".join(member.peer_urls), size


def _stale(slot: SlotStatus) -> tuple[str, ...]:
    where = (slot.node, slot.step) if slot.node else (slot.lease, "queued")
    return (*where, f"silent for {span(slot.silent_seconds)}", slot.holder)


def _first_to_expire(certificates: list[Expiry]) -> list[tuple[str, ...]]:
    first: dict[str, Expiry] = {}
    for expiry in certificates:
        first.setdefault(expiry.host, expiry)

    rows: list[tuple[str, ...]] = []
    for expiry in first.values():
        date = expiry.expires[:10]
        time_left = "EXPIRED" if expiry.days < 0 else f"in {days(expiry.days)}"
        rows.append((expiry.host, expiry.name, date, time_left))
    return rows


def _table(heading: str, rows: Sequence[Sequence[object]]) -> list[str]:
    if not rows:
        return []

    columns = zip(*rows, strict=True)
    widths = [max(len(str(cell)) for cell in column) for column in columns]
    lines = ["", f"{heading}:"]
    for row in rows:
        cells = [str(cell).ljust(width) for cell, width in zip(row, widths, strict=True)]
        lines.append(f"  {'  '.join(cells)}".rstrip())
    return lines
