"""Control planes with whole manifests, and the plan of a host that joins them."""

import dataclasses

import yaml

from ansible_collections.slotwise.kube.plugins.module_utils._node.dry_run import RunDryRuns
from ansible_collections.slotwise.kube.plugins.module_utils._node.operations.component_files import (
    ComponentFiles,
    FindComponentFiles,
)
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.control_plane.component_config import (
    ReadEncryptionProviders,
)
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.etcd.etcd_health import EtcdView
from tests.unit.plan.builders import ADDRESSES, asked, cluster, control_plane, having, host, said

PKI = "/etc/kubernetes/pki"


def mounted(pod, name, host_path, mount_path=None):
    pod["spec"]["volumes"].append({"name": name, "hostPath": {"path": host_path}})
    pod["spec"]["containers"][0]["volumeMounts"].append({"name": name, "mountPath": mount_path or host_path})


def rendered(address, name="cp1", config=None, flags=None, volumes=()):
    """Manifests in the shape of kubeadm's. `flags`, by component, and the API server's `volumes` are hand edits."""
    server = (config or {}).get("apiServer", {})
    pki = (config or {}).get("certificatesDir", PKI)
    own = {
        "kube-apiserver": [f"--advertise-address={address}", f"--tls-cert-file={pki}/apiserver.crt"],
        "kube-controller-manager": [],
        "kube-scheduler": [],
        "etcd": [f"--name={name}", f"--initial-cluster={name}=https://{address}:2380", "--data-dir=/var/lib/etcd"],
    }
    own["kube-apiserver"] += [f"--{each['name']}={each['value']}" for each in server.get("extraArgs", ())]
    pods = {}
    for component, words in own.items():
        main = {
            "name": component,
            "image": f"r:5000/{component}:v1.33.4",
            "command": [component, *words, *(flags or {}).get(component, ())],
            "livenessProbe": {"httpGet": {"port": 6443, "path": "/livez"}},
            "volumeMounts": [],
        }
        pods[component] = {"spec": {"containers": [main], "volumes": []}}
    mounted(pods["etcd"], "etcd-data", "/var/lib/etcd")
    mounted(pods["kube-apiserver"], "k8s-certs", pki)
    for volume in server.get("extraVolumes", ()):
        mounted(pods["kube-apiserver"], volume["name"], volume["hostPath"], volume["mountPath"])
    for index, path in enumerate(volumes):
        mounted(pods["kube-apiserver"], f"own-{index}", path)
    return {component: yaml.safe_dump(pod) for component, pod in pods.items()}


def peer(name, etcd=None, **how):
    """`etcd` is the state that it reports."""
    plane = dataclasses.replace(control_plane(), manifests=rendered(ADDRESSES[name], name, **how))
    found = host(name, control_plane=plane)
    return having(found, EtcdView(etcd, 1 << 33)) if etcd else found


def _render(dry_run):
    init, config = yaml.safe_load_all(dry_run.files["config"])
    address = init["localAPIEndpoint"]["advertiseAddress"]
    return said(written=rendered(address, init["nodeRegistration"]["name"], config))


def joining(peers, variables=None, config=None, files=None, on_disk=None, **facts):
    """`files` are the peers', each with one fingerprint for all, or with one by peer. `on_disk` are the new host's."""

    def answer(question):
        task = question.task
        if isinstance(task, RunDryRuns):
            return {key: _render(dry_run) for key, dry_run in task.dry_runs.items()}
        if isinstance(task, ReadEncryptionProviders):
            return {"providers": [files[task.path]]}
        if not isinstance(task, FindComponentFiles):
            return {path: {} for path in task.names if path in (on_disk or {})}
        found = {}
        for path, content in (files or {}).items():
            if path in task.names or any(path.startswith(f"{tree}/") for tree in task.trees):
                found[path] = content.get(question.host) if isinstance(content, dict) else content
        return {"files": ComponentFiles({path: content for path, content in found.items() if content})}

    state = cluster(
        names=[each.name for each in peers],
        config={"controlPlaneEndpoint": "10.0.0.100:6443", **(config or {})},
        endpoint="https://10.0.0.100:6443",
    )
    newcomer = host("new", variables, also_in=["kube_control_plane"], **facts)
    return asked(newcomer, answer, state, peers, on_disk=on_disk)
