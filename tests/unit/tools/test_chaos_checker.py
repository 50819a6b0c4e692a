"""The checker of the campaign on the lab can fail."""

import json

from tools.chaos.checker import beyond_a_window_of_one as violations
from tools.chaos.checker import ended_without_eviction
from tools.chaos.quorum import Change, lost_by_a_run


def write(verb, stored, user="operator", **target):
    answer = {"responseStatus": {"code": 200}, "responseObject": stored}
    return {"verb": verb, "requestURI": "", "user": {"username": user}, "objectRef": target, **answer}


def slot(node, step="draining", verb="update", **how):
    stored = {"metadata": {"annotations": {"slotwise.kube/slot": json.dumps({"step": step})}}}
    return write(verb, stored, resource="leases", name=f"slotwise-{node}", **how)


def cordon(node, on=True):
    patch = {"spec": {"unschedulable": on}}
    return write("patch", patch, resource="nodes", name=node) | {"requestObject": patch}


def test_one_node_after_another_is_no_violation():
    turns = [[slot(node), cordon(node), cordon(node, False), slot(node, verb="delete")] for node in "ab"]
    assert violations([slot("b", "claiming"), *turns[0], *turns[1]]) == []


def test_two_slots_or_two_cordons_at_once_are_seen():
    assert violations([slot("a"), slot("b")]) == ["['a', 'b'] at once"]
    assert violations([slot("a"), cordon("a"), slot("a", verb="delete"), slot("b"), cordon("b")]) == [
        "['a', 'b'] at once"
    ]


def test_work_without_a_slot_is_seen_unless_somebody_else_took_the_lease_away():
    eviction = write("create", {}, resource="pods", subresource="eviction", name="db-0")
    assert violations([cordon("a"), eviction]) == ["a was cordoned without a slot", "db-0 was evicted without a slot"]
    assert violations([slot("a"), slot("a", verb="delete", user="lab-observer"), cordon("a"), eviction]) == []


def test_a_pod_may_end_by_eviction_or_by_the_plans_word():
    def ended(events=(), level="drain", notes=()):
        plan = {"hosts": {"w1": {"node": "w1", "level": level, "actions": [], "notes": notes}}}
        return ended_without_eviction({"w1 pod a/db": ["uid", "1"]}, {"w1 pod a/db": ["uid", "2"]}, events, [plan])

    eviction = write("create", {}, resource="pods", subresource="eviction", namespace="a", name="db")
    assert ended() == ended(notes=["replacements start first for a/web"]) == ["w1 pod a/db"]
    assert ended([eviction]) == ended(level="reboot") == ended(notes=["a/db restarts"]) == []


def test_a_member_that_is_stopped_while_another_is_down_is_seen():
    def changes(seconds):
        return [Change(0, "cp1", False), Change(seconds, "cp2", False)]

    assert lost_by_a_run(changes(9), {"cp1"}) == ["etcd on cp2 was stopped when that on cp1 had been down for 9.0s"]
    assert lost_by_a_run(changes(1), ()) != []
    assert lost_by_a_run(changes(1), {"cp1"}) == lost_by_a_run(changes(9), {"cp2"}) == []
    assert lost_by_a_run([Change(0, "cp1", False), Change(1, "cp1", True), Change(2, "cp2", False)], ()) == []
