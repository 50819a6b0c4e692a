"""The configuration of three control planes behind a balancer. The tests run in order, on one cluster."""

import pytest
import yaml

from tests.cluster.outside import (
    assert_converged,
    failed,
    killed_and_run_again,
    kubeadm_config,
    levels,
    manifest,
    own_lab,
    restarted_by_us,
    running_flags,
    watching,
)
from tools.lab import audit
from tools.lab.flavours.kubeadm import AUDIT_POLICY
from tools.lab.inspection import certificate
from tools.lab.operations import PKI
from tools.lab.probe import Probe

pytestmark = pytest.mark.long
PLANES = ["cp1", "cp2", "cp3"]
RULES = [{"level": "None", "users": ["nobody"]}, *audit.POLICY["rules"]]
WANTED = {
    "kube_kubeadm_apiserver_extra_args": {"event-ttl": "2h"},
    "apiserver_extra_volumes": [{"name": "extra", "hostPath": "/opt", "mountPath": "/extra"}],
    "kube_apiserver_feature_gates": ["APIResponseCompression=false"],
    "kube_apiserver_enable_admission_plugins": ["PodNodeSelector"],
    "kubernetes_audit": True,
    "audit_log_maxage": 7,
    "audit_policy_custom_rules": yaml.safe_dump(RULES),
    "kube_oidc_auth": True,
    "kube_oidc_url": "https://registry.lab/oidc",
    "kube_oidc_client_id": "kubernetes",
    "supplementary_addresses_in_ssl_keys": ["api.example.com"],
}
FLAGS = {
    *("--event-ttl=2h", "--feature-gates=APIResponseCompression=false", "--audit-log-maxage=7"),
    *("--enable-admission-plugins=NodeRestriction,PodNodeSelector", "--oidc-client-id=kubernetes"),
}


@pytest.fixture(scope="module")
def lab():
    yield from own_lab(control_planes=3, workers=1)


@pytest.fixture(scope="module")
def original(lab):
    return {"config": kubeadm_config(lab), "policy": lab.ssh("cp1", f"cat {AUDIT_POLICY}")}


def has_name(lab, host):
    return "api.example.com" in str(list(certificate(lab, host, f"{PKI}/apiserver.crt").extensions))


def test_only_the_api_servers_restart_one_at_a_time_and_no_client_notices(lab, original):
    assert levels(lab.plan(vars=WANTED)) == dict.fromkeys(PLANES, "restart")
    with watching(lab) as effects, Probe(lab) as probe:
        lab.playbook("upgrade", vars={**WANTED, "rolling_slots_window": 3})
    assert (probe.failures, probe.answers > 50) == ([], True)
    assert (restarted_by_us(lab, effects), effects.cordons) == ([f"{host} kube-apiserver" for host in PLANES], [])
    assert effects.slots == [(host, taken) for host in PLANES for taken in (True, False)]
    for host in PLANES:
        assert running_flags(lab, host, "kube-apiserver") >= FLAGS and has_name(lab, host)
        assert yaml.safe_load(lab.ssh(host, f"cat {AUDIT_POLICY}"))["rules"] == RULES
    server = kubeadm_config(lab)["apiServer"]
    assert {f"--{each['name']}={each['value']}" for each in server["extraArgs"]} >= FLAGS
    assert ("extra" in [each["name"] for each in server["extraVolumes"]], server["certSANs"]) == (
        True,
        ["api.example.com"],
    )
    assert_converged(lab, **WANTED)


def test_a_fatal_value_stops_at_the_first_host_and_is_taken_back(lab):
    before, config = manifest(lab, "cp1", "kube-apiserver"), kubeadm_config(lab)
    with Probe(lab) as probe:
        output, effects = failed(lab, "upgrade", **WANTED | {"kube_apiserver_disable_admission_plugins": ["Nonesuch"]})
    assert "Nonesuch" in output.partition("From the log")[2]
    assert "The control plane on cp1 was rolled back" in output
    assert (restarted_by_us(lab, effects), probe.failures) == (["cp1 kube-apiserver"], [])
    assert (manifest(lab, "cp1", "kube-apiserver"), kubeadm_config(lab)) == (before, config)
    assert_converged(lab, **WANTED)


def test_dropping_the_variables_undoes_what_we_set_also_after_a_kill(lab, original):
    path = lab.disk("cp2") / "etc/kubernetes/manifests/kube-apiserver.yaml"
    off = {"kubernetes_audit": False, "kube_oidc_auth": False, "kube_apiserver_enable_admission_plugins": []}
    with Probe(lab) as probe:
        killed_and_run_again(lab, "upgrade", lambda: "event-ttl" not in path.read_text(), **off)
    assert probe.failures == []
    for host in PLANES:
        flags = running_flags(lab, host, "kube-apiserver")
        assert (flags & FLAGS, has_name(lab, host)) == (set(), False)
        assert {f"--audit-policy-file={AUDIT_POLICY}", "--enable-admission-plugins=NodeRestriction"} <= flags
        assert lab.ssh(host, f"cat {AUDIT_POLICY}") == original["policy"]
    assert kubeadm_config(lab) == original["config"]
    assert_converged(lab, **off)
