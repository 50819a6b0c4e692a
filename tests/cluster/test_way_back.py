"""Backups, what a restore refuses, and the ways back from a patch and from a minor release."""

import hashlib
import os
import subprocess
import tarfile

import pytest

from tests import manual
from tests.cluster import bad_day
from tests.cluster.bad_day import assert_healed, heal, kill_at, restore
from tests.cluster.outside import assert_converged, failed, node_code, notes, own_lab, refused, watching
from tools.lab import disasters, pki, releases, wait_for
from tools.lab.inspection import leftovers
from tools.lab.operations import PKI, remove
from tools.lab.playbook import environment
from tools.lab.shell import CHECKOUT, run, write

pytestmark = pytest.mark.long
YES = {"skip_confirmation": True}
FILL = """
import base64, os
from _node.system.etcd_gateway import Gateway
for number in range({mebibytes}):
    pair = {{"key": b"/ballast/%d" % number, "value": os.urandom(1 << 20)}}
    Gateway.of_host().ask("/v3/kv/put", {{name: base64.b64encode(each).decode() for name, each in pair.items()}})
"""


@pytest.fixture(scope="module")
def lab():
    yield from own_lab(workers=2)


def test_a_backup_disrupts_nothing_survives_a_kill_and_replaces_only_a_backup(lab, tmp_path):
    file = {"slotwise_backup_file": tmp_path / "backup.tar"}
    with watching(lab) as effects:
        assert "PRIVATE KEY" not in lab.playbook("backup", "-vvv", "--limit=w1", vars=file).output
    assert (effects.changes, effects.writes) == ([], [])
    kill_at(lab, "backup", "Write the backup", **file)
    lab.playbook("backup", vars=file)
    assert [path.name for path in tmp_path.iterdir()] == ["backup.tar"]
    subprocess.run("tar -xf backup.tar && sha256sum -c SHA256SUMS", shell=True, cwd=tmp_path, check=True)
    assert "is no backup of this cluster" in failed(lab, "backup", slotwise_backup_file=tmp_path / "etcd.db")[0]


def test_a_restore_refuses_before_anything_stops(lab, tmp_path):
    good = tmp_path / "good.tar"
    lab.playbook("backup", vars={"slotwise_backup_file": good})
    assert "Not confirmed" in refused(lab, "restore", slotwise_backup_file=good)
    with watching(lab) as effects:
        assert "gets the snapshot" in restore(lab, good, "--check").output
    assert effects.changes == []
    (tmp_path / "short.tar").write_bytes(good.read_bytes()[:-20480])
    assert "corrupt or truncated" in refused(lab, "restore", slotwise_backup_file=tmp_path / "short.tar", **YES)

    lab.ssh("cp1", f"cp -p {PKI}/ca.crt /root/")
    lab.put("cp1", f"{PKI}/ca.crt", pki.issue("kubernetes").certificate_pem)
    try:
        assert "The backup is of another cluster" in restore(lab, good, check=False).output
    finally:
        lab.ssh("cp1", f"cp -p /root/ca.crt {PKI}/")
    wait_for("the API", lab.nodes, 120)

    # Its checksum is right, and its pages are not.
    with tarfile.open(good) as archive:
        head = archive.extractfile("etcd.db").read(8192) + bytes(1 << 20)
    (tmp_path / "bad.db").write_bytes(head + hashlib.sha256(head).digest())
    output, effects = failed(lab, "restore", slotwise_backup_file=tmp_path / "bad.db", **YES)
    assert "origin is unchecked" in output and "cannot restore the snapshot, and nothing was stopped" in output
    assert (effects.restarted, effects.writes) == ([], [])
    assert_converged(lab)


def test_a_workers_expired_kubelet_gets_a_certificate_in_a_slot_with_no_drain(lab):
    before = bad_day.uids(lab)
    disasters.expire(lab, ["w1", "w2"])
    disasters.power_cycle(lab, ["w1"])
    lab.open_window()
    lab.by_hand("w1")
    with watching(lab) as effects:
        lab.playbook("upgrade")
    assert (effects.cordoned, {name for name, _taken in effects.slots} - {"controls"}) == ([], {"w1", "w2"})
    assert_healed(lab, before)


def test_an_external_ca_and_a_wrong_clock_are_named(lab, tmp_path):
    before = bad_day.uids(lab)
    disasters.expire(lab, ["cp1"])
    lab.ssh("cp1", f"mv {PKI}/ca.key /root/")
    assert "the CA's key is not here (an external CA)" in heal(lab, check=False).output
    lab.ssh("cp1", f"mv /root/ca.key {PKI}/")
    write(
        tmp_path / "sitecustomize.py", "import time, time_machine\ntime_machine.travel(time.time() - 864000).start()\n"
    )
    output = heal(lab, check=False, env={"PYTHONPATH": str(tmp_path)}).output
    assert "The clock of cp1 is 10 days ahead of the controller's, so no certificate is renewed" in output
    approved = tmp_path / "plan.json"
    lab.playbook("plan", vars={"slotwise_plan_file": approved})
    heal(lab, vars={"slotwise_approved_plan": approved})
    assert_healed(lab, before)


def test_a_backup_from_before_an_upgrade_is_the_way_back_from_it(lab, tmp_path):
    file, new = tmp_path / "before.tar", {"kube_version": releases.NEW}
    first = {"slotwise_backup_file": file, "slotwise_backup_before_upgrade": True}
    lab.playbook("upgrade", "--limit=cp1", vars=new | first)
    taken = file.read_bytes()
    lab.playbook("upgrade", "--limit=w1", vars=new | first)
    assert file.read_bytes() == taken and len(list(tmp_path.iterdir())) == 2
    assert "The way back is the playbook restore" in refused(lab, "plan", kube_version=releases.OLD)

    output = restore(lab, file).output
    assert f"the control plane: running {releases.NEW}, wanted {releases.OLD}" in output
    assert f"its {releases.NEW} kubelet will be newer than the API server: replace it" in output
    assert lab.get("/version")["gitVersion"] == f"v{releases.OLD}"
    assert lab.versions() == {"cp1": releases.OLD, "w1": releases.NEW, "w2": releases.OLD}
    assert "remove_node and then scale" in notes(lab.plan(), "w1")
    remove(lab, "w1")
    lab.playbook("scale")
    assert set(lab.versions().values()) == {releases.OLD}
    assert_converged(lab, kube_version=releases.OLD)


def test_a_snapshot_from_the_middle_of_a_run_leaves_no_slot_taken(lab):
    new, before = {"kube_version": releases.NEW}, bad_day.uids(lab)
    lab.playbook("upgrade", "--limit=cp1", vars=new)
    snapshot = lab.ssh("cp1", "ls /var/lib/slotwise/snapshots/etcd-*.db").split()[-1]
    assert lab.ssh("cp1", f"grep -c slotwise-cp1 {snapshot}")
    restore(lab, snapshot)
    assert leftovers(lab) == []
    assert "Watching for" not in heal(lab, vars=new).output
    assert_healed(lab, before, **new)


def test_a_patch_release_is_taken_back_workers_first(lab):
    back = {"kube_version": releases.NEW_FIRST}
    assert "set slotwise_allow_patch_downgrade=true" in refused(lab, "upgrade", **back)
    back["slotwise_allow_patch_downgrade"] = True
    assert "The kubelet on w1, w2 would be newer" in refused(lab, "upgrade", "--limit=cp1", **back)
    with watching(lab) as effects:
        manual.run(lab, "patch release is bad")
    changes = [event["objectRef"].get("name") for event in effects.writes if event["verb"] in ("create", "patch")]
    order = [
        name for name in dict.fromkeys(changes) if name in ("slotwise-w1", "slotwise-w2", "kube-proxy", "slotwise-cp1")
    ]
    assert order[2:] == ["kube-proxy", "slotwise-cp1"] and effects.cordoned == []
    assert set(lab.versions().values()) == {releases.NEW_FIRST}
    assert lab.get("/version")["gitVersion"] == f"v{releases.NEW_FIRST}"
    assert_converged(lab, **back)


def test_a_large_database_takes_the_controller_no_more_memory(lab, tmp_path):
    """`SLOTWISE_ETCD_MIB=1900` makes it as large as etcd's quota allows."""
    mebibytes = int(os.environ.get("SLOTWISE_ETCD_MIB", "150"))
    measure = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True)\n"
    measure += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10)"

    def peak():
        backup = (
            "ansible-playbook",
            "playbooks/backup.yml",
            "-i",
            lab.inventory,
            f"-eslotwise_backup_file={tmp_path}/b",
        )
        return int(run(*lab.inside("python3", "-c", measure, *backup), cwd=CHECKOUT, env=environment()).split()[-1])

    small = peak()
    node_code(lab, "cp1", FILL.format(mebibytes=mebibytes))
    large = peak()
    print(f"The largest process took {small} MiB, and {large} with {mebibytes} MiB more in etcd.")
    assert (tmp_path / "b").stat().st_size > mebibytes << 20 and large < small + 20
