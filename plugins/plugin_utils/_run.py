"""What the tasks of one ansible-playbook process share. Each task runs in a fork, so they share it through files."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

from ansible import constants


def run_dir() -> Path:
    """A directory that only this user can enter. Ansible removes it when the process exits."""
    path = Path(constants.DEFAULT_LOCAL_TMP) / "slotwise"
    path.mkdir(mode=0o700, exist_ok=True)
    return path


def write_private(path: Path, content: bytes) -> None:
    """Write with mode 0600, so that a reader in another fork sees all of it or none."""
    handle, partial = tempfile.mkstemp(dir=path.parent)
    with os.fdopen(handle, "wb") as file:
        file.write(content)
    os.replace(partial, path)
