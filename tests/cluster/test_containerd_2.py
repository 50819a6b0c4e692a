"""containerd 2 with a configuration of version 3, CoreDNS, and a proxy. The tests run in order, on one cluster."""

import json
import tomllib

import pytest

from tests.cluster.outside import assert_converged, assert_idle, own_lab, watching
from tools.lab import releases
from tools.lab.flavours.kubeadm import COREFILE

pytestmark = pytest.mark.long
CONFIG = "/etc/containerd/config.toml"
MORE = """
[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.nvidia]
  runtime_type = "io.containerd.runc.v2"
  options.BinaryName = "/usr/bin/nvidia-container-runtime"
[metrics]
  address = "10.77.0.11:1338"
"""
NEW = {"kube_version": releases.NEW}


@pytest.fixture(scope="module")
def lab():
    yield from own_lab(workers=0, spares=1, bare=2, containerd_2=True, coredns=True)


def runtimes(lab):
    return {name: node["status"]["nodeInfo"]["containerRuntimeVersion"][:14] for name, node in lab.nodes().items()}


def test_the_first_plan_is_empty_and_a_changed_file_restarts_containerd_alone(lab):
    assert_idle(lab)
    lab.ssh("cp1", f"cat >>{CONFIG} && sed -i '1a root = \"/var/lib/containerd/\"' {CONFIG}", stdin=MORE)
    with watching(lab) as effects:
        lab.playbook("upgrade")
    assert (effects.restarted, effects.of("pod")) == (["cp1 containerd"], [])


def test_hosts_join_through_a_proxy_with_their_own_containerd_a_new_one_or_an_older_one(lab):
    lab.ssh("bare2", "sed -i /containerd/d /etc/apt/sources.list")
    for host in ("new1", "bare1", "bare2"):
        lab.inventory.add(host)
    with lab.only_through_proxy() as proxy, watching(lab, "cp1") as effects:
        output = lab.playbook("scale", vars={"http_proxy": proxy}).output
    assert effects.changes == []
    assert runtimes(lab) == dict.fromkeys(("cp1", "new1", "bare1"), "containerd://2") | {"bare2": "containerd://1"}
    assert "gets the configuration of cp1 in version 2, and not 3; no setting is lost" in output
    assert "pods of the runtime nvidia cannot run on it" in output
    theirs = lab.ssh("cp1", f"cat {CONFIG}")
    assert tomllib.loads(lab.ssh("bare1", f"cat {CONFIG}")) == tomllib.loads(theirs.replace(".0.11:", ".0.151:"))
    older = tomllib.loads(lab.ssh("bare2", "containerd config dump"))
    assert (older["root"], older["metrics"]["address"]) == ("/var/lib/containerd/", "10.77.0.152:1338")
    assert "nvidia" in older["plugins"]["io.containerd.grpc.v1.cri"]["containerd"]["runtimes"]
    for host in ("new1", "bare1", "bare2"):
        lab.workload("first", replicas=1, nodes=[host]).delete()
    assert_converged(lab)


def test_what_kubeadm_finds_in_the_corefile_is_a_note_and_coredns_stays_as_it_is(lab):
    def coredns():
        deployment = lab.get("/apis/apps/v1/namespaces/kube-system/deployments/coredns")
        return deployment["metadata"]["generation"], lab.get("/api/v1/namespaces/kube-system/configmaps/coredns")

    corefile = COREFILE.replace("reload", "reload\n    whoami")
    lab.kubectl("patch", "configmap/coredns", "-nkube-system", "--patch", json.dumps({"data": {"Corefile": corefile}}))
    before = coredns()
    with lab.only_through_proxy() as proxy:
        output = lab.playbook("upgrade", vars={**NEW, "http_proxy": proxy}).output
    assert set(lab.versions().values()) == {releases.NEW}
    assert "  the Corefile is left as it is" in output and output.count('Plugin "whoami" is unsupported') == 1
    assert coredns() == before
    lab.settle()
    server = lab.get("/api/v1/namespaces/kube-system/pods?labelSelector=k8s-app%3Dkube-dns")["items"][0]["status"]
    # Not by its Service: see docs/lab.md on restarts of kube-proxy.
    lookup = ("busybox", "nslookup", "kubernetes.default.svc.cluster.local", server["podIP"])
    workload = lab.workload("client", replicas=1)
    assert "10.96.0.1" in lab.kubectl("exec", workload.pods()[0]["metadata"]["name"], "--", *lookup)
