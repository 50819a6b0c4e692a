import dataclasses

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.add_ons import RunningKubeProxy
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan import Phase, Trait
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.components.kube_proxy_state import KubeProxy
from ansible_collections.slotwise.kube.plugins.plugin_utils._subjects.coredns import CoreDns, coredns_rollout
from ansible_collections.slotwise.kube.plugins.plugin_utils._subjects.kube_proxy import kube_proxy_settings
from tests.unit.plan.builders import cluster, host, plan, reasons, refusal, said, whole_plan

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


@pytest.mark.parametrize("found", [KubeProxy(), proxy(None, unreadable="no"), CoreDns(), CoreDns(f"{DNS}@sha256:1")])
def test_what_is_not_there_or_cannot_be_read_is_not_compared(found):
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
    assert len(whole_plan([dataclasses.replace(one, answers=outcomes)], state).cluster.steps) == moves


@pytest.mark.parametrize(("ready", "most", "keeps"), [(2, 1, True), (1, 1, False), (1, "25%", True), (2, None, False)])
def test_corednss_own_strategy_is_used_where_it_keeps_a_pod_ready(ready, most, keeps):
    strategy = {"rollingUpdate": most and {"maxUnavailable": most}}
    assert coredns_rollout.keeps_one_ready(strategy, 2, ready) is keeps


@pytest.mark.parametrize(
    ("replicas", "most", "surges"), [(2, 1, 0), (9, "50%", 0), (1, 1, 1), (2, 0, 1), (2, "25%", 1)]
)
def test_corednss_trial_makes_one_pod_and_takes_one_away_only_where_its_own_strategy_would(replicas, most, surges):
    strategy = coredns_rollout.trial_strategy({"rollingUpdate": {"maxUnavailable": most}}, replicas)
    assert strategy["rollingUpdate"] == {"maxSurge": surges, "maxUnavailable": 1 - surges}


def test_a_paused_coredns_is_refused_only_if_it_has_to_change():
    assert planned(CoreDns(DNS, paused=True)).refusals == ()
    assert "rollout resume" in refusal(planned(CoreDns(DNS, paused=True), coredns_version="1.12.0"))


@pytest.mark.parametrize("tag", ["v1.33.4-vendor.1", "v1.33.4@sha256:1", "latest"])
def test_kube_proxy_keeps_an_image_whose_next_tag_cannot_be_known(tag):
    assert planned(KubeProxy(f"r/kube-proxy:{tag}"), kube_version="1.34.3").steps == ()


def on_hosts(runs_on, found, **variables):
    hosts = [host(name, {"kube_proxy_client_burst": 20, **variables}) for name in ("cp1", "w1", "w2")]
    for one in hosts:
        if one.name in runs_on:
            one.facts.of_subjects.append(RunningKubeProxy())
    return whole_plan(hosts, cluster(of_subjects=(found,))).cluster


@pytest.mark.parametrize(("runs_on", "first", "on"), [(["w1", "cp1"], "cp1", None), (["w2"], "w2", "w2")])
def test_kube_proxy_is_first_replaced_on_a_host_that_runs_it_and_is_checked_from_there(runs_on, first, on):
    (step,) = on_hosts(runs_on, proxy(ready_pods=2)).steps
    assert (step.task.checked_from, step.on) == (first, on)


def test_kube_proxy_is_refused_if_it_runs_only_on_hosts_outside_the_run():
    assert "Add such a host to --limit" in refusal(on_hosts([], proxy(ready_pods=2)))
    assert on_hosts([], proxy(ready_pods=2), slotwise_waive_checks="service").refusals == ()
    assert on_hosts([], proxy(ready_pods=2, on_delete=True)).refusals == ()
    assert on_hosts([], proxy(ready_pods=0)).refusals == ()


def test_an_older_image_and_its_settings_go_in_one_transaction_before_the_control_planes():
    back = {"kube_version": "1.33.1", "slotwise_allow_patch_downgrade": True}
    (step,) = on_hosts(["cp1"], proxy(), **back).steps
    assert (step.phase, step.task.image) == (Phase.EARLY_ADD_ONS, "r/kube-proxy:v1.33.1")
    assert step.task.settings.changes == {("clientConnection", "burst"): 20}


def tried(found, outcome, **variables):
    """Returns kube-proxy's dry runs, and the control plane's plan once they have had that outcome."""
    one = host("cp1", variables)
    state = cluster(of_subjects=(found,))
    asked = {key: each for key, each in plan(one, state).dry_runs.items() if each.program == "kube-proxy"}
    return list(asked.values()), plan(dataclasses.replace(one, answers=dict.fromkeys(asked, outcome)), state)


@pytest.mark.parametrize(("stored", "needs_edit"), [({"Gone": True}, True), ({}, False)])
def test_a_gate_that_the_new_kube_proxy_has_lost_is_refused_with_the_way_to_drop_it(stored, needs_edit):
    gone = said('E0101 run.go:72] "command failed" err="failed complete: unrecognized feature gate: Gone"', status=1)
    variables = {"kube_version": "1.34.3", "kube_proxy_feature_gates": ["Gone=true"]}
    (dry_run,), decided = tried(proxy({"featureGates": stored}), gone, **variables)
    assert (dry_run.version, "Gone: true" in dry_run.files["config.conf"]) == ("1.34.3", True)
    (finding,) = [each for each in decided.findings if each.refuses]
    assert "Take Gone out of kube_proxy_feature_gates and kube_feature_gates" in finding.message
    assert ("edit configmap kube-proxy" in finding.message) is needs_edit


def test_kube_proxys_file_is_tried_only_if_it_or_the_release_changes():
    assert tried(proxy(), said())[0] == []
    (dry_run,), decided = tried(proxy(), {"unavailable": "no"}, kube_proxy_client_burst=20)
    assert (dry_run.version, dry_run.image) == ("1.33.4", "r/kube-proxy:v1.33.4")
    assert (Trait.AWAITS_STAGING in decided.shared, decided.refusals) == (False, ())
