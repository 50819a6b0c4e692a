import dataclasses

import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils._common import HIDDEN, redact
from ansible_collections.slotwise.kube.plugins.plugin_utils._control import metrics
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan import (
    Change,
    Check,
    Draft,
    Finding,
    Goal,
    HostPlan,
    Level,
    Plan,
    cost,
)
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.rendering import (
    change_lines,
    plan_json,
    plan_markdown,
    plan_text,
)
from ansible_collections.slotwise.kube.plugins.plugin_utils._subjects.control_plane.manifests import Difference
from tests.unit.plan.builders import cluster, host, outline, printed, whole_plan

VERSION = Change("version", Level.DRAIN, "kubelet: running 1.33.4, wanted 1.34.3")


def fleet(count, own=lambda name: {}):
    hosts = [
        HostPlan(host=name, node=name, **{"changes": (VERSION,)} | own(name))
        for name in map("w{}".format, range(count))
    ]
    return Plan(Goal.PLAN, {each.host: each for each in hosts})


def differing(subject, running, wanted, **how):
    draft = Draft()
    draft.differs("component_config", Level.RESTART, subject, running, wanted, **how)
    return draft.proposal.changes[0]


def lines_of(*changes, in_full=False):
    return [line for _level, line in change_lines.describe(changes, in_full=in_full)]


def test_a_plan_opens_with_the_cluster_and_what_is_interrupted_and_ends_with_a_total():
    settings = {"kubelet_max_pods": 150, "node_labels": {"tier": "web"}}
    hosts = [host("cp1"), host("w1", settings), host("w2", {"kubelet_max_pods": 150})]
    groups = {"kube_control_plane": ["cp1"], "kube_node": ["w1", "w2"]}
    assert printed(whole_plan(hosts), groups, hosts=hosts).splitlines() == [
        "Cluster prod: Kubernetes 1.33.4, layout kubeadm, 1 control plane, 2 workers, stacked etcd",
        "",
        "Lost or interrupted:",
        "  on w1, w2: restart of kubelet",
        "",
        "kubelet, on w1, w2:",
        "  restart  kubelet maxPods: running 110, wanted 150",
        "",
        "node labels, on w1:",
        '  api      label tier: running none, wanted "web"',
        "",
        "GROUP               HOSTS  UP TO DATE  NEEDS UPDATE  LEVEL",
        "kube_control_plane  1      1           0             none",
        "kube_node           2      0           2             restart",
        "",
        "Plan: 2 of 3 hosts to change (2 restart).",
    ]


def test_markdown_has_the_same_order():
    outage = "API outage: for a moment"
    plan = fleet(1, lambda _name: {"notes": (outage, "by the way"), "interruptions": (outage,)})
    page = plan_markdown.markdown(outline(plan))
    for shown in (printed(plan), page):
        places = [shown.index(part) for part in ("Cluster prod", outage, VERSION.reason, "by the way", "Plan: 1 of")]
        assert places == sorted(places) and shown.count(outage) == 1


def test_a_plan_with_nothing_to_do_says_what_it_found_and_what_it_compared():
    plan = whole_plan([host("cp1"), host("w1")])
    bare = printed(plan)
    assert "Kubernetes 1.33.4" in bare and "asks for no version and no setting" in bare and "always compared" in bare
    assert bare.endswith("Plan: 2 hosts. Nothing to do.")
    pinned = printed(dataclasses.replace(plan, compared=("kube_version",)))
    assert "kube_version" in pinned and "asks for no version" not in pinned


def test_500_hosts_that_are_alike_fit_a_screen():
    plan = fleet(500, lambda _name: {"notes": ("all have this",)})
    groups = {"kube_node": list(plan.hosts)} | {f"rack{n}": [f"w{n}"] for n in range(50)}
    text = printed(plan, groups)
    assert text.count("\n") < 24 and text.count(VERSION.reason) == text.count("all have this") == 1
    assert "w499" not in text and "w499" in printed(plan, groups, in_full=True)


def test_no_change_note_or_warning_is_folded_away():
    def own(name):
        change = Change("label", Level.API, f"label id: running none, wanted {name}!")
        warning = Finding(Check.DISK, f"little room on {name}!")
        return {"changes": (change,), "notes": (f"a pod on {name}!",), "findings": (warning,)}

    text = printed(fleet(100, own))
    assert [text.count(f"w{number}!") for number in range(100)] == [3] * 100


@pytest.mark.parametrize("name", ["node-auth", "secrets-1", "token"])
def test_a_hosts_name_is_not_taken_for_that_of_a_secret(name):
    outage = "API outage: for a moment"
    warning = Finding(Check.DISK, "there is little room")
    said = {"notes": (outage, "by the way"), "interruptions": (outage,), "findings": (warning,)}
    plan = Plan(Goal.PLAN, {name: HostPlan(host=name, node=name, changes=(VERSION,), drain=True, **said)})
    for shown in (printed(plan), plan_markdown.markdown(outline(plan))):
        assert redact(shown) == shown and HIDDEN not in shown


def test_changes_to_the_same_value_keep_their_own_lines():
    changes = [differing(f"{name} --profiling", "unset", "false") for name in ("kube-apiserver", "kube-scheduler")]
    assert lines_of(*changes) == [change.reason for change in changes]


@pytest.mark.parametrize(
    ("running", "wanted", "shown"),
    [
        ("a,b", "a,c,d", "+c, +d, -b"),
        ("a", "a,b", "+b"),
        ('["a", "b"]', '["a", "c"]', "+c, -b"),
        ("unset", "a,b", "+a, +b (it is unset now)"),
        ("a,b", "a (dropped from the inventory)", "-b (dropped from the inventory)"),
        ("a", "b", "running a, wanted b"),
        ("Node,RBAC", "RBAC,Node", "running Node,RBAC, wanted RBAC,Node"),
        ("Node,RBAC", "Webhook,Node,RBAC", "running Node,RBAC, wanted Webhook,Node,RBAC"),
        ("*,-ttl", "*,ttl", "running *,-ttl, wanted *,ttl"),
        ("none", "a,b", "running none, wanted a,b"),
        ("a,a", "a", "running a,a, wanted a"),
        ('{"a": 1, "b": 2}', "unset", 'running {"a": 1, "b": 2}, wanted unset'),
    ],
)
def test_a_list_shows_what_comes_and_goes_unless_its_order_changes(running, wanted, shown):
    assert lines_of(differing("kubelet --x", running, wanted)) == [f"kubelet --x: {shown}"]


def test_a_long_list_of_the_kubelets_is_compared_whole():
    suites = [
        f"TLS_ECDHE_{kind}_WITH_AES_{bits}"
        for kind in ("RSA", "ECDSA")
        for bits in ("128_GCM_SHA256", "256_GCM_SHA384")
    ]
    worker = host("w1", {"kubelet_config_extra_args": {"tlsCipherSuites": suites}}, {"tlsCipherSuites": suites[:-1]})
    assert f"kubelet tlsCipherSuites: +{suites[-1]}\n" in printed(whole_plan([worker]))


def test_the_items_of_one_list_share_a_line():
    flag = "kube-apiserver --enable-admission-plugins"
    changes = [
        differing(f"{flag} AlwaysPullImages", "unset", "listed"),
        differing("kube-apiserver --feature-gates Tracing", "unset", "true"),
        differing(f"{flag} NodeRestriction", "listed", "unset (dropped from the inventory)"),
    ]
    assert lines_of(*changes) == [f"{flag}: +AlwaysPullImages, -NodeRestriction", changes[1].reason]


@pytest.mark.parametrize(
    ("path", "new", "is_routine"),
    [
        (("main", "ports", "6443"), {"containerPort": 6443}, True),
        (("main", "livenessProbe", "httpGet", "port"), "probe-port", True),
        (("main", "livenessProbe", "httpGet", "port"), 6444, False),
        (("main", "livenessProbe", "httpGet", "path"), "/livez", False),
        (("main", "flags", "port"), ["probe-port"], False),
    ],
)
def test_what_kubeadm_changes_is_routine_only_if_it_alters_no_behaviour(path, new, is_routine):
    assert Difference("kube-apiserver", path, None, new).is_routine is is_routine


def test_what_waits_for_a_later_step_is_listed_apart_and_last():
    later = Change("version", Level.DRAIN, "kubelet: running 1.34.3, wanted 1.35.0")
    text = printed(fleet(2, lambda _name: {"later_changes": (later,)}))
    now, _heading, afterwards = text.partition("version, later in the run, on ")
    assert (VERSION.reason in now, later.reason in now, later.reason in afterwards) == (True, False, True)


def test_changes_with_one_summary_share_a_line_but_for_the_full_plan():
    changes = [differing(f"{name} ports.1", "unset", "{}", summary="ports") for name in ("etcd", "kube-apiserver")]
    assert lines_of(*changes) == ["ports (2 changes; -v lists each)"]
    assert lines_of(*changes, in_full=True) == [change.reason for change in changes]


def test_a_forced_drain_is_not_listed_under_reboot():
    text = printed(whole_plan([host("w1", {"slotwise_force_level": "drain"})]))
    assert "forced, on w1:" in text and "reboot" not in text


def test_a_change_to_the_cluster_has_no_level():
    plan = fleet(1, lambda _name: {"cluster_changes": (Change("kube_proxy", Level.API, "a new image"),)})
    assert "kube proxy, in the cluster:\n  a new image\n" in printed(plan)


def test_a_join_shows_its_labels_and_taints_and_upgrade_counts_the_host_as_not_joined():
    new = host("new", {"node_labels": {"tier": "db", "api-token": "trout"}, "node_taints": ["dedicated=db:NoSchedule"]})
    joining = printed(whole_plan([host("w1"), new], goal=Goal.SCALE))
    assert 'label tier: running none, wanted "db"' in joining and "trout" not in joining
    assert 'taint dedicated:NoSchedule: running none, wanted "db"' in joining
    left = printed(whole_plan([host("w1"), new], goal=Goal.UPGRADE), {"kube_node": ["w1", "new"]})
    assert ["kube_node", "2", "1", "0", "none"] in [line.split() for line in left.splitlines()]
    assert "2 hosts, 1 not joined" in left


def test_the_only_time_that_a_plan_gives_is_what_it_must_wait():
    guessed = dataclasses.replace(fleet(3), cost=cost.Cost(minutes=46))
    assert printed(guessed).endswith("(3 drain).")
    assert printed(dataclasses.replace(guessed, least_seconds=1800)).endswith("make it last at least 30m.")


def test_on_a_terminal_lines_are_wrapped_after_their_secrets_are_hidden():
    phrase = "correct horse battery staple"
    plan = fleet(1, lambda _name: {"notes": (f"{'word ' * 11}{phrase}{' --some-long-flag' * 9}",)})
    parts = plan_text.paragraphs(outline(plan), 79, lambda line: line.replace(phrase, "<hidden>"))
    text = "\n".join(part.text for part in parts)
    assert max(map(len, text.splitlines())) <= 79
    assert "horse" not in text and text.count("--some-long-flag") == 9


def test_a_job_can_tell_drift_from_a_check_that_failed():
    states = {
        "up_to_date": {"changes": ()},
        "drift": {},
        "unreachable": {"unreachable": True},
        "refused": {"refusals": ("no",), "unreachable": True},
    }
    for result, state in states.items():
        assert plan_json.document(fleet(1, lambda _name, state=state: state), cluster(), {})["result"] == result


def test_text_from_the_cluster_stays_text_in_markdown_and_in_metrics():
    odd = 'w"\\\n|`1'
    plan = Plan(Goal.PLAN, {odd: HostPlan(host=odd, node="w1", changes=(VERSION,), notes=("```\n<b>@all</b>",))})
    page = plan_markdown.markdown(outline(plan, {"a|`b": [odd]}))
    assert "| `a??b` | 1 | 0 | 1 | drain |" in page
    assert page.split("````")[1].endswith("```\n<b>@all</b>\n")
    assert 'slotwise_host_drift{cluster="a\\"",host="w\\"\\\\\\n|`1"} 1\n' in metrics.text(plan, [], 0, cluster='a"')


def test_the_estimate_follows_the_window_the_budgets_and_the_steps():
    workers = list(fleet(31).hosts.values())
    plane = [dataclasses.replace(workers[0], control_plane=True)]
    assert [cost.minutes([], workers, width, 0, 1) for width in (1, 10, 100)] == [21, 3, 2]
    assert cost.minutes([], workers, 10, 3000, 1) == 51
    assert [cost.minutes(plane, [], 1, 0, steps) for steps in (1, 3)] == [2, 6]
