"""What runs and what is on disk, read from outside the hosts, to prove that something was left alone."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import yaml

from .audit import Json
from .cache import sha256
from .shape import Kind

if TYPE_CHECKING:
    from .lab import Lab

SERVICES = {"containerd", "etcd", "haproxy", "kubelet", "nginx", "systemd"}
SERVICES |= {"kube-apiserver", "kube-controller", "kube-proxy", "kube-scheduler"}
# What a host writes by itself.
VOLATILE = (
    *("var/log/", "var/lib/etcd/", "var/lib/cni/", "var/lib/systemd/", "var/lib/wtmpdb/", "var/lib/sudo/"),
    "var/lib/rpm/rpmdb.sqlite-shm",  # SQLite's readers take their locks there.
)


@dataclass(frozen=True)
class Snapshot:
    """Keys read like `w1 process kubelet`, `w1 file /etc/hosts`, `w1 pod lab/web-abc` and `configmap kube-proxy`.

    What is in the files that kubeadm writes has keys too: `cp1 manifest etcd --name`, `w1 setting maxPods`.
    """

    facts: dict[str, object]

    @classmethod
    def take(cls, lab: "Lab", hosts: Iterable[str]) -> Self:
        facts: dict[str, object] = {}
        # The cluster collects the pods of a Node that is gone in its own time.
        nodes = lab.nodes()
        pods = [pod for pod in lab.get("/api/v1/pods")["items"] if pod["spec"].get("nodeName") in nodes]
        # A pod's end counts from its deletion.
        pods = [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]
        for host in hosts:
            look = _from_inside if lab.shape.host(host).kind is Kind.VIRTUAL else _from_outside
            facts |= {f"{host} {name}": value for name, value in look(lab, host)}
            for pod in pods:
                if pod["spec"]["nodeName"] == host:
                    containers = [status.get("containerID") for status in pod["status"].get("containerStatuses", [])]
                    facts[f"{host} pod {_name(pod)}"] = [pod["metadata"]["uid"], *containers]
        for configmap in lab.get("/api/v1/namespaces/kube-system/configmaps")["items"]:
            facts[f"configmap {configmap['metadata']['name']}"] = configmap.get("data")
        return cls(facts)

    def changes(self, later: Self) -> list[str]:
        """The keys that were added, removed or changed."""
        return sorted(key for key in {*self.facts, *later.facts} if self.facts.get(key) != later.facts.get(key))


def _from_outside(lab: "Lab", host: str) -> Iterator[tuple[str, object]]:
    yield from ((f"process {name}", pids) for name, pids in _services(lab.processes(host)).items())
    yield from ((f"file /{name}", _fingerprint(path)) for name, path in _files(lab.disk(host)))
    yield from _settings(lab.disk(host))


def _from_inside(lab: "Lab", host: str) -> Iterator[tuple[str, object]]:
    """For a virtual machine, whose processes and disk are its own kernel's."""
    places = "/etc /usr/local/bin /var/lib/slotwise /var/lib/kubelet/*.yaml /var/lib/kubelet/*.env"
    script = (
        f"for name in {' '.join(SERVICES)}; do pid=$(pgrep -xo $name) && "
        'echo "process $name=$pid $(cat /proc/sys/kernel/random/boot_id)"; done; '
        f"find {places} ! -type d -printf 'file %p=%s %m %T@\\n'; true"
    )
    return (line.rpartition("=")[::2] for line in lab.ssh(host, script).splitlines())


def _services(pids: Iterable[int]) -> dict[str, list[int]]:
    found: dict[str, list[int]] = {}
    for pid in sorted(pids):
        with suppress(OSError):
            name = Path(f"/proc/{pid}/comm").read_text().strip()
            parent = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1]
            # Between fork and exec, a child has its parent's name.
            if name in SERVICES and Path(f"/proc/{parent}/comm").read_text().strip() != name:
                found.setdefault(name, []).append(pid)
    return found


def _files(disk: Path) -> Iterator[tuple[str, Path]]:
    for directory, _, names in os.walk(disk):
        for path in (Path(directory, name) for name in names):
            if not (name := str(path.relative_to(disk))).startswith(VOLATILE):
                yield name, path
    kubelet = disk.parent / "kubelet"
    for pattern in ("*.yaml", "*.env", "pki/*"):
        for path in kubelet.glob(pattern):
            yield f"var/lib/kubelet/{path.relative_to(kubelet)}", path


def _fingerprint(path: Path) -> object:
    """With the time, because rewriting a file with the same bytes is not leaving it alone."""
    status = path.lstat()
    content = _digest(path, status.st_ino, status.st_ctime_ns) if path.is_file() and not path.is_symlink() else None
    return [content, status.st_mode, status.st_uid, status.st_mtime_ns]


@cache
def _digest(path: Path, _inode: int, _changed: int) -> str:
    return sha256(path)


def _settings(disk: Path) -> Iterator[tuple[str, object]]:
    for path in filter(Path.is_file, disk.glob("etc/kubernetes/manifests/*.yaml")):
        spec = yaml.load(path.read_text(), yaml.CSafeLoader)["spec"]
        yield from ((f"manifest {path.stem} {name}", value) for name, value in _of_pod(spec))
    for path in disk.parent.glob("kubelet/config.yaml"):
        leaves = _leaves(yaml.load(path.read_text(), yaml.CSafeLoader))
        yield from ((f"setting {name}", value) for name, value in leaves if value not in (None, 0, "", "0", "0s"))


def _of_pod(spec: Json) -> Iterator[tuple[str, object]]:
    main, *sidecars = spec.pop("containers")
    flags: dict[str, list[str]] = {}
    for name, value in re.findall(r"(?m)^(--[^=\n]+)[=\n]?((?!--).*)", "\n".join(main.pop("command", []))):
        flags.setdefault(name, []).append(value)
    yield from flags.items()
    for section, key, items in (
        ("volumes", "name", spec.pop("volumes", [])),
        ("volumeMounts", "mountPath", main.pop("volumeMounts", [])),
        ("env", "name", main.pop("env", [])),
        ("ports", "containerPort", ports := main.pop("ports", [])),
        ("containers", "name", sidecars),
    ):
        yield from ((f"{section}.{item[key]}", item) for item in items)
    numbers = {port.get("name"): port["containerPort"] for port in ports}
    for name, value in _leaves({**spec, **main}):
        yield name, numbers.get(value, value) if name.endswith(".port") else value


def _leaves(tree: Json, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        yield from _leaves(value, f"{prefix}{key}.") if isinstance(value, dict) else [(f"{prefix}{key}", value)]


def _name(item: Json) -> str:
    return f"{item['metadata']['namespace']}/{item['metadata']['name']}"


def is_ready(item: Json) -> bool:
    """Whether a pod or Node is Ready, and not on its way out."""
    conditions = item.get("status", {}).get("conditions", [])
    ready = any(condition["type"] == "Ready" and condition["status"] == "True" for condition in conditions)
    return ready and "deletionTimestamp" not in item["metadata"]


def unsettled(lab: "Lab") -> Iterator[str]:
    nodes = lab.nodes()
    yield from (name for name, node in nodes.items() if not is_ready(node))
    pods = {_name(pod): pod for pod in lab.get("/api/v1/pods")["items"]}
    yield from (name for name, pod in pods.items() if not is_ready(pod) and pod["status"]["phase"] != "Succeeded")
    for node in nodes:
        # A static pod shows in the API some time after it has started.
        manifests = lab.disk(node).glob("etc/kubernetes/manifests/*.y*ml")
        expected = (f"kube-system/{manifest.stem}-{node}" for manifest in manifests if manifest.is_file())
        yield from (name for name in expected if name not in pods)
    for daemons in lab.get("/apis/apps/v1/namespaces/kube-system/daemonsets")["items"]:
        if daemons["metadata"]["name"] == "kube-proxy":
            # Not by its status, which stays stale after a Node has come back to a pod that it had before.
            image = _image(daemons["spec"]["template"])
            served = {pod["spec"].get("nodeName") for pod in pods.values() if _image(pod) == image}
            yield from (f"kube-proxy on {node}" for node in nodes if node not in served)


def _image(pod: Json) -> str:
    return str(pod["spec"]["containers"][0]["image"])
