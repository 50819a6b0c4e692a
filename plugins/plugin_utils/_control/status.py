"""What the cluster itself says of the rollouts on it, whichever controllers run them."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from ...module_utils._node.subjects.etcd.etcd_client import EtcdCertificates
from ...module_utils._node.subjects.etcd.etcd_health import EtcdView
from ...module_utils._node.subjects.etcd.etcd_service import EtcdOnHosts
from ...module_utils._node.subjects.kubelet.serving_certificate import ServingCertificate
from ...module_utils._node.subjects.reboot import OperatingSystem
from .._common import DAY, x509
from .._kube import controls, health, records, soak, unfinished
from .._kube.client import Client, Json
from .._kube.draining import waiting_taint
from .._plan import Host
from .._plan.components import serving_certificates
from .._slots.stores import lease_store
from .etcd_status import EtcdStatus

VERSION = 1


@dataclass(frozen=True)
class SlotStatus:
    """A slot's Lease, or that of a run in the queue. Its ages are by the API server's clock alone."""

    lease: str
    holder: str
    play: str
    node: str | None  # None for a place in the queue.
    step: str
    since: str
    seconds: float
    silent_seconds: float
    stale: bool
    wants: list[str]


@dataclass(frozen=True)
class UnfinishedNode:
    """A node that uses a slot without a live Lease."""

    node: str
    reasons: list[str]
    by: str | None = None
    since: str | None = None
    """Who began the change or, failing that, cordoned the node, and when. None if no record says."""


@dataclass(frozen=True)
class Expiry:
    host: str
    name: str
    expires: str
    days: int


@dataclass(frozen=True)
class HostStatus:
    """A Node, or a host that runs only etcd."""

    name: str
    kubelet: str = ""
    runtime: str = ""
    kernel: str = ""
    os: str = ""
    reboot: str | None = None  # Why one is pending. Empty if none is, and None if the host was not asked.
    certificate: Expiry | None = None  # The first to expire.


@dataclass(frozen=True)
class LastBackup:
    time: str
    seconds: float  # Its age.


@dataclass(frozen=True)
class ClusterStatus:
    server: str
    namespace: str
    time: str
    pauses: Mapping[str, controls.PauseOrStop]
    stop: controls.PauseOrStop | None
    slots: list[SlotStatus]
    queue: list[SlotStatus]
    unfinished: list[UnfinishedNode]
    cordoned_by_others: list[str]
    marked_as_waiting: list[str]
    kubelets: dict[str, list[str]]  # Node names by version.
    api_server: str
    cluster: str = ""
    nodes: list[HostStatus] = field(default_factory=list)
    certificates: list[Expiry] = field(default_factory=list)
    etcd: EtcdStatus = field(default_factory=EtcdStatus)
    last_backup: LastBackup | None = None
    notes: list[str] = field(default_factory=list)

    def document(self) -> dict[str, Any]:
        return {"version": VERSION, **asdict(self)}


def slot_of(lease: Json, now: datetime) -> SlotStatus:
    claim = lease_store.parse(lease)
    metadata = lease["metadata"]
    # renewTime is by the holder's clock. The server stamps each write by its own, in managedFields.
    writes = [entry["time"] for entry in metadata.get("managedFields") or () if entry.get("time")]
    silent = _age(max([metadata["creationTimestamp"], *writes]), now)
    queued = (metadata.get("labels") or {}).get(lease_store.LABEL) == "queue"
    step = claim.step or "unknown"
    if claim.newer:
        step = "unknown (written by a newer slotwise.kube)"

    return SlotStatus(
        lease=claim.name,
        holder=claim.holder,
        play=claim.play,
        node=None if queued else claim.node,
        step=step,
        since=metadata["creationTimestamp"],
        seconds=_age(metadata["creationTimestamp"], now),
        silent_seconds=silent,
        stale=silent > claim.seconds or not claim.holder,
        wants=[want.node for want in claim.wants],
    )


def gather(client: Client, namespace: str) -> ClusterStatus:
    leases = list(client.list(controls.leases_path(namespace), labelSelector=lease_store.SELECTOR, limit=0))
    now = client.server_time()
    # A run's mark on a zone is neither a slot nor a place in the queue.
    claims = [slot_of(lease, now) for lease in leases if lease_store.parse(lease).zone is None]
    working = {slot.node for slot in claims if not slot.stale}

    unfinished_nodes = []
    cordoned_by_others = []
    marked_as_waiting = []
    kubelets: dict[str, list[str]] = {}
    nodes = []
    for node in client.list(records.NODES):
        name = node["metadata"]["name"]
        nodes.append(_host_status(node))
        kubelets.setdefault(nodes[-1].kubelet, []).append(name)
        if name not in working:
            entry = _unfinished(node)
            if entry:
                unfinished_nodes.append(entry)
        if records.cordon_of(node) is records.Cordon.OPERATOR:
            cordoned_by_others.append(name)
        if waiting_taint.marked_by(node) is not None:
            marked_as_waiting.append(name)

    notes = []
    try:
        orders = controls.read(client, namespace)
    except records.RecordError as error:
        orders = controls.Controls()
        notes.append(str(error))

    return ClusterStatus(
        server=client.server,
        namespace=namespace,
        time=records.timestamp(now),
        pauses=orders.pauses,
        stop=orders.stop,
        slots=sorted((slot for slot in claims if slot.node), key=lambda slot: slot.since),
        queue=[slot for slot in claims if not slot.node],
        unfinished=unfinished_nodes,
        cordoned_by_others=cordoned_by_others,
        marked_as_waiting=marked_as_waiting,
        kubelets=kubelets,
        api_server=client.get("/version")["gitVersion"].removeprefix("v"),
        nodes=nodes,
        notes=notes,
    )


def _host_status(node: Json) -> HostStatus:
    info = node.get("status", {}).get("nodeInfo", {})
    return HostStatus(
        name=node["metadata"]["name"],
        kubelet=(info.get("kubeletVersion") or "unknown").removeprefix("v"),
        runtime=info.get("containerRuntimeVersion", "").replace("://", " "),
        kernel=info.get("kernelVersion", ""),
        os=info.get("osImage", ""),
    )


def with_hosts(nodes: Iterable[HostStatus], hosts: Iterable[Host]) -> list[HostStatus]:
    """Adds what only the hosts themselves can say."""
    by_name = {node.name: node for node in nodes}
    for host in hosts:
        found = host.facts.find(OperatingSystem) if host.facts else None
        if found is None:
            continue
        entry = by_name.get(host.node_name) or HostStatus(host.name, kernel=found.kernel, os=found.name)
        by_name[entry.name] = replace(entry, reboot=found.reboot_reason, certificate=next(iter(expiries([host])), None))
    return list(by_name.values())


def _unfinished(node: Json) -> UnfinishedNode | None:
    reasons = []
    if why_unready := health.unready(node):
        reasons.append(why_unready)

    marks = {}  # What a run has left on the Node, by the name of its record.
    if records.cordoned_by_us(node):
        marks[records.CORDON] = "left cordoned"
    if unfinished.is_marked(node):
        marks[unfinished.RECORD] = "left unfinished"

    if soak.LABEL in (node["metadata"].get("labels") or {}):
        marks[soak.RECORD] = "left with a soak or a gate that has not passed"

    record: Json = {}
    for record_name, mark in marks.items():
        try:
            record = records.read(node, record_name) or {}
            reasons.append(f"{mark} by {record.get('by')} since {record.get('since')}")
        except records.RecordError as error:
            reasons.append(f"{mark}. {error}")

    if not reasons:
        return None
    return UnfinishedNode(node["metadata"]["name"], reasons, record.get("by"), record.get("since"))


def _age(stamp: str, now: datetime) -> float:
    return max(0.0, (now - datetime.fromisoformat(stamp)).total_seconds())


def last_backup(hosts: Iterable[Host], now: float) -> LastBackup | None:
    views = (host.facts.find(EtcdView) for host in hosts if host.facts)
    created = max((view.last_backup for view in views if view and view.last_backup), default=None)
    if created is None:
        return None
    return LastBackup(records.timestamp(datetime.fromtimestamp(created, UTC)), max(0, round(now - created)))


def expiries(hosts: Iterable[Host]) -> list[Expiry]:
    """Returns when each certificate on the observed hosts expires, the soonest first."""
    result = []
    for host in hosts:
        if not host.facts:
            continue
        for name, pem in _certificates(host).items():
            if chain := x509.load(pem):
                expires = chain[0].expires
                timestamp = records.timestamp(datetime.fromtimestamp(expires, UTC))
                days_left = int((expires - host.facts.now) // DAY)
                result.append(Expiry(host.name, name, timestamp, days_left))
    return sorted(result, key=lambda expiry: (expiry.expires, expiry.host, expiry.name))


def _certificates(host: Host) -> dict[str, str | None]:
    facts = host.seen
    pems: dict[str, str | None] = {}
    if facts.kubelet_conf:
        pems["kubelet client"] = facts.kubelet_conf.certificate
    serving = facts.find(ServingCertificate)
    if serving and serving_certificates.is_on(host):
        pems["kubelet serving"] = serving.pem
    if etcd := facts.find(EtcdCertificates):
        pems |= {files.certificate_path: files.certificate for files in etcd.clients.values()}
    on_hosts = facts.find(EtcdOnHosts)
    if on_hosts and on_hosts.service:
        pems |= on_hosts.service.certificates
    if facts.control_plane:
        pems |= facts.control_plane.certificates | facts.control_plane.authorities
    return pems
