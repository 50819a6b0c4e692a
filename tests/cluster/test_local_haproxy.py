"""Kubespray's layout with haproxy as each worker's local load balancer."""

import pytest

from tests.cluster.outside import assert_converged, assert_idle, own_lab, watching
from tools.lab.operations import remove

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def lab():
    yield from own_lab(flavour="kubespray", workers=1, spares=2, local_haproxy=True)


def test_a_new_worker_gets_haproxy_and_all_follow_a_control_plane_that_comes_and_goes(lab):
    def listed():
        line = f"server new2 {lab.address('new2')}:6443 check check-ssl verify none"
        return [line in lab.ssh(host, "cat /etc/haproxy/haproxy.cfg") for host in ("w1", "new1")]

    assert_idle(lab)
    lab.inventory.add("new1", ip=lab.address("new1"))
    lab.playbook("scale")
    assert "haproxy" in lab.ssh("new1", "ss -Hltnp src 127.0.0.1:6443")
    lab.settle()
    lab.inventory.add("new2", "kube_control_plane", ip=lab.address("new2"))
    lab.playbook("scale")
    assert listed() == [True, True]
    assert_converged(lab)
    with watching(lab, "cp1", "w1", "new1") as effects:
        remove(lab, "new2")
    assert (listed(), effects.restarted) == ([False, False], ["new1 haproxy", "w1 haproxy"])
