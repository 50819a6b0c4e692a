"""Plays on local hosts, timed."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tools.local.harness import Project, Yaml


@contextmanager
def scratch() -> Iterator[Project]:
    with tempfile.TemporaryDirectory() as directory, Project(Path(directory)) as project:
        yield project


def timed(project: Project, book: Yaml | list[Yaml], *arguments: str, **options: Any) -> tuple[float, float]:
    """The seconds from starting ansible-playbook until it exits, and the peak MB of the largest of its processes."""
    began = time.monotonic()
    run = project.start(book, *arguments, **options)
    _pid, status, usage = os.wait4(run.process.pid, 0)
    seconds = time.monotonic() - began
    assert status == 0, run.output.partition("PLAY RECAP")[0][-2000:]
    return seconds, usage.ru_maxrss / 1024
