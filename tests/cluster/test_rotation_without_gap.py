"""All five are rotated with three control planes, under load. A layout's tests run in order, on one cluster."""

import pytest

from tests.cluster import hardening, rotation
from tests.cluster.outside import assert_converged, own_lab
from tools.lab import releases

pytestmark = pytest.mark.long

PLANES = ["cp1", "cp2", "cp3"]


@pytest.fixture(scope="module", params=["kubeadm", "kubespray"])
def lab(request):
    flavour = {"flavour": "kubespray", "balancer": True, "calico_etcd": True} if request.param == "kubespray" else {}
    yield from own_lab(control_planes=3, workers=1, spares=1, **flavour)


def test_no_request_fails_and_the_old_credentials_are_refused(lab):
    workload, kubeconfig = rotation.prepare(lab), lab.directory / "admin.conf"
    taken = rotation.Credentials(lab)
    assert taken.accepted() == rotation.EVERY_CREDENTIAL
    variables = {"slotwise_rotate": rotation.ALL, "skip_confirmation": True, "slotwise_kubeconfig_file": kubeconfig}

    with rotation.calling(lab, kubeconfig) as calls, hardening.secrets_read_throughout(lab, PLANES):
        output = lab.playbook("rotate", "-v", vars=variables, timeout=3000).output

    assert (calls.failures, workload.breaches()) == ([], [])
    rotation.assert_rotated(lab, taken, output)
    assert (rotation.encryption_keys(lab)[0]["name"] == "key") is (lab.shape.flavour == "kubespray")
    assert_converged(lab)


def test_a_join_and_an_upgrade_work_afterwards(lab):
    lab.inventory.add("new1", ip=lab.address("new1"))
    lab.playbook("scale", timeout=1200)
    lab.playbook("upgrade", vars={"kube_version": releases.VERSIONS[1]}, timeout=2400)

    assert lab.versions() == dict.fromkeys([*PLANES, "w1", "new1"], releases.VERSIONS[1])
