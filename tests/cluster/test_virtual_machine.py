"""A fresh server with its own kernel, cgroup v2 and the systemd driver, through its whole life. In order."""

import shutil
from pathlib import Path

import pytest

from tests.cluster.outside import assert_converged, edit_configmap, own_lab, watching
from tools.lab import debian, images, releases, updates
from tools.lab.flavours.kubeadm import KUBELET_IN_LAB
from tools.lab.inspection import configz
from tools.lab.operations import remove

pytestmark = pytest.mark.long
CONFIG = "/etc/containerd/config.toml"
STOCK = f"""version = 3
[plugins."io.containerd.cri.v1.images".pinned_images]
  sandbox = "{images.PAUSE}"
[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
  options.SystemdCgroup = true
"""


@pytest.fixture(scope="module")
def lab():
    yield from own_lab(workers=0, virtual=1, containerd_2=True)


def kernel(lab):
    script = "wc -l </proc/swaps; cat /proc/sys/net/ipv4/ip_forward; grep -cE '^(overlay|br_netfilter) ' /proc/modules"
    swaps, forwarding, modules = lab.ssh("vm1", script, check=False).split()
    return {"swap": swaps != "1", "forwarding": forwarding == "1", "modules": int(modules)}


def runs_pods(lab):
    workload = lab.workload("web", replicas=1, nodes=["vm1"])
    confined = lab.ssh("vm1", "pid=$(pgrep -x httpd); cat /proc/$pid/cgroup /proc/$pid/attr/current")
    workload.delete()
    return confined.startswith("0::/kubepods.slice/") and "cri-containerd.apparmor.d (enforce)" in confined


def test_a_fresh_server_joins_a_cluster_that_has_none_of_the_labs_concessions(lab):
    def stock(config):
        for key in KUBELET_IN_LAB:
            del config[key]
        config["cgroupDriver"] = "systemd"

    assert kernel(lab) == {"swap": True, "forwarding": False, "modules": 0}
    assert lab.ssh("vm1", "stat -fc %T /sys/fs/cgroup; cat /sys/module/apparmor/parameters/enabled") == "cgroup2fs\nY\n"
    edit_configmap(lab, "kubelet-config", "kubelet", stock)
    # The join copies this file. The peer's containerd is not restarted, so it keeps the lab's configuration.
    lab.ssh("cp1", f"mv {CONFIG} /root/config.toml && cat >{CONFIG}", stdin=STOCK)
    lab.inventory.add("vm1")
    output = lab.playbook("scale", "--limit=vm1", timeout=1800).output
    lab.ssh("cp1", f"mv /root/config.toml {CONFIG} && systemctl restart containerd")
    assert "its kubelet will not allow swap, so that is turned off for good" in output
    assert kernel(lab) == {"swap": False, "forwarding": True, "modules": 2}
    assert lab.ssh("vm1", f"cat {CONFIG}") == STOCK
    settings = configz(lab, "vm1")
    assert (settings["cgroupDriver"], settings["failSwapOn"], settings.get("featureGates")) == ("systemd", True, None)
    assert runs_pods(lab)
    assert_converged(lab)


def test_a_setting_restarts_only_its_kubelet(lab):
    lab.inventory.host_vars("vm1", kubelet_max_pods=150)
    with watching(lab) as effects:
        lab.playbook("upgrade")
    assert (effects.restarted, configz(lab, "vm1")["maxPods"]) == (["vm1 kubelet"], 150)


def test_a_minor_upgrade_keeps_its_driver(lab):
    # kubeadm gives its Job 15 seconds, and under emulation a pod takes longer to start.
    variables = {"kube_version": releases.NEW, "kubeadm_ignore_preflight_errors": ["CreateJob"]}
    lab.playbook("upgrade", vars=variables, timeout=1800)
    assert set(lab.versions().values()) == {releases.NEW}
    assert runs_pods(lab)
    assert_converged(lab, kube_version=releases.NEW)


def test_after_a_reboot_in_maintenance_it_is_still_fit_to_be_a_node(lab):
    with watching(lab) as effects:
        lab.playbook(Path(__file__).parent / "plays/reboot.yml", vars={"rolling_slots_kubeconfig": lab.kubeconfig})
    assert "vm1 systemd" in effects.restarted and effects.cordons == [("vm1", True), ("vm1", False)]
    assert kernel(lab) == {"swap": False, "forwarding": True, "modules": 2}
    assert runs_pods(lab)
    assert_converged(lab)


def test_a_new_kernel_is_installed_and_booted(lab):
    for package in debian.newer_kernel():
        shutil.copy(package, updates.repository(lab, "security"))
    updates.index(lab)
    updates.subscribe(lab, "vm1")
    old = lab.ssh("vm1", "uname -r").strip()

    with watching(lab) as effects, lab.without_api():
        lab.playbook("patch", "--limit=vm1", timeout=3000)

    new = lab.ssh("vm1", "uname -r").strip()
    assert new != old and lab.nodes()["vm1"]["status"]["nodeInfo"]["kernelVersion"] == new
    assert effects.cordons == [("vm1", True), ("vm1", False)]
    assert f"linux-image-{new}" in lab.ssh("vm1", "apt-mark showauto").split()
    assert runs_pods(lab)
    assert "Nothing to do." in lab.playbook("patch", "--limit=vm1").output


def test_it_is_removed(lab):
    remove(lab, "vm1")
    assert set(lab.nodes()) == {"cp1"}
    assert lab.ssh("vm1", "pgrep -x 'kubelet|kube-proxy' || true") == ""
