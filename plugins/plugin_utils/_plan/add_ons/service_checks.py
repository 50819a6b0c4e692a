"""The smoke checks of kube-proxy and of the DNS Service, with the Services' addresses from the API."""

from collections.abc import Mapping
from typing import Any

from ....module_utils._node.smoke import SmokeCheck
from ....module_utils._node.subjects.add_ons import KubeProxyHasSynced, KubeProxyServesHealth, ReachService, ResolveName
from ..._kube.client import Client, Json

_DNS_SERVICES = ("kube-dns", "coredns")  # kubeadm's name, and Kubespray's.


def api_domain_name(cluster_config: Mapping[str, Any]) -> str:
    """The one name that every cluster has."""
    domain = (cluster_config.get("networking") or {}).get("dnsDomain") or "cluster.local"
    return f"kubernetes.default.svc.{domain}"


def of_kube_proxy(client: Client) -> list[SmokeCheck]:
    spec = _service(client, "default", "kubernetes")
    if spec is None:
        return [KubeProxyHasSynced(""), KubeProxyServesHealth()]
    reach = ReachService(spec["clusterIP"], spec["ports"][0]["port"])
    return [KubeProxyHasSynced(spec["ipFamilies"][0]), KubeProxyServesHealth(), reach]


def of_dns(client: Client, domain_name: str) -> list[SmokeCheck]:
    for name in _DNS_SERVICES:
        if spec := _service(client, "kube-system", name):
            return [ResolveName(domain_name, f"the Service {name}", [spec["clusterIP"]])]
    return []


def _service(client: Client, namespace: str, name: str) -> Json | None:
    """Returns the Service's spec, or None if there is no such Service or it has no address."""
    service = client.find(f"/api/v1/namespaces/{namespace}/services/{name}")
    if service and service["spec"].get("clusterIP") not in (None, "None"):
        return dict(service["spec"])
    return None
