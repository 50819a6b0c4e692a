"""A worker's local balancer, beside a tenant's nginx on the host's network. The tests run in order, on one cluster."""

import pytest

from tests.cluster.outside import assert_converged, levels, own_lab
from tools.lab import images, wait_for

pytestmark = pytest.mark.long
CONFIG, MANIFEST = "/etc/nginx/nginx.conf", "/etc/kubernetes/manifests/nginx-proxy.yml"


@pytest.fixture(scope="module")
def lab():
    yield from own_lab(flavour="kubespray", workers=1)


def listening(lab, address):
    """The PIDs of a server and its workers."""
    sockets = lab.ssh("w1", f"ss -Hltnp src {address}")
    return {int(word[4:]) for word in sockets.split(",") if word.startswith("pid=")}


def test_an_older_nginx_is_neither_ended_nor_taken_for_the_balancer(lab):
    ingress = f"{lab.address('w1')}:6443"
    lab.put("w1", "/srv/nginx.conf", f"events {{}}\nstream {{ server {{ listen {ingress}; return hello; }} }}\n")
    container = {"name": "nginx", "image": images.NGINX, "volumeMounts": [{"name": "etc", "mountPath": "/etc/nginx"}]}
    spec = {"nodeName": "w1", "hostNetwork": True, "volumes": [{"name": "etc", "hostPath": {"path": "/srv"}}]}
    pod = {"metadata": {"name": "ingress", "namespace": "default"}, "spec": {**spec, "containers": [container]}}
    lab.apply({"apiVersion": "v1", "kind": "Pod", **pod})
    tenant = wait_for("the ingress", lambda: pids if len(pids := listening(lab, ingress)) == 2 else None)
    # The balancer is the younger of the two from the second round on.
    for _round in range(2):
        before = listening(lab, "127.0.0.1:6443")
        lab.ssh("w1", f"touch {CONFIG}")
        lab.playbook("upgrade", vars={"slotwise_ready_timeout": 60})
        assert listening(lab, ingress) == tenant
        assert listening(lab, "127.0.0.1:6443").isdisjoint(before)
        assert_converged(lab)


def test_a_balancer_that_does_not_come_up_gets_its_previous_files_back(lab):
    # The plan drops the server that is no control plane, and nginx refuses an upstream of backups only.
    lab.ssh("w1", rf"sed -i -E 's/^( *server [0-9.]+:6443);/\1 backup;\n    server 127.0.0.1:1;/' {CONFIG}")
    before = lab.ssh("w1", f"cat {CONFIG} {MANIFEST}")
    run = lab.playbook("upgrade", vars={"slotwise_ready_timeout": 30}, check=False)
    assert run.returncode != 0
    assert "The local load balancer on w1 was rolled back" in run.output
    assert lab.ssh("w1", f"cat {CONFIG} {MANIFEST}") == before
    assert listening(lab, "127.0.0.1:6443")
    assert set(levels(lab.plan())) == {"w1"}
