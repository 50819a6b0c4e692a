import hashlib
import random
import tracemalloc

import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils._common import SlotwiseError
from ansible_collections.slotwise.kube.plugins.plugin_utils._operations.backup.backup import EtcdMember, SavedHost
from ansible_collections.slotwise.kube.plugins.plugin_utils._run.recovery import backup_destination, backup_file

HEAD = bytes(16) + bytes.fromhex("edda0ced") + bytes(4076)
HOST = SavedHost("cp1", ["10.0.0.1"], EtcdMember("cp1", "https://10.0.0.1:2380", "/var/lib/etcd", "etcd:3"), "1.33.4")
CONTENTS = {"created": 1.0, "ca": ["sha256:1"], "etcd_ca": [], "etcd": "3.5.16", "hosts": {"cp1": HOST}}


def snapshot(mebibytes=0):
    digest = hashlib.sha256()
    for piece in (HEAD, *[bytes(1 << 20)] * mebibytes):
        digest.update(piece)
        yield piece
    yield digest.digest()


def written(path, mebibytes=0, **changes):
    backup_file.write(path, len(HEAD) + (mebibytes << 20) + 32, snapshot(mebibytes), CONTENTS | changes)
    return path


def test_a_backup_is_private_and_reads_back_whole(tmp_path):
    found = backup_file.read(written(tmp_path / "new/b.tar"), "b.tar")
    assert (found.hosts, found.ca, found.etcd) == ({"cp1": HOST}, ["sha256:1"], "3.5.16")
    assert b"".join(backup_file.pieces_of(found)) == b"".join(snapshot())
    assert [(path.name, path.stat().st_mode & 0o777) for path in (tmp_path / "new").iterdir()] == [("b.tar", 0o600)]


def test_a_large_database_takes_no_more_memory(tmp_path):
    tracemalloc.start()
    written(tmp_path / "b.tar", 64)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 << 20


def test_any_cut_and_any_change_of_what_is_stored_is_refused(tmp_path):
    good, bad, chance = written(tmp_path / "b.tar").read_bytes(), tmp_path / "bad.tar", random.Random(1)
    stored = [at for at, byte in enumerate(good) if byte] + list(range(512, 512 + len(HEAD)))
    cuts = [good[:at] for at in (0, 511, 512, 10240 - 512, len(good) - 1, *chance.sample(range(len(good)), 50))]
    flips = [good[:at] + bytes([good[at] ^ 0x41]) + good[at + 1 :] for at in chance.sample(stored, 200)]
    for content in (*cuts, *flips):
        bad.write_bytes(content)
        with pytest.raises(SlotwiseError, match=r"is corrupt or truncated|is neither"):
            backup_file.read(bad, "bad.tar")


def test_a_bare_snapshot_has_its_time_in_its_name_and_must_be_whole(tmp_path):
    path = tmp_path / "etcd-19700102T000000Z.db"
    path.write_bytes(b"".join(snapshot()))
    found = backup_file.read(path, str(path))
    assert (found.created, found.hosts, found.ca) == (86400, {}, [])
    path.write_bytes(HEAD)
    with pytest.raises(SlotwiseError, match="corrupt or truncated"):
        backup_file.read(path, str(path))


def test_a_newer_format_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(backup_file, "VERSION", 2)
    written(tmp_path / "b.tar")
    monkeypatch.undo()
    with pytest.raises(SlotwiseError, match="by a newer slotwise"):
        backup_file.read(tmp_path / "b.tar", "b.tar")


def test_a_backup_that_fails_leaves_the_earlier_one(tmp_path):
    earlier = written(tmp_path / "b.tar").read_bytes()
    with pytest.raises(SlotwiseError):
        backup_file.write(tmp_path / "b.tar", len(HEAD), [HEAD], CONTENTS)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [earlier]


def test_only_a_backup_of_the_same_cluster_is_replaced(tmp_path):
    path = written(tmp_path / "b.tar")
    assert backup_destination.choose(str(path), ["sha256:1"], replaces=True) == path
    assert backup_destination.choose(str(path), ["sha256:1"], replaces=False).match("b-2*Z.tar")
    assert backup_destination.choose(str(tmp_path), [], replaces=True).match("backup-2*Z.tar")
    with pytest.raises(SlotwiseError, match="no backup of this cluster"):
        backup_destination.choose(str(path), ["sha256:2"], replaces=True)


def test_a_backup_of_a_newer_format_is_not_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr(backup_file, "VERSION", 2)
    path = written(tmp_path / "b.tar")
    monkeypatch.undo()
    with pytest.raises(SlotwiseError, match="by a newer slotwise"):
        backup_destination.choose(str(path), ["sha256:1"], replaces=True)


def test_a_place_that_cannot_take_the_backup_is_refused_and_nothing_is_made(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(SlotwiseError, match="file is no directory that you may write to"):
        backup_destination.require_room(tmp_path / "file/b.tar", 1)
    with pytest.raises(SlotwiseError, match="Free some space"):
        backup_destination.require_room(tmp_path / "new/b.tar", 1 << 60)
    backup_destination.require_room(tmp_path / "new/b.tar", 1)
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_a_run_that_opened_the_partial_file_just_before_it_became_a_backup_leaves_that_backup(tmp_path, monkeypatch):
    path = tmp_path / "b.tar"
    lock = backup_file.fcntl.flock

    def lock_after_another_run(file, how):
        monkeypatch.undo()
        written(path)
        lock(file, how)

    monkeypatch.setattr(backup_file.fcntl, "flock", lock_after_another_run)
    with pytest.raises(SlotwiseError, match="Another run is writing"):
        written(path, created=2.0)
    assert backup_file.read(path, "b.tar").created == 1.0


def test_what_a_backup_lacks_reads_back_and_is_unknown_if_it_was_not_recorded(tmp_path):
    lacking = {"quorum": False, "alarms": ["NOSPACE"], "missing": {"cp2": []}}
    found = backup_file.read(written(tmp_path / "b.tar", **lacking), "b.tar")
    assert (found.quorum, found.alarms, found.missing) == (False, ["NOSPACE"], {"cp2": []})
    assert backup_file.read(written(tmp_path / "old.tar"), "old.tar").quorum is None


def test_for_a_directory_its_newest_backup_is_named(tmp_path):
    for day in ("02", "03", "01"):
        (tmp_path / f"backup-202701{day}T000000Z.tar").touch()
    with pytest.raises(SlotwiseError, match=r"Is a directory.* such as backup-20270103T000000Z\.tar"):
        backup_file.read(tmp_path, "backups/")
