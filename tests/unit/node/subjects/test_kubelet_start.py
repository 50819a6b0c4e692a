"""A service that is starting is told from one that has exited."""

import os
from types import SimpleNamespace

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node.protocol import NodeError
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.kubelet import kubelet_change
from ansible_collections.slotwise.kube.plugins.module_utils._node.system import systemd

RUNNING = SimpleNamespace(pid=7, predates=lambda _path: True)


def systemd_shows(monkeypatch, main_pid, processes):
    shown = f"LoadState=loaded\nMainPID={main_pid}\nExecStart=argv[]=/bin/kubelet ; ignore_errors=no\nFragmentPath=/k"
    monkeypatch.setattr(systemd, "run", lambda *_: SimpleNamespace(stdout=shown))
    monkeypatch.setattr(systemd, "process", lambda _pid: processes.pop(0) if len(processes) > 1 else processes[0])


def test_a_kubelet_with_no_command_line_yet_is_waited_for(monkeypatch):
    processes = [None, RUNNING]
    systemd_shows(monkeypatch, os.getpid(), processes)
    kubelet_change.await_health(None, 30)
    assert processes == [RUNNING]


def test_any_service_with_no_command_line_yet_counts_as_running(monkeypatch):
    systemd_shows(monkeypatch, os.getpid(), [None, None, RUNNING])
    assert systemd.units("containerd")["containerd"].process is RUNNING


def test_a_kubelet_between_systemds_executor_and_its_own_program_is_not_taken_for_dead(monkeypatch):
    executor = SimpleNamespace(pid=7, predates=lambda _path: False)
    processes = [executor, None, RUNNING]
    systemd_shows(monkeypatch, os.getpid(), processes)
    kubelet_change.await_health(None, 30)
    assert processes == [RUNNING]


def test_a_kubelet_that_has_exited_fails_at_once(monkeypatch):
    systemd_shows(monkeypatch, 0, [None])
    with pytest.raises(NodeError, match="exits as soon as it starts"):
        kubelet_change.await_health(None, 30)
