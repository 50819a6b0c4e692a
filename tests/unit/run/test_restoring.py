import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node.protocol import Result
from ansible_collections.slotwise.kube.plugins.plugin_utils._common import SlotwiseError
from ansible_collections.slotwise.kube.plugins.plugin_utils._run.recovery import restoring
from ansible_collections.slotwise.kube.plugins.plugin_utils._run.store import RunStore

SNAPSHOT = "/var/lib/slotwise/snapshots/etcd.db"


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(RunStore, "guard", lambda _store: None)
    return RunStore(tmp_path)


def test_a_host_without_the_snapshot_is_passed_over(store):
    restoring.fetch(store, SNAPSHOT, lambda _tasks: [Result(values={"piece": None})])
    with pytest.raises(SlotwiseError, match="is on no control plane"):
        restoring.open_backup(store, SNAPSHOT)


def test_a_snapshot_that_cannot_be_read_is_not_taken_for_a_wrong_path(store):
    with pytest.raises(SlotwiseError, match="Input/output error"):
        restoring.fetch(store, SNAPSHOT, lambda _tasks: [Result(error="Input/output error")])


def test_a_failure_to_write_on_the_controller_is_named(store):
    (store.directory / "snapshot.db").mkdir()
    with pytest.raises(SlotwiseError, match="cannot be copied to the controller"):
        restoring.fetch(store, SNAPSHOT, lambda _tasks: [])
