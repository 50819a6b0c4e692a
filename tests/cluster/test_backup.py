"""Backups of three control planes, on a day when etcd or a host is not well."""

import base64
import json
import tarfile
import uuid
from contextlib import contextmanager

import pytest

from tests import manual
from tests.cluster import bad_day
from tests.cluster.outside import node_code, own_lab
from tools.lab import disasters, wait_for
from tools.lab.shell import LabError

pytestmark = pytest.mark.long
PLANES = ("cp1", "cp2", "cp3")
ASK_ETCD = """
from _node.system.etcd_gateway import Gateway
gateway = Gateway.of_host()
print({expression})
"""


@pytest.fixture(scope="module")
def lab():
    yield from own_lab(control_planes=3, workers=0)


@pytest.fixture
def nightly(lab, tmp_path):
    """A good backup, under a fixed name."""
    file = tmp_path / "nightly.tar"
    assert "verified" in back_up(lab, file).output
    return file


def back_up(lab, file, *arguments, check=True):
    return lab.playbook("backup", *arguments, vars={"slotwise_backup_file": file}, check=check)


def member_of(file, name):
    with tarfile.open(file) as archive:
        return archive.extractfile(name).read()


def contents(file):
    return json.loads(member_of(file, "backup.json"))


def assert_kept(lab, file, *words):
    """Returns the worse backup, which was written beside the one that is kept."""
    before = file.read_bytes()
    others = set(file.parent.iterdir())
    run = back_up(lab, file, check=False)
    assert file.read_bytes() == before
    assert run.returncode != 0
    assert "verified" not in run.output
    for expected in (f"{file} was kept", *words):
        assert expected in run.output
    (beside,) = set(file.parent.iterdir()) - others
    assert str(beside) in run.output
    return beside


def has_leader(lab, host):
    expression = "gateway.status(gateway.endpoints[0]).get('leader', '')"
    return bool(node_code(lab, host, ASK_ETCD.format(expression=expression)).strip())


def write_through(lab, host):
    """Returns a word that is in etcd from now on."""
    word = uuid.uuid4().hex
    pair = {"key": base64.b64encode(f"/{word}".encode()).decode()}
    wait_for("a leader", lambda: has_leader(lab, host), 60)
    node_code(lab, host, ASK_ETCD.format(expression=f"gateway.ask('/v3/kv/put', {pair})"))
    return word.encode()


@contextmanager
def cut_off(lab, host, ports):
    """Within this, nothing passes between the host and its peers on those ports."""
    peers = ", ".join(lab.address(name) for name in PLANES if name != host)
    rules = f"""table ip cut {{
        chain from_peers {{
            type filter hook input priority 0
            ip saddr {{ {peers} }} tcp dport {{ {ports} }} drop
            ip saddr {{ {peers} }} tcp sport {{ {ports} }} drop
        }}
        chain to_peers {{
            type filter hook output priority 0
            ip daddr {{ {peers} }} tcp dport {{ {ports} }} drop
            ip daddr {{ {peers} }} tcp sport {{ {ports} }} drop
        }}
    }}
    """
    lab.ssh(host, "nft -f -", stdin=rules)
    try:
        wait_for(f"{host} to lose its leader", lambda: not has_leader(lab, host), 60)
        yield
    finally:
        lab.ssh(host, "nft delete table ip cut")


def await_etcd(lab):
    for host in PLANES:
        wait_for(f"etcd on {host}", lambda host=host: has_leader(lab, host), 180)


def test_a_backup_has_what_a_rebuilt_control_plane_needs_and_keeps_it(lab, tmp_path):
    file = tmp_path / "nightly.tar"
    assert "A backup would go to" in back_up(lab, file, "--check").output
    assert list(tmp_path.iterdir()) == []
    file.touch()
    assert "is no directory that you may write to" in back_up(lab, file / "below.tar", check=False).output

    lab.inventory.group_vars("all", kubeadm_patches_dir="/opt/patches")
    lab.put("cp2", "/opt/patches/etcd.json", "{}")
    lab.ssh("cp2", "head -c 3M /dev/urandom >/etc/kubernetes/bundle")
    try:
        back_up(lab, file)
    finally:
        lab.ssh("cp2", "rm -r /opt/patches /etc/kubernetes/bundle")
        lab.reset_inventory()
    stored = contents(file)
    assert (stored["quorum"], stored["missing"]) == (True, {})
    assert len(base64.b64decode(stored["hosts"]["cp2"]["files"]["/etc/kubernetes/bundle"]["content"])) == 3 << 20
    assert "/opt/patches/etcd.json" in stored["hosts"]["cp2"]["files"]

    lab.ssh("cp2", "mv /etc/kubernetes/pki/sa.pub /root/")
    try:
        beside = assert_kept(lab, file, "lacks /etc/kubernetes/pki/sa.pub of cp2")
    finally:
        lab.ssh("cp2", "mv /root/sa.pub /etc/kubernetes/pki/")
    assert contents(beside)["missing"] == {"cp2": ["/etc/kubernetes/pki/sa.pub"]}


@pytest.mark.parametrize("ports", ["2380", "2379, 2380"])
def test_with_the_first_member_cut_off_a_backup_has_a_write_from_after_the_cut(lab, nightly, ports):
    keep = "from _node.system import etcd_snapshots\nprint(etcd_snapshots.keep_snapshot())"
    with cut_off(lab, "cp1", ports):
        word = write_through(lab, "cp2")
        back_up(lab, nightly)
        if ports == "2380":
            on_the_host = node_code(lab, "cp1", keep).strip()
            assert word in (lab.disk("cp1") / on_the_host.lstrip("/")).read_bytes()
        else:
            with pytest.raises(LabError, match="No etcd member in reach has a quorum"):
                node_code(lab, "cp1", keep)
    assert word in member_of(nightly, "etcd.db")
    assert contents(nightly)["quorum"] is True
    assert contents(nightly)["member"] != "cp1"
    await_etcd(lab)


def test_the_manuals_command_works_with_a_member_cut_off(lab):
    with cut_off(lab, "cp1", "2380"):
        word = write_through(lab, "cp2")
        manual.run(lab, "is cut off")
    (file,) = (lab.directory / "backups").iterdir()
    assert word in member_of(file, "etcd.db")
    await_etcd(lab)


def test_with_no_quorum_the_newest_data_is_written_beside_the_good_backup(lab, nightly):
    with cut_off(lab, "cp1", "2379, 2380"):
        word = write_through(lab, "cp2")
        with cut_off(lab, "cp2", "2379, 2380"):
            wait_for("cp3 to lose its leader", lambda: not has_leader(lab, "cp3"), 60)
            beside = assert_kept(lab, nightly, "etcd had no quorum")
    assert word in member_of(beside, "etcd.db")
    assert contents(beside)["quorum"] is False
    await_etcd(lab)


def test_a_control_plane_that_does_not_answer_keeps_its_files(lab, nightly, tmp_path):
    lab.inventory.host_vars("cp3", ansible_port=1)
    try:
        beside = assert_kept(lab, nightly, "none of the files of cp3")
        assert "It is not whole: it has none of the files of cp3" in back_up(lab, f"{tmp_path}/dated/").output
    finally:
        lab.reset_inventory()
    assert contents(beside)["missing"] == {"cp3": []}


def test_an_etcd_that_came_back_empty_replaces_no_backup_and_one_that_was_restored_does(lab, tmp_path, last_release):
    word = write_through(lab, "cp1")
    nightly = tmp_path / "nightly.tar"
    of_last_release = tmp_path / "last-release.tar"
    back_up(lab, nightly)
    lab.playbook(
        last_release / "playbooks/backup.yml", vars={"slotwise_backup_file": of_last_release}, cwd=last_release
    )
    assert "revision" not in contents(of_last_release)
    before = contents(nightly)
    disasters.lose_etcd_data(lab, PLANES)
    wait_for("an empty etcd on cp1", lambda: has_leader(lab, "cp1"), 180)
    assert_kept(lab, nightly, "revision went back", "seems to have lost its data")
    assert_kept(lab, of_last_release, "revision went back")

    bad_day.restore(lab, nightly)
    back_up(lab, nightly)
    after = contents(nightly)
    assert after["revision"] > before["revision"]
    assert after["cluster_id"] != before["cluster_id"]
    assert word in member_of(nightly, "etcd.db")
    back_up(lab, of_last_release)
    assert contents(of_last_release)["revision"] >= after["revision"]
