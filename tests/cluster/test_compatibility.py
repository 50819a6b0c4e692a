"""What a release has left on a cluster."""

import pytest

from tests.cluster import bad_day
from tests.cluster.outside import assert_converged, own_lab, user_in
from tools.lab import wait_for
from tools.lab.inspection import configz
from tools.lab.shell import CHECKOUT


@pytest.fixture(scope="module")
def lab_to_restore():
    yield from own_lab(workers=1)


@pytest.mark.long
def test_what_the_first_release_set_is_known_as_ours_and_is_reverted(lab, first_release):
    variables = {"kubelet_max_pods": 120, "kubelet_custom_flags": ["--v=3"], "node_labels": {"tier": "db"}}
    lab.playbook(first_release / "playbooks/upgrade.yml", "--limit=w1", vars=variables, cwd=first_release)
    assert_converged(lab, "--limit=w1", **variables)
    lab.playbook("upgrade")
    assert (configz(lab, "w1")["maxPods"], "tier" in lab.nodes()["w1"]["metadata"]["labels"]) == (110, False)
    assert_converged(lab)


@pytest.mark.long
def test_under_the_last_releases_roles_a_run_that_would_drain_is_refused_by_its_plan(lab, last_release, tmp_path):
    kubeconfig = user_in(lab, "slotwise:lifecycle", tmp_path)
    lab.kubectl("apply", f"--filename={last_release / 'rbac'}")
    try:
        before = lab.snapshot()
        variables = {"rolling_slots_kubeconfig": kubeconfig, "slotwise_force_level": "drain"}
        run = lab.playbook("upgrade", "--limit=w1", vars=variables, check=False)
        assert run.returncode != 0
        assert "may not list namespaces, list endpointslices" in run.output
        assert before.changes(lab.snapshot()) == []
    finally:
        lab.kubectl("apply", f"--filename={CHECKOUT / 'rbac'}")


@pytest.mark.long
def test_the_last_releases_backup_is_restored_after_its_own_restore_was_killed(lab_to_restore, last_release):
    lab = lab_to_restore
    before = bad_day.uids(lab)
    file = lab.directory / "backup.tar"
    variables = {"slotwise_backup_file": file, "skip_confirmation": True}
    lab.kubectl("create", "secret", "generic", "precious", "--from-literal=word=swordfish")
    lab.playbook(last_release / "playbooks/backup.yml", vars=variables, cwd=last_release)
    lab.kubectl("delete", "secret", "precious")

    def has_stopped():
        return '"stopped": true' in lab.ssh("cp1", "cat /run/slotwise-recovery.json 2>/dev/null || true")

    killed = lab.start_playbook(last_release / "playbooks/restore.yml", vars=variables, cwd=last_release)
    wait_for("the restore to stop cp1", lambda: killed.returncode is not None or has_stopped(), 300)
    assert killed.returncode is None, killed.output
    killed.kill()
    killed.wait(check=False)

    bad_day.restore(lab, file)
    bad_day.assert_restored(lab, before)
