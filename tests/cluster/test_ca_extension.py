"""`upgrade` extends the CAs with their own keys, before and after they expire. A layout's tests share a cluster."""

import base64
from datetime import UTC, datetime

import pytest
import yaml
from cryptography import x509

from tests.cluster import rotation
from tests.cluster.outside import assert_converged, own_lab
from tools.lab import disasters

pytestmark = pytest.mark.long

HOSTS = ["cp1", "w1"]


@pytest.fixture(scope="module", params=["binaries", "kubespray"])
def lab(request):
    yield from own_lab(workers=1, flavour=request.param)


def copies_of_the_ca(lab):
    def embedded(kubeconfig):
        return base64.b64decode(yaml.safe_load(kubeconfig)["clusters"][0]["cluster"]["certificate-authority-data"])

    pems = [embedded(lab.ssh(host, "cat /etc/kubernetes/kubelet.conf")) for host in HOSTS]
    pems += [lab.ssh(host, "cat /etc/kubernetes/pki/ca.crt").encode() for host in HOSTS]
    pems.append(embedded(lab.get("/api/v1/namespaces/kube-public/configmaps/cluster-info")["data"]["kubeconfig"]))
    pems.append(lab.get("/api/v1/namespaces/default/configmaps/kube-root-ca.crt")["data"]["ca.crt"].encode())
    return set(map(x509.load_pem_x509_certificate, pems))


def assert_extended(lab, original, pods):
    (extended,) = copies_of_the_ca(lab)
    assert extended != original and extended.public_key() == original.public_key()
    assert (extended.not_valid_after_utc - datetime.now(UTC)).days == 3649
    names = "/etc/kubernetes/pki/front-proxy-ca.crt /etc/kubernetes/pki/etcd/ca.crt /etc/ssl/etcd/ssl/ca.pem"
    others = x509.load_pem_x509_certificates(lab.ssh("cp1", f"cat {names}", check=False).encode())
    assert [(each.not_valid_after_utc - datetime.now(UTC)).days for each in others] == [3649, 3649]
    assert pods.isdisjoint(pods_of(lab))
    assert_converged(lab)


def pods_of(lab):
    return {
        pod["metadata"]["uid"] for pod in lab.json("get", "pods", "--all-namespaces", "-lk8s-app=kube-proxy")["items"]
    }


def test_one_that_is_about_to_expire_is_extended_and_old_kubeconfigs_go_on_working(lab):
    (original,), pods, admin = copies_of_the_ca(lab), pods_of(lab), rotation.admin_conf(lab)
    disasters.shorten_authorities(lab, HOSTS, days=10)

    lab.playbook("upgrade", timeout=1200)

    assert_extended(lab, original, pods)
    assert rotation.status_with(lab, admin) == 200


def test_one_that_has_expired_is_extended_with_the_api_down(lab):
    (original,), pods = copies_of_the_ca(lab), pods_of(lab)
    disasters.expire(lab, HOSTS)
    disasters.shorten_authorities(lab, HOSTS, days=-2)
    disasters.power_cycle(lab, HOSTS)

    with lab.without_api():
        lab.playbook("upgrade", timeout=1200)
    lab.settle()

    assert_extended(lab, original, pods)
