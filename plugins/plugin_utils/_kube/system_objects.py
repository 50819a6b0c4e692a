"""What kubeadm keeps in the API: its ConfigMaps, and the pods of the API servers."""

import base64
from collections.abc import Collection, Mapping
from typing import Any

import yaml

from .._common import SlotwiseError, Version, yaml_text
from .client import Client, Json
from .objects.pods import own_container

SYSTEM_PODS = "/api/v1/namespaces/kube-system/pods"
API_SERVERS = "component=kube-apiserver,tier=control-plane"  # The selector of their mirror pods.
DAEMON_SETS = "/apis/apps/v1/namespaces/kube-system/daemonsets"


def cluster_info(client: Client) -> tuple[str, str]:
    """Returns the endpoint and the CA that kubeadm gives to new nodes."""
    try:
        kubeconfig = config_document(client, "cluster-info", "kubeconfig", "kube-public")
        entry = kubeconfig["clusters"][0]["cluster"]
        return entry["server"], base64.b64decode(entry["certificate-authority-data"]).decode()
    except (LookupError, TypeError, ValueError):
        raise SlotwiseError(
            "The ConfigMap kube-public/cluster-info is missing or damaged. "
            "`kubeadm init phase bootstrap-token` makes it, and also a join token and anonymous access to it."
        ) from None


def api_server_pods(client: Client, nodes: Collection[str]) -> dict[str, Json]:
    """Returns the API servers' pods on these `nodes` only, as the mirror pod of a removed Node stays for a while."""
    pods = client.list(SYSTEM_PODS, labelSelector=API_SERVERS)
    return {pod["spec"]["nodeName"]: pod for pod in pods if pod["spec"].get("nodeName") in nodes}


def api_server_versions(pods: Mapping[str, Json]) -> dict[str, Version]:
    versions = {}
    for node, pod in pods.items():
        image = own_container("kube-apiserver", pod)["image"]
        if version := Version.of_image(image):
            versions[node] = version
    return versions


def config_map_path(name: str, namespace: str = "kube-system") -> str:
    return f"/api/v1/namespaces/{namespace}/configmaps/{name}"


def config_map(client: Client, name: str) -> dict[str, str]:
    stored = client.find(config_map_path(name)) or {}
    return dict(stored.get("data") or {})


def config_document(client: Client, name: str, key: str, namespace: str = "kube-system") -> dict[str, Any]:
    return document_in(client.find(config_map_path(name, namespace)), key)


def document_in(stored: Json | None, key: str) -> dict[str, Any]:
    if stored is None:
        return {}
    try:
        data = stored.get("data") or {}
        return dict(yaml_text.load(data.get(key, "")) or {})
    except (yaml.YAMLError, ValueError, TypeError):
        where = f"{stored['metadata']['namespace']}/{stored['metadata']['name']}"
        raise SlotwiseError(
            f"{key} in the ConfigMap {where} is not a YAML mapping. Fix it with kubectl edit."
        ) from None
