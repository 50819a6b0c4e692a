"""A renewal and a restore on three control planes: killed at each step, beside another run, and with hosts gone."""

import pytest

from tests.cluster import bad_day
from tests.cluster.bad_day import assert_healed, assert_restored, expire_and_restart, heal, kill_at, planes, restore
from tests.cluster.outside import own_lab, watching
from tools.lab import disasters, wait_for
from tools.lab.operations import remove

pytestmark = pytest.mark.long
RENEWAL = ("Take the lock", "Run repair", "Run restarted", "Run verify", "Reach the API", "Release the")
RESTORE = ("Take the lock", "Upload", "Run check", "Run drained", "Run apply", "Run restarted", "Run verify")
RESTORE += ("Remove the Leases", "Run finish")


@pytest.fixture(scope="module")
def lab():
    yield from own_lab(control_planes=3, workers=1)


@pytest.fixture(scope="module")
def backup(lab):
    return bad_day.encrypted_backup(lab)


@pytest.mark.parametrize("task", RENEWAL)
def test_a_renewal_that_is_killed_ends_the_same(lab, task):
    before = expire_and_restart(lab)
    kill_at(lab, "upgrade", task)
    heal(lab)
    assert_healed(lab, before)


def test_of_two_renewals_at_once_one_waits(lab):
    before = expire_and_restart(lab)
    with lab.without_api():
        runs = [lab.start_playbook("upgrade") for _operator in range(2)]
    assert sum("Waiting until it has ended" in run.wait().output for run in runs) == 1
    assert sum(run.output.count("Run restarted] ") for run in runs) == 1
    assert_healed(lab, before)


def test_while_the_api_answers_the_renewal_of_one_control_plane_takes_a_lease(lab):
    before = bad_day.uids(lab)
    disasters.expire(lab, ["cp3"])
    disasters.power_cycle(lab, ["cp3"])
    assert "cp3 takes a slot" in heal(lab).output
    assert_healed(lab, before)


@pytest.mark.parametrize("task", RESTORE)
def test_a_restore_that_is_killed_ends_the_same_and_loses_no_data(lab, backup, task):
    before, mark = bad_day.uids(lab), f"before-{RESTORE.index(task)}"
    lab.kubectl("create", "configmap", mark)
    kill_at(lab, "restore", task, slotwise_backup_file=backup, skip_confirmation=True)
    if task == "Run apply":
        assert "Run that restore again" in heal(lab, check=False).output
    restore(lab, backup)
    assert_restored(lab, before)
    assert mark not in lab.kubectl("get", "configmaps")
    assert all(lab.ssh(host, f"grep -rl {mark} /var/lib/etcd/member.*") for host in planes(lab))


def test_hosts_that_are_gone_are_left_out_only_by_name_and_only_if_they_are_silent(lab, backup):
    limit = "--limit=all,!cp2,!cp3"
    with watching(lab) as effects:
        assert "cp2 is left out, and still answers" in restore(lab, backup, limit, check=False).output
    assert effects.changes == []
    for host in ("cp2", "cp3"):
        lab.stop(host)
    assert "-e slotwise_destroyed_hosts=cp2,cp3" in restore(lab, backup, check=False).output
    restore(lab, backup, limit, slotwise_destroyed_hosts="cp2,cp3")
    wait_for("the Secret", lambda: lab.get("/api/v1/namespaces/default/secrets/precious"))
    for host in ("cp2", "cp3"):
        with lab.without_api():
            remove(lab, host, allow_ungraceful_removal=True)
        lab.inventory.remove(host)
    assert lab.nodes().keys() == {"cp1", "w1"}
