"""What a release has left on a cluster."""

import pytest

from tests.cluster.outside import assert_converged
from tools.lab.inspection import configz


@pytest.mark.long
def test_what_the_first_release_set_is_known_as_ours_and_is_reverted(lab, first_release):
    variables = {"kubelet_max_pods": 120, "kubelet_custom_flags": ["--v=3"], "node_labels": {"tier": "db"}}
    lab.playbook(first_release / "playbooks/upgrade.yml", "--limit=w1", vars=variables, cwd=first_release)
    assert_converged(lab, "--limit=w1", **variables)
    lab.playbook("upgrade")
    assert (configz(lab, "w1")["maxPods"], "tier" in lab.nodes()["w1"]["metadata"]["labels"]) == (110, False)
    assert_converged(lab)
