"""What happened in this run, one JSON object a line, for the report; and how long hosts took, for the next run."""

import hashlib
import json
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from .._common import write_private
from .model import VERSION


class Journal:
    def __init__(self, path: Path, play: str) -> None:
        self.path = path
        self._play = play

    def write(self, event: str, **details: object) -> None:
        entry = {"version": VERSION, "t": time.time(), "play": self._play, "event": event, **details}
        # A full disk must not abandon the hosts in progress.
        with suppress(OSError), self.path.open("a") as file:
            file.write(json.dumps(entry) + "\n")


class Durations:
    """The seconds that each host took when it last succeeded in a play of this name. They only affect the order."""

    def __init__(self, state_dir: Path, play: str) -> None:
        digest = hashlib.sha256(play.encode()).hexdigest()[:16]
        self._path = state_dir / "durations" / f"{digest}.json"
        self._newer = False

    def recall(self) -> dict[str, float]:
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            stored = json.loads(self._path.read_bytes())
            self._newer = stored["version"] > VERSION
            if not self._newer:
                return {host: float(seconds) for host, seconds in stored["seconds"].items()}
        return {}

    def remember(self, seconds: Mapping[str, float]) -> str:
        """Add `seconds` to the stored durations. Return why they could not be stored, or "" if they were."""
        merged = self.recall() | dict(seconds)
        if self._newer:
            return f"{self._path} was written by a newer slotwise.kube"
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_private(self._path, json.dumps({"version": VERSION, "seconds": merged}).encode())
        except OSError as error:
            return str(error)
        return ""
