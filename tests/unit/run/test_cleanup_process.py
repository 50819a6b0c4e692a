"""The process that removes a killed run's secrets, and keeps its tunnels up until then."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils._run import cleanup_process
from tools.lab.shell import write
from tools.local.harness import alive, eventually


@pytest.fixture
def run():
    with subprocess.Popen(["sleep", "600"]) as process:
        yield process
        process.kill()


@pytest.fixture
def directory(tmp_path):
    return write(tmp_path / "run/admin.conf", "a key").parent


def tunnel(log, then):
    """A command that notes its PID, as each start of ssh would have one."""
    return [sys.executable, "-c", f"import os, time; print(os.getpid(), file=open({str(log)!r}, 'a', 1)); {then}"]


def starts(log):
    return [int(pid) for pid in log.read_text().split()] if log.exists() else []


def test_a_tunnel_that_drops_is_opened_again_and_a_killed_runs_secrets_go(run, directory, tmp_path, monkeypatch):
    monkeypatch.setattr(cleanup_process, "_GRACE", 0)
    monkeypatch.setattr(cleanup_process, "_RECONNECT", 0)
    log = tmp_path / "starts"
    with ThreadPoolExecutor() as pool:
        watching = pool.submit(cleanup_process._watch, run.pid, directory, [tunnel(log, "pass")])
        try:
            eventually(lambda: len(starts(log)) >= 2)
            assert directory.exists()
        finally:
            run.kill()
            run.wait()
        watching.result(60)
    assert not directory.exists()


def test_the_tunnels_end_with_a_run_that_has_removed_its_own_directory(run, directory, tmp_path):
    log = tmp_path / "starts"
    with ThreadPoolExecutor() as pool:
        watching = pool.submit(cleanup_process._watch, run.pid, directory, [tunnel(log, "time.sleep(600)")])
        try:
            (pid,) = eventually(lambda: starts(log))
        finally:
            directory.rename(tmp_path / "gone")
        watching.result(60)
    assert not alive(pid)
