"""What an approved plan lets through, and what it does not."""

import dataclasses
import json

import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils._common import SlotwiseError
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining.drain_options import DrainOptions
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan import Goal
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.approval import ApprovedPlan
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.rendering import plan_json
from ansible_collections.slotwise.kube.plugins.plugin_utils._run.approved_plan import with_terms
from ansible_collections.slotwise.kube.plugins.plugin_utils._run.store import Observation
from tests.unit.plan.builders import cluster, control_plane, host, kubelet, leaf, whole_plan

STATE = cluster(config_uid="0b5c")
PODS, NEW = {"kubelet_max_pods": 150}, {"kube_version": "1.34.3"}


def planned(hosts, state=STATE, goal=Goal.PLAN, **drain):
    plan = whole_plan(hosts, state, goal, [] if any(one.name == "cp1" for one in hosts) else [host("cp1")])
    seen = {one.name: Observation(one, drain=DrainOptions(**drain)) for one in hosts}
    return dataclasses.replace(plan, hosts={name: with_terms(plan.hosts[name], seen[name], state) for name in seen})


def written(*hosts, state=STATE):
    return json.dumps(plan_json.document(planned(hosts, state), state, {}))


def differences(approved, *hosts, state=STATE, **how):
    found = ApprovedPlan.parse("plan.json", approved.encode()).differences(planned(hosts, state, **how), state)
    return [f"{', '.join(some)}: {what}" for what, some in found.items()]


def unfinished(name):
    return cluster(nodes=[dataclasses.replace(STATE.nodes[name], unfinished={})], config_uid="0b5c")


def test_the_same_plan_and_any_part_of_it_are_no_difference():
    both = PODS | {"node_labels": {"a": "b"}}
    approved = written(host("w1", both), host("w2", both))
    assert differences(approved, host("w1", both), host("w2", both)) == []
    assert differences(approved, host("w1", PODS, kubelet=kubelet(config="maxPods: 150")), host("w2", PODS)) == []


def test_another_value_another_host_and_another_running_value_are_differences():
    approved = written(host("w1", PODS), host("w2"))
    assert differences(approved, host("w1", {"kubelet_max_pods": 160}), host("w2", PODS)) == [
        "w1: kubelet maxPods: running 110, wanted 160 (approved: running 110, wanted 150)",
        "w2: kubelet maxPods: running 110, wanted 150",
    ]
    assert differences(approved, host("w1", PODS, kubelet=kubelet(config="maxPods: 50"))) == [
        "w1: kubelet maxPods: running 50, wanted 150 (approved: running 110, wanted 150)"
    ]


def test_a_host_that_was_left_half_way_is_resumed_and_gets_nothing_else():
    stopped = dataclasses.replace(kubelet(config="maxPods: 150"), version=None)
    approved, state = written(host("w1", PODS), host("w2")), unfinished("w1")
    assert differences(approved, host("w1", PODS, kubelet=stopped), state=state) == []
    assert differences(approved, host("w1", PODS, kubelet=stopped)) == ["w1: the kubelet is not running"]
    assert differences(approved, host("w1", PODS | {"slotwise_force_level": "reboot"}), state=state) == [
        "w1: it needs a reboot; approved was restart"
    ]
    assert differences(approved, host("w1", {"kubelet_max_pods": 9}), state=state)
    assert differences(approved, host("w2"), state=unfinished("w2"))


def test_a_hidden_value_is_bound_and_cannot_be_guessed_from_the_file():
    def with_token(token):
        return host("w1", {"kubelet_config_extra_args": {"staticPodURLHeader": {"Authorization": [token]}}})

    approved = written(with_token("swordfish"))
    assert "swordfish" not in approved and approved == written(with_token("swordfish"))
    assert approved != written(with_token("swordfish"), state=cluster(config_uid="another"))
    assert differences(approved, with_token("swordfish")) == []
    assert "with other values than were approved" in differences(approved, with_token("trout"))[0]


def test_a_certificate_that_has_aged_since_is_no_difference():
    first, later = (host("cp1", control_plane=control_plane(apiserver=leaf("a", days))) for days in (20, 10))
    assert differences(written(first), later) == []
    assert differences(written(host("cp1")), later)


@pytest.mark.parametrize(
    ("variables", "drain", "said"),
    [
        ({"kube_version": "1.34.4"}, {}, "wanted 1.34.4 (approved: running 1.33.4, wanted 1.34.3)"),
        ({"slotwise_version_change": "restart"}, {}, "slotwise_version_change is restart; approved was not set"),
        ({"slotwise_gates": ["curl -u a:secret db"]}, {}, "slotwise_gates is a command ("),
        ({}, {"fallback": True}, "drain_fallback_enabled is true; approved was not set"),
    ],
)
def test_how_an_upgrade_is_made_is_bound_too(variables, drain, said):
    approved = written(host("cp1", NEW), host("w1", NEW))
    assert differences(approved, host("cp1", NEW), host("w1", NEW)) == []
    found = "\n".join(differences(approved, *(host(name, NEW | variables) for name in ("cp1", "w1")), **drain))
    assert said in found and "secret" not in found


def test_a_task_file_is_bound_by_its_name_and_content_wherever_it_lies(tmp_path):
    def with_hook(directory, content):
        (tmp_path / directory).mkdir()
        (tmp_path / directory / "hook.yml").write_text(content)
        return host("w1", PODS | {"slotwise_before_tasks": [str(tmp_path / directory / "hook.yml")]})

    approved = written(with_hook("a", "- ping:\n"))
    assert differences(approved, with_hook("b", "- ping:\r\n")) == []
    assert "slotwise_before_tasks is hook.yml" in differences(approved, with_hook("c", "- reboot:\n"))[0]


def test_a_new_host_is_bound_with_the_settings_that_it_will_get():
    approved = written(host("new", PODS))
    assert differences(approved, host("new", PODS), goal=Goal.SCALE) == []
    assert differences(approved, host("new", {"kubelet_max_pods": 9}), goal=Goal.SCALE)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_windows_has_saved_is_the_same(encoding):
    approved = written(host("w1", PODS))
    assert ApprovedPlan.parse("", f"{approved}\r\n".encode(encoding)) == ApprovedPlan.parse("", approved.encode())


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ("## Plan", "is not a plan's JSON"),
        ("[]", "is not a plan's JSON"),
        ("[" * 100_000, "is not a plan's JSON"),
        ('{"version": 2, "hosts": {}, "cluster": {}}', "by a newer slotwise.kube"),
        ('{"version": 1, "hosts": {}, "cluster": {"actions": []}}', "is from slotwise.kube 0.1.0"),
        (lambda: written(host("w1", {"kube_version": "1.32.0"})), "a plan that was refused"),
    ],
    ids=range(6),
)
def test_a_file_that_cannot_bind_is_refused(content, reason):
    with pytest.raises(SlotwiseError, match=reason):
        ApprovedPlan.parse("plan.json", (content() if callable(content) else content).encode())
