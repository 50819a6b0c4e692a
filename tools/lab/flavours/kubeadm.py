"""Building a cluster with kubeadm. Each flavour adds how Kubernetes gets onto a host."""

import json
import secrets
from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING

import yaml

from .. import audit, images, releases
from ..audit import Json
from ..inventory import Inventory
from ..shape import VIRTUAL_ADDRESS, Host, Kind, Shape
from ..shell import in_parallel, wait_for, write

if TYPE_CHECKING:
    from ..lab import Lab

KUBEADM = "kubeadm.k8s.io/v1beta4"
KUBELET = {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"}
# What a kubelet needs to live in namespaces, on a disk that it shares with everything else.
KUBELET_IN_LAB = {
    "cgroupDriver": "cgroupfs",
    "failSwapOn": False,
    "featureGates": {"KubeletInUserNamespace": True},
    "imageGCHighThresholdPercent": 100,
    "evictionHard": {"nodefs.available": "0%", "nodefs.inodesFree": "0%", "imagefs.available": "0%"},
}
KUBE_PROXY = {
    "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
    "kind": "KubeProxyConfiguration",
    "mode": "nftables",
    # These limits are the machine's.
    "conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
}
AUDIT_POLICY = "/etc/kubernetes/audit/policy.json"
# kubeadm's is for a later CoreDNS than the lab's, and forwards to a resolver that the lab does not have.
COREFILE = ".:53 {\n    errors\n    health\n    ready\n    kubernetes cluster.local in-addr.arpa\n    reload\n}\n"


class Kubeadm(ABC):
    certificates_dir = "/etc/kubernetes/pki"

    def __init__(self, lab: "Lab", shape: Shape) -> None:
        self.lab = lab
        self.shape = shape
        self.control_planes = shape.hosts(Kind.CONTROL_PLANE)
        self.workers = shape.hosts(Kind.WORKER)
        self._token = f"{secrets.token_hex(3)}.{secrets.token_hex(8)}"
        self._certificate_key = secrets.token_hex(32)

    @abstractmethod
    def layers(self) -> list[Path]:
        """Build what the flavour needs in the cache; return the layers that members have over Debian."""

    @abstractmethod
    def install(self, host: Host) -> None:
        """Boot a member, with kubeadm and an enabled kubelet on it."""

    def describe(self, inventory: Inventory) -> None:
        for host in self.control_planes:
            inventory.add(host.name, "kube_control_plane", "etcd")
        for host in self.workers:
            inventory.add(host.name, "kube_node")

    def build(self) -> None:
        in_parallel(self._boot, self.shape.hosts())
        if not self.control_planes:
            return
        wait_for("the bootstrap token to be signed", self._token_is_signed)
        in_parallel(self._join_in_turn, self.join_queues())
        self.lab.kubectl("delete", "secrets", "-nkube-system", "--field-selector=type=bootstrap.kubernetes.io/token")
        self.lab.settle()

    def join_queues(self) -> list[list[Host]]:
        # etcd takes one new member at a time.
        return [self.control_planes[1:], *([worker] for worker in self.workers)]

    def _boot(self, host: Host) -> None:
        if host.kind is not Kind.WORKER:
            # Any of these may become a control plane, whose API server does not start without the policy.
            write(self.lab.disk(host.name) / AUDIT_POLICY[1:], json.dumps(audit.POLICY))
        if host.kind in (Kind.SPARE, Kind.BARE, Kind.VIRTUAL):
            self.lab.start(host.name)
            return
        if self.shape.vip and host.kind is Kind.CONTROL_PLANE:
            write(self.lab.disk(host.name) / "etc/kubernetes/manifests/kube-vip.yml", _vip_pod(host))
        self.install(host)
        if host == self.control_planes[0]:
            self.init(host)
        elif host.kind is Kind.CONTROL_PLANE:
            self._kubeadm(host, "config images pull", [self.cluster_configuration()])

    def init(self, host: Host) -> None:
        init = {
            "apiVersion": KUBEADM,
            "kind": "InitConfiguration",
            "bootstrapTokens": [{"token": self._token}],
            "certificateKey": self._certificate_key,
            "localAPIEndpoint": {"advertiseAddress": host.address},
        }
        documents = [init, self.cluster_configuration(), self.kubelet_configuration(), KUBE_PROXY]
        self._kubeadm(host, "init --upload-certs" if self.control_planes[1:] else "init", documents)
        self.lab.issue_credentials()
        if self.shape.coredns:
            patch = json.dumps({"data": {"Corefile": COREFILE}})
            self.lab.kubectl("patch", "configmap/coredns", "-nkube-system", "--patch", patch)

    def join(self, host: Host) -> None:
        # The network is ours alone, so there is nobody to pin the authority against.
        discovery = {
            "apiServerEndpoint": f"{self.shape.endpoint}:6443",
            "token": self._token,
            "unsafeSkipCAVerification": True,
        }
        join = {
            "apiVersion": KUBEADM,
            "kind": "JoinConfiguration",
            "discovery": {"bootstrapToken": discovery},
            "caCertPath": f"{self.certificates_dir}/ca.crt",
            "nodeRegistration": {"ignorePreflightErrors": ["DirAvailable--etc-kubernetes-manifests"]},
        }
        if host.kind is Kind.CONTROL_PLANE:
            endpoint = {"advertiseAddress": host.address}
            join["controlPlane"] = {"certificateKey": self._certificate_key, "localAPIEndpoint": endpoint}
        self._kubeadm(host, "join", [join])

    def _join_in_turn(self, hosts: list[Host]) -> None:
        for host in hosts:
            self.join(host)

    def _kubeadm(self, host: Host, command: str, documents: list[Json]) -> None:
        script = f"cat >/run/kubeadm.yaml && kubeadm {command} --config /run/kubeadm.yaml && rm /run/kubeadm.yaml"
        self.lab.ssh(host.name, script, stdin=yaml.safe_dump_all(documents))

    def _token_is_signed(self) -> bool:
        # A join that comes too early sleeps for seconds before it asks again.
        info = self.lab.get("/api/v1/namespaces/kube-public/configmaps/cluster-info")
        return f"jws-kubeconfig-{self._token[:6]}" in info["data"]

    def kubelet_configuration(self) -> Json:
        return {**KUBELET, **KUBELET_IN_LAB}

    def cluster_configuration(self) -> Json:
        log = Path("/", audit.NODE_LOG)
        volumes = {"audit-policy": Path(AUDIT_POLICY).parent, "audit-log": log.parent}
        # Alone, a restarted component would only wait out its own old Lease.
        alone = len(self.control_planes) == 1 and not (self.shape.balanced or self.shape.vip)
        election = _flags({"leader-elect": "false"} if alone else {})
        # As behind any balancer: /readyz fails for long enough that no new request meets a server that is going.
        delay = {"shutdown-delay-duration": "5s"} if self.shape.balanced else {}
        return {
            "apiVersion": KUBEADM,
            "kind": "ClusterConfiguration",
            "kubernetesVersion": f"v{self.shape.version}",
            "controlPlaneEndpoint": f"{self.shape.endpoint}:6443",
            "certificatesDir": self.certificates_dir,
            "networking": {"podSubnet": "10.244.0.0/16"},
            "dns": {"imageTag": f"v{releases.COREDNS}"} if self.shape.coredns else {"disabled": True},
            # Without the tag, kubeadm passes the flags of the etcd that it would have chosen.
            "etcd": {"local": {"imageTag": images.ETCD_TAG, "extraArgs": _flags({"unsafe-no-fsync": "true"})}},
            "apiServer": {
                "extraArgs": _flags(
                    {"audit-policy-file": AUDIT_POLICY, "audit-log-path": str(log), "audit-log-maxsize": "10000"}
                    | delay
                ),
                "extraVolumes": [
                    {"name": name, "hostPath": str(path), "mountPath": str(path), "pathType": "DirectoryOrCreate"}
                    for name, path in volumes.items()
                ],
            },
            "controllerManager": {"extraArgs": election},
            "scheduler": {"extraArgs": election},
        }


def _vip_pod(host: Host) -> str:
    """kube-vip's manifest as Kubespray writes it on the first control plane, with keepalived for its program."""
    environment = {"vip_nodename": host.name, "vip_interface": "eth0", "address": VIRTUAL_ADDRESS}
    container = {
        "name": "kube-vip",
        "image": images.KEEPALIVED,
        "env": _flags(environment | {"bgp_routerid": host.address}),
        "securityContext": {"capabilities": {"add": ["NET_ADMIN", "NET_RAW"]}},
        "volumeMounts": [{"name": "kubeconfig", "mountPath": "/etc/kubernetes/admin.conf"}],
    }
    kubeconfig = f"/etc/kubernetes/{'super-admin' if host.name == 'cp1' else 'admin'}.conf"
    spec = {
        "hostNetwork": True,
        "containers": [container],
        "volumes": [{"name": "kubeconfig", "hostPath": {"path": kubeconfig}}],
    }
    metadata = {"name": "kube-vip", "namespace": "kube-system"}
    return yaml.safe_dump({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})


def _flags(values: dict[str, str]) -> list[Json]:
    return [{"name": name, "value": value} for name, value in values.items()]
