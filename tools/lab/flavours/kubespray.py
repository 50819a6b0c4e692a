"""A cluster laid out as Kubespray leaves it: its own kubelet files and PKI paths, and nginx on each worker."""

import hashlib
import os
from functools import partial
from pathlib import Path

import yaml

from .. import disks, images
from ..audit import Json
from ..inventory import Inventory
from ..shape import Host, Kind
from ..shell import wait_for, write
from .binaries import BIN_DIR, Binaries
from .host_etcd import HostEtcd
from .kubeadm import KUBELET, KUBELET_IN_LAB

KUBE_USER_ID = 900
HEALTH_PORT = 8081  # The sample inventory's loadbalancer_apiserver_healthcheck_port.
SERVICE = f"""\
[Unit]
Description=kubelet
After=containerd.service
Wants=containerd.service

[Service]
EnvironmentFile=-/etc/kubernetes/kubelet.env
ExecStart={BIN_DIR}/kubelet \\
\t$KUBE_LOG_LEVEL \\
\t$KUBELET_ADDRESS \\
\t$KUBELET_HOSTNAME \\
\t$KUBELET_ARGS \\
\t$KUBELET_CLOUDPROVIDER
Restart=always
RestartSec=2

[Install]
WantedBy=multi-user.target
"""


class Kubespray(Binaries):
    certificates_dir = "/etc/kubernetes/ssl"
    _etcd: HostEtcd

    def describe(self, inventory: Inventory) -> None:
        super().describe(inventory)
        for host in self.control_planes:
            inventory.add(host.name, "etcd", ip=host.address)
        for host in self.workers:
            inventory.add(host.name, "kube_node", ip=host.address)
        inventory.group_vars("all", ansible_user=disks.USER, ansible_become=True)
        # As in real inventories: the group is not declared, and the value needs Kubespray's roles to be templated.
        inventory.group_vars("k8s_cluster", kube_apiserver_ip="{{ kube_service_subnets | ansible.utils.ipaddr(1) }}")

    def build(self) -> None:
        self._etcd = HostEtcd(self.control_planes, [*self.control_planes, *self.workers * self.shape.calico_etcd])
        super().build()

    def join_queues(self) -> list[list[Host]]:
        return [[host] for host in (*self.control_planes[1:], *self.workers)]

    def install(self, host: Host) -> None:
        disk = self.lab.disk(host.name)
        kubernetes = disk / "etc/kubernetes"
        for directory in (kubernetes / "ssl", kubernetes / "manifests"):
            directory.mkdir(parents=True)
        (kubernetes / "pki").symlink_to(self.certificates_dir)
        _add_kube_user(disk, kubernetes, kubernetes / "manifests")
        write(disk / "etc/systemd/system/kubelet.service", SERVICE)
        write(kubernetes / "kubelet.env", _kubelet_environment(host), 0o600)
        write(kubernetes / "kubelet-config.yaml", self._kubelet_file(host), 0o600)
        if host.kind is Kind.WORKER:
            self._write_balancer(disk)
        self._etcd.install(host, disk)
        if self.shape.calico_etcd:
            self._etcd.link_for_calico(host, disk)
        self.lab.start(host.name)
        start_etcd = " && systemctl enable --now etcd" if host.kind is Kind.CONTROL_PLANE else ""
        self.lab.ssh(host.name, f"systemctl enable kubelet{start_etcd}")

    def init(self, host: Host) -> None:
        super().init(host)
        write_back = ("replace", "--filename=-")
        proxy = self.lab.kubectl("get", "configmap/kube-proxy", "-nkube-system", "-oyaml")
        self.lab.kubectl(*write_back, stdin=proxy.replace(f"//{self.shape.endpoint}:", "//127.0.0.1:"))
        self.lab.kubectl("delete", "pods", "-nkube-system", "-lk8s-app=kube-proxy", "--wait=false")
        if self.shape.calico_etcd:
            endpoints = f"--from-literal=etcd_endpoints={','.join(self._etcd.endpoints)}"
            self.lab.kubectl("create", "configmap", "calico-config", "-nkube-system", endpoints)
        self.lab.put(
            host.name, "/etc/kubernetes/kubeadm-config.yaml", yaml.safe_dump(self.cluster_configuration()), 0o640
        )
        self._use_local_api(host)

    def join(self, host: Host) -> None:
        super().join(host)
        self._use_local_api(host)

    def _use_local_api(self, host: Host) -> None:
        local = "127.0.0.1" if host.kind is Kind.CONTROL_PLANE else "localhost"
        repoint = f"sed -i 's|server: .*|server: https://{local}:6443|' /etc/kubernetes/*.conf"
        self.lab.ssh(host.name, f"{repoint} && systemctl restart kubelet")
        if host.kind is Kind.CONTROL_PLANE:
            # As Kubespray's handlers do, since these two read their kubeconfigs only as they start.
            running = partial(self.lab.ssh, host.name, "pidof kube-scheduler kube-controller-manager", check=False)
            old = wait_for("both components", lambda: pids if len(pids := set(running().split())) == 2 else None)
            self.lab.ssh(host.name, f"kill {' '.join(old)}")
            wait_for("both to start again", lambda: len(set(running().split()) - old) == 2)

    def cluster_configuration(self) -> Json:
        configuration = super().cluster_configuration()
        configuration["etcd"] = {"external": self._etcd.for_kubeadm()}
        addresses = (host.address for host in self.control_planes)
        configuration["apiServer"]["certSANs"] = ["localhost", "127.0.0.1", *addresses]
        return configuration

    def kubelet_configuration(self) -> Json:
        """kubeadm's copy, which no kubelet here reads. One that did would not start."""
        return dict(KUBELET)

    def _kubelet_file(self, host: Host) -> str:
        reserved = {"cpu": "100m", "memory": "256Mi", "ephemeral-storage": "500Mi", "pid": "1000"}
        settings = {
            **KUBELET,
            **KUBELET_IN_LAB,
            "address": host.address,
            "authentication": {"x509": {"clientCAFile": f"{self.certificates_dir}/ca.crt"}},
            "clusterDNS": ["10.96.0.10"],
            "clusterDomain": "cluster.local",
            "containerRuntimeEndpoint": "unix:///var/run/containerd/containerd.sock",
            "kubeReserved": reserved,
            "maxPods": 110,
            "nodeStatusUpdateFrequency": "10s",
            "protectKernelDefaults": True,
            "rotateCertificates": True,
            "staticPodPath": "/etc/kubernetes/manifests",
            "systemReserved": dict(reserved),
        }
        # The real file comes from a text template, and has these oddities.
        text = yaml.safe_dump(settings).replace(": true", ": True").replace(": false", ": False")
        return text.replace("containerRuntimeEndpoint:", "containerRuntimeEndpoint :")

    def _write_balancer(self, disk: Path) -> None:
        program, pod_name, image, mount_path, file, configuration = (
            ("haproxy", "haproxy", images.HAPROXY, "/usr/local/etc/haproxy/", "haproxy.cfg", _haproxy)
            if self.shape.local_haproxy
            else ("nginx", "nginx-proxy", images.NGINX, "/etc/nginx", "nginx.conf", _nginx)
        )
        text = write(disk / "etc" / program / file, configuration(self.control_planes)).read_bytes()
        mount = {"name": f"etc-{program}", "mountPath": mount_path, "readOnly": True}
        probes = {
            kind: {"httpGet": {"path": "/healthz", "port": HEALTH_PORT}} for kind in ("livenessProbe", "readinessProbe")
        }
        pod = {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "name": pod_name,
                "namespace": "kube-system",
                "labels": {"k8s-app": f"kube-{program}"},
                "annotations": {f"{program}-cfg-checksum": hashlib.sha1(text).hexdigest()},
            },
            "spec": {
                "hostNetwork": True,
                "priorityClassName": "system-node-critical",
                "containers": [{"name": pod_name, "image": image, **probes, "volumeMounts": [mount]}],
                "volumes": [{"name": mount["name"], "hostPath": {"path": f"/etc/{program}"}}],
            },
        }
        write(disk / f"etc/kubernetes/manifests/{pod_name}.yml", yaml.safe_dump(pod, sort_keys=False), 0o640)


def _nginx(control_planes: list[Host]) -> str:
    servers = "".join(f"    server {host.address}:6443;\n" for host in control_planes)
    return (
        "error_log stderr;\nevents {\n}\n\n"
        f"stream {{\n  upstream kube_apiserver {{\n    least_conn;\n{servers}  }}\n\n"
        "  server {\n    listen 127.0.0.1:6443;\n    proxy_pass kube_apiserver;\n"
        "    proxy_connect_timeout 1s;\n  }\n}\n\n"
        f"http {{\n  server {{\n    listen {HEALTH_PORT};\n"
        "    location /healthz {\n      access_log off;\n      return 200;\n    }\n  }\n}\n"
    )


def _haproxy(control_planes: list[Host]) -> str:
    servers = "".join(f"  server {cp.name} {cp.address}:6443 check check-ssl verify none\n" for cp in control_planes)
    return (
        "global\n  maxconn 400\n\ndefaults\n  mode tcp\n  timeout connect 5s\n  timeout client 15m\n"
        "  timeout server 15m\n\n"
        f"frontend healthz\n  bind *:{HEALTH_PORT}\n  mode http\n  monitor-uri /healthz\n\n"
        "frontend api\n  bind 127.0.0.1:6443\n  default_backend servers\n\n"
        "backend servers\n  default-server inter 2s rise 2 fall 2\n  option httpchk GET /healthz\n"
        f"{servers}"
    )


def _add_kube_user(disk: Path, *owned: Path) -> None:
    with (disk / "etc/passwd").open("a") as passwd:
        passwd.write(f"kube:*:{KUBE_USER_ID}:{KUBE_USER_ID}::/nonexistent:/usr/sbin/nologin\n")
    for directory in owned:
        os.chown(directory, KUBE_USER_ID, 0)


def _kubelet_environment(host: Host) -> str:
    files = {
        "bootstrap-kubeconfig": "bootstrap-kubelet.conf",
        "config": "kubelet-config.yaml",
        "kubeconfig": "kubelet.conf",
    }
    values = {
        "KUBE_LOG_LEVEL": "--v=2",
        "KUBELET_ADDRESS": f"--node-ip={host.address}",
        "KUBELET_HOSTNAME": f"--hostname-override={host.name}",
        "KUBELET_ARGS": "".join(f"--{flag}=/etc/kubernetes/{name} \\\n" for flag, name in files.items()) + " ",
        "KUBELET_CLOUDPROVIDER": "",
    }
    return "".join(f'{name}="{value}"\n' for name, value in values.items()) + f"PATH={BIN_DIR}:/usr/sbin:/usr/bin\n"
