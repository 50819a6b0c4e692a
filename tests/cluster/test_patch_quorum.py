"""Updates that reboot the control planes, and a host that runs only etcd."""

from itertools import accumulate

import pytest

from tests.cluster.outside import assert_converged, own_lab, status, watching
from tools.chaos import quorum
from tools.lab import archives, updates
from tools.lab.updates import LIBRARY

pytestmark = pytest.mark.long

HOSTS = ("cp1", "cp2", "cp3", "new1")


@pytest.fixture(scope="module")
def lab():
    yield from own_lab(flavour="kubespray", control_planes=3, workers=0, spares=1, balancer=True)


def test_they_reboot_one_at_a_time_and_etcd_keeps_its_quorum(lab):
    archives.publish(lab)
    lab.inventory.add("new1", "etcd", ip=lab.address("new1"), github_url=archives.GITHUB)
    lab.playbook("scale")
    updates.publish(lab, LIBRARY, "1")
    for host in HOSTS:
        updates.subscribe(lab, host, LIBRARY)
    updates.publish(lab, LIBRARY, "2")
    boots = {host: lab.boot_id(host) for host in HOSTS}

    with watching(lab) as effects, quorum.Members(lab) as members:
        output = lab.playbook("patch", vars={"rolling_slots_window": 4, "rolling_slots_canary_soak": "5s"}).output

    assert [host for host in HOSTS if lab.boot_id(host) == boots[host]] == []
    assert [updates.installed(lab, host) for host in HOSTS] == [{LIBRARY: "2"}] * 4
    assert max(accumulate(1 if taken else -1 for _host, taken in effects.slots)) == 1
    assert members.changes and quorum.lost_by_a_run(members.changes, set()) == []
    assert output.count("soaks for 5s") == 1
    (of_etcd,) = (host for host in status(lab)["nodes"] if host["name"] == "new1")
    assert of_etcd["kernel"] and of_etcd["certificate"] and of_etcd["reboot"] == ""
    assert_converged(lab, slotwise_os_updates="security")
