"""kubelet_systemd_hardening: systemd lets the kubelet exchange packets only with the listed addresses."""

import ipaddress
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from ....module_utils._node import paths
from ....module_utils._node.system import envfile
from ....module_utils._node.system.commands import flag
from ..._common import boolean, lenient_variable, names, strings
from ..._plan import Cluster, Draft, Host, Level, Refusal, node_lists
from ..._plan.owned_values import DROPPED

SWITCH = "kubelet_systemd_hardening"
_ADDRESSES = "kubelet_secure_addresses"
_WORDS = ("any", "localhost", "link-local", "multicast")
_HEADER = f"# Written by slotwise.kube for {SWITCH}.\n"


def _addresses(value: object) -> tuple[str, ...]:
    entries = tuple(dict.fromkeys(word.lower() for item in strings(value) for word in item.split()))
    for entry in entries:
        if entry not in _WORDS and _network(entry) is None:
            raise ValueError(f"give addresses, networks, and {', '.join(_WORDS)}; systemd takes no name of a host")
    return entries


def _network(entry: str) -> ipaddress.IPv4Network | ipaddress.IPv6Network | None:
    with suppress(ValueError):
        return ipaddress.ip_network(entry, strict=False)
    return None


@dataclass(frozen=True)
class Variables:
    is_on: bool = lenient_variable(SWITCH, boolean, default=False)
    addresses: tuple[str, ...] = lenient_variable(_ADDRESSES, _addresses, ())


@dataclass(frozen=True)
class FirewallEdit:
    files: dict[str, str | None] = field(default_factory=dict)
    running: str = ""  # This and the next are as the plan shows them.
    wanted: str = ""

    def announce(self, draft: Draft) -> None:
        for path in self.files:
            draft.differs("kubelet_firewall", Level.RESTART, f"IPAddressAllow in {path}", self.running, self.wanted)


def edit(host: Host, cluster: Cluster, unit_files: Mapping[str, str]) -> FirewallEdit:
    """`unit_files` are the kubelet's unit and its drop-ins, in the order in which systemd reads them."""
    variables = host.wanted.of(Variables)
    if not host.wanted.untemplated.isdisjoint((SWITCH, _ADDRESSES)):
        return FirewallEdit()
    allowed = _allowed(unit_files)
    running = " ".join(allowed) if allowed is not None else "everyone"
    if not variables.is_on:
        if paths.KUBELET_FIREWALL not in unit_files:
            return FirewallEdit()
        return FirewallEdit({paths.KUBELET_FIREWALL: None}, running, f"none of ours{DROPPED}")
    is_anothers = allowed is not None and paths.KUBELET_FIREWALL not in unit_files
    if is_anothers and not variables.addresses:
        return FirewallEdit()
    entries = list(variables.addresses or _usual(host, cluster))
    if allowed is not None and _will_do(allowed, entries, cluster, is_usual=not variables.addresses):
        return FirewallEdit()

    entries += node_lists.lacking(" ".join(entries), host, cluster, is_firewall=True)
    _check(host, cluster, entries)
    return FirewallEdit(_files(unit_files, " ".join(entries)), running, " ".join(entries))


def _allowed(unit_files: Mapping[str, str]) -> list[str] | None:
    """Returns None if nothing is denied."""
    service = envfile.service(unit_files.values())
    if "any" not in " ".join(service.get("IPAddressDeny", ())).split():
        return None
    return " ".join(service.get("IPAddressAllow", ())).lower().split()


def _will_do(allowed: list[str], wanted: list[str], cluster: Cluster, *, is_usual: bool) -> bool:
    """The nodes that we have joined are added to a list, and the usual one keeps those that have been removed."""
    of_joined = {address for node in cluster.nodes.values() if node.joined for address in node.addresses}
    surplus = set(allowed) - {*wanted, *of_joined}
    if is_usual:
        surplus = {entry for entry in surplus if entry in _WORDS or "/" in entry}
    return set(wanted) <= set(allowed) and not surplus


def _usual(host: Host, cluster: Cluster) -> list[str]:
    if not _pod_subnets(cluster):
        raise Refusal(
            f"{SWITCH} has to allow the pods' network, and kubeadm-config has no podSubnet. Set {_ADDRESSES}."
        )
    if _api_host(host) not in ("", "localhost") and not _network(_api_host(host)):
        raise Refusal(
            f"Its kubelet reaches the API as {_api_host(host)}, and {SWITCH} would cut it off. Set {_ADDRESSES}, with "
            "the addresses of that name and of the DNS servers."
        )
    if flag(host.kubelet.flags, "image-credential-provider-config"):
        raise Refusal(
            f"{SWITCH} would cut its kubelet's image credential providers off from their services. Set {_ADDRESSES}, "
            "with the addresses of those."
        )
    addresses = [address for _name, node in sorted(cluster.nodes.items()) for address in node.addresses]
    candidates = [*_pod_subnets(cluster), *addresses, *_needed(host, cluster)]
    return list(dict.fromkeys(["localhost", "link-local", *filter(_network, candidates)]))


def _api_host(host: Host) -> str:
    kubelet_conf = host.seen.kubelet_conf
    return urlsplit(kubelet_conf.server if kubelet_conf else "").hostname or ""


def _pod_subnets(cluster: Cluster) -> list[str]:
    listed = str((cluster.config.get("networking") or {}).get("podSubnet") or "")
    return [subnet.strip() for subnet in listed.split(",") if subnet.strip()]


def _needed(host: Host, cluster: Cluster) -> dict[str, str]:
    """Returns the addresses that the kubelet cannot do without, each with what is there."""
    needed = {"127.0.0.1": "its own health check"}
    needed |= dict.fromkeys(_pod_subnets(cluster), "the pods, which it probes")
    needed |= dict.fromkeys(cluster.node_of(host).addresses[:1], "the host itself")
    for node in cluster.control_planes:
        needed |= dict.fromkeys(node.addresses[:1], f"the API server on {node.name}")
    needed.setdefault(_api_host(host), "the API")
    return {address: what for address, what in needed.items() if _network(address)}


def _check(host: Host, cluster: Cluster, entries: list[str]) -> None:
    spelt_out = [{"localhost": "127.0.0.0/8 ::1", "any": "0.0.0.0/0 ::/0"}.get(entry, entry) for entry in entries]
    networks = list(filter(None, map(_network, " ".join(spelt_out).split())))
    shut_out = []
    # A network plugin need not go by kubeadm's podSubnet.
    of_pods = {pod.address: f"the pod {pod.pod}, which it probes" for pod in host.pods if pod.address}
    for address, what in (of_pods | _needed(host, cluster)).items():
        needed = ipaddress.ip_network(address, strict=False)
        if not any(needed[0] in network and needed[-1] in network for network in networks):
            shut_out.append(f"{address} ({what})")
    if shut_out:
        raise Refusal(f"With {SWITCH}, its kubelet would be cut off from {names(shut_out)}. Add that to {_ADDRESSES}.")


def _files(unit_files: Mapping[str, str], entries: str) -> dict[str, str | None]:
    """Another tool's list is edited where it stands: a drop-in of ours would add to whatever that tool writes next."""
    theirs = {path: text for path, text in unit_files.items() if path != paths.KUBELET_FIREWALL}
    with_list = [path for path, text in theirs.items() if node_lists.FIREWALL.search(text)]
    if _allowed(theirs) is None or not with_list:
        reset = "IPAddressAllow=\n" if with_list else ""
        return {paths.KUBELET_FIREWALL: f"{_HEADER}[Service]\nIPAddressDeny=any\n{reset}IPAddressAllow={entries}\n"}

    def replaced(match: re.Match[str]) -> str:
        return f"IPAddressAllow={entries}" if match["list"].strip() else match[0]

    files: dict[str, str | None] = {path: node_lists.FIREWALL.sub(replaced, theirs[path]) for path in with_list}
    if paths.KUBELET_FIREWALL in unit_files:
        files[paths.KUBELET_FIREWALL] = None
    return files
