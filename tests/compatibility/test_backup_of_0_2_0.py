"""A backup that 0.2.0 wrote opens whole.

A backup holds keys and a snapshot, so none is committed. 0.2.0's own code writes one here, from a real etcd and the
description of a host that its playbook gave on the lab.
"""

import sys
import tarfile
from dataclasses import asdict

import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils._common import SlotwiseError
from ansible_collections.slotwise.kube.plugins.plugin_utils._run.recovery import (
    backup_destination,
    backup_file,
    snapshot_contents,
)
from tests.compatibility.samples import sample, text
from tools.lab.shell import run

# It runs in a process of its own, as both releases have the same package name.
WRITE = """
import json, sys
from pathlib import Path

release, etcd_url, directory = sys.argv[1:]
sys.path.insert(0, f"{release}/playbooks/collections")
from ansible_collections.slotwise.kube.plugins.module_utils._node import paths
from ansible_collections.slotwise.kube.plugins.module_utils._node.system import etcd
from ansible_collections.slotwise.kube.plugins.plugin_utils._run.recovery import backup_file

assert backup_file.__file__.startswith(release)
paths.SNAPSHOTS = directory
etcd.Gateway.of_host = lambda: etcd.Gateway([etcd_url], None, None, None)
snapshot = Path(directory, "etcd.db")
etcd.save_snapshot(str(snapshot))
contents = json.load(sys.stdin)
del contents["version"]
backup_file.write(Path(directory, "backup.tar"), snapshot.stat().st_size, [snapshot.read_bytes()], contents)
"""


@pytest.fixture(scope="module")
def file(api, last_release, tmp_path_factory):
    directory = tmp_path_factory.mktemp("backup")
    run(sys.executable, "-I", "-c", WRITE, last_release, api.etcd_url, directory, stdin=text("0.2.0/backup"))
    return directory / "backup.tar"


def test_every_host_and_file_is_read_with_the_snapshot(file):
    written = sample("0.2.0/backup")
    found = backup_file.read(file, str(file))
    for key in ("created", "ca", "etcd_ca", "etcd"):
        assert getattr(found, key) == written[key]
    assert list(found.hosts) == ["cp1"]
    assert written["hosts"]["cp1"].items() <= asdict(found.hosts["cp1"]).items()
    assert b"".join(backup_file.pieces_of(found)) == file.with_name("etcd.db").read_bytes()


def test_what_it_did_not_record_is_read_from_its_snapshot_or_counts_as_unknown(file, client):
    found = backup_file.read(file, str(file))
    assert (found.quorum, found.alarms, found.missing) == (None, [], {})
    assert backup_file.data_of(found).uid == client.get("/api/v1/namespaces/kube-system")["metadata"]["uid"]
    contents = snapshot_contents.read(found)
    assert not contents.damage
    assert len(contents.members) == 1


def test_only_a_backup_of_the_same_cluster_may_replace_it(file):
    assert backup_destination.choose(str(file), sample("0.2.0/backup")["ca"], replaces=True) == file
    with pytest.raises(SlotwiseError, match="is no backup of this cluster"):
        backup_destination.choose(str(file), ["sha256:other"], replaces=True)


def test_a_damaged_copy_is_refused(file, tmp_path):
    with tarfile.open(file) as archive:
        offset = archive.getmember("etcd.db").offset_data
    content = bytearray(file.read_bytes())
    content[offset + 100] ^= 1
    copy = tmp_path / "copy.tar"
    copy.write_bytes(content)
    with pytest.raises(SlotwiseError, match="does not match its checksums"):
        backup_file.read(copy, str(copy))
