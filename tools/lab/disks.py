"""What is on a host's disk before its first boot."""

import json
import os
import stat
import uuid
from pathlib import Path

from . import debian, images
from .shape import HUB, MIRROR, REGISTRIES, Host, Kind, Shape
from .shell import write

USER, USER_ID = "ops", 1000
MASKED = (
    *("apt-daily.timer", "apt-daily-upgrade.timer", "dpkg-db-backup.timer", "fstrim.timer", "getty.target"),
    *("proc-sys-fs-binfmt_misc.automount", "sys-kernel-config.mount", "sys-kernel-debug.mount"),
    *("sys-kernel-tracing.mount", "systemd-binfmt.service", "systemd-modules-load.service"),
    *("systemd-pstore.service", "systemd-remount-fs.service", "systemd-udevd.service"),
)
CONTAINERD = f"""\
version = 2

[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "{images.PAUSE}"
  restrict_oom_score_adj = true
  disable_apparmor = true

[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "/usr/lib/cni"

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
"""
CONTAINERD_2 = f"""\
version = 3
[plugins."io.containerd.cri.v1.images".pinned_images]
  sandbox = "{images.PAUSE}"
[plugins."io.containerd.cri.v1.runtime"]
  restrict_oom_score_adj = true
  disable_apparmor = true
[plugins."io.containerd.cri.v1.runtime".cni]
  bin_dirs = ["/usr/lib/cni"]
"""
# Root may lack CAP_SYS_RESOURCE, and then can neither raise limits nor lower OOM scores.
CONTAINERD_LIMITS = "[Service]\nExecStartPre=\nOOMScoreAdjust=0\nLimitNOFILE=\n"
# On a bare host the configuration is the playbook's. containerd runs on a copy with the lab's two needs added.
CONTAINERD_COPY = """\
ExecStartPre=/bin/sh -c "containerd config dump | sed -E -e '/^imports/d' \\
  -e 's/(restrict_oom_score_adj|disable_apparmor) = false/\\\\1 = true/' >/run/lab-containerd.toml"
ExecStart=
ExecStart=containerd --config /run/lab-containerd.toml
"""
# Debian turns on this plugin of dnf's, which keeps a copy of every package. Elsewhere it is not even installed.
NO_LOCAL_PLUGIN = "[main]\nenabled = 0\n"
NETWORK_SYSCTLS_ONLY = "[Service]\nExecStart=\nExecStart=/usr/lib/systemd/systemd-sysctl --prefix=/net\n"


def prepare(
    directory: Path, shape: Shape, host: Host, layers: list[Path], authorized_key: str, registry_ca: str
) -> None:
    base, bare = _base(shape, host), host.kind in (Kind.BARE, Kind.VIRTUAL)
    if shape.containerd_2 and not bare:
        layers = [*layers, debian.containerd_2() / "root"]
    write(directory / "layers", ":".join(map(str, [*layers, base])))
    disk = directory / "upper"

    def extended(path: str, addition: str) -> str:
        return (base / path).read_text() + addition

    # Stands in for a CNI's DaemonSet. The hub routes between the hosts' pod subnets.
    bridge = {
        "type": "bridge",
        "bridge": "cni0",
        "isDefaultGateway": True,
        "ipam": {"type": "host-local", "subnet": host.pod_subnet, "dataDir": "/run/cni-ipam"},
    }
    files = {
        "etc/hostname": f"{host.name}\n",
        "etc/machine-id": f"{uuid.uuid4().hex}\n",
        "etc/hosts": f"127.0.0.1 localhost\n{host.address} {host.name}\n{HUB} {' '.join(REGISTRIES)}\n",
        "etc/resolv.conf": "",
        "etc/apt/sources.list": f"deb [trusted=yes] {MIRROR}/debian ./\n",
        "usr/local/share/ca-certificates/lab.crt": registry_ca,
        "etc/ssl/certs/ca-certificates.crt": extended("etc/ssl/certs/ca-certificates.crt", registry_ca),
        "etc/cni/net.d/05-lab.conflist": json.dumps({"cniVersion": "1.0.0", "name": "lab", "plugins": [bridge]}),
        "etc/ssh/sshd_config.d/lab.conf": "AuthorizedKeysFile /etc/ssh/authorized_keys\nPerSourcePenalties no\n",
        "etc/ssh/authorized_keys": authorized_key,
        "etc/passwd": extended("etc/passwd", f"{USER}:*:{USER_ID}:{USER_ID}::/home/{USER}:/bin/bash\n"),
        "etc/group": extended("etc/group", f"{USER}:x:{USER_ID}:\n"),
        "etc/sudoers.d/lab": f"{USER} ALL=(ALL) NOPASSWD: ALL\n",
    }
    if shape.containerd_2:
        files["etc/apt/sources.list"] += f"deb [trusted=yes] {MIRROR}/containerd ./\n"
    if not bare:
        files["etc/containerd/config.toml"] = CONTAINERD_2 if shape.containerd_2 else CONTAINERD
        files["etc/sysctl.d/k8s.conf"] = "net.ipv4.ip_forward = 1\n"
    if host.kind is not Kind.VIRTUAL:
        # Where a distribution would have it, so that a join does not take it for the operator's.
        files["usr/lib/systemd/system/containerd.service.d/lab.conf"] = CONTAINERD_LIMITS + CONTAINERD_COPY * bare
        files["etc/systemd/system/systemd-sysctl.service.d/lab.conf"] = NETWORK_SYSCTLS_ONLY
    for path, content in files.items():
        write(disk / path, content)
    write(disk / "etc/shadow", extended("etc/shadow", f"{USER}:*:20000::::::\n"), 0o600)
    (disk / "home" / USER).mkdir(parents=True)
    os.chown(disk / "home" / USER, USER_ID, USER_ID)
    for unit in () if host.kind is Kind.VIRTUAL else MASKED:
        (disk / "etc/systemd/system" / unit).symlink_to("/dev/null")
    if shape.flavour == "rpm" and not bare:
        write(disk / "etc/dnf/plugins/local.conf", NO_LOCAL_PLUGIN)
        # To an overlay, this device says that the file is deleted.
        (disk / "usr/bin").mkdir()
        os.mknod(disk / "usr/bin/apt-get", stat.S_IFCHR, 0)


def _base(shape: Shape, host: Host) -> Path:
    if host.kind is Kind.VIRTUAL:
        return debian.server_root()
    if host.kind is Kind.BARE:
        return debian.bare_root()
    return debian.rpm_root() if shape.flavour == "rpm" else debian.runtime_root()
