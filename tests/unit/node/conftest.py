"""A node's code runs here against a temporary root.

`root/` has files as kubeadm 1.33, systemd and Linux wrote them on the lab, and dnf sources in their usual form.
Programs do not run: a test says what each prints, and sees what was asked. What they really do is proven on the lab.
"""

import os
import subprocess
from pathlib import Path

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node.system import commands

HERE = Path(__file__).parent
SHOWN = (HERE / "systemctl-show.txt").read_text()


@pytest.fixture
def root(fs):
    fs.add_real_directory(HERE / "root", target_path="/", read_only=False, lazy_read=False)
    for directory in ("/run/lock", "/var/tmp", "/usr/local/bin"):
        os.makedirs(directory)
    return fs


class Programs:
    def __init__(self):
        self.commands, self._answers = [], {"systemctl show": SHOWN}

    def answer(self, words, output):
        """For a command with these words in it: its output, its status, or a function of the command to give either."""
        self._answers[words] = output

    def __call__(self, command, **_how):
        self.commands.append(line := " ".join(command))
        answer = next((self._answers[words] for words in reversed(self._answers) if words in line), "")
        answer = (answer(command) or "") if callable(answer) else answer
        status, output = (answer, "") if isinstance(answer, int) else (0, answer)
        return subprocess.CompletedProcess(command, status, output, "")


@pytest.fixture
def programs(root, monkeypatch):
    found = Programs()
    monkeypatch.setattr(commands.subprocess, "run", found)
    return found
