"""Replacements that start first."""

import json
from contextlib import contextmanager

import pytest
import yaml

from tests.cluster.outside import assert_converged, refusals, refused, user_in
from tools.lab import audit, wait_for
from tools.lab.inspection import leftovers
from tools.lab.shell import write

SURGE = {"slotwise_drain_surge": True, "slotwise_force_level": "drain"}


@contextmanager
def lone_replica(lab, **options):
    """On w1, under a PodDisruptionBudget that allows nothing."""
    lab.kubectl("cordon", "w2", "w3")
    workload = lab.workload("lone", replicas=1, max_unavailable=0, **options)
    lab.kubectl("uncordon", "w2", "w3")
    try:
        yield workload
    finally:
        workload.delete()


def deployment(lab):
    return lab.get("/apis/apps/v1/namespaces/default/deployments/lone")


def placed(workload):
    pods = (pod for pod in workload.pods() if "deletionTimestamp" not in pod["metadata"])
    return [(pod["spec"].get("nodeName"), bool(pod["metadata"].get("ownerReferences"))) for pod in pods]


def test_a_lone_replica_moves_with_no_moment_unready_and_its_deployment_is_not_written_to(lab, tmp_path):
    limited = {"rolling_slots_kubeconfig": user_in(lab, "slotwise:lifecycle --org=slotwise:surge", tmp_path)}
    with lone_replica(lab, start_seconds=3) as workload:
        assert "It cannot be drained" in refused(lab, "plan", "--limit=w1", slotwise_force_level="drain")
        since = audit.now()
        output = lab.playbook("upgrade", "--limit=w1", vars=SURGE | limited).output
        assert "replacements start first for default/lone-" in output and "It cannot be drained" not in output
        assert "Starting replacements ahead" in output and "gone for good" not in output
        assert [each.ready_left for each in workload.disruptions(since)] == [1]
        assert placed(workload) in ([("w2", True)], [("w3", True)])
        assert deployment(lab)["metadata"]["generation"] == 1
    assert refusals(lab) == []
    assert_converged(lab)


@pytest.mark.long
def test_what_cannot_surge_is_declined_by_name(lab):
    def says():
        return lab.playbook("plan", "--limit=w1", vars=SURGE, check=False).output

    with lone_replica(lab):
        lab.kubectl("create", "quota", "few", "--hard=pods=1")
        wait_for("the quota", lambda: lab.get("/api/v1/namespaces/default/resourcequotas/few")["status"].get("used"))
        assert "no surge for the Deployment default/lone: the ResourceQuota few has no more pods" in says()
        lab.kubectl("delete", "quota", "few")
        recreate = {"spec": {"strategy": {"type": "Recreate", "rollingUpdate": None}}}
        lab.kubectl("patch", "deployment/lone", "--patch", json.dumps(recreate))
        assert "it has the strategy Recreate" in (said := says()) and "It cannot be drained" in said
    with lone_replica(lab, nodes=["w1"]) as workload:
        assert "there is no room for one more pod" in (said := says()) and "It cannot be drained" in said
        play = {"hosts": "w1", "gather_facts": False, "tasks": [{"slotwise.kube.drain": None}]}
        book = write(lab.directory / "drain.yml", yaml.safe_dump([play]))
        run = lab.playbook(book, vars=SURGE | {"rolling_slots_kubeconfig": lab.kubeconfig}, check=False)
        assert run.returncode == 2 and "there is no room for one more pod (0/" in run.output
        wait_for("the extra pod to go", lambda: placed(workload) == [("w1", True)])
    assert (leftovers(lab), lab.cordoned()) == ([], set())


@pytest.mark.long
def test_after_kill_9_the_next_run_gives_the_pod_back_even_with_nothing_to_do(lab):
    with lone_replica(lab, start_seconds=20) as workload, lab.without_api():
        run = lab.start_playbook("upgrade", "--limit=w1", vars=SURGE | {"rolling_slots_lease_seconds": 4})
        wait_for("the replacement", lambda: len(placed(workload)) == 2)
        run.kill()
        assert ("w1", False) in placed(workload)
        lab.playbook("upgrade")
        wait_for("the extra pod to go", lambda: placed(workload) == [("w1", True)])
    assert_converged(lab)
