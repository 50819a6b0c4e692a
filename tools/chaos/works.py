"""The kinds of work that a campaign strikes. Each function makes its work due, in the round of that number."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from tools.lab import Lab, archives, releases, updates, wait_for
from tools.lab.inspection import certificate, configz
from tools.lab.operations import PKI, age
from tools.lab.shape import Kind

from .lived_in import BROKEN

WORKERS = ("w1", "w2")


@dataclass
class Work:
    playbook: str
    hosts: tuple[str, ...]
    done: Callable[[], bool]
    variables: dict[str, Any] = field(default_factory=dict)
    arguments: tuple[str, ...] = ()


def planes(lab: Lab) -> tuple[str, ...]:
    return tuple(host.name for host in lab.shape.hosts(Kind.CONTROL_PLANE))


def _one_plane(lab: Lab, number: int) -> str:
    return planes(lab)[number % len(planes(lab))]


def add_spare(lab: Lab, *groups: str) -> None:
    lab.inventory.add("new1", *groups, ip=lab.address("new1"))


def restart(lab: Lab, number: int) -> Work:
    lab.inventory.host_vars("w1", kubelet_logfiles_max_nr=10 + number)
    return Work("upgrade", ("w1",), lambda: configz(lab, "w1")["containerLogMaxFiles"] == 10 + number)


def drain(lab: Lab, number: int) -> Work:
    lab.inventory.more_group_vars("kube_node", kubelet_pod_pids_limit=5000 + number)
    return Work("upgrade", WORKERS, lambda: {configz(lab, w)["podPidsLimit"] for w in WORKERS} == {5000 + number})


def surge(lab: Lab, number: int) -> Work:
    work = drain(lab, number)
    work.variables["slotwise_drain_surge"] = True
    return work


def label(lab: Lab, number: int) -> Work:
    lab.inventory.more_group_vars("kube_node", node_labels={"example.com/round": str(number)})

    def done() -> bool:
        return {lab.nodes()[host]["metadata"]["labels"].get("example.com/round") for host in WORKERS} == {str(number)}

    return Work("upgrade", WORKERS, done)


def runtime(lab: Lab, number: int) -> Work:
    login = {"registry": "registry.example", "username": f"round-{number}-", "password": "none"}
    lab.inventory.more_group_vars("kube_node", containerd_registry_auth=[login])

    def done() -> bool:
        return all(login["username"] in lab.ssh(host, "cat /etc/containerd/config.toml") for host in WORKERS)

    return Work("upgrade", WORKERS, done)


def kube_proxy(lab: Lab, number: int) -> Work:
    lab.inventory.more_group_vars("all", kube_proxy_client_burst=100 + number)

    def done() -> bool:
        running = (lab.ssh(host, "curl -s 127.0.0.1:10249/configz").lower() for host in WORKERS)
        return all(f'"burst":{100 + number}' in settings for settings in running)

    return Work("upgrade", WORKERS, done)


def renew(lab: Lab, number: int) -> Work:
    host = _one_plane(lab, number)

    def expires() -> datetime:
        return certificate(lab, host, f"{PKI}/front-proxy-client.crt").not_valid_after_utc

    age(lab, "front-proxy-client", "front-proxy-ca", 10, host)
    old = expires()
    return Work("upgrade", (host,), lambda: expires() > old)


def api_flag(lab: Lab, number: int) -> Work:
    lab.inventory.more_group_vars("all", kube_kubeadm_apiserver_extra_args={"event-ttl": f"{60 + number}m"})

    def has_it(host: str) -> bool:
        return f"--event-ttl={60 + number}m" in lab.ssh(host, "cat /proc/$(pidof kube-apiserver)/cmdline")

    return Work("upgrade", planes(lab), lambda: all(map(has_it, planes(lab))))


def reboot(lab: Lab, number: int) -> Work:
    """Of a control plane, and so of its etcd member."""
    host = _one_plane(lab, number)
    lab.ssh(host, "touch /run/reboot-required")
    before = lab.boot_id(host)
    return Work("upgrade", (host,), lambda: lab.boot_id(host) != before, {"slotwise_reboot": True})


def patch(lab: Lab, number: int) -> Work:
    """Of a worker or, where there are three, of a control plane. Every other round needs a reboot."""
    host = _one_plane(lab, number) if len(planes(lab)) > 1 else "w1"
    package = updates.LIBRARY if number % 2 else "lab-tool"
    if package not in updates.installed(lab, host):
        updates.publish(lab, package, "0")
        updates.subscribe(lab, host, f"{package}=0")
    version = str(time.time_ns())
    updates.publish(lab, package, version, postinst="sleep 2")

    def done() -> bool:
        stale = lab.ssh(host, "grep -ls '/usr/lib/lab/.*(deleted)' /proc/[0-9]*/maps", check=False)
        return updates.installed(lab, host)[package] == version and not stale

    return Work("patch", (host,), done, arguments=(f"--limit={host}",))


def etcd_release(lab: Lab, number: int) -> Work:
    """To the other of the lab's two."""

    def running(host: str) -> str:
        return lab.ssh(host, "/proc/$(pidof -s etcd)/exe --version").split()[2]

    (target,) = set(archives.publish(lab)["etcd"]) - {running("cp1")}
    variables = {"etcd_version": target, "github_url": archives.GITHUB}
    return Work("upgrade", planes(lab), lambda: set(map(running, planes(lab))) == {target}, variables)


def join(lab: Lab, number: int) -> Work:
    add_spare(lab)
    return Work("scale", ("new1",), lambda: "new1" in lab.nodes())


def join_control_plane(lab: Lab, number: int) -> Work:
    add_spare(lab, "kube_control_plane")
    return Work("scale", ("new1",), lambda: "node-role.kubernetes.io/control-plane" in str(lab.nodes().get("new1")))


def remove(lab: Lab, number: int) -> Work:
    add_spare(lab)
    lab.playbook("scale", "--limit=new1")
    lab.settle(but_for=BROKEN)
    variables = {"node": "new1", "skip_confirmation": True}
    return Work("remove_node", ("new1",), lambda: "new1" not in lab.nodes(), variables)


def next_upgrade(lab: Lab) -> tuple[str, str] | None:
    """The control plane with the oldest release, and the lab's next one. None if all have the last."""
    position, host = min((releases.VERSIONS.index(lab.versions()[host]), host) for host in planes(lab))
    return next(((host, target) for target in releases.VERSIONS[position + 1 :]), None)


def upgrade(lab: Lab, number: int) -> Work:
    """Of one control plane."""
    due = next_upgrade(lab)
    assert due, "every control plane has the last release"
    host, target = due
    server = f"/api/v1/namespaces/kube-system/pods/kube-apiserver-{host}"
    # After an earlier round's API outage, the node controller can take every Node for NotReady a minute later.
    if lab.get(server)["status"]["containerStatuses"][0]["restartCount"]:
        wait_for("the API server to age", lambda: int(lab.ssh(host, "ps -oetimes= -C kube-apiserver")) > 90, interval=5)
        lab.settle(but_for=BROKEN)

    def done() -> bool:
        return lab.versions()[host] == target and lab.get(server)["spec"]["containers"][0]["image"].endswith(target)

    return Work("upgrade", (host,), done, {"kube_version": target, "slotwise_ready_timeout": 300}, (f"--limit={host}",))


_CHECK, _APPLY, _VERIFY = {"Check again": 0.5}, {"Run mark, drained, apply": 3}, {"Run verify": 0.5}
_DRAIN, _FINISH, _BEFORE_DRAIN = {"Cordon and drain": 2}, {"Run finish": 0.2}, "Run check, repair, before_drain"
_JOIN = {"Run stage": 1, "Run join ": 3.5, "Run joined": 0.6}
# The tasks of each kind, each with about the seconds that it takes on the lab. A fault comes within that time.
STEPS: dict[Callable[[Lab, int], Work], Mapping[str, float]] = {
    restart: _CHECK | _APPLY | _VERIFY | _FINISH,
    drain: _CHECK | _DRAIN | _APPLY | _VERIFY | _FINISH,
    surge: _CHECK | {"Cordon and drain": 4} | _APPLY,
    label: {_BEFORE_DRAIN: 0.1},
    runtime: _CHECK | _APPLY | _VERIFY,
    kube_proxy: {"Run add_ons": 5},
    renew: _CHECK | {_BEFORE_DRAIN: 5} | _VERIFY | _FINISH,
    api_flag: _CHECK | {_BEFORE_DRAIN: 8} | _VERIFY,
    reboot: _CHECK | {"Cordon and drain": 0.3, "Reboot the host": 3, "Run verify": 5},
    patch: {"Run stage": 1.5} | _CHECK | _DRAIN | {"Run mark, drained, apply": 5} | _VERIFY | _FINISH,
    etcd_release: _CHECK | {_BEFORE_DRAIN: 3} | _VERIFY,
    join: _JOIN,
    join_control_plane: _CHECK | {"Run join ": 15, "Run joined": 2},
    remove: _CHECK | {"Cordon, drain": 0.3, "Run leave": 2},
    upgrade: {"Run stage": 2, _BEFORE_DRAIN: 30} | _DRAIN | _APPLY | {"Run verify": 10} | _FINISH,
}
