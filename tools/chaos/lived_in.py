"""What years of use do to a cluster. A seed picks the mix, and each piece can tell whether it is still there."""

import random
from collections.abc import Callable

from tools.lab import Lab, images, wait_for
from tools.lab.audit import Json
from tools.lab.inspection import configz
from tools.lab.shape import Kind
from tools.lab.snapshot import is_ready

BROKEN = "broken"
"""The namespace of pods that are never Ready."""
_SLEEP = ["sh", "-c", "trap exit TERM; sleep 99999 & wait"]
Kept = Callable[[], bool]


def _pods(kind: str, namespace: str, name: str, container: Json, **spec: object) -> Json:
    labels = {"app": name[:20].rstrip(".-")}
    main = {"name": "main", "image": images.BUSYBOX, "command": _SLEEP, **container}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [main], **spec}}
    body = {"selector": {"matchLabels": labels}, "template": template}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name, "namespace": namespace}, "spec": body}


def _kubelet_config(lab: Lab) -> str:
    return "/etc/kubernetes/kubelet-config.yaml" if lab.shape.flavour == "kubespray" else "/var/lib/kubelet/config.yaml"


def kubelet_edited_in_notepad(lab: Lab) -> Kept:
    path = _kubelet_config(lab)
    text = lab.ssh("w1", f"cat {path}") + "registryBurst:   17  # raised for the batch jobs\n"
    lab.put("w1", path, text.replace("\n", "\r\n"))
    lab.ssh("w1", "systemctl restart kubelet")
    return lambda: bool(configz(lab, "w1")["registryBurst"] == 17)


def scheduler_with_a_flag_by_hand(lab: Lab) -> Kept:
    host, path = lab.shape.hosts(Kind.CONTROL_PLANE)[-1].name, "/etc/kubernetes/manifests/kube-scheduler.yaml"
    lab.ssh(host, f"sed '/- kube-scheduler$/a\\    - --v\\n    - \"1\"' {path} >/run/m && mv /run/m {path}")

    def runs_with_it() -> bool:
        return "--v" in lab.ssh(host, "cat /proc/$(pidof -s kube-scheduler)/cmdline", check=False)

    wait_for("the scheduler", runs_with_it, interval=1)
    return runs_with_it


def containerd_with_a_comment(lab: Lab) -> Kept:
    lab.ssh("w2", "sed -i '1i # Ask the storage team first.' /etc/containerd/config.toml; systemctl restart containerd")
    return lambda: "storage team" in lab.ssh("w2", "cat /etc/containerd/config.toml")


def label_and_taint_by_hand(lab: Lab) -> Kept:
    lab.kubectl("label", "node/cp1", "example.com/Owner=Team.A_1")
    lab.kubectl("taint", "nodes", "cp1", "example.com/old=yes:PreferNoSchedule")
    return lambda: all(word in str(lab.nodes()["cp1"]) for word in ("Team.A_1", "example.com/old"))


def full_node(lab: Lab) -> Kept:
    """Its pod fits nowhere else."""
    cpu = lab.nodes()["w2"]["status"]["allocatable"]["cpu"]
    millicores = int(cpu.removesuffix("m")) * (1 if cpu.endswith("m") else 1000)
    hungry = {"resources": {"requests": {"cpu": f"{millicores - 100}m"}}}
    lab.apply(_pods("Deployment", "default", "filler", hungry, nodeSelector={"kubernetes.io/hostname": "w2"}))
    return lambda: any(map(is_ready, lab.get("/api/v1/pods?labelSelector=app%3Dfiller")["items"]))


def odd_names(lab: Lab) -> Kept:
    lab.inventory.rename("w2", "Rack_7-Worker.Example.COM")
    lab.apply(_pods("Deployment", "default", "0.legacy." + "x" * 60, {}))
    return lambda: "w2" in lab.nodes()


def broken_pods(lab: Lab) -> Kept:
    lab.kubectl("create", "namespace", BROKEN)
    lab.apply(
        _pods("DaemonSet", BROKEN, "never-ready", {"readinessProbe": {"tcpSocket": {"port": 1}}}),
        _pods("Deployment", BROKEN, "no-image", {"image": "registry.lab/none:1"}),
        _pods("Deployment", BROKEN, "crashing", {"command": ["false"]}),
    )
    wait_for("the broken pods", lambda: len(lab.get(f"/api/v1/namespaces/{BROKEN}/pods")["items"]) >= 4)
    return lambda: bool(lab.get(f"/api/v1/namespaces/{BROKEN}/pods")["items"])


PIECES = (
    *(kubelet_edited_in_notepad, scheduler_with_a_flag_by_hand, containerd_with_a_comment, label_and_taint_by_hand),
    *(full_node, odd_names, broken_pods),
)


def age(lab: Lab, chance: random.Random) -> dict[str, Kept]:
    """By name, the pieces that it has applied."""
    kept = {piece.__name__.replace("_", " "): piece(lab) for piece in chance.sample(PIECES, 5)}
    lab.settle(but_for=BROKEN)
    return kept
