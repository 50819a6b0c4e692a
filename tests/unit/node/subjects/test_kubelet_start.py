"""A kubelet that is starting is told from one that has exited."""

from types import SimpleNamespace

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node.protocol import NodeError
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.kubelet import kubelet_change
from ansible_collections.slotwise.kube.plugins.module_utils._node.system import systemd

RUNNING = SimpleNamespace(pid=7, predates=lambda _path: True)


def systemd_shows(monkeypatch, main_pid, processes):
    shown = f"LoadState=loaded\nMainPID={main_pid}\nExecStart=argv[]=/bin/kubelet ; ignore_errors=no\nFragmentPath=/k"
    monkeypatch.setattr(systemd, "run", lambda *_: SimpleNamespace(stdout=shown))
    monkeypatch.setattr(systemd, "process", lambda _pid: processes.pop(0))


def test_a_kubelet_with_no_command_line_yet_is_waited_for(monkeypatch):
    processes = [None, RUNNING]
    systemd_shows(monkeypatch, 7, processes)
    kubelet_change._await_health(None, 30)
    assert processes == []


def test_a_kubelet_that_has_exited_fails_at_once(monkeypatch):
    systemd_shows(monkeypatch, 0, [None])
    with pytest.raises(NodeError, match="exits as soon as it starts"):
        kubelet_change._await_health(None, 30)
