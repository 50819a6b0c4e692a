"""Files on the controller."""

import os
import tempfile
from pathlib import Path

from .errors import SlotwiseError


def write_private(path: Path, content: bytes) -> None:
    """Writes a file with mode 0600, and atomically, so that a reader in another fork sees all of it or none."""
    handle, partial = tempfile.mkstemp(dir=path.parent)
    with os.fdopen(handle, "wb") as file:
        file.write(content)
    os.replace(partial, path)


def write_output(typed: str, content: str, failure: str, *, at_once: bool = False) -> Path:
    """Writes a file that the operator has asked for, and returns its path. `failure` starts the error's message.

    `at_once` is for a file that may be read at any moment. That file is replaced, so it cannot be a device or a link.
    """
    try:
        path = Path(typed).expanduser()
        path.parent.mkdir(parents=True, exist_ok=True)
        written = path.with_name(f".{path.name}.{os.getpid()}") if at_once else path
        written.write_text(content, encoding="utf-8", errors="replace")
        if at_once:
            written.replace(path)
    except (OSError, RuntimeError) as error:
        raise SlotwiseError(f"{failure}: {error}.") from None
    return path
