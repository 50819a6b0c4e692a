"""Hosts and inventories as people leave them, on both layouts. The tests run in order, on one cluster of each."""

import json

import pytest
import yaml

from tests.cluster.outside import (
    assert_converged,
    node_code,
    own_lab,
    reasons,
    refused,
    restarted_by_us,
    running_flags,
    watching,
)
from tools.lab.inspection import configz

pytestmark = pytest.mark.long
ADMIN = "/etc/kubernetes/admin.conf"


@pytest.fixture(scope="module", params=["kubespray", "binaries"])
def lab(request):
    yield from own_lab(flavour=request.param, workers=1)


def certificates_dir(lab):
    return "/etc/kubernetes/ssl" if lab.shape.flavour == "kubespray" else "/etc/kubernetes/pki"


def move_into_place(lab, host, path):
    lab.ssh(host, f"cp -p {path} /etc/moved && touch -d 2020-01-01 /etc/moved && mv /etc/moved {path}")


def test_values_built_on_kubesprays_defaults_follow_the_layout(lab):
    lab.inventory.more_group_vars(
        "all",
        kubeadm_patches_dir="{{ kube_config_dir }}/patches",
        kubelet_config_extra_args={"authentication": {"x509": {"clientCAFile": "{{ kube_cert_dir }}/ca.crt"}}},
    )
    lab.inventory.host_vars("w1", node_labels={"example.org/machine": "{{ ansible_architecture }}"})
    with watching(lab) as effects:
        lab.playbook("upgrade")
    assert effects.restarted == []
    assert configz(lab, "w1")["authentication"]["x509"]["clientCAFile"] == f"{certificates_dir(lab)}/ca.crt"
    assert lab.nodes()["w1"]["metadata"]["labels"]["example.org/machine"] == lab.ssh("w1", "uname -m").strip()


def test_an_admin_conf_with_quoted_paths_and_other_contexts_is_read(lab):
    before = lab.ssh("cp1", f"cat {ADMIN}")
    config = yaml.safe_load(before)
    cluster = config["clusters"][0]["cluster"]
    del cluster["certificate-authority-data"]
    cluster["certificate-authority"] = "/etc/kubernetes/our ca.crt"
    lab.ssh("cp1", f"cp {certificates_dir(lab)}/ca.crt '/etc/kubernetes/our ca.crt'")
    try:
        lab.put("cp1", ADMIN, yaml.safe_dump(config, default_style='"'), 0o600)
        assert_converged(lab)
        config["clusters"].insert(0, {"name": "another", "cluster": {"server": "https://127.0.0.1:1"}})
        config["users"].insert(0, {"name": "alice", "user": {"token": "nothing"}})
        lab.put("cp1", ADMIN, yaml.safe_dump(config), 0o600)
        script = f"from _node.system import kubeconfig\nprint(kubeconfig.call('{ADMIN}', 'GET', '/api/v1/nodes')[0])"
        assert node_code(lab, "cp1", script) == "200\n"
        assert_converged(lab)
    finally:
        lab.put("cp1", ADMIN, before, 0o600)


def test_the_file_that_containerd_is_given_with_the_short_option_is_the_one_that_changes(lab):
    default = lab.ssh("w1", "cat /etc/containerd/config.toml")
    lab.put("w1", "/etc/own/containerd.toml", default)
    drop_in = "[Service]\nExecStart=\nExecStart=/usr/bin/containerd -c /etc/own/containerd.toml\n"
    lab.put("w1", "/etc/systemd/system/containerd.service.d/own.conf", drop_in)
    lab.ssh("w1", "systemctl daemon-reload && systemctl restart containerd")
    empty_password = [{"registry": "registry.lab", "username": "me", "password": None}]
    assert "password is missing or empty" in refused(lab, "upgrade", containerd_registry_auth=empty_password)

    lab.inventory.add("w1", pod_infra_image_tag="3.10.1")
    with watching(lab) as effects:
        lab.playbook("upgrade")
    assert effects.restarted == ["w1 containerd"]
    assert lab.ssh("w1", "cat /etc/own/containerd.toml") == default.replace("pause:3.10", "pause:3.10.1")
    assert lab.ssh("w1", "cat /etc/containerd/config.toml") == default
    assert "/etc/own/containerd.toml" in running_flags(lab, "w1", "containerd")


def test_files_moved_into_place_with_an_old_time_restart_what_read_them(lab):
    (policy,) = [
        flag.partition("=")[2] for flag in running_flags(lab, "cp1", "kube-apiserver") if "audit-policy-file" in flag
    ]
    moved = {
        "cp1": [policy, f"{certificates_dir(lab)}/front-proxy-client.crt", "/etc/kubernetes/scheduler.conf"],
        "w1": ["/etc/own/containerd.toml"],
    }
    expected = ["cp1 kube-apiserver", "cp1 kube-scheduler", "w1 containerd"]
    if lab.shape.flavour == "kubespray":
        moved["w1"].append("/etc/nginx/nginx.conf")
        expected.append("w1 nginx")
    for host, paths in moved.items():
        for path in paths:
            move_into_place(lab, host, path)
    plan = lab.plan()
    for host, paths in moved.items():
        assert [path for path in paths if path not in " ".join(reasons(plan, host))] == []

    with watching(lab) as effects:
        lab.playbook("upgrade")
    assert (sorted(restarted_by_us(lab, effects)), effects.cordons) == (expected, [])
    assert_converged(lab)


HOLD_UNDER_THE_LOCK = """
import fcntl, json, subprocess, threading
from _node.system.packages.apt import Apt

lock = open("/var/lib/dpkg/lock-frontend", "w")
fcntl.lockf(lock, fcntl.LOCK_EX)
by_itself = subprocess.run(["apt-mark", "hold", "runc"], capture_output=True).returncode
threading.Timer(5, lock.close).start()
Apt()._hold(["runc", "not-installed"])
print(json.dumps([by_itself != 0, subprocess.getoutput("apt-mark showhold").split()]))
"""


def test_a_package_is_held_once_dpkgs_lock_is_free(lab):
    assert json.loads(node_code(lab, "w1", HOLD_UNDER_THE_LOCK)) == [True, ["runc"]]
