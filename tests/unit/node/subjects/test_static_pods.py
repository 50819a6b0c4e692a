"""Which static pods are stopped for a renewed certificate. The runtime's list of containers is given."""

import time
from types import SimpleNamespace

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node.protocol import NodeError
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.control_plane import static_pods
from tools.lab.shell import write


@pytest.fixture
def running(monkeypatch):
    """One container from before the certificate, one from after it, and an old one that does not mount it."""
    ages = {"kube-system/old": -60, "kube-system/new": 60, "kube-system/other": -60}
    containers = [SimpleNamespace(pod=pod, created=time.time() + seconds) for pod, seconds in ages.items()]
    monkeypatch.setattr(static_pods.cri, "running_containers", lambda _socket: list(containers))
    monkeypatch.setattr(static_pods.cri, "stop", lambda _socket, container, _grace: containers.remove(container))
    return containers


@pytest.fixture
def task(tmp_path):
    files = [str(write(tmp_path / "admin.conf", "renewed")), str(tmp_path / "missing")]
    return static_pods.RestartStaleStaticPods("socket", {"kube-system/old": files, "kube-system/new": files}, 0)


def test_only_a_container_that_is_older_than_a_file_that_it_mounts_is_stopped(running, task):
    assert [task.run().changed, task.run().changed] == [True, False]
    assert [container.pod for container in running] == ["kube-system/new", "kube-system/other"]


def test_a_pod_that_does_not_come_back_is_named(running, task):
    with pytest.raises(NodeError, match="the static pod kube-system/old has not started again"):
        task.restart_and_wait()
