"""From 1.32 to 1.34 in one command."""

import pytest

from tests.cluster.outside import (
    assert_converged,
    killed_and_run_again,
    kubeadm_config,
    levels,
    own_lab,
    refused,
    running_flags,
    starts,
    watching,
)
from tools.lab import audit, releases

pytestmark = pytest.mark.long
PATH = {"kube_version": releases.NEW, "slotwise_upgrade_path": [releases.OLD]}


@pytest.fixture(scope="module")
def lab():
    yield from own_lab(workers=2, version=releases.OLDER)


def test_control_planes_make_each_step_and_workers_and_kube_proxy_move_once_also_after_a_kill(lab):
    assert "slotwise_upgrade_path" in refused(lab, "upgrade", kube_version=releases.NEW)
    variables = {**PATH, "kube_kubeadm_apiserver_extra_args": {"event-ttl": "2h"}, "kube_proxy_client_burst": 33}
    lab.inventory.host_vars("w1", kubelet_max_pods=99)
    assert levels(lab.plan(vars=variables)) == dict.fromkeys(("cp1", "w1", "w2"), "drain")
    before = starts(lab, "w1")
    with watching(lab) as effects:
        # Within the first step, so that the second run goes on by itself to the last.
        killed_and_run_again(lab, "upgrade", lab.cordoned, **variables)
    assert set(lab.versions().values()) == {releases.NEW}
    assert (sorted(effects.cordoned), starts(lab, "w1")) == (["cp1", "cp1", "w1", "w2"], before + 1)
    evicted = [
        each for each in map(audit.describe, effects.writes) if each.startswith("create pods/eviction kube-proxy")
    ]
    assert len(evicted) == 4  # The first node's goes twice: for the trial, and for the stored setting.
    assert "--event-ttl=2h" in running_flags(lab, "cp1", "kube-apiserver")
    assert {"name": "event-ttl", "value": "2h"} in kubeadm_config(lab)["apiServer"]["extraArgs"]
    assert_converged(lab, **variables)
