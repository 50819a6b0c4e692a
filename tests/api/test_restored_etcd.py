"""A restore's steps on a node, with the data of a real etcd and its real tools."""

import shlex
import shutil
import subprocess
import time
from contextlib import contextmanager

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node.operations import restore_record
from ansible_collections.slotwise.kube.plugins.module_utils._node.operations.etcd_restore import (
    PrepareEtcdData,
    SwapEtcdData,
)
from ansible_collections.slotwise.kube.plugins.module_utils._node.operations.restore_record import RestoreRecord
from ansible_collections.slotwise.kube.plugins.module_utils._node.operations.restored_etcd import OpenRestoredEtcd
from ansible_collections.slotwise.kube.plugins.module_utils._node.protocol import NodeError
from ansible_collections.slotwise.kube.plugins.plugin_utils._common import SlotwiseError
from ansible_collections.slotwise.kube.plugins.plugin_utils._run.recovery import backup_file, snapshot_contents
from tests.api.test_etcd_upkeep import QUOTA, Etcd
from tools.lab import debian
from tools.lab.shell import write


def snapshot_of(etcd, path):
    command = [*debian.tool("usr/bin/etcdctl"), f"--endpoints={etcd.urls['m1']}", "snapshot", "save", path]
    subprocess.run(command, check=True, capture_output=True)
    return backup_file.read(path, str(path))


@contextmanager
def restored(directory, source, count=1, quota=QUOTA):
    """Yields a new etcd, whose members have started with that snapshot."""
    tool = write(
        directory / "bin/etcdctl", f'#!/bin/sh\nexec {shlex.join(debian.tool("usr/bin/etcdctl"))} "$@"\n', 0o755
    )
    etcd = Etcd(directory, count, quota)
    for name in etcd.peers:
        prepare = PrepareEtcdData(
            snapshot=str(shutil.copy(source.path, directory / "uploaded")),
            name=name,
            peers=etcd.peers,
            token=directory.name,
            revision=10**10,
            data_dir=str(directory / name),
            image="",
            tool_dir=str(tool.parent),
            has_checksum=source.has_checksum,
            spare_room=0,
        )
        prepare.run()
        SwapEtcdData(prepare.data_dir, "member.old").run()
    with etcd:
        yield etcd


def open_for_writes(etcd, *, defragments=True, left_out=None):
    record = RestoreRecord(time.time(), list(etcd.peers), left_out or {})
    OpenRestoredEtcd(record, defragments, 60, etcd.gateway).run()


def test_the_snapshot_of_an_etcd_that_is_full_of_history_gives_one_that_takes_writes(tmp_path):
    with Etcd(tmp_path, 1) as full:
        full.fill("same")
        source = snapshot_of(full, tmp_path / "snapshot.db")
    contents = snapshot_contents.read(source)
    assert (contents.keys, contents.alarms, contents.version) == (1, ["NOSPACE"], "3.5.0")
    assert [member.peer_urls for member in contents.members] == [[full.peers["m1"]]]

    with restored(tmp_path / "new", source, count=3) as etcd:
        with pytest.raises(NodeError, match="database space exceeded"):
            etcd.put("refused")
        open_for_writes(etcd)
        etcd.put("taken")
        assert etcd.state().alarms == []
        assert max(status.size for status in etcd.state().statuses.values()) < QUOTA / 2


def test_the_room_that_objects_take_is_known_beforehand(tmp_path):
    with Etcd(tmp_path, 1, quota=8 * QUOTA) as roomy:
        for number in range(60):
            roomy.put(f"key-{number % 30}")
        source = snapshot_of(roomy, tmp_path / "snapshot.db")
    contents = snapshot_contents.read(source)
    assert (contents.keys, contents.alarms) == (30, [])

    with restored(tmp_path / "new", source, quota=int(contents.live_size * 1.5)) as etcd:
        open_for_writes(etcd)
        (status,) = etcd.state().statuses.values()
        # The last leaf has been written twice.
        assert contents.live_size <= status.size < contents.live_size + (1 << 20)
        etcd.put("taken")


def test_a_copy_of_a_members_database_is_restored_unless_it_is_damaged(tmp_path):
    with Etcd(tmp_path, 1) as old:
        for number in range(3):
            old.put(f"key-{number}")
        old.gateway.ask("/v3/maintenance/defragment", {})
    database = tmp_path / "m1/member/snap/db"
    source = backup_file.read(database, "db")
    assert not source.has_checksum
    assert snapshot_contents.read(source).keys == 3
    with restored(tmp_path / "new", source) as etcd:
        open_for_writes(etcd, defragments=False)
        assert etcd.gateway.ask("/v3/kv/range", {"key": "a2V5LTI=", "count_only": True})["count"] == "1"

    whole = database.read_bytes()
    for damaged in (whole[: 100 * 4096], whole[:8192].ljust(len(whole), b"\0")):
        database.write_bytes(damaged)
        with pytest.raises(SlotwiseError, match="corrupt or truncated: it has no checksum, and"):
            backup_file.read(database, "db")

    start_of_leaf = whole.index(b"key-0") // 4096 * 4096
    database.write_bytes(whole[:start_of_leaf] + bytes(4096) + whole[start_of_leaf + 4096 :])
    assert "is damaged" in snapshot_contents.read(backup_file.read(database, "db")).damage


def test_the_record_of_a_restore_counts_only_in_the_etcd_that_the_restore_made(tmp_path):
    with Etcd(tmp_path, 1) as old:
        old.put("key")
        source = snapshot_of(old, tmp_path / "first.db")
        assert restore_record.find(old.gateway, old.state()) is None
    with restored(tmp_path / "new", source) as etcd:
        open_for_writes(etcd, defragments=False, left_out={"cp2": ["127.0.0.2"]})
        found = restore_record.find(etcd.gateway, etcd.state())
        assert (found.record.left_out, found.running_apart) == ({"cp2": ["127.0.0.2"]}, [])
        source = snapshot_of(etcd, tmp_path / "second.db")
    contents = snapshot_contents.read(source)
    assert (contents.damage, contents.keys) == ("", 2)
    with restored(tmp_path / "by-hand", source) as etcd:
        assert restore_record.find(etcd.gateway, etcd.state()) is None
