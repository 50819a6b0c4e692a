"""What people have put in a host's files by hand, or have left out of them."""

import base64

import pytest

from tests.cluster.outside import assert_converged, reasons, refused, watching
from tools.lab.inspection import configz

FLAGS = "/var/lib/kubelet/kubeadm-flags.env"
DROP_IN = "/etc/kubernetes/kubelet.conf.d/99-slotwise.conf"
CONTAINERD = "/etc/containerd/config.toml"


def content(lab, path):
    return base64.b64decode(lab.ssh("w1", f"base64 {path}"))


def test_hand_edits_and_odd_bytes_in_the_kubelets_files_outlast_our_settings(lab):
    lab.ssh("w1", f"cp -p {FLAGS} /run/flags; sed -i -e '1i # Jos\\xe9' -e 's/$/\\r/' {FLAGS}")
    before = content(lab, FLAGS)
    try:
        settings = {"eventBurst": 120, "kubeAPIBurst": 120}
        lab.inventory.host_vars("w1", kubelet_config_extra_args=settings, kubelet_custom_flags=["--v=2"])
        lab.playbook("upgrade", "--limit", "w1")
        ours = b" --v=2 --config-dir=/etc/kubernetes/kubelet.conf.d"
        assert b"Jos\xe9" in before
        assert content(lab, FLAGS) == before.replace(b'"\r\n', ours + b'"\r\n')

        lab.ssh("w1", f"sed -i 's/eventBurst: 120/eventBurst: 130/' {DROP_IN}; sed -i 's/--v=2/--v=3/' {FLAGS}")
        lab.inventory.host_vars("w1")
        dropped = [reason for reason in reasons(lab.plan(), "w1") if "changed after" not in reason]
        assert dropped == ["kubelet kubeAPIBurst: running 120, wanted its default (dropped from the inventory)"]
        lab.playbook("upgrade", "--limit", "w1")
        running = configz(lab, "w1")
        assert (running["eventBurst"], running["kubeAPIBurst"], running["logging"]["verbosity"]) == (130, 100, 3)
        assert_converged(lab)
    finally:
        lab.ssh("w1", f"mv /run/flags {FLAGS}; rm -f {DROP_IN} /var/lib/slotwise/owned.json; systemctl restart kubelet")
        lab.settle()


@pytest.mark.long
def test_a_list_as_config_path_is_reduced_and_the_rest_of_the_file_stays(lab):
    registry = '[plugins."io.containerd.grpc.v1.cri".registry]\nconfig_path = "/etc/one:/etc/two" # Both.\n'
    lab.ssh("w1", f"cp -p {CONTAINERD} /run/config.toml")
    try:
        # An earlier mirror may have left its config_path.
        lab.ssh("w1", f"sed -i -e '/cri\".registry]/d' -e /config_path/d {CONTAINERD}")
        lab.ssh("w1", f"cat >>{CONTAINERD}; sed -i -e '1i # Jos\\xe9' -e 's/$/\\r/' {CONTAINERD}", stdin=registry)
        lab.put("w1", "/etc/one/a.invalid/hosts.toml", "\n")
        lab.put("w1", "/etc/two/b.invalid/ca.crt", "")
        lab.ssh("w1", "systemctl restart containerd")
        before = content(lab, CONTAINERD)
        mirrors = [{"prefix": "c.invalid", "mirrors": [{"host": "https://registry.lab"}]}]
        lab.inventory.host_vars("w1", containerd_registries_mirrors=mirrors)
        assert "it would not read /etc/two/b.invalid" in refused(lab, "upgrade")

        lab.ssh("w1", "ln -s /etc/two/b.invalid /etc/one/")
        with watching(lab) as effects:
            lab.playbook("upgrade")
        assert effects.restarted == ["w1 containerd"]
        assert content(lab, CONTAINERD) == before.replace(b":/etc/two", b"")
        assert "registry.lab" in lab.ssh("w1", "cat /etc/one/c.invalid/hosts.toml")
        assert_converged(lab)
    finally:
        lab.ssh("w1", "rm -rf /etc/one /etc/two /var/lib/slotwise/owned-mirrors.json")
        lab.ssh("w1", f"mv /run/config.toml {CONTAINERD}; systemctl restart containerd")
        lab.settle()


def test_an_api_server_is_not_restarted_into_files_that_nobody_has_put_there(lab):
    output = refused(
        lab,
        "upgrade",
        kube_apiserver_enable_admission_plugins=["EventRateLimit"],
        kube_kubeadm_apiserver_extra_args={
            "token-auth-file": "/etc/kubernetes/pki/tokens.csv",
            "authorization-config": "/etc/hostname",
            "kubelet-certificate-authority": "/etc/kubernetes/pki/ca.crt",
        },
        scheduler_extra_volumes=[{"name": "x", "hostPath": "/srv/x", "mountPath": "/x", "pathType": "Directory"}],
    )
    assert "the admission plugin EventRateLimit needs a configuration" in output
    assert "needs /etc/kubernetes/pki/tokens.csv, which is not on this host" in output
    assert "names /etc/hostname, which is in none of its volumes" in output
    assert "kube-scheduler would not start: the volume x needs /srv/x" in output
    assert "ca.crt, which" not in output
