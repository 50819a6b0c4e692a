"""etcd as a service on the control-plane hosts, with certificates named as Kubespray names them."""

import json
import os
import shutil
from pathlib import Path

from .. import debian, pki
from ..audit import Json
from ..shape import Host
from ..shell import write

CERTIFICATES = "/etc/ssl/etcd/ssl"
DAYS = 36500
SERVICE = """\
[Unit]
Description=etcd

[Service]
Type=notify
EnvironmentFile=/etc/etcd.env
ExecStart=/usr/local/bin/etcd
Restart=always
RestartSec=2

[Install]
WantedBy=multi-user.target
"""


class HostEtcd:
    def __init__(self, members: list[Host], clients: list[Host]) -> None:
        self._members = members
        self._clients = clients
        self.endpoints = [f"https://{member.address}:2379" for member in members]
        self._ca = pki.issue("etcd-ca", days=DAYS)
        # Every certificate, even a client's, carries the servers' names and not its own.
        names = ["localhost", "127.0.0.1", "::1", *(name for host in members for name in (host.name, host.address))]
        stems = [f"{role}-{host.name}" for role in ("member", "admin") for host in members]
        stems += [f"node-{host.name}" for host in clients]
        self._identities = {stem: pki.issue(f"etcd-{stem}", self._ca, hosts=names, days=DAYS) for stem in stems}

    def for_kubeadm(self) -> Json:
        client = f"{CERTIFICATES}/node-{self._members[0].name}"
        files = {"caFile": f"{CERTIFICATES}/ca.pem", "certFile": f"{client}.pem", "keyFile": f"{client}-key.pem"}
        return {"endpoints": self.endpoints, **files}

    def install(self, host: Host, disk: Path) -> None:
        if host not in self._clients:
            return
        directory = disk / CERTIFICATES[1:]
        write(directory / "ca.pem", self._ca.certificate_pem, 0o700)
        directory.chmod(0o700)
        own = f"node-{host.name}"
        held = {"ca": self._ca, **self._identities} if host in self._members else {own: self._identities[own]}
        for stem, identity in held.items():
            write(directory / f"{stem}.pem", identity.certificate_pem, 0o700)
            write(directory / f"{stem}-key.pem", identity.key_pem, 0o700)
        if host in self._members:
            write(disk / "etc/etcd.env", self._environment(host), 0o640)
            write(disk / "etc/systemd/system/etcd.service", SERVICE)
            for program in ("etcd", "etcdctl", "etcdutl"):
                shutil.copy(debian.tools_root() / "usr/bin" / program, write(disk / "usr/local/bin" / program, ""))

    def link_for_calico(self, host: Host, disk: Path) -> None:
        """What Calico on etcd leaves on a node. Calico itself does not run: the lab's network file sorts first."""
        links = disk / "etc/calico/certs"
        links.mkdir(parents=True)
        sources = {"ca_cert.crt": "ca", "cert.crt": f"node-{host.name}", "key.pem": f"node-{host.name}-key"}
        for name, stem in sources.items():
            os.link(disk / CERTIFICATES[1:] / f"{stem}.pem", links / name)
        plugin = {"type": "calico", "nodename": host.name, "etcd_endpoints": ",".join(self.endpoints)}
        network = {"name": "cni0", "cniVersion": "0.3.1", "plugins": [plugin]}
        write(disk / "etc/cni/net.d/10-calico.conflist", json.dumps(network, indent=2))

    def _environment(self, host: Host) -> str:
        peers = {
            f"etcd{position}": f"https://{member.address}:2380" for position, member in enumerate(self._members, 1)
        }
        name = f"etcd{self._members.index(host) + 1}"
        member, admin = (f"{CERTIFICATES}/{role}-{host.name}" for role in ("member", "admin"))
        tls = {
            "TRUSTED_CA_FILE": f"{CERTIFICATES}/ca.pem",
            "CERT_FILE": f"{member}.pem",
            "KEY_FILE": f"{member}-key.pem",
            "CLIENT_CERT_AUTH": "true",
        }
        settings = {
            "ETCD_NAME": name,
            "ETCD_DATA_DIR": "/var/lib/etcd",
            "ETCD_ADVERTISE_CLIENT_URLS": f"https://{host.address}:2379",
            "ETCD_LISTEN_CLIENT_URLS": f"https://{host.address}:2379,https://127.0.0.1:2379",
            "ETCD_INITIAL_ADVERTISE_PEER_URLS": peers[name],
            "ETCD_LISTEN_PEER_URLS": peers[name],
            "ETCD_INITIAL_CLUSTER": ",".join(f"{peer}={url}" for peer, url in peers.items()),
            "ETCD_UNSAFE_NO_FSYNC": "true",
            **{f"ETCD_{side}{setting}": value for side in ("", "PEER_") for setting, value in tls.items()},
            "ETCDCTL_ENDPOINTS": "https://127.0.0.1:2379",
            "ETCDCTL_CACERT": f"{CERTIFICATES}/ca.pem",
            "ETCDCTL_CERT": f"{admin}.pem",
            "ETCDCTL_KEY": f"{admin}-key.pem",
        }
        return "".join(f"{setting}={value}\n" for setting, value in settings.items())
