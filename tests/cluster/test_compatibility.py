"""What was written against 0.1.0, and what 0.1.0 has left on a cluster."""

from pathlib import Path

import pytest

from tests.cluster.outside import assert_converged, watching
from tools.lab.inspection import configz
from tools.lab.operations import delete_pods_of

PLAY = Path(__file__).parent / "plays/own_roles.yml"


def test_the_roles_work_in_plays_of_ones_own(lab):
    def play(goal, *arguments, **variables):
        lab.playbook(PLAY, *arguments, vars={"goal": goal, "rolling_slots_kubeconfig": lab.kubeconfig, **variables})

    lab.inventory.add("new1")
    play("scale")
    with watching(lab, "new1") as effects:
        play("upgrade", kubelet_max_pods=50)
    assert (configz(lab, "new1")["maxPods"], effects.cordons) == (50, [("new1", True), ("new1", False)])
    play("remove")
    assert "new1" not in lab.nodes()
    delete_pods_of(lab, "new1")


@pytest.mark.long
def test_what_the_first_release_set_is_known_as_ours_and_is_reverted(lab, first_release):
    variables = {"kubelet_max_pods": 120, "kubelet_custom_flags": ["--v=3"], "node_labels": {"tier": "db"}}
    lab.playbook(first_release / "playbooks/upgrade.yml", "--limit=w1", vars=variables, cwd=first_release)
    assert_converged(lab, "--limit=w1", **variables)
    lab.playbook("upgrade")
    assert (configz(lab, "w1")["maxPods"], "tier" in lab.nodes()["w1"]["metadata"]["labels"]) == (110, False)
    assert_converged(lab)
