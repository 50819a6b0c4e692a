"""The kinds of work that a campaign strikes. Each function makes its work due, in the round of that number."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tools.lab import releases, wait_for
from tools.lab.inspection import certificate, configz
from tools.lab.operations import PKI, age

WORKERS = ("w1", "w2")


@dataclass
class Work:
    playbook: str
    hosts: tuple
    done: Callable[[], bool]
    variables: dict = field(default_factory=dict)
    arguments: tuple = ()


def restart(lab, number):
    lab.inventory.host_vars("w1", kubelet_logfiles_max_nr=10 + number)
    return Work("upgrade", ("w1",), lambda: configz(lab, "w1")["containerLogMaxFiles"] == 10 + number)


def drain(lab, number):
    lab.inventory.group_vars("kube_node", kubelet_pod_pids_limit=5000 + number)
    return Work("upgrade", WORKERS, lambda: {configz(lab, w)["podPidsLimit"] for w in WORKERS} == {5000 + number})


def surge(lab, number):
    work = drain(lab, number)
    work.variables["slotwise_drain_surge"] = True
    return work


def renew(lab, number):
    def expires():
        return certificate(lab, "cp1", f"{PKI}/front-proxy-client.crt").not_valid_after_utc

    age(lab, "front-proxy-client", "front-proxy-ca", 10)
    old = expires()
    return Work("upgrade", ("cp1",), lambda: expires() > old)


def join(lab, number):
    lab.inventory.add("new1")
    return Work("scale", ("new1",), lambda: "new1" in lab.nodes())


def upgrade(lab, number):
    """Of the control plane, to the lab's next release."""
    # After an earlier round's API outage, the node controller can take every Node for NotReady a minute later.
    if lab.json("get", "pod/kube-apiserver-cp1", "-nkube-system")["status"]["containerStatuses"][0]["restartCount"]:
        wait_for(
            "the API server to age", lambda: int(lab.ssh("cp1", "ps -oetimes= -C kube-apiserver")) > 90, interval=5
        )
        lab.settle()
    target = releases.VERSIONS[releases.VERSIONS.index(lab.versions()["cp1"]) + 1]

    def done():
        return lab.versions()["cp1"] == target and lab.get("/version")["gitVersion"] == f"v{target}"

    return Work("upgrade", ("cp1",), done, {"kube_version": target, "slotwise_ready_timeout": 300}, ("--limit=cp1",))


DOWNLOAD = "Download and verify"
_CHECK, _APPLY, _VERIFY = {"Check again": 0.5}, {"Run mark, drained, apply": 3}, {"Run verify": 0.5}
_DRAIN, _FINISH, _BEFORE_DRAIN = {"Cordon and drain": 2}, {"Run finish": 0.2}, "Run check, repair, before_drain"
# The tasks of each kind, each with about the seconds that it takes on the lab. A fault comes within that time.
STEPS = {
    restart: _CHECK | _APPLY | _VERIFY | _FINISH,
    drain: _CHECK | _DRAIN | _APPLY | _VERIFY | _FINISH,
    surge: _CHECK | {"Cordon and drain": 4} | _APPLY,
    renew: _CHECK | {_BEFORE_DRAIN: 5} | _VERIFY | _FINISH,
    join: {DOWNLOAD: 1.5, "Run join ": 3.5, "Run joined": 0.6},
    upgrade: {DOWNLOAD: 2, _BEFORE_DRAIN: 50} | _DRAIN | _APPLY | {"Run verify": 10} | _FINISH,
}
