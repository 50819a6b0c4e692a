"""What the lab builds once and all labs share."""

import fcntl
import hashlib
import os
import platform
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

HOME = Path(os.environ.get("SLOTWISE_LAB_HOME") or Path.home() / ".cache/slotwise-lab").resolve()
ARCH = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())


def cached(name: str, recipe: object, build: Callable[[Path], object]) -> Path:
    """Return the directory that `build` filled for this recipe.

    A new recipe gets a new directory, because running nodes have the old one mounted.
    """
    done = HOME / "cache" / f"{name}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:8]}"
    if done.exists():
        return done
    done.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{done}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not done.exists():
            print(f"lab: building {name} (once)", file=sys.stderr, flush=True)
            partial = Path(f"{done}.partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            build(partial)
            partial.rename(done)
    return done


def sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
