"""What a plan says of the gates and task files of the run that left a node unfinished."""

import json

from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects.nodes import Node
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.verification import operator_checks
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.verification.node_health import MarkUnfinished
from tests.unit.plan.builders import cluster, host, plan, reasons, task_of

CEPH = {"name": "ceph", "command": "ceph-health --token=hunter2hunter2"}
DNS = {"name": "dns", "command": "dig"}


def left_by_a_run(failed=None, **variables):
    """The record after a run with those variables, in which the gate at the position `failed` did not pass."""
    worker = host("w1", {"slotwise_force_level": "restart", **variables})
    record = {operator_checks.CHECKS: task_of(plan(worker), MarkUnfinished).checks}
    if failed is None:
        return record
    gate_id = operator_checks.id_of(worker.wanted.gates[failed], cluster())
    return operator_checks.with_outcome(record, gate_id, passed=False)


def next_plan(record, **variables):
    return plan(host("w1", variables), cluster(nodes=[Node("w1", cordon="ours", unfinished=record)]))


def dropped(decided):
    return [reason.removeprefix("restart: ") for reason in reasons(decided) if "no longer asked for" in reason]


def test_the_plan_says_which_gate_failed_and_that_it_is_no_longer_asked_for():
    assert dropped(next_plan(left_by_a_run(failed=0, slotwise_gates=[CEPH, DNS]), slotwise_gates=[DNS])) == [
        "the gate ceph failed in an earlier run, and is no longer asked for: the node is finished without it"
    ]


def test_a_gate_that_is_still_asked_for_is_repeated():
    decided = next_plan(left_by_a_run(failed=0, slotwise_gates=[CEPH]), slotwise_gates=[CEPH | {"timeout": 5}])
    assert dropped(decided) == []
    assert "the gate ceph failed in an earlier run, and is repeated" in decided.notes


def test_another_command_under_the_same_name_is_another_gate():
    (reason,) = dropped(next_plan(left_by_a_run(failed=0, slotwise_gates=["false"]), slotwise_gates=["true"]))
    assert reason.startswith("the gate slotwise_gates[0] failed")
    assert "now has another command" in reason


def test_checks_that_an_interrupted_run_never_passed_are_named():
    gate, task_file = dropped(next_plan(left_by_a_run(slotwise_gates=[DNS], slotwise_after_tasks=["/srv/smoke.yml"])))
    assert gate.startswith("the gate dns was part of the run that left it unfinished")
    assert task_file.startswith("the task file smoke.yml was part of the run")


def test_a_gate_is_remembered_until_the_node_is_finished():
    decided = next_plan(left_by_a_run(failed=0, slotwise_gates=[CEPH]), slotwise_gates=[DNS])
    assert list(task_of(decided, MarkUnfinished).checks.values()) == ["the gate ceph", "the gate dns"]


def test_only_the_gate_that_failed_clears_its_failure():
    record = left_by_a_run(failed=0, slotwise_gates=[CEPH, DNS])
    ceph, dns = record[operator_checks.CHECKS]
    assert operator_checks.with_outcome(record, dns, passed=True) == record
    assert operator_checks.FAILED not in operator_checks.with_outcome(record, ceph, passed=True)


def test_the_record_has_no_command():
    assert "hunter2" not in json.dumps(left_by_a_run(failed=0, slotwise_gates=[CEPH["command"]]))


def test_a_record_of_an_earlier_release_names_no_check():
    assert dropped(next_plan({"goal": "upgrade"})) == []
