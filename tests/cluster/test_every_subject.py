"""What every subject promises. The cases run in order, on one cluster, and each leaves its good change in place."""

import json
from contextlib import nullcontext

import pytest

from tests.cluster.outside import assert_converged, failed, own_lab, restarted_by_us, whole_plan
from tests.cluster.subject_cases import CASES
from tools.lab import audit


@pytest.fixture(scope="module")
def lab():
    yield from own_lab(flavour="kubespray", control_planes=2, workers=2, coredns=True, calico_etcd=True)


@pytest.fixture(scope="module")
def kept():
    """By host, the variables of the good changes so far."""
    return {}


def set_variables(lab, kept, hosts, variables):
    for host in hosts:
        lab.inventory.host_vars(host, **kept.get(host, {}) | variables)


def reached(lab, effects, since):
    """The hosts on which a transaction began or a service restarted, or whose labels the run tried to change."""
    began = {change.split()[0] for change in effects.of("file") if "/var/lib/slotwise/previous" in change}
    restarted = {process.split()[0] for process in restarted_by_us(lab, effects)}
    labelled = {event["objectRef"]["name"] for event in lab.audit(since) if sets_labels(event)}
    return began | restarted | labelled


def sets_labels(event):
    if not audit.is_foreign(event) or (event["verb"], audit.resource(event)) != ("patch", "nodes"):
        return False
    labels = event.get("requestObject", {}).get("metadata", {}).get("labels") or {}
    return any(not key.startswith("slotwise.kube/") for key in labels)


def kinds(plan):
    parts = {**plan["hosts"], "cluster": plan["cluster"]}
    return {name: {action["kind"] for action in entry["actions"]} for name, entry in parts.items()}


def as_parameter(case):
    return pytest.param(case, id="+".join(case.subjects), marks=[pytest.mark.long] if case.is_long else [])


@pytest.mark.parametrize("case", [as_parameter(case) for case in CASES])
def test_a_bad_change_goes_no_further_than_its_first_host_and_a_good_one_works(lab, kept, case):
    good = case.good | (case.prepare(lab) or {})
    plan_file = lab.directory / "bad-plan.json"
    set_variables(lab, kept, case.hosts, case.bad)
    with case.fault(lab) if case.fault else nullcontext():
        before = {host: case.state(lab, host) for host in case.hosts}
        since = audit.now()
        output, effects = failed(lab, "upgrade", slotwise_plan_file=plan_file, rolling_slots_window=4)
        assert case.says in output, output
        (first,) = case.reached(lab, since) if case.reached else reached(lab, effects, since)
        expected = kinds(json.loads(plan_file.read_text()))
        undone = case.hosts
        if case.leaves:
            expected[first] = case.leaves
            undone = [host for host in case.hosts if host != first]
        assert {host: case.state(lab, host) for host in undone} == {host: before[host] for host in undone}
        assert kinds(whole_plan(lab)) == expected, output

    set_variables(lab, kept, case.hosts, good)
    kept.update({host: kept.get(host, {}) | good for host in case.hosts})
    lab.playbook("upgrade", vars={"rolling_slots_window": 4})
    assert [host for host in case.hosts if case.state(lab, host) == before[host]] == []
    assert_converged(lab)


def test_a_backup_of_what_they_leave_would_restore_with_its_secrets(lab, tmp_path):
    file = {"slotwise_backup_file": tmp_path / "backup.tar"}
    lab.playbook("backup", vars=file)
    assert "Its keys open" in lab.playbook("verify_backup", vars=file).output
