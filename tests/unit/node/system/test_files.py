import os
import stat
from pathlib import Path

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node import paths
from ansible_collections.slotwise.kube.plugins.module_utils._node.system import files

CONFIG, DROP_IN = paths.KUBEADM_KUBELET_CONFIG, "/etc/kubernetes/kubelet.conf.d/99-slotwise.conf"


def test_a_file_keeps_its_mode_and_a_link_to_it_and_a_new_one_is_private(root):
    os.chmod(CONFIG, 0o640)
    os.symlink(CONFIG, "/etc/link")
    files.write("/etc/link", "new")
    files.write(DROP_IN, "ours")
    assert (files.read(CONFIG), os.path.islink("/etc/link")) == ("new", True)
    assert [stat.S_IMODE(os.stat(path).st_mode) for path in (CONFIG, DROP_IN)] == [0o640, 0o600]


def test_a_file_that_has_the_content_is_not_replaced(root):
    inode = os.stat(CONFIG).st_ino
    files.write(CONFIG, files.read(CONFIG))
    assert os.stat(CONFIG).st_ino == inode


def test_a_full_disk_leaves_the_old_file_and_no_other(root, monkeypatch):
    def full(_descriptor):
        raise OSError("No space left on device")

    before, names = files.read(CONFIG), sorted(os.listdir(paths.KUBELET_ROOT))
    monkeypatch.setattr(files.os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        files.write(CONFIG, "x" * 100)
    assert (files.read(CONFIG), sorted(os.listdir(paths.KUBELET_ROOT))) == (before, names)


def test_a_dead_steps_secrets_go_with_the_next_scratch_directory(root):
    root.create_file("/run/slotwise-scratch-dead/config", contents="token")
    with files.scratch(config="ours") as directory:
        assert Path(directory, "config").read_text() == "ours"
    assert os.listdir("/run") == ["lock"]
