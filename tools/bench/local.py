"""Plays on local hosts, timed."""

import sys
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
    # Linux counts the memory of a process's parent at its start as its own, so a small one has to stand in between.
    peak = project.directory / "peak-kilobytes"
    program = ["time", "--format=%M", f"--output={peak}", str(Path(sys.executable).with_name("ansible-playbook"))]
    began = time.monotonic()
    run = project.start(book, *arguments, program=program, **options)
    status = run.process.wait()
    seconds = time.monotonic() - began
    assert status == 0, run.output.partition("PLAY RECAP")[0][-2000:]
    return seconds, int(peak.read_text()) / 1024
