"""An API address that a static pod holds, and a hardened control plane. The tests run in order, on one cluster."""

import pytest
import yaml

from tests.cluster.outside import assert_converged, edit_configmap, manifest, own_lab, refused
from tools.lab import wait_for
from tools.lab.shape import VIRTUAL_ADDRESS

pytestmark = pytest.mark.long
CONTROLS = "/etc/kubernetes/admission-controls"
ADMISSION = {
    "apiVersion": "apiserver.config.k8s.io/v1",
    "kind": "AdmissionConfiguration",
    "plugins": [{"name": "PodSecurity", "path": "/etc/kubernetes/podsecurity.yaml"}],
}
POD_SECURITY = {"apiVersion": "pod-security.admission.config.k8s.io/v1", "kind": "PodSecurityConfiguration"}
ENCRYPTION = {
    "apiVersion": "apiserver.config.k8s.io/v1",
    "kind": "EncryptionConfiguration",
    "resources": [{"resources": ["secrets"], "providers": [{"identity": {}}]}],
}
FILES = {
    f"{CONTROLS}/admission-controls.yaml": ADMISSION,
    f"{CONTROLS}/podsecurity.yaml": POD_SECURITY,
    "/etc/kubernetes/pki/secrets_encryption.yaml": ENCRYPTION,
}


@pytest.fixture(scope="module")
def lab():
    yield from own_lab(workers=0, spares=1, vip=True)


def harden(config):
    """As Kubespray's hardening guide does."""
    config["apiServer"]["extraArgs"] += [
        {"name": "admission-control-config-file", "value": "/etc/kubernetes/admission-controls.yaml"},
        {"name": "encryption-provider-config", "value": "/etc/kubernetes/pki/secrets_encryption.yaml"},
    ]
    config["apiServer"]["extraVolumes"].append(
        {"name": "controls", "hostPath": CONTROLS, "mountPath": "/etc/kubernetes"}
    )


def test_the_pod_is_restarted_with_a_renewed_admin_conf_that_it_mounts(lab):
    def container():
        return lab.ssh("cp1", "pgrep --oldest keepalived")

    first = container()
    output = lab.playbook("upgrade", vars={"slotwise_certificate_renewal_window": "400d"}).output
    assert "kube-system/kube-vip-cp1 mounts a certificate that is renewed" in output
    second = container()
    assert second != first
    assert_converged(lab)


def test_a_new_control_plane_gets_its_files_and_the_pod_with_its_own_name_and_interface(lab):
    edit_configmap(lab, "kubeadm-config", "ClusterConfiguration", harden)
    lab.ssh("new1", "ip link set eth0 name ens3")
    lab.inventory.add("new1", "kube_control_plane")
    assert "admission-controls.yaml (kube-apiserver --admission-control-config-file)" in refused(lab, "scale")
    for path, document in FILES.items():
        lab.put("cp1", path, yaml.safe_dump(document), 0o600)
    assert f"copied from cp1: {CONTROLS}/admission-controls.yaml" in lab.playbook("scale").output
    assert lab.ssh("new1", f"stat -c %a {' '.join(FILES)}").split() == ["600"] * 3
    assert any(
        "admission-control" in word
        for word in manifest(lab, "new1", "kube-apiserver")["spec"]["containers"][0]["command"]
    )
    pod = lab.get("/api/v1/namespaces/kube-system/pods/kube-vip-new1")["spec"]
    assert {each["name"]: each["value"] for each in pod["containers"][0]["env"]} == {
        "vip_nodename": "new1",
        "vip_interface": "ens3",
        "address": VIRTUAL_ADDRESS,
        "bgp_routerid": lab.address("new1"),
    }
    assert_converged(lab)


def test_the_address_outlives_the_control_plane_that_had_it(lab):
    with lab.without_api():
        lab.playbook("remove_node", vars={"node": "cp1", "skip_confirmation": True})
    wait_for("the address to move", lambda: VIRTUAL_ADDRESS in lab.ssh("new1", "ip address show dev ens3"))
    assert set(wait_for("the API", lab.nodes)) == {"new1"}
