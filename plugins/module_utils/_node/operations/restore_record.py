"""What a restore writes into the etcd that it has made, so that any host can later tell that cluster from the old one.

The record is in etcd and not in a file, because a host that was left out reaches the restored etcd, and not its disks.
"""

from __future__ import annotations

import itertools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from typing import Iterable
from urllib.parse import urlsplit

from .. import paths
from ..protocol import NodeError
from ..system import etcd, etcd_records, etcd_state, files
from ..system.etcd_gateway import Gateway
from ..system.etcd_state import EtcdState

KEY = "/slotwise/restore"
_PATIENCE = 2  # Seconds. A host that was destroyed never answers, and every later run asks it.


@dataclass(frozen=True)
class RestoreRecord:
    """Its fields are a stored format."""

    restored_at: float
    members: list[str]  # The hosts whose members got the snapshot.
    left_out: dict[str, list[str]] = field(default_factory=dict)  # Each host's addresses.
    dropped_endpoints: list[str] = field(default_factory=list)  # From the API servers' --etcd-servers.
    cluster_id: str = ""
    """A snapshot carries the record into whatever is restored from it. It counts only in the cluster that it names."""


@dataclass(frozen=True)
class RestoredEtcd:
    """The latest restore that a host can find, on whichever side that host is."""

    record: RestoreRecord
    state: EtcdState
    running_apart: list[str] = field(default_factory=list)  # The left-out hosts that run an etcd, and are no members.


def write(gateway: Gateway, record: RestoreRecord) -> None:
    gateway.put(KEY, files.record(**asdict(record)))


def find(gateway: Gateway, state: EtcdState) -> RestoredEtcd | None:
    """`state` is what this host sees. Where no restore has left a host out, this costs one request."""
    own = [member.url for member in state.members if member.url and member.id in state.statuses]
    found = _latest(gateway, [*own[:1], *state.strangers])
    while found is not None:
        url, record = found
        if record.cluster_id != state.cluster_id:
            state = etcd_state.read(replace(gateway, endpoints=[url]))
        if not state.members:
            return None
        running = _running_apart(gateway, record, state, url)
        # The hosts that this restore left out may have been restored themselves since.
        found = _latest(gateway, [_at(address, url) for address in running.values()])
        if found is None or found[1].restored_at <= record.restored_at:
            return RestoredEtcd(record, state, sorted(running))
    return None


def _latest(gateway: Gateway, urls: Iterable[str]) -> tuple[str, RestoreRecord] | None:
    records = [(url, record) for url in urls if (record := _read(gateway, url))]
    return max(records, key=lambda each: each[1].restored_at, default=None)


def _read(gateway: Gateway, url: str) -> RestoreRecord | None:
    stored, cluster_id = etcd_records.read(gateway, url, KEY)
    if not stored or stored.get("cluster_id") != cluster_id:
        return None
    if stored["version"] > paths.FORMAT:
        raise NodeError(f"etcd's {KEY} was written by a newer slotwise.kube. Upgrade the collection on the controller.")
    return RestoreRecord(**{name: stored[name] for name in RestoreRecord.__dataclass_fields__ if name in stored})


def _running_apart(gateway: Gateway, record: RestoreRecord, state: EtcdState, client_url: str) -> dict[str, str]:
    """Returns, by host, an address at which an etcd answers with a certificate of this cluster's."""
    # A member that starts without a quorum answers its peers, and no client.
    ways = ((state.members[0].peer_urls[0], "/members"), (client_url, "/version"))
    outside = {name: addresses for name, addresses in record.left_out.items() if not etcd.own(state.members, addresses)}
    asked = []
    with ThreadPoolExecutor(max_workers=16) as pool:
        for name, addresses in outside.items():
            for address, (url, path) in itertools.product(addresses, ways):
                answer = pool.submit(_answers, gateway, _at(address, url), path)
                asked.append((name, address, answer))
    return {name: address for name, address, answer in asked if answer.result()}


def _answers(gateway: Gateway, url: str, path: str) -> bool:
    try:
        return any(gateway.call(url, path, None, _PATIENCE))
    except NodeError:
        return False


def _at(address: str, like: str) -> str:
    """The URL with the scheme and the port of `like`, at another address."""
    parts = urlsplit(like)
    host = f"[{address}]" if ":" in address else address
    return f"{parts.scheme}://{host}:{parts.port}"
