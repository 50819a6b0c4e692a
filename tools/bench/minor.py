"""A minor upgrade of 6 nodes with a window of 2, each side on a new lab.

Like the playbook, the script leaves etcd alone and waits for kube-proxy. Unlike it, it renews no certificates.
"""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from datetime import datetime

from tools.lab import Lab, audit, releases, wait_for
from tools.lab.shell import in_parallel

from .by_hand import download, timed, up
from .figures import Figure

WINDOW = 2
SPARING = (
    "--etcd-upgrade=false --certificate-renewal=false "
    "--ignore-preflight-errors=CoreDNSUnsupportedPlugins,CoreDNSMigration"
)


@contextmanager
def control_plane_replaced(lab: Lab) -> Iterator[None]:
    """The new kubelet replaces every static pod, and until they are back no kubectl command can be relied on."""

    def pids() -> set[str]:
        return set(
            lab.ssh("cp1", "pidof etcd kube-apiserver kube-scheduler kube-controller-manager", check=False).split()
        )

    old = pids()
    yield
    wait_for("the new control plane", lambda: not pids() & old and len(pids()) == 4 and lab.nodes(), interval=1)


def by_hand(lab: Lab) -> None:
    def one(host: str) -> None:
        verb = f"apply v{releases.NEW} --yes" if host == "cp1" else "node"
        lab.ssh(host, f"./kubeadm upgrade {verb} {SPARING}")
        lab.kubectl("drain", host, "--ignore-daemonsets", "--force")
        with control_plane_replaced(lab) if host == "cp1" else nullcontext():
            lab.ssh(host, "mv kubeadm kubelet kubectl /usr/local/bin && systemctl restart kubelet")
        lab.kubectl("wait", f"node/{host}", f"--for=jsonpath={{.status.nodeInfo.kubeletVersion}}=v{releases.NEW}")
        lab.kubectl("wait", f"node/{host}", "--for=condition=Ready")
        lab.kubectl("uncordon", host)

    hosts = sorted(lab.nodes())
    in_parallel(lambda host: lab.ssh(host, download(releases.NEW, "kubeadm", "kubelet", "kubectl")), hosts)
    one("cp1")
    with ThreadPoolExecutor(WINDOW) as pool:
        list(pool.map(one, hosts[1:]))
    lab.kubectl("rollout", "status", "daemonset/kube-proxy", "--namespace=kube-system")


def by_playbook(lab: Lab) -> None:
    lab.playbook("upgrade", vars={"kube_version": releases.NEW, "rolling_slots_window": WINDOW})


def cordon_seconds(lab: Lab) -> float:
    """The median over the workers, by the audit log."""
    moments = defaultdict(list)
    for event in filter(audit.cordon_of, lab.audit()):
        moments[event["objectRef"]["name"]].append(datetime.fromisoformat(event["stageTimestamp"]))
    return statistics.median((end - start).total_seconds() for node, (start, end) in moments.items() if node != "cp1")


def measure(repeat: int) -> list[Figure]:
    script = Figure("kubeadm and kubectl by script", "s")
    ours = Figure("upgrade", "s", baseline=script, target=1.10)
    cordons = [Figure("a worker's cordon, by script", "s")]
    cordons.append(Figure("a worker's cordon, in upgrade", "s", baseline=cordons[0], target=2))
    for _round in range(repeat):
        for figure, cordon, work in zip((script, ours), cordons, (by_hand, by_playbook), strict=True):
            with up(workers=5) as lab:
                figure.values.append(timed(work, lab))
                assert set(lab.versions().values()) == {releases.NEW}
                cordon.values.append(cordon_seconds(lab))
    return [script, ours, *cordons]
