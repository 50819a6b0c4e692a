"""Running programs and waiting for things, with errors that say what went wrong."""

import shlex
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

CHECKOUT = Path(__file__).resolve().parents[2]


class LabError(Exception):
    """The lab could not do what was asked."""


def run(
    *command: str | Path,
    stdin: str = "",
    check: bool = True,
    timeout: float = 900,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> str:
    """Return the command's standard output."""
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=timeout, cwd=cwd, env=env)
    if check and done.returncode:
        output = (done.stdout + done.stderr)[-4000:]
        raise LabError(f"{shlex.join(map(str, command))} exited with {done.returncode}:\n{output}")
    return done.stdout


def checkout_of(commit: str, directory: Path) -> Path:
    """It needs the repository's history, so a shallow clone will not do."""
    run("git", "archive", f"--output={directory}/release.tar", commit, cwd=CHECKOUT)
    run("tar", "-xf", "release.tar", cwd=directory)
    return directory


def wait_for(what: str, probe: Callable[[], T | None], timeout: float = 180, interval: float = 0.2) -> T:
    """Return the probe's first true result. A probe that cannot connect yet is tried again."""
    deadline = time.monotonic() + timeout
    while True:
        cause = ""
        try:
            if result := probe():
                return result
        except OSError as error:
            cause = f": {error}"
        if time.monotonic() > deadline:
            raise LabError(f"Gave up after {timeout:g}s waiting for {what}{cause}")
        time.sleep(interval)


def in_parallel(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    with ThreadPoolExecutor(max_workers=32) as pool:
        return list(pool.map(work, items))


def write(path: Path, content: str, mode: int = 0o644) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(mode)
    path.chmod(mode)
    path.write_text(content)
    return path
