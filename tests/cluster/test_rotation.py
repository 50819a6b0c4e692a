"""All five are rotated with one control plane, by the manual's commands. The tests run in order, on one cluster."""

from itertools import pairwise

import pytest

from tests import manual
from tests.cluster import rotation
from tests.cluster.outside import assert_converged, own_lab, refused, status, watching
from tests.cluster.rotation import ALL, EVERY_CREDENTIAL


@pytest.fixture(scope="module")
def lab():
    yield from own_lab(workers=1)


@pytest.fixture(scope="module")
def workload(lab):
    budgeted = rotation.prepare(lab)
    variable = {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "legacy", "key": "token"}}}
    lab.workload("reader", replicas=1, container={"env": [variable]})
    return budgeted


@pytest.fixture(scope="module")
def taken(lab, workload):
    return rotation.Credentials(lab)


def test_nothing_is_touched_without_a_yes(lab, workload):
    output = refused(lab, "rotate", slotwise_rotate=ALL)

    assert "Not confirmed" in output
    for said in (
        "locked out by the drop: every kubeconfig",
        "default/legacy",
        "default/caller",
        "API outage",
        "is dropped",
    ):
        assert said in output


def test_both_work_at_the_stop_and_only_the_new_at_the_end(lab, workload, taken):
    plan, kubeconfig = lab.directory / "rotation.json", lab.directory / "admin.conf"
    look, begin, drop = manual.steps("docs/rotation.md")
    variables = {"skip_confirmation": True, "slotwise_backup_file": lab.directory / "before.tar"}
    with watching(lab) as effects:
        assert "locked out by the drop" in manual.run_as_printed(lab, look).output
        manual.run_as_printed(lab, begin, "--check", vars=variables | {"slotwise_plan_file": plan})
    assert (effects.changes, effects.writes) == ([], [])

    with rotation.calling(lab, kubeconfig) as calls:
        approved = variables | {"slotwise_approved_plan": plan}
        output = manual.run_as_printed(lab, begin, "-v", vars=approved, timeout=1800).output
        assert taken.accepted() == EVERY_CREDENTIAL
        assert "has not ended" in refused(lab, "upgrade")
        assert "has not ended" in " ".join(status(lab)["notes"])
        output += manual.run_as_printed(lab, drop, "-v", vars=variables, timeout=1800).output

    rotation.assert_rotated(lab, taken, output)
    (reader,) = (pod["metadata"] for pod in lab.json("get", "pods")["items"] if "reader-" in pod["metadata"]["name"])
    assert (
        reader["creationTimestamp"] > lab.get(rotation.LEGACY)["metadata"]["annotations"]["slotwise.kube/token-renewed"]
    )
    assert kubeconfig.stat().st_mode & 0o777 == 0o600
    assert (workload.breaches(), len(workload.disruptions())) == ([], 2)
    # A server that is starting answers 403 or 429 for a moment. A client that is locked out gets 401, or no trust.
    assert [call for call in calls.failures if call.startswith(("401", "SSLCertVerificationError", "curl: (60)"))] == []
    is_up = [call.startswith("200") for call in calls.outside]
    assert sum(was and not now for was, now in pairwise(is_up)) == 3
    assert_converged(lab)


def test_a_backup_from_before_restores_and_lets_no_old_credential_in(lab, taken):
    variables = {"slotwise_backup_file": lab.directory / "before.tar", "skip_confirmation": True}

    output = lab.playbook("restore", vars=variables, timeout=1200).output
    lab.settle()

    assert "from before a rotation" in output
    assert taken.accepted() == set()
    assert rotation.encryption_keys(lab)[0]["secret"] == taken.encryption_key
    assert_converged(lab)
