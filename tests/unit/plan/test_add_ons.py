import dataclasses

import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.add_ons import coredns_rollout, kube_proxy_settings
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.subjects.coredns import CoreDns
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.subjects.kube_proxy import KubeProxy
from tests.unit.plan.builders import cluster, host, plan, reasons, said, whole_plan

KUBEADMS = {"mode": "", "conntrack": {"min": None}, "iptables": {"syncPeriod": "0s"}, "ipvs": {"strictARP": True}}
DNS = "registry.k8s.io/coredns/coredns:v1.11.1"


def planned(found, **variables):
    return whole_plan([host("cp1", variables)], cluster(of_subjects=(found,))).cluster


def proxy(config=KUBEADMS, **changes):
    return KubeProxy("r/kube-proxy:v1.33.4", config, **changes)


@pytest.mark.parametrize(
    ("name", "value", "change"),
    [
        ("strict_arp", False, None),
        ("nodeport_addresses", "[]", None),
        ("sync_period", 30, None),
        ("conntrack_min", "131072", None),
        ("conntrack_min", 0, "conntrack.min: running unset, wanted 0"),
        ("nodeport_addresses", "[10.0.0.0/8]", 'nodePortAddresses: running unset, wanted ["10.0.0.0/8"]'),
        ("feature_gates", "A=false", "featureGates.A: running unset, wanted false"),
    ],
)
def test_kube_proxys_settings_are_compared_by_their_meaning(name, value, change):
    assert reasons(planned(proxy(), **{f"kube_proxy_{name}": value})) == [f"api: kube-proxy {change}"] * bool(change)


@pytest.mark.parametrize(
    ("typed", "written"),
    [("1h30m", "1h30m"), ("1d12h", "129600s"), ("1h 30m", "5400s"), ("14d", "1209600s"), (1209600, "1209600s")],
)
def test_kube_proxy_gets_its_durations_as_go_reads_them(typed, written):
    (step,) = planned(proxy(), kube_proxy_conntrack_tcp_established_timeout=typed).steps
    assert step.task.settings.changes == {("conntrack", "tcpEstablishedTimeout"): written}


def test_off_undoes_only_what_we_turned_on():
    owned = {"values": [{"key": ["ipvs", "strictARP"], "before": False, "value": True}]}
    (step,) = planned(proxy(owned=owned), kube_proxy_strict_arp=False).steps
    assert (
        kube_proxy_settings.edited("a: 0s\nipvs:\n  strictARP: true\n", step.task.settings.changes)
        == "a: 0s\nipvs:\n  strictARP: false\n"
    )


@pytest.mark.parametrize(
    "found", [KubeProxy(), proxy(None, unreadable="no"), CoreDns(forbidden=True), CoreDns(f"{DNS}@sha256:1")]
)
def test_what_is_not_there_or_may_not_be_read_is_not_compared(found):
    decided = planned(found, kube_proxy_client_burst=20, coredns_version="1.12.0")
    assert (decided.steps, decided.not_compared) == ((), ("kube_proxy_client_burst", "coredns_version"))


def test_coredns_moves_only_when_asked_and_is_noted_when_it_is_behind():
    assert (planned(CoreDns(DNS)).steps, "1.11.1 is behind the 1.12.0" in planned(CoreDns(DNS)).notes[0]) == ((), True)
    assert planned(CoreDns(DNS), coredns_version="v1.12.0").steps[0].task.image == DNS.replace("1.11.1", "1.12.0")


@pytest.mark.parametrize(("runs", "moves"), [("1.11.1", True), ("1.13.0", False)])
def test_kubeadms_choice_never_lowers_coredns(runs, moves):
    one, state = (
        host("cp1", {"coredns_version": "kubeadm"}),
        cluster(of_subjects=(CoreDns(DNS.replace("1.11.1", runs)),)),
    )
    outcomes = {key: said(stdout="r/coredns/coredns:v1.12.0\nr/pause:3.10\n") for key in plan(one, state).dry_runs}
    assert len(whole_plan([dataclasses.replace(one, dry_runs=outcomes)], state).cluster.steps) == moves


@pytest.mark.parametrize(("ready", "most", "keeps"), [(2, 1, True), (1, 1, False), (1, "25%", True), (2, None, False)])
def test_corednss_own_strategy_is_used_where_it_keeps_a_pod_ready(ready, most, keeps):
    spec = {"replicas": 2, "strategy": {"rollingUpdate": most and {"maxUnavailable": most}}}
    assert coredns_rollout.keeps_one_ready({"spec": spec, "status": {"readyReplicas": ready}}) is keeps


@pytest.mark.parametrize("tag", ["v1.33.4-vendor.1", "v1.33.4@sha256:1", "latest"])
def test_kube_proxy_keeps_an_image_whose_next_tag_cannot_be_known(tag):
    assert planned(KubeProxy(f"r/kube-proxy:{tag}"), kube_version="1.34.3").steps == ()
