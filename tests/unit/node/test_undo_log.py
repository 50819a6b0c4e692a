from pathlib import Path

from ansible_collections.slotwise.kube.plugins.module_utils._node import paths
from ansible_collections.slotwise.kube.plugins.module_utils._node.system import files
from ansible_collections.slotwise.kube.plugins.module_utils._node.undo_log import UndoLog

CONFIG, DROP_IN = paths.KUBEADM_KUBELET_CONFIG, "/etc/kubernetes/kubelet.conf.d/99-slotwise.conf"


def test_a_rollback_after_an_interrupted_change_goes_to_the_files_before_the_first_attempt(root):
    before = files.read(CONFIG)
    for attempt in ("first", "second"):
        UndoLog(paths.PREVIOUS).keep([CONFIG, DROP_IN])
        files.write(CONFIG, attempt)
        files.write(DROP_IN, attempt)
    log = UndoLog(paths.PREVIOUS)
    assert log.paths == [DROP_IN, CONFIG]
    log.restore()
    assert (files.read(CONFIG), files.read(DROP_IN)) == (before, None)


def test_a_change_that_has_worked_is_what_the_next_one_rolls_back_to(root):
    for content in ("good", "bad"):
        log = UndoLog(paths.PREVIOUS)
        log.keep([CONFIG])
        files.write(CONFIG, content)
        if content == "good":
            log.close()
    log.restore()
    assert files.read(CONFIG) == "good"


def test_a_file_with_an_execute_bit_that_is_written_in_place_is_put_back(root):
    files.write("/etc/admin.conf", "old", 0o700)
    UndoLog(paths.PREVIOUS).keep(["/etc/admin.conf"])
    Path("/etc/admin.conf").write_text("new")
    UndoLog(paths.PREVIOUS).restore()
    assert files.read("/etc/admin.conf") == "old"
