"""Reading a host's files for a backup."""

import base64
import errno
import os
from pathlib import Path

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node.operations import host_files
from ansible_collections.slotwise.kube.plugins.module_utils._node.operations.host_files import (
    PutFiles,
    ReadFiles,
    RewriteFiles,
)


def read(*roots, skipped=()):
    return ReadFiles([str(root) for root in roots], recursive=True, skipped=skipped).run().values


def test_a_large_file_is_read_and_one_that_is_named_comes_before_one_that_lies_about(tmp_path, monkeypatch):
    monkeypatch.setattr(host_files, "MOST_BYTES", 4 << 20)
    policy = tmp_path / "policy.yaml"
    policy.write_bytes(b"p" * (3 << 20))
    (tmp_path / "old.db").write_bytes(bytes(2 << 20))
    (tmp_path / "small").write_text("small")
    (tmp_path / "audit.log.1.gz").write_text("log")
    found = read(tmp_path, policy, tmp_path / "gone")
    assert base64.b64decode(found["entries"][str(policy)]["content"]) == policy.read_bytes()
    assert [os.path.basename(path) for path in found["entries"]] == [tmp_path.name, "policy.yaml", "small"]
    assert list(found["left_out"]) == [str(tmp_path / "old.db")]
    assert found["absent"] == [str(tmp_path / "gone")]


def test_a_file_that_cannot_be_read_is_named_and_the_others_are_read(tmp_path, monkeypatch):
    def failing_disk(path, mode):
        if path.endswith("bad"):
            raise OSError(errno.EIO, "Input/output error")
        return open(path, mode)

    monkeypatch.setattr(host_files, "open", failing_disk, raising=False)
    (tmp_path / "bad").write_text("bad")
    (tmp_path / "good").write_text("good")
    found = read(tmp_path)
    assert found["left_out"] == {str(tmp_path / "bad"): "it cannot be read: Input/output error"}
    assert str(tmp_path / "good") in found["entries"]


def test_a_directory_that_is_a_link_is_read_where_it_really_is(tmp_path):
    real = tmp_path / "volume"
    (real / "tmp").mkdir(parents=True)
    (real / "ca.key").write_text("key")
    (real / "back").symlink_to(tmp_path)
    link = tmp_path / "kubernetes"
    link.symlink_to(real)
    found = read(link, real / "back", skipped=(str(link / "tmp"),))
    assert set(found["entries"]) == {str(link), str(real), str(real / "ca.key"), str(real / "back")}


def put(path, text, aside):
    entry = {"mode": 0o600, "uid": os.getuid(), "gid": os.getgid(), "content": base64.b64encode(text.encode()).decode()}
    PutFiles({str(path): entry}, str(aside)).run()


def rewrite(path, text, aside):
    RewriteFiles({str(path): text}, str(aside)).run()


@pytest.mark.parametrize("overwrite", [put, rewrite])
def test_what_a_write_through_a_link_replaces_is_kept_in_its_first_version(tmp_path, overwrite):
    target = tmp_path / "keys-2.yaml"
    target.write_text("the host's")
    link = tmp_path / "keys.yaml"
    link.symlink_to(target.name)
    aside = tmp_path / "aside"

    overwrite(link, "the backup's", aside)
    overwrite(link, "adjusted", aside)

    assert link.is_symlink()
    assert link.read_text() == "adjusted"
    assert Path(f"{aside}{target.resolve()}").read_text() == "the host's"
