"""What kubeadm keeps in the API: its ConfigMaps, and the pods of the API servers."""

import base64
from collections.abc import Collection, Mapping
from typing import Any

import yaml

from .._common import SlotwiseError, Version, yaml_text
from .client import Client, Json
from .objects.pods import own_container

SYSTEM_PODS = "/api/v1/namespaces/kube-system/pods"
DAEMON_SETS = "/apis/apps/v1/namespaces/kube-system/daemonsets"
_CONFIG_MAPS = "/api/v1/namespaces/{}/configmaps/{}"


def cluster_info(client: Client) -> tuple[str, str]:
    """The endpoint and the CA that kubeadm tells new nodes of."""
    try:
        entry = config_document(client, "cluster-info", "kubeconfig", "kube-public")["clusters"][0]["cluster"]
        return entry["server"], base64.b64decode(entry["certificate-authority-data"]).decode()
    except (LookupError, TypeError, ValueError):
        raise SlotwiseError(
            "The ConfigMap kube-public/cluster-info is missing or damaged. "
            "`kubeadm init phase bootstrap-token` makes it, and also a join token and anonymous access to it."
        ) from None


def api_server_pods(client: Client, nodes: Collection[str]) -> dict[str, Json]:
    """The mirror pod of a Node that was removed stays for a while."""
    pods = client.list(SYSTEM_PODS, labelSelector="component=kube-apiserver,tier=control-plane")
    return {pod["spec"]["nodeName"]: pod for pod in pods if pod["spec"].get("nodeName") in nodes}


def api_server_versions(pods: Mapping[str, Json]) -> dict[str, Version]:
    images = {node: own_container("kube-apiserver", pod)["image"] for node, pod in pods.items()}
    return {node: version for node, image in images.items() if (version := Version.of_image(image))}


def config_map(client: Client, name: str, namespace: str = "kube-system") -> dict[str, str]:
    return dict((client.find(_CONFIG_MAPS.format(namespace, name)) or {}).get("data") or {})


def config_document(client: Client, name: str, key: str, namespace: str = "kube-system") -> dict[str, Any]:
    try:
        return dict(yaml_text.load(config_map(client, name, namespace).get(key, "")) or {})
    except (yaml.YAMLError, ValueError, TypeError):
        raise SlotwiseError(
            f"{key} in the ConfigMap {namespace}/{name} is not a YAML mapping. Fix it with kubectl edit."
        ) from None
