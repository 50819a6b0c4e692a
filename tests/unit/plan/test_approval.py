"""What an approved plan lets through, and what it does not."""

import dataclasses
import json
import re
from pathlib import Path

import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils import _subjects
from ansible_collections.slotwise.kube.plugins.plugin_utils._common import SlotwiseError
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining import drain_options
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan import Goal, PlanInput, binding
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.approval import ApprovedPlan
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.rendering import plan_json
from ansible_collections.slotwise.kube.plugins.plugin_utils._planner import options
from ansible_collections.slotwise.kube.plugins.plugin_utils._planner.planner import make_plan
from ansible_collections.slotwise.kube.plugins.plugin_utils._run import approved_plan, observing
from ansible_collections.slotwise.kube.plugins.plugin_utils._slots import settings
from tests.unit.plan import builders
from tests.unit.plan.builders import control_plane, kubelet, leaf
from tests.unit.run.task_file_context import context

PODS = {"kubelet_max_pods": 150}
NEW = {"kube_version": "1.34.3"}
REMOVE = {"goal": Goal.REMOVE}


def cluster(uids=None, config_uid="0b5c", **changes):
    state = builders.cluster(config_uid=config_uid, **changes)
    uids = uids or {}
    nodes = {name: dataclasses.replace(node, uid=uids.get(name, f"uid-{name}")) for name, node in state.nodes.items()}
    return dataclasses.replace(state, nodes=nodes)


STATE = cluster()


def host(name, variables=None, directory="/inventory", **facts):
    """A host's observation, with its variables read as a run reads them."""
    variables = {"slotwise_plan_file": "plan.json", **(variables or {})}
    seen = observing.read_variables(name, [], variables.get, variables, str(directory))
    assert seen.problems == ()
    built = builders.host(name, **{"machine_id": f"machine-{name}", **facts})
    seen = dataclasses.replace(seen, host=dataclasses.replace(built, wanted=seen.host.wanted))
    return observing.with_hooks(seen, None, context(directory, variables, name))


def changed(seen, **changes):
    return dataclasses.replace(seen, host=dataclasses.replace(seen.host, **changes))


def planned(observations, state=STATE, goal=Goal.PLAN, approved=None, others=("cp1",)):
    hosts = [approved_plan.with_approved_peer(seen.host, approved) for seen in observations]
    observations = [
        dataclasses.replace(seen, host=one, goal=goal.value) for seen, one in zip(observations, hosts, strict=True)
    ]
    references = [host(name).host for name in others if all(one.name != name for one in hosts)]
    given = PlanInput(goal, state.for_hosts(hosts), hosts, references)
    plan = make_plan(given)
    with_terms = {
        seen.host.name: approved_plan.with_terms(plan.hosts[seen.host.name], seen, state) for seen in observations
    }
    return approved_plan.bound(dataclasses.replace(plan, hosts=with_terms), given, observations, approved)


def written(*hosts, state=STATE, **how):
    return json.dumps(plan_json.document(planned(hosts, state, **how), state, {}))


def differences(content, *hosts, state=STATE, **how):
    approved = ApprovedPlan.parse("plan.json", content.encode())
    plan = planned(hosts, state, approved=approved, **how)
    assert plan.refusals == {}
    return [f"{', '.join(some)}: {what}" for what, some in approved.differences(plan, state).items()]


def unfinished(name):
    return cluster(nodes=[dataclasses.replace(STATE.nodes[name], unfinished={})])


def test_the_same_plan_and_any_part_of_it_are_no_difference():
    both = PODS | {"node_labels": {"a": "b"}}
    approved = written(host("w1", both), host("w2", both))
    assert differences(approved, host("w1", both), host("w2", both)) == []
    assert differences(approved, host("w1", both, kubelet=kubelet(config="maxPods: 150")), host("w2")) == []


def test_another_value_another_host_and_another_running_value_are_differences():
    approved = written(host("w1", PODS), host("w2"))
    assert differences(approved, host("w1", {"kubelet_max_pods": 160}), host("w2", PODS)) == [
        "w1: kubelet maxPods: running 110, wanted 160 (approved: running 110, wanted 150)",
        "w1: kubelet_max_pods has another value than was approved",
        "w2: kubelet maxPods: running 110, wanted 150",
        "w2: kubelet_max_pods is set, and was not when the plan was made",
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
        "w1: it needs a reboot; approved was restart",
        "w1: slotwise_force_level is set, and was not when the plan was made",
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
    ("variables", "said"),
    [
        ({"kube_version": "1.34.4"}, "wanted 1.34.4 (approved: running 1.33.4, wanted 1.34.3)"),
        ({"slotwise_version_change": "restart"}, "slotwise_version_change is restart; approved was not set"),
        ({"slotwise_gates": ["curl -u a:secret db"]}, "slotwise_gates is set, and was not"),
        ({"drain_fallback_enabled": True}, "drain_fallback_enabled is true; approved was not set"),
    ],
)
def test_how_an_upgrade_is_made_is_bound_too(variables, said):
    approved = written(host("cp1", NEW), host("w1", NEW))
    assert differences(approved, host("cp1", NEW), host("w1", NEW)) == []
    found = "\n".join(differences(approved, *(host(name, NEW | variables) for name in ("cp1", "w1"))))
    assert said in found and "secret" not in found


def with_hook(directory, files, variables=None, name="w1"):
    directory.mkdir()
    for file, content in files.items():
        (directory / file).write_text(content)
    return host(name, PODS | {"slotwise_before_tasks": [str(directory / "hook.yml")], **(variables or {})}, directory)


def test_a_task_file_is_bound_with_what_it_includes_and_names_wherever_it_lies(tmp_path):
    files = {"hook.yml": "- include_tasks: inner.yml\n", "inner.yml": "- command: echo {{ word }}\n"}
    word = {"word": "swordfish"}
    approved = written(with_hook(tmp_path / "a", files, word))
    assert "swordfish" not in approved and str(tmp_path) not in approved
    assert (
        differences(approved, with_hook(tmp_path / "b", {k: v.replace("\n", "\r\n") for k, v in files.items()}, word))
        == []
    )
    assert differences(approved, with_hook(tmp_path / "c", files | {"inner.yml": "- not: [yaml"}, word))
    assert differences(
        approved, with_hook(tmp_path / "d", files | {"inner.yml": "- shell: echo {{ word }}"}, word)
    ) == ["w1: the file inner.yml has other content than was approved"]
    assert differences(approved, with_hook(tmp_path / "e", files, {"word": "trout"})) == [
        "w1: for its gates or task files, word has another value than was approved"
    ]


def test_what_cannot_be_bound_is_said_by_the_plan_and_refused_by_the_run(tmp_path):
    seen = with_hook(tmp_path / "a", {"hook.yml": "- include_tasks: '{{ which }}.yml'\n"})
    reason = "hook.yml includes tasks by a computed name"
    assert f"this plan cannot be approved: {reason}" in planned([seen]).hosts["w1"].notes
    assert differences(written(seen), seen) == [f"w1: its task files cannot be approved: {reason}"]


def test_task_files_do_not_count_where_they_do_not_run(tmp_path):
    seen = with_hook(tmp_path / "a", {"hook.yml": "- include_tasks: '{{ which }}.yml'\n"})
    assert differences(written(seen, **REMOVE), seen, **REMOVE) == []


def test_a_later_step_keeps_the_variables_from_before_the_task_files_ran(tmp_path):
    first = with_hook(tmp_path / "a", {"hook.yml": "- {command: date, register: now}\n- debug: var=now\n"})
    earlier = dataclasses.replace(first, goal="upgrade")
    assert observing.with_hooks(first, earlier, context(tmp_path, {"now": "noon"})).hooks == first.hooks
    (tmp_path / "a/hook.yml").write_text("- reboot:\n")
    assert observing.with_hooks(first, earlier, context(tmp_path, {})).hooks != first.hooks


def test_a_gate_is_bound_by_its_command_and_its_script_and_not_by_its_time_out(tmp_path):
    def with_gate(name, script, timeout=60):
        (tmp_path / name).mkdir()
        (tmp_path / name / "gate.sh").write_text(script)
        gate = {"command": f"sh {tmp_path / name}/gate.sh", "delegate_to": "localhost", "timeout": timeout}
        return host("w1", PODS | {"slotwise_gates_db": [gate]}, tmp_path / name)

    approved = written(with_gate("a", "true"))
    assert differences(approved, with_gate("b", "true", timeout=90)) == []
    assert differences(approved, with_gate("c", "false")) == [
        "w1: the file inventory_dir/gate.sh has other content than was approved"
    ]
    assert differences(approved, host("w1", PODS))


@pytest.mark.parametrize(
    "variables",
    [
        {"dl_k8s_io_url": "https://user:secret@mirror.example"},
        {"kubelet_download_url": "https://mirror.example/kubelet"},
        {"runc_checksums": {"amd64": {"1.2.0": "0" * 64}}},
        {"kubeadm_ignore_preflight_errors": ["all"]},
        {"slotwise_waive_checks": ["disk"]},
        {"https_proxy": "http://user:secret@proxy.example"},
        {"drain_grace_period": 0},
        {"rolling_slots_canary": 0},
        {"rolling_slots_group_limit": 5},
        {"slotwise_discard_edits": ["*"]},
        {"etcd_cert_dir": "/etc/other"},
    ],
    ids=lambda variables: next(iter(variables)),
)
def test_a_variable_that_is_set_or_unset_after_the_approval_is_named(variables):
    (name,) = variables
    assert differences(written(host("w1", PODS)), host("w1", PODS | variables)) == [
        f"w1: {name} is set, and was not when the plan was made"
    ]
    approved = written(host("w1", PODS | variables))
    assert "secret" not in approved
    assert differences(approved, host("w1", PODS | variables)) == []
    assert differences(approved, host("w1", PODS)) == [f"w1: {name} is not set, and was when the plan was made"]


def test_every_variable_that_a_run_knows_is_recorded_as_it_is_read():
    known = {*_subjects.VARIABLES, *options.VARIABLES, *drain_options.VARIABLES, *settings.VARIABLES}
    variables = dict.fromkeys(known - {"kubelet_feature_gates"}, "1")
    recorded = observing.read_variables("w1", [], variables.get, variables, None).variables
    hooks = {"slotwise_gates", "slotwise_before_tasks", "slotwise_after_tasks", "post_upgrade_hooks"}
    # `node` chooses hosts as --limit does, and rolling_slots_step is the label of a task.
    assert variables.keys() - recorded.keys() == hooks | {"node", "rolling_slots_step"}
    assert known >= binding.MAY_DIFFER


def test_the_manual_lists_exactly_what_may_differ():
    page = (Path(__file__).parents[3] / "docs/reviewing.md").read_text()
    section = page.partition("### What may differ")[2].partition("\n#")[0]
    cells = [line.split("|")[2] for line in section.splitlines() if line.startswith("| ")]
    assert sorted(re.findall(r"`(\w+)`", " ".join(cells))) == sorted(binding.MAY_DIFFER)


def test_what_may_differ_and_another_spelling_are_no_difference():
    approved = written(host("w1", PODS | {"ansible_host": "10.0.0.11", "drain_nodes": True}))
    other = {"kubelet_max_pods": "150", "drain_nodes": "true", "ansible_host": "w1.example", "bin_dir": ""}
    assert differences(approved, host("w1", other | {"rolling_slots_window": 3, "drain_timeout": "1h"})) == []


def test_a_removal_binds_the_node_and_the_machine():
    approved = written(host("w2"), **REMOVE)
    assert "machine-w2" not in approved
    assert differences(approved, host("w2"), **REMOVE) == []
    assert differences(approved, changed(host("w2"), node_name="w1"), **REMOVE) == [
        "w2: it is the Node w1; approved was the Node w2"
    ]
    assert "another machine" in differences(approved, host("w2", machine_id="other"), **REMOVE)[0]
    assert differences(approved, host("w2"), state=cluster({"w2": "new"}), **REMOVE) == [
        "w2: the Node w2 was created after the plan was made"
    ]


def test_a_host_that_does_not_answer_is_bound_by_its_node_and_address():
    def dead(address):
        return changed(host("w2", {"allow_ungraceful_removal": True, "ansible_host": address}), facts=None)

    approved = written(dead("10.0.0.12"), **REMOVE)
    assert differences(approved, dead("10.0.0.12"), **REMOVE) == []
    assert differences(approved, dead("10.0.0.99"), **REMOVE) == [
        "w2: ansible_host has another value than was approved"
    ]
    back = host("w2", {"allow_ungraceful_removal": True, "ansible_host": "10.0.0.12"})
    assert "did not when the plan was made" in differences(approved, back, **REMOVE)[0]


def test_a_node_that_the_approved_work_registers_again_may_have_a_new_uid():
    seen = host("w1", {"node_labels": {"a": "b"}, "slotwise_label_change": "reregister"})
    assert differences(written(seen), seen, state=cluster({"w1": "new"})) == []


def test_the_clone_of_a_machine_that_is_to_join_is_another_machine():
    approved = written(host("new", hostname="new"))
    assert differences(approved, host("new", hostname="twin"), goal=Goal.SCALE) == [
        "new: it is the machine twin; approved was the machine new"
    ]
    system = dataclasses.replace(host("new").host.facts.system, addresses=["10.0.0.22"])
    assert differences(approved, host("new", hostname="new", system=system), goal=Goal.SCALE) == [
        "new: it would join with the address 10.0.0.22; approved was 10.0.0.21"
    ]


def test_a_name_or_an_address_that_the_plan_hides_is_still_bound():
    document = json.loads(written(host("new", hostname="new")))
    document["hosts"]["new"]["bound"] |= {"hostname": "(hidden)", "node_ip": "(hidden)"}
    assert differences(json.dumps(document), host("new", hostname="new"), goal=Goal.SCALE) == []
    assert differences(json.dumps(document), host("new", hostname="twin"), goal=Goal.SCALE)


def test_a_join_takes_the_approved_peer_and_no_other():
    approved = written(host("w2"), host("new"))
    scale = {"goal": Goal.SCALE}
    assert differences(approved, host("w1"), host("w2"), host("new"), **scale) == []
    assert differences(approved, host("w1"), host("new"), **scale) == [
        "new: it would be made like w1; approved was w2, which has to answer"
    ]
    assert differences(approved, host("w2", machine_id="other"), host("new"), **scale) == [
        "new: its peer w2 is another machine than was approved"
    ]
    found = differences(approved, host("w1"), host("w2"), host("new", {"slotwise_join_like": "w1"}), **scale)
    assert "new: slotwise_join_like is set, and was not when the plan was made" in found


def test_a_join_binds_the_addresses_that_its_load_balancer_gets():
    approved = written(host("new"), state=cluster(access_ips={"cp1": "10.0.1.1"}))
    assert differences(approved, host("new"), state=cluster(access_ips={"cp1": "10.0.1.2"}), goal=Goal.SCALE) == [
        "new: access_ip of a control plane has another value than was approved"
    ]


def test_a_host_that_follows_a_removal_runs_no_task_file_that_was_not_approved(tmp_path):
    approved = ApprovedPlan.parse("", written(host("w2"), **REMOVE).encode())

    def following(seen):
        return approved.differences(dataclasses.replace(planned([seen]), goal=Goal.UPDATE_ENDPOINTS), STATE)

    assert following(host("w1", PODS)) == {}
    assert "hook.yml, which was not approved" in str(following(with_hook(tmp_path / "a", {"hook.yml": "- ping:"})))


def test_without_the_api_digests_are_keyed_with_the_machines_id():
    def digests(seen):
        return binding.of_host(seen.host, cluster(config_uid=""), seen.variables, seen.hooks, offline=True).variables

    assert digests(host("cp1", PODS)) == digests(host("cp1", PODS)) != digests(host("cp1", PODS, machine_id="other"))
    assert digests(host("cp1", PODS, machine_id="")) == {}


def test_a_plan_of_0_2_0_opens_and_approves_no_work():
    document = json.loads(written(host("w1", PODS)))
    del document["hosts"]["w1"]["bound"]
    approved = ApprovedPlan.parse("plan.json", json.dumps(document).encode())
    approved.check(planned([host("w1")]), STATE, "Nothing was changed")
    with pytest.raises(SlotwiseError, match=r"is from slotwise\.kube 0\.2\.0.* Make a new plan"):
        approved.check(planned([host("w1", PODS)]), STATE, "Nothing was changed")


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
        (lambda: written(host("w1", PODS)).replace('"answers": true', '"variables": 1, "answers": 1'), "is damaged"),
    ],
    ids=range(7),
)
def test_a_file_that_cannot_bind_is_refused(content, reason):
    with pytest.raises(SlotwiseError, match=reason):
        ApprovedPlan.parse("plan.json", (content() if callable(content) else content).encode())
