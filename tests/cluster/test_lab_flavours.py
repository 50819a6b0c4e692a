"""Each flavour really has the traps that it is there to set."""

import os

import pytest

from tools.lab import Lab, LabError, Shape, debs, releases, wait_for
from tools.lab.probe import Probe

pytestmark = pytest.mark.long


def up(**shape):
    return Lab.up(f"flavour-{os.getpid()}", Shape(**shape))


def test_packages_are_held_in_a_repository_per_minor_and_restart_the_kubelet():
    with up(flavour="packages", workers=1) as lab:
        install = f"apt-get update && apt-get install -y kubelet={releases.NEW}-{debs.REVISION}"
        with pytest.raises(LabError, match="was not found"):
            lab.ssh("w1", install)
        lab.put("w1", "/etc/apt/sources.list.d/kubernetes.list", f"deb {debs.url(releases.NEW)} /\n")
        with pytest.raises(LabError, match="not signed"):
            lab.ssh("w1", install)
        signed = "[signed-by=/etc/apt/keyrings/kubernetes-apt-keyring.gpg]"
        lab.put("w1", "/etc/apt/sources.list.d/kubernetes.list", f"deb {signed} {debs.url(releases.NEW)} /\n")
        with pytest.raises(LabError, match="Held packages"):
            lab.ssh("w1", install)
        lab.ssh("w1", f"{install} --allow-change-held-packages")
        wait_for("the new kubelet to report", lambda: lab.versions()["w1"] == releases.NEW)


def test_a_kubespray_worker_reaches_the_api_through_its_own_nginx_and_etcd_with_calicos_links():
    with up(flavour="kubespray", control_planes=3, workers=1, calico_etcd=True) as lab:
        assert "https://localhost:6443" in lab.ssh("w1", "cat /etc/kubernetes/kubelet.conf")
        assert "nginx" in lab.ssh("w1", "ss -Hltnp src 127.0.0.1:6443")
        assert "https://127.0.0.1:6443" in lab.json("get", "cm/kube-proxy", "-nkube-system")["data"]["kubeconfig.conf"]
        assert lab.get("/api/v1/nodes/w1/proxy/configz")["kubeletconfig"]["address"] == lab.address("w1")
        ask = f"curl -s --cacert ca_cert.crt --cert cert.crt --key key.pem https://{lab.address('cp2')}:2379/health"
        assert '"health":"true"' in lab.ssh("w1", f"cd /etc/calico/certs && {ask}")


def test_the_balancer_outlives_one_control_plane_and_the_probe_sees_a_lost_quorum():
    with up(control_planes=3, workers=0) as lab:
        lab.stop("cp1")
        with Probe(lab) as probe:
            wait_for("answers from the other two", lambda: probe.answers > 20)
            before = len(probe.failures)
            lab.stop("cp2")
            wait_for("the probe to fail", lambda: len(probe.failures) > before + 1)
