"""`format1/` has what 0.1.0 wrote on the lab. A user name and a path are replaced, and a Node's status is cut.

`format1/0.2.0/` has what 0.2.0 added or extended, copied from the hosts and the API while its playbooks ran on a lab
with one control plane and one worker: `upgrade` with `SET_BY_0_2_0`, a drain with surge and zones, `backup`, and a
`restore` that was killed. The user's and the controller's names are replaced, `managedFields` are removed, and the
status of a Node and of a pod is cut. `backup.json` has a placeholder for the content of each credential.
"""

import json
from pathlib import Path

SET_BY_0_2_0 = {
    "kubelet_max_pods": 120,
    "kube_kubeadm_apiserver_extra_args": {"event-ttl": "2h"},
    "kube_kubeadm_controller_extra_args": {"v": 3},
    "kube_kubeadm_scheduler_extra_args": {"v": 3},
    "supplementary_addresses_in_ssl_keys": ["api.example.org"],
    "kube_proxy_client_burst": 33,
    "coredns_version": "1.8.5",
    "containerd_registries_mirrors": [
        {"prefix": "registry.example.org", "mirrors": [{"host": "https://registry.lab"}]}
    ],
    "containerd_registry_auth": [{"registry": "registry.example.org", "username": "ana", "password": "example"}],
}


def text(name):
    return (Path(__file__).with_name("format1") / f"{name}.json").read_text()


def sample(name):
    return json.loads(text(name))


def keys(document, path=""):
    """The path and type of every value. All items of a list count as one."""
    if isinstance(document, dict):
        return {found for key, value in document.items() for found in keys(value, f"{path}.{key}")} | {(path, dict)}
    if isinstance(document, list):
        return {found for item in document for found in keys(item, f"{path}[]")} | {(path, list)}
    return set() if document is None else {(path, float if type(document) is int else type(document))}
