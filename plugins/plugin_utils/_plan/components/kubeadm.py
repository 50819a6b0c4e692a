"""kubeadm's configuration documents, and what a control plane's manifests say."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import yaml

from ....module_utils._node import paths
from ....module_utils._node.subjects.control_plane import control_plane_checks
from ....module_utils._node.subjects.control_plane.control_plane import ControlPlane
from ....module_utils._node.system.commands import flag
from ..._common import Version, bracketed, yaml_text
from ..._kube.objects.pods import own_container
from .. import Host, Refusal
from . import layouts

API_VERSION = "kubeadm.k8s.io/v1beta4"
PORTS = control_plane_checks.PORTS


@dataclass(frozen=True)
class Component:
    image: str
    argv: list[str]
    health_url: str
    probe_paths: list[str]  # The paths of the probes that go by HTTP.

    @property
    def version(self) -> Version | None:
        return Version.of_image(self.image)


def components(control_plane: ControlPlane) -> dict[str, Component]:
    return {name: component(name, text) for name, text in control_plane.manifests.items() if name in PORTS}


def api_server(control_plane: ControlPlane | None) -> Component | None:
    return components(control_plane).get("kube-apiserver") if control_plane else None


@lru_cache(maxsize=64)
def component(name: str, manifest: str) -> Component:
    try:
        container = own_container(name, yaml_text.load(manifest))
        given = (container.get(kind) or {} for kind in ("readinessProbe", "livenessProbe", "startupProbe"))
        probes = [probe["httpGet"] for probe in given if "httpGet" in probe]
        argv = [str(word) for word in [*container.get("command", ()), *container.get("args", ())]]
        probe = probes[0] if probes else _default_probe(name, argv)
        named_ports = {port.get("name"): port["containerPort"] for port in container.get("ports") or ()}
        address = bracketed(str(probe.get("host", "127.0.0.1")))
        port = named_ports.get(probe["port"], probe["port"])
        scheme = probe.get("scheme", "HTTP").lower() if name == "etcd" else "https"
        url = f"{scheme}://{address}:{port}{probe['path']}"
        return Component(container["image"], argv, url, sorted({probe["path"] for probe in probes}))
    except (yaml.YAMLError, LookupError, TypeError, AttributeError):
        raise Refusal(f"The manifest of {name} is not as kubeadm writes it. Restore it, then run again.") from None


def _default_probe(name: str, argv: list[str]) -> dict[str, Any]:
    """Stands in for an HTTP probe. Where anonymous requests are refused, probes are often made TCP ones by hand."""
    probe = {"port": flag(argv, "secure-port") or PORTS[name], "path": "/livez"}
    bound = flag(argv, "bind-address")
    if bound and bound not in ("0.0.0.0", "::"):
        probe["host"] = bound
    return probe


def api_endpoint(control_plane: ControlPlane) -> dict[str, Any]:
    server = api_server(control_plane)
    if server is None:
        raise Refusal("It has no manifest of kube-apiserver. If one was moved aside, put it back.")
    return {
        "advertiseAddress": flag(server.argv, "advertise-address"),
        "bindPort": int(flag(server.argv, "secure-port") or 6443),
    }


def certificates_dir(control_plane: ControlPlane) -> str:
    server = api_server(control_plane)
    return os.path.dirname(flag(server.argv if server else [], "tls-cert-file") or f"{paths.KUBERNETES}/pki/")


def cluster_certificates_dir(config: Mapping[str, Any]) -> str:
    return os.path.normpath(config.get("certificatesDir") or f"{paths.KUBERNETES}/pki")


def etcd_data_dir(config: Mapping[str, Any]) -> str:
    """Returns a stacked etcd's data directory, as far as kubeadm knows. A hand edit may have moved it."""
    local = (config.get("etcd") or {}).get("local") or {}
    return os.path.normpath(local.get("dataDir") or "/var/lib/etcd")


def health_urls(control_plane: ControlPlane | None) -> dict[str, str]:
    return {name: part.health_url for name, part in components(control_plane).items()} if control_plane else {}


def documents(config: Mapping[str, Any], host: Host, patches: str = "", **changes: Any) -> str:
    """Returns kubeadm's --config: this control plane's InitConfiguration, and the cluster's with those changes."""
    control_plane = host.seen.control_plane
    init = {
        "apiVersion": config.get("apiVersion", API_VERSION),
        "kind": "InitConfiguration",
        "localAPIEndpoint": api_endpoint(control_plane) if control_plane else {},
        # With two runtimes on a host, kubeadm would stop rather than choose.
        "nodeRegistration": {"name": host.node_name, "criSocket": layouts.runtime_endpoint(host.kubelet)},
    }
    if patches:
        init["patches"] = {"directory": patches}
    return f"{json.dumps(init)}\n---\n{json.dumps({**config, **changes})}\n"


def patch_files(control_plane: ControlPlane) -> dict[str, str]:
    """Returns the files of a dry run's directory `patches`, which has to exist even with no patch in it."""
    return {f"patches/{name}": text for name, text in {".keep": "", **control_plane.patch_files}.items()}


def ignored_preflight_errors(host: Host, also: Iterable[str]) -> list[str]:
    """kubeadm takes no other name beside `all`."""
    ignored = {*host.wanted.ignore_preflight, *also}
    return ["all"] if "all" in ignored else sorted(ignored)


def extra_args(section: Mapping[str, Any] | None) -> list[tuple[str, str]]:
    given = (section or {}).get("extraArgs") or []
    # A mapping in v1beta3.
    return list(given.items()) if isinstance(given, Mapping) else [(arg["name"], arg["value"]) for arg in given]
