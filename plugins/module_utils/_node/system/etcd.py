"""etcd's health, snapshots and members, through its JSON gateway: a kubeadm host has no etcdctl.

It is reached as this host's API server reaches it, so the same code serves stacked and external etcd. A worker
that runs a member has no API server, and uses that member's own certificate.
"""

from __future__ import annotations

import base64
import glob
import hashlib
import http.client
import json
import os
import ssl
import time
from dataclasses import dataclass
from typing import Any, Iterator, Sequence
from urllib.parse import urlsplit

from .. import paths
from ..protocol import NodeError
from . import envfile, files
from .commands import flag, wait, wait_out_errors
from .pki import api_server_flag
from .systemd import units

_SNAPSHOTS_KEPT = 3
_MEMBERS_OWN = {
    "etcd-servers": "advertise-client-urls",
    "etcd-cafile": "trusted-ca-file",
    "etcd-certfile": "cert-file",
    "etcd-keyfile": "key-file",
}


@dataclass(frozen=True)
class Member:
    id: str
    name: str
    url: str | None
    peer_hosts: list[str]
    healthy: bool


def members() -> list[Member]:
    failure = NodeError("Neither the API server's manifest nor etcd.service says where etcd is.")
    for endpoint in _endpoints():
        try:
            listed = next(_call(endpoint, "/v3/cluster/member/list", {}))["members"]
        except NodeError as error:
            failure = error
            continue
        return [_member(entry) for entry in listed]
    raise failure


def await_health(timeout: float) -> None:
    wait(problem, timeout)


def problem(stopping: Sequence[str] = ()) -> str | None:
    """Why etcd is not whole. `stopping` are the addresses of a host whose member is about to be stopped."""
    try:
        failing = blocking_members(members(), stopping)
    except NodeError as error:
        return str(error).rstrip(".")
    return f"these etcd members are not healthy: {', '.join(failing)}. Fix etcd, then run again" if failing else None


def answers() -> bool:
    try:
        members()
    except NodeError:
        return False
    return True


def blocking_members(everyone: Sequence[Member], stopping: Sequence[str]) -> list[str]:
    """One of three or more may be stopped although it is not healthy itself, since that may be its cure."""
    stopped = own(everyone, stopping) if len(everyone) >= 3 else None
    return [member.name or member.id for member in everyone if not member.healthy and member is not stopped]


def own(everyone: Sequence[Member], addresses: Sequence[str]) -> Member | None:
    return next((member for member in everyone if set(member.peer_hosts) & set(addresses)), None)


def transfer_leadership(addresses: Sequence[str], timeout: float) -> None:
    """If the member at one of these addresses leads, have another lead.

    A leader that is stopped leaves an election behind, during which every API server stalls or fails.
    """

    def attempt() -> None:
        everyone = members()
        ours = own(everyone, addresses)
        successor = next((member for member in everyone if member is not ours and member.healthy), None)
        url = ours and successor and ours.url
        if ours and successor and url and next(_call(url, "/v3/maintenance/status", {})).get("leader") == ours.id:
            next(_call(url, "/v3/maintenance/transfer-leadership", {"targetID": successor.id}))

    wait_out_errors(attempt, timeout)


def snapshot() -> str:
    """Returns its path. The stream ends with the SHA-256 of all before it, which a restore checks too."""
    os.makedirs(paths.SNAPSHOTS, mode=0o700, exist_ok=True)
    partial = f"{paths.SNAPSHOTS}/.partial"
    digest, tail = hashlib.sha256(), b""
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            for message in _call(_endpoints()[0], "/v3/maintenance/snapshot", {}, timeout=60):
                blob = base64.b64decode(message.get("result", {}).get("blob", ""))
                file.write(blob)
                tail += blob
                digest.update(tail[:-32])
                tail = tail[-32:]
            file.flush()
            os.fsync(file.fileno())
        if digest.digest() != tail:
            raise NodeError("The etcd snapshot does not match its checksum. Nothing was upgraded; run again.")
        path = f"{paths.SNAPSHOTS}/etcd-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}.db"
        os.replace(partial, path)
    finally:
        files.remove(partial)
    files.remove(*sorted(glob.glob(f"{paths.SNAPSHOTS}/etcd-*.db"))[:-_SNAPSHOTS_KEPT])
    return path


def leaving(everyone: Sequence[Member], node: str, addresses: Sequence[str]) -> Member | None:
    """The member to remove, if those that stay have a quorum both before and after."""
    found = [m for m in everyone if m.name == node or set(m.peer_hosts) & set(addresses)]
    if not found:
        return None
    staying = [member for member in everyone if member is not found[0]]
    healthy = sum(member.healthy for member in staying)
    if healthy <= len(staying) // 2 or healthy + found[0].healthy <= len(everyone) // 2:
        raise NodeError(
            f"Without {node}, etcd would have {healthy} healthy members of {len(staying)}, which is no quorum. "
            "Fix the others first."
        )
    return found[0]


def remove_member(node: str, addresses: Sequence[str], timeout: float) -> None:
    def obstacle() -> str | None:
        try:
            everyone = members()
        except NodeError as error:
            return str(error).rstrip(".")
        member = leaving(everyone, node, addresses)
        if member is None:
            return None
        try:
            next(_call(_endpoints()[0], "/v3/cluster/member/remove", {"ID": member.id}))
        except NodeError as error:
            # etcd refuses for some seconds after any member has connected.
            return str(error).rstrip(".")
        return f"etcd still lists {node}"

    wait(obstacle, timeout)


def _endpoints() -> list[str]:
    return [url for url in (_setting("etcd-servers") or "").split(",") if url]


def _setting(name: str) -> str | None:
    if os.path.exists(f"{paths.MANIFESTS}/kube-apiserver.yaml"):
        return api_server_flag(name)
    unit = units("etcd").get("etcd")
    if unit is None:
        return None
    variables = envfile.variables(unit.environment, files.read_all(unit.environment_files).values())
    option = _MEMBERS_OWN[name]
    return flag(unit.command, option) or variables.get(f"ETCD_{option.upper().replace('-', '_')}")


def _member(entry: dict[str, Any]) -> Member:
    url = next(iter(entry.get("clientURLs", [])), None)
    try:
        healthy = bool(url) and next(_call(str(url), "/health", None)).get("health") == "true"
    except NodeError:
        healthy = False
    peers = [urlsplit(peer).hostname or "" for peer in entry.get("peerURLs", [])]
    return Member(entry["ID"], entry.get("name", ""), url, peers, healthy)


def _call(endpoint: str, path: str, body: dict[str, Any] | None, timeout: float = 5) -> Iterator[dict[str, Any]]:
    address = urlsplit(endpoint)
    try:
        connection = http.client.HTTPConnection(address.netloc, timeout=timeout)
        if address.scheme == "https":
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.load_verify_locations(_setting("etcd-cafile"))
            context.load_cert_chain(str(_setting("etcd-certfile")), _setting("etcd-keyfile"))
            connection = http.client.HTTPSConnection(address.netloc, timeout=timeout, context=context)
        try:
            connection.request("GET" if body is None else "POST", path, None if body is None else json.dumps(body))
            response = connection.getresponse()
            if response.status != 200:
                raise NodeError(f"etcd at {endpoint} answers {response.status}: {response.read(300).decode().strip()}.")
            yield from (json.loads(line) for line in response if line.strip())
        finally:
            connection.close()
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise NodeError(f"etcd at {endpoint} does not answer: {error}.") from None
