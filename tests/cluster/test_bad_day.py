"""Expired certificates and a lost etcd, on each layout."""

import pytest

from tests import manual
from tests.cluster import bad_day
from tests.cluster.bad_day import assert_healed, assert_restored, expire_and_restart, planes, restore
from tests.cluster.outside import own_lab
from tools.lab import archives, disasters

pytestmark = pytest.mark.long
SHAPES = {
    "one": {"workers": 1},
    "three": {"control_planes": 3, "workers": 1},
    "kubespray": {"control_planes": 3, "workers": 1, "flavour": "kubespray", "calico_etcd": True},
}


@pytest.fixture(scope="module", params=SHAPES)
def lab(request):
    yield from own_lab(**SHAPES[request.param])


@pytest.fixture(scope="module")
def backup(lab):
    return bad_day.encrypted_backup(lab)


def test_expired_certificates_heal_with_one_command(lab):
    before = expire_and_restart(lab)
    plan = lab.plan()
    said = {host: " ".join(action["reason"] for action in entry["actions"]) for host, entry in plan.items()}
    assert all("the kubelet's certificate expired 2 days ago" in each for each in said.values())
    assert all(f"{name} expired" in said[host] for host in planes(lab) for name in ("apiserver", "scheduler.conf"))
    assert all("etcd" in said[host] for host in planes(lab))
    with lab.without_api():
        output = manual.run(lab, "certificate has expired", "-vvv").output
    assert "PRIVATE KEY" not in output
    assert_healed(lab, before)


def test_a_restore_after_the_loss_of_quorum_and_of_every_member(lab, backup):
    before = bad_day.uids(lab)
    for lost in {tuple(planes(lab)[-2:]), tuple(planes(lab))}:
        disasters.lose_etcd_data(lab, lost)
        assert "the backup is " in manual.run(lab, "lost its data", vars={"skip_confirmation": True}).output
        assert_restored(lab, before)


def test_a_restore_onto_a_control_plane_that_was_reinstalled(lab, backup):
    before = bad_day.uids(lab)
    archives.publish(lab)
    disasters.reimage(lab, "cp1")
    output = restore(lab, backup, "-vvv", github_url=archives.GITHUB).output
    assert "PRIVATE KEY" not in output and "it was reinstalled" in output
    assert_restored(lab, before)
