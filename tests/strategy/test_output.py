"""What the default callback and slotwise.kube.progress print, on each release of ansible-core."""

import json
import os
import pty
import sys
from pathlib import Path

import pytest

from tools.local.harness import ROOT, hosts, mark, play

PROGRESS = {"ANSIBLE_STDOUT_CALLBACK": "slotwise.kube.progress"}
UPGRADE = [{"import_playbook": str(ROOT / "playbooks/upgrade.yml")}]


def test_progress_takes_a_few_lines_a_host_and_prints_an_error_once(project):
    project.inventory(hosts(12))
    broken = {
        "name": "Patch",
        "command": "sh -c 'echo no space left >&2; exit 3'",
        "when": "inventory_hostname == 'h12'",
    }
    run = project.run(play([mark(), broken], window=3), env=PROGRESS, status=2)
    assert run.stdout.count("\n") <= 4 * 12 + 20 and "TASK" not in run.output and "\x1b[J" not in run.stdout
    assert run.output.count("no space left") == 1
    assert "h12 failed: Patch: " in run.output and "11 changed, 1 failed (h12)." in run.output


def test_on_a_terminal_progress_shows_each_slot_and_the_time_left(project):
    project.inventory(hosts(3, h2={"after": "go"}))
    ours, theirs = pty.openpty()
    to_terminal = [
        "sh",
        "-c",
        f'exec "$@" >{os.ttyname(theirs)}',
        "sh",
        Path(sys.executable).with_name("ansible-playbook"),
    ]
    work = mark() | {"vars": {"rolling_slots_step": "patching"}}
    run = project.start(play([work], window=1, duration_hint=60), env=PROGRESS | {"TERM": "xterm"}, program=to_terminal)
    screen = ""
    while not ("  h2 " in screen and "patching" in screen and " left" in screen):
        assert run.process.poll() is None, run.output
        screen += os.read(ours, 4096).decode()
    project.signal("go")
    while "Done after" not in screen:
        screen += os.read(ours, 4096).decode()
    run.ends()
    assert "takes a slot" not in screen and "\x1b[A" not in screen.rpartition("\x1b[J")[2]


@pytest.mark.parametrize("env", [{}, PROGRESS], ids=["default", "progress"])
def test_an_error_of_the_playbooks_is_printed_once_and_is_in_the_report(project, env):
    project.inventory(kube_control_plane={"hosts": {"cp1": {"kube_version": "1.34"}}})
    run = project.run(UPGRADE, "-e", "rolling_slots_report_json=report.json", env=env, status=2)
    assert run.output.count("give a release with all three parts") == 1 and "skipping" not in run.output
    (failure,) = json.loads((project.directory / "report.json").read_text())["failures"]
    assert failure["message"].startswith("kube_version is")
    assert ("skipping" in project.run(UPGRADE, "-v", env=env, status=2).output) is (not env)
