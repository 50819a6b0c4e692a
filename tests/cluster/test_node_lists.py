"""Lists of the nodes' addresses follow a node that joins."""

import pytest

from tests.cluster.outside import assert_converged, edit_manifests, own_lab, restarted_by_us, watching

pytestmark = pytest.mark.long
HARDENING = "/etc/systemd/system/kubelet.service.d/hardening.conf"
PROXY = "/etc/systemd/system/containerd.service.d/http-proxy.conf"


@pytest.fixture(scope="module")
def lab():
    yield from own_lab(workers=1, spares=1)


def test_the_upgrade_after_a_join_extends_each_list_and_the_new_kubelet_is_reached(lab):
    old = [lab.address(name) for name in lab.nodes()]
    new = lab.address("new1")
    exempt = ",".join(["localhost", "127.0.0.1", *old])
    lab.put("w1", HARDENING, f"[Service]\nIPAddressAllow=localhost link-local {' '.join(old)}\n")
    lab.put("w1", PROXY, f'[Service]\nEnvironment="NO_PROXY={exempt}"\n')
    lab.ssh("w1", "systemctl daemon-reload && systemctl restart containerd kubelet")
    proxy = [{"name": "HTTPS_PROXY", "value": "http://127.0.0.1:1"}, {"name": "NO_PROXY", "value": exempt}]
    edit_manifests(lab, {("cp1", "kube-apiserver"): lambda _spec, main: main.update(env=proxy)})
    lab.settle()

    lab.inventory.add("new1", slotwise_join_like="w1")
    output = lab.playbook("scale", "--limit=new1").output
    assert f"until the next upgrade adds {new} to its NO_PROXY" in output
    health = ("get", "--raw=/api/v1/nodes/new1/proxy/healthz")
    assert lab.kubectl(*health, check=False) != "ok"

    lab.settle()
    with watching(lab) as effects:
        lab.playbook("upgrade")
    assert restarted_by_us(lab, effects) == ["cp1 kube-apiserver", "w1 containerd", "w1 kubelet"]
    assert effects.cordons == []
    assert lab.kubectl(*health) == "ok"
    assert f"{new}/32" in lab.ssh("w1", "systemctl show --property=IPAddressAllow kubelet")
    assert f"NO_PROXY={exempt},{new}" in lab.ssh("w1", "cat /proc/$(pidof containerd)/environ")
    assert_converged(lab)
