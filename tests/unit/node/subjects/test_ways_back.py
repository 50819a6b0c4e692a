"""What must not cause a rollback, and what must not be rolled back."""

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node import paths
from ansible_collections.slotwise.kube.plugins.module_utils._node.protocol import NodeError
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.control_plane import control_plane_checks
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.control_plane.control_plane import (
    CheckQuorum,
)
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.etcd import etcd_service
from ansible_collections.slotwise.kube.plugins.module_utils._node.system import files
from ansible_collections.slotwise.kube.plugins.module_utils._node.system.programs import Release
from ansible_collections.slotwise.kube.plugins.module_utils._node.undo_log import UndoLog


def test_a_leader_that_has_exited_does_not_fail_its_probes(root):
    assert control_plane_checks.ProbePasses("kube-scheduler", "/livez").problem() is None


def test_the_token_of_a_pod_that_has_ended_does_not_count(root):
    assert control_plane_checks.OldTokenIsAccepted("a token", "secret", "/gone").problem() is None


@pytest.mark.parametrize(("cluster", "stays"), [("3.6.0", "new"), ("3.5.0", "old"), ("", "old")])
def test_etcd_goes_back_only_to_a_release_that_can_open_the_data(programs, monkeypatch, cluster, stays):
    binary = "/usr/local/bin/etcd"
    files.write(binary, "old")
    UndoLog(paths.PREVIOUS_ETCD).keep([binary])
    files.write(binary, "new")
    programs.answer("--version", "etcd Version: 3.5.32")
    monkeypatch.setattr(etcd_service, "_cluster_version", lambda: cluster)
    monkeypatch.setattr(etcd_service, "units", lambda name: {name: etcd_service.Unit(None, 0, [], "", [], [])})
    upgrade = etcd_service.UpgradeEtcd([], Release("etcd", "3.6.5", "/usr/local/bin"), True, False, CheckQuorum([], 1))
    upgrade.roll_back(NodeError("It fails."), [])
    assert files.read(binary) == stays
