"""The status of a cluster as text: what needs attention comes first, and what is empty is left out."""

from collections.abc import Sequence

from .._common import days, mebibytes, names, span
from .etcd_status import EtcdMemberStatus
from .status import ClusterStatus, Expiry, SlotStatus


def render(status: ClusterStatus) -> str:
    live, stale = ([slot for slot in status.slots if slot.stale == flag] for flag in (False, True))
    lines = [f"Cluster {status.server} at {status.time}", *status.notes]
    lines += [f"ETCD: {problem.message}" for problem in status.etcd.problems]
    lines += [f"PAUSED: {group}, {order}" for group, order in status.pauses.items()]
    if status.stop:
        lines.append(f"Runs were last told to stop {status.stop}")
    lines += _table(
        "Slots in use",
        [(slot.node, slot.step, f"for {span(slot.seconds)}", slot.holder, slot.play) for slot in live],
    ) or ["", "No run holds a slot."]
    lines += _table(
        "Runs waiting for a slot", [(run.holder, run.play, names(run.wants)) for run in status.queue if not run.stale]
    )
    lines += _table(
        "Stale Leases (the next run reclaims them)",
        [_stale(slot) for slot in (*stale, *status.queue) if slot.stale],
    )
    lines += _table(
        "Unfinished nodes (each uses a slot; run the same playbook again, "
        "or accept a Ready one as it is with slotwise_steer=release)",
        [(each.node, "; ".join(each.reasons)) for each in status.unfinished],
    )
    for label, nodes in (
        ("Marked as waiting", status.marked_as_waiting),
        ("Cordoned by others", status.cordoned_by_others),
    ):
        lines += ["", f"{label}: {names(nodes, 12)}"] if nodes else []
    kubelets = [("kubelet", version, names(nodes, 8)) for version, nodes in sorted(status.kubelets.items())]
    lines += _table("Versions", [("API server", status.api_server, ""), *kubelets])
    lines += _table(f"etcd (cluster {status.etcd.cluster_id})", [_member(each) for each in status.etcd.members])
    lines += _table("Certificates (the first to expire on each host)", _first_to_expire(status.certificates))
    return "\n".join(lines)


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
    for each in certificates:
        first.setdefault(each.host, each)
    return [
        (each.host, each.name, each.expires[:10], "EXPIRED" if each.days < 0 else f"in {days(each.days)}")
        for each in first.values()
    ]


def _table(heading: str, rows: Sequence[Sequence[object]]) -> list[str]:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    padded = ("  ".join(f"{cell!s:<{width}}" for cell, width in zip(row, widths, strict=True)) for row in rows)
    return ["", f"{heading}:", *(f"  {line}".rstrip() for line in padded)] if rows else []
