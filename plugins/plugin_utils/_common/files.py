"""Files on the controller."""

import os
import tempfile
from pathlib import Path

from .errors import SlotwiseError


def write_private(path: Path, content: bytes) -> None:
    """Write with mode 0600, so that a reader in another fork sees all of it or none."""
    handle, partial = tempfile.mkstemp(dir=path.parent)
    with os.fdopen(handle, "wb") as file:
        file.write(content)
    os.replace(partial, path)


def write_output(typed: str, content: str, failure: str) -> Path:
    """A file that the operator has asked for. `failure` starts the error's message."""
    try:
        path = Path(typed).expanduser()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content, encoding="utf-8", errors="replace")
    except (OSError, RuntimeError) as error:
        raise SlotwiseError(f"{failure}: {error}.") from None
    return path
