"""A patch release on ten workers. The tests run in order, on one cluster."""

import pytest

from tests.cluster.outside import assert_converged, own_lab, watching
from tools.lab import releases, wait_for

pytestmark = pytest.mark.long
WORKERS = [f"w{number}" for number in range(1, 11)]
VARIABLES = {"kube_version": releases.NEW, "download_localhost": True, "rolling_slots_lease_seconds": 10}


@pytest.fixture(scope="module")
def lab():
    for running in own_lab(workers=len(WORKERS), version=releases.NEW_FIRST):
        running.inventory.group_vars("all", download_cache_dir=str(running.directory / "downloads"), **VARIABLES)
        yield running


def test_a_patch_release_restarts_without_a_drain(lab):
    with watching(lab) as effects:
        lab.playbook("upgrade", "--limit", "cp1")
    assert (lab.versions()["cp1"], effects.cordons) == (releases.NEW, [])
    assert "cp1 kube-apiserver" in effects.restarted
    assert "cp1 etcd" not in effects.restarted


def test_after_a_kill_the_rerun_drains_only_the_rest_and_a_third_run_none(lab):
    def finished():
        return {host for host, version in lab.versions().items() if version == releases.NEW} - {"cp1", *lab.cordoned()}

    drain = {"slotwise_version_change": "drain", "rolling_slots_window": 2}
    run = lab.start_playbook("upgrade", vars=drain)
    wait_for("four workers", lambda: len(finished()) >= 4, timeout=600)
    run.kill()
    done, cordoned = finished(), lab.cordoned()
    assert len(done) < len(WORKERS)

    with watching(lab) as effects:
        lab.playbook("upgrade", vars=drain)
    assert sorted(effects.cordoned) == sorted(set(WORKERS) - done - cordoned)
    assert effects.hosts.isdisjoint(done)
    assert finished() == set(WORKERS)
    assert (lab.directory / "mirror.log").read_text().count("/kubelet ") == 1

    with watching(lab) as effects:
        lab.playbook("upgrade", vars=drain)
    assert (effects.changes, effects.writes) == ([], [])
    assert_converged(lab)
