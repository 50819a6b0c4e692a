"""Who gets a host's lock, when another run has it. The host's side is the node's own code, on real files."""

import json
import os
import socket
import time

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node import paths
from ansible_collections.slotwise.kube.plugins.module_utils._node.operations.lock import HoldLock, ReleaseLock, TakeLock
from ansible_collections.slotwise.kube.plugins.plugin_utils._common import SlotwiseError
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube import holders
from ansible_collections.slotwise.kube.plugins.plugin_utils._operations.offline import RESTORE
from ansible_collections.slotwise.kube.plugins.plugin_utils._run.recovery import host_lock

OTHER = "ops (process 1 on elsewhere)"
RENEWAL = "a renewal"


@pytest.fixture(autouse=True)
def lock(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "RECOVERY_LOCK", str(tmp_path / "lock"))
    monkeypatch.setattr(host_lock, "_POLL", 0)
    return tmp_path / "lock"


def take(work, *meanwhile):
    """Returns what was said. The other run does one task of `meanwhile` after each of our attempts."""
    said, pending = [], list(meanwhile)

    def on_node(tasks):
        results = [task.run() for task in tasks]
        if pending:
            pending.pop(0).run()
        return results

    host_lock.take(on_node, work, said.append)
    return said


def holder_of(lock):
    return json.loads(lock.read_text())["holder"]


def test_a_free_lock_is_taken_without_a_word(lock):
    assert take(RESTORE) == []
    assert holder_of(lock) == holders.this_run()


def test_a_renewal_waits_for_another_renewal(lock):
    TakeLock(OTHER, RENEWAL).run()
    (said,) = take(RENEWAL, HoldLock(OTHER), HoldLock(OTHER), ReleaseLock(OTHER, completed=True))
    assert said.startswith(f"{OTHER} is at {RENEWAL}. Waiting")
    assert holder_of(lock) == holders.this_run()


@pytest.mark.parametrize(("ours", "theirs"), [(RESTORE, RENEWAL), (RENEWAL, RESTORE)])
def test_a_restore_and_another_live_run_refuse_each_other(lock, ours, theirs):
    TakeLock(OTHER, theirs).run()
    with pytest.raises(SlotwiseError, match=f"is at {theirs}. Nothing was changed"):
        take(ours, HoldLock(OTHER))
    assert holder_of(lock) == OTHER


def test_a_restore_is_refused_when_the_run_that_it_waited_for_has_ended():
    TakeLock(OTHER, RESTORE).run()
    with pytest.raises(SlotwiseError, match="Nothing was changed"):
        take(RESTORE, ReleaseLock(OTHER, completed=True))


@pytest.mark.parametrize(
    ("dead", "silent"), [(OTHER, holders.SILENCE + 1), (f"ops (process {2**22 + 1} on {socket.gethostname()})", 0)]
)
def test_the_lock_of_a_dead_run_is_taken_with_its_note_that_the_host_is_stopped(lock, dead, silent):
    record = {"holder": dead, "work": RESTORE, "stopped": True, "heard": time.monotonic() - silent}
    lock.write_text(json.dumps(record))
    assert take(RESTORE) == []
    assert (holder_of(lock), json.loads(lock.read_text())["stopped"]) == (holders.this_run(), True)


def test_the_wait_for_a_live_run_on_this_controller_has_an_end(lock, monkeypatch):
    monkeypatch.setattr(host_lock, "_LONGEST_WAIT", 0)
    live = f"ops (process {os.getpid()} on {socket.gethostname()})"
    TakeLock(live, RENEWAL).run()
    with pytest.raises(SlotwiseError, match="Wait until that has ended"):
        take(RENEWAL)
    assert holder_of(lock) == live
