"""Shares the secrets that one of a run's processes has met with all the others. Each task is a fork."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

from ...module_utils._node import redaction
from .._run.store import RunStore
from .internals import run_dir


def learn(secrets: Iterable[str]) -> None:
    """Hides the secrets from now on, and records them for the run's other processes. Call it in a worker."""
    new = redaction.remember(secrets)
    if not new:
        return
    RunStore(run_dir()).guard()
    handle = os.open(_file(), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    try:
        # A single write is not interleaved with those of other workers.
        os.write(handle, f"{json.dumps(new)}\n".encode())
    finally:
        os.close(handle)


def recall() -> None:
    """Makes `redact` hide all that any process of this run has learnt so far."""
    try:
        with _file().open("rb") as file:
            file.seek(_Reader.position)
            lines = [line for line in file if line.endswith(b"\n")]
    except FileNotFoundError:
        return
    _Reader.position += sum(map(len, lines))
    redaction.remember(secret for line in lines for secret in json.loads(line))


def redacted(text: str) -> str:
    """Hides all secrets of the run in the text. The controller needs this, as it outlives the workers that learn."""
    recall()
    return redaction.redact(text)


class _Reader:
    position = 0  # How many bytes of the file this process has read.


def _file() -> Path:
    return run_dir() / "secrets.jsonl"
