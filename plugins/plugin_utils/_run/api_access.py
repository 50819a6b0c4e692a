"""Finds a way to the API: the operator's kubeconfig, or a control plane's, directly or through SSH."""

import dataclasses
import json
import os
import queue
import socket
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from .._common import LOOPBACK, SlotwiseError, bracketed, bullets, write_private, x509, yaml_text
from .._kube.client import Access, Client
from .._kube.system_objects import cluster_info
from .._plan.components import kubeadm
from .._planner.options import RunOptions
from .store import Observation, RunStore

_PROBE_SECONDS = 3.0
_DIRECT_SECONDS = 4.0
_PATIENCE = 60.0  # A killed run may have left an API server restarting.


class NoApiServer(SlotwiseError):
    """No API server answers, at any address."""


def find(store: RunStore, options: RunOptions, observations: Sequence[Observation]) -> Access:
    planes = [seen for seen in observations if seen.host.facts and seen.host.facts.control_plane]
    if options.kubeconfig:
        access = store.for_run(Access(options.kubeconfig, options.context, options.api_servers))
        return _checked_against_hosts(access, planes or observations)
    if options.context:
        raise SlotwiseError(
            "rolling_slots_context is set, and rolling_slots_kubeconfig is not. Name the kubeconfig too."
        )
    if not store.borrowed_kubeconfig.exists():
        failures = [f"{seen.host.name}: {seen.host.failure}" for seen in observations if seen.host.failure]
        heading = "No control plane gave its admin.conf. Check SSH to them, or set rolling_slots_kubeconfig."
        raise SlotwiseError(bullets(heading, failures[:5]))
    return _with_borrowed_kubeconfig(store, options, planes)


def _with_borrowed_kubeconfig(store: RunStore, options: RunOptions, planes: Sequence[Observation]) -> Access:
    """Tries a control plane's admin.conf at each API server's address, and then through SSH tunnels too."""
    config = yaml_text.load(store.borrowed_kubeconfig.read_bytes())
    configured_server = config["clusters"][0]["cluster"]["server"]
    direct = list(options.api_servers)
    for plane in planes:
        direct += _addresses(plane)
    if urlsplit(configured_server).hostname not in LOOPBACK:
        direct.append(configured_server)
    direct = list(dict.fromkeys(direct))

    servers = direct
    answering = _first_to_answer(store, config, direct, time.monotonic() + _DIRECT_SECONDS)
    if answering is None:
        tunnels = _tunnels(store, planes)
        answering = _first_to_answer(store, config, [*tunnels, *direct], time.monotonic() + _PATIENCE)
        if answering in tunnels:
            servers = tunnels
    if answering is None:
        raise NoApiServer(
            f"No API server answers, neither at {', '.join(direct)} nor through SSH. See whether one runs "
            "(`crictl ps -a`, `journalctl -u kubelet`). If so, allow TCP forwarding in its sshd, or give an address "
            "that works in rolling_slots_api_servers."
        )
    return Access(_pointed_at(store, config, answering), None, tuple(servers), str(store.directory))


def with_every_server(access: Access, addresses: Sequence[str]) -> Access:
    """Adds the control planes that were not observed, if the observed ones are reached at their own addresses."""
    reached = [urlsplit(server) for server in access.servers]
    port = next((url.port for url in reached if url.hostname in addresses), None)
    others = [f"https://{bracketed(address)}:{port}" for address in addresses] if port else []
    return dataclasses.replace(access, servers=tuple(dict.fromkeys([*access.servers, *others])))


def _checked_against_hosts(access: Access, observations: Sequence[Observation]) -> Access:
    """Returns the operator's access, unless it leads to a cluster with another CA than the hosts' kubelets trust."""
    ca_by_host = {}
    for seen in observations:
        facts = seen.host.facts
        if facts and facts.kubelet_conf and facts.kubelet_conf.ca:
            ca_by_host[seen.host.name] = facts.kubelet_conf.ca
    client = Client(access, _PROBE_SECONDS)

    def trusted(ca: str) -> bool:
        return any(x509.same_authority(ca, hosts_ca) for hosts_ca in ca_by_host.values())

    if trusted(client.ca_pem):
        more = tuple(url for seen in observations for url in _addresses(seen)[:1])
        return dataclasses.replace(access, servers=access.servers or more)

    # A proxy in front of the API has a CA of its own. Then the cluster behind it has to say which it is.
    with suppress(SlotwiseError):
        if not ca_by_host or trusted(cluster_info(client)[1]):
            return access
    raise SlotwiseError(
        f"rolling_slots_kubeconfig ({access.kubeconfig}) is for another cluster: the CA of {client.server} is not the "
        f"one that {next(iter(ca_by_host))} trusts. Choose the right rolling_slots_context, "
        "or unset both to use the cluster's own credentials."
    )


def _endpoint(seen: Observation) -> tuple[str, int] | None:
    plane = seen.host.facts and seen.host.facts.control_plane
    if not plane or "kube-apiserver" not in plane.manifests:
        return None
    endpoint = kubeadm.api_endpoint(plane)
    return endpoint["advertiseAddress"] or "127.0.0.1", endpoint["bindPort"]


def _addresses(seen: Observation) -> list[str]:
    endpoint = _endpoint(seen)
    if endpoint is None:
        return []
    advertised, port = endpoint
    hosts = [advertised, *seen.ssh[-1:]]  # The SSH command ends with the host's address.
    return [f"https://{bracketed(host)}:{port}" for host in hosts if host and host not in LOOPBACK]


def _tunnels(store: RunStore, planes: Sequence[Observation]) -> list[str]:
    urls = []
    commands = []
    for plane in planes:
        endpoint = _endpoint(plane)
        if endpoint and plane.ssh:
            with socket.create_server(("127.0.0.1", 0)) as probe:
                port = probe.getsockname()[1]
            forward = f"127.0.0.1:{port}:{bracketed(endpoint[0])}:{endpoint[1]}"
            keep_alive = ("-o", "ExitOnForwardFailure=yes", "-o", "ServerAliveInterval=5")
            urls.append(f"https://127.0.0.1:{port}")
            commands.append([plane.ssh[0], "-N", "-L", forward, *keep_alive, *plane.ssh[1:]])
    if commands:
        # The cleanup process does not start where Ansible did, and SSH's options may hold relative paths.
        store.guard([["sh", "-c", 'cd "$0" && exec "$@"', os.getcwd(), *command] for command in commands])
    return urls


def _pointed_at(store: RunStore, config: dict[str, Any], server: str) -> str:
    """Writes the kubeconfig with that server in it, and returns its path.

    Every API server's certificate has the name `kubernetes`, but not every address that reaches it.
    """
    entry = config["clusters"][0]
    cluster = {**entry["cluster"], "server": server, "tls-server-name": "kubernetes"}
    path = store.directory / f"kubeconfig-{urlsplit(server).netloc.replace(':', '_')}"
    write_private(path, json.dumps({**config, "clusters": [{**entry, "cluster": cluster}]}).encode())
    return str(path)


def _first_to_answer(store: RunStore, config: dict[str, Any], servers: Sequence[str], deadline: float) -> str | None:
    """Tries all servers at once, since one that is down would otherwise cost its time-out."""
    answered: queue.SimpleQueue[str] = queue.SimpleQueue()
    over = threading.Event()

    def probe(server: str, client: Client) -> None:
        while not over.is_set():
            try:
                client.get("/version")
            except SlotwiseError:
                over.wait(0.2)
            else:
                answered.put(server)
                return

    for server in servers:
        client = Client(Access(_pointed_at(store, config, server)), _PROBE_SECONDS)
        threading.Thread(target=probe, args=(server, client), daemon=True).start()
    try:
        return answered.get(timeout=max(0.0, deadline - time.monotonic()))
    except queue.Empty:
        return None
    finally:
        over.set()
