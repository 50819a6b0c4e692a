"""containerd and runc, from packages and from archives. The tests run in order, on one cluster."""

import pytest

from tests.cluster.outside import (
    assert_converged,
    failed,
    killed_and_run_again,
    levels,
    own_lab,
    refused,
    starts,
    watching,
)
from tools.lab import archives, debian
from tools.lab.shape import MIRROR

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def lab():
    yield from own_lab(workers=2, spares=1)


@pytest.fixture(scope="module")
def offered(lab):
    return archives.publish(lab)


def from_archives():
    site = archives.GITHUB + "/{}/releases/download/v{{{{ {}_version }}}}/"
    return {
        "containerd_download_url": site.format("containerd/containerd", "containerd")
        + "containerd-{{ containerd_version }}-linux-{{ image_arch }}.tar.gz",
        "runc_download_url": site.format("opencontainers/runc", "runc") + "runc.{{ image_arch }}",
    }


def runtime(lab, host):
    return lab.ssh(host, "ctr version | awk '/Version:/ {v=$2} END {print v}'").strip().removeprefix("v")


def test_a_sandbox_image_restarts_containerd_under_running_pods_and_one_that_is_not_there_is_taken_back(lab):
    config = lab.ssh("w1", "cat /etc/containerd/config.toml")
    lab.inventory.group_vars("kube_node", pod_infra_image_tag="0.1")
    output, effects = failed(lab, "upgrade")
    (first,) = effects.hosts
    assert "pause:0.1 cannot be pulled" in output and f"containerd on {first} was rolled back" in output
    assert lab.ssh(first, "cat /etc/containerd/config.toml") == config
    lab.inventory.group_vars("kube_node", pod_infra_image_tag="3.10.1")
    with watching(lab) as effects:
        lab.playbook("upgrade")
    assert (effects.restarted, effects.of("pod"), effects.cordons) == (["w1 containerd", "w2 containerd"], [], [])
    assert lab.ssh("w1", "cat /etc/containerd/config.toml") == config.replace("pause:3.10", "pause:3.10.1")
    assert_converged(lab)


def test_another_cgroup_driver_by_hand_is_refused(lab):
    table = '[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]'
    lab.ssh("w2", "cat >>/etc/containerd/config.toml", stdin=f"{table}\nSystemdCgroup = true\n")
    assert "SystemdCgroup has changed" in refused(lab, "upgrade")
    lab.ssh("w2", "sed -i 's/Cgroup = true/Cgroup = false/' /etc/containerd/config.toml")
    lab.playbook("upgrade")
    assert_converged(lab)


def test_a_host_that_joins_gets_the_settings_and_the_mirrors_first(lab):
    lab.inventory.add(
        "new1", containerd_registries_mirrors=[{"prefix": "_default", "mirrors": [{"host": "registry.lab"}]}]
    )
    lab.playbook("scale", "--limit=new1")
    assert "pause:3.10.1" in lab.ssh("new1", "containerd config dump")
    assert_converged(lab)


def test_a_release_that_does_not_start_stops_at_the_first_host_and_is_taken_back(lab, offered):
    archives.publish_broken(lab, "containerd", "1.7.99")
    variables = {"containerd_version": "1.7.99", **from_archives()}
    assert levels(lab.plan("--limit=w1,w2", vars=variables)) == {"w1": "restart", "w2": "restart"}
    output, effects = failed(lab, "upgrade", "--limit=w1,w2", **variables)
    (restarted,) = effects.restarted
    assert "error: broken" in output and f"containerd on {restarted.split()[0]} was rolled back" in output
    assert (effects.of("pod"), effects.cordons) == ([], [])
    assert runtime(lab, restarted.split()[0]).startswith(offered["containerd"][0])
    assert_converged(lab)


def test_several_subjects_share_one_slot_one_drain_and_one_restart_each(lab, offered):
    def containerd_starts():
        return int(lab.ssh("w1", "journalctl -u containerd -o cat | grep -c '^Started containerd'"))

    versions = {f"{name}_version": offered[name][1] for name in ("containerd", "runc")}
    mirrors = [{"prefix": "one.invalid", "mirrors": [{"host": "https://registry.lab"}]}]
    lab.inventory.host_vars(
        "w1", **versions, **from_archives(), containerd_registries_mirrors=mirrors, kubelet_max_pods=99
    )
    before = (starts(lab, "w1") + 1, containerd_starts() + 1)
    with watching(lab) as effects:
        lab.playbook("upgrade")
    assert (effects.slots, effects.cordons) == ([("w1", True), ("w1", False)],) * 2
    assert (effects.restarted, (starts(lab, "w1"), containerd_starts())) == (["w1 containerd", "w1 kubelet"], before)
    assert runtime(lab, "w1").startswith(versions["containerd_version"])
    assert versions["runc_version"] in lab.ssh("w1", "/usr/local/bin/runc --version")
    lab.workload("first", replicas=1, nodes=["w1"]).delete()
    assert_converged(lab)
    lab.inventory.host_vars("w1", containerd_registries_mirrors=mirrors, kubelet_max_pods=99)
    assert_converged(lab)


def test_a_package_comes_from_the_hosts_repositories_also_after_a_kill(lab, offered):
    lab.inventory.host_vars("w2", containerd_version=offered["containerd"][1])
    output, effects = failed(lab, "upgrade", "--limit=w2")
    assert "No apt source offers containerd" in output and (effects.restarted, effects.cordons) == ([], [])
    (lab.directory / "mirror/containerd").symlink_to(debian.containerd_2() / "apt")
    lab.put("w2", "/etc/apt/sources.list.d/new.list", f"deb [trusted=yes] {MIRROR}/containerd ./\n")
    killed_and_run_again(lab, "upgrade", (lab.disk("w2") / "usr/bin/containerd").exists, "--limit=w2")
    assert lab.ssh("w2", "dpkg-query -W -f '${Version} ${db:Status-Want}' containerd").startswith(
        offered["containerd"][1]
    )
    assert (runtime(lab, "w2").startswith(offered["containerd"][1]), lab.cordoned()) == (True, set())
    assert_converged(lab)
