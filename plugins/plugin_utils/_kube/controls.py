"""The operator's orders to all runs: pauses and a stop. `steer` writes them, and admission reads them.

They live on one Lease that nobody holds, so that the strategy needs no further permissions to read them. A pause lasts
until it is lifted, and holds new runs too. A stop ends the runs that began before it, which know it by its new id.
"""

import contextlib
import os
import tempfile
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from .._common import SlotwiseError
from . import records
from .client import Client, Conflict, Json, NotFound, segment

NAME = "slotwise-controls"
EVERYONE = "all"
_RECORD = "controls"
_ATTEMPTS = 20


@dataclass(frozen=True)
class PauseOrStop:
    by: str
    since: str
    reason: str = ""
    id: str = ""

    def __str__(self) -> str:
        reason = f" ({self.reason})" if self.reason else ""
        return f"by {self.by} at {self.since}{reason}"


@dataclass(frozen=True)
class Controls:
    pauses: Mapping[str, PauseOrStop] = field(default_factory=dict)
    """By inventory group; `all` is every host of every run."""
    stop: PauseOrStop | None = None

    def paused(self, groups: Collection[str]) -> str | None:
        """Returns why a host in these groups may not start, or None if it may."""
        for group, order in self.pauses.items():
            if group == EVERYONE:
                return f"the rollout was paused {order}"
            if group in groups:
                return f"group {group} was paused {order}"
        return None

    def stops(self, baseline: str) -> str | None:
        """Returns why a run must stop, or None. `baseline` is the id of the stop that was there when the run began."""
        if self.stop and self.stop.id != baseline:
            return f"stopped {self.stop}"
        return None


def leases_path(namespace: str) -> str:
    return f"/apis/coordination.k8s.io/v1/namespaces/{segment(namespace)}/leases"


def parse(lease: Mapping[str, Any] | None) -> Controls:
    record = records.read(lease, _RECORD) if lease else None
    if not record:
        return Controls()
    try:
        pauses = {group: PauseOrStop(**order) for group, order in record["pauses"].items()}
        stop = PauseOrStop(**record["stop"]) if record["stop"] else None
        return Controls(pauses, stop)
    except (KeyError, TypeError, AttributeError):
        raise records.RecordError(f"The Lease {NAME} is damaged. Delete it, which lifts every pause.") from None


def read(client: Client, namespace: str) -> Controls:
    return parse(client.find(f"{leases_path(namespace)}/{NAME}"))


def baseline(controls: Controls, directory: Path) -> str:
    """Returns the id of the stop that was already there when this run first asked. `directory` is the run's own."""
    path = directory / "stop-baseline"
    if not path.exists():
        with tempfile.NamedTemporaryFile("w", dir=directory) as partial, contextlib.suppress(FileExistsError):
            partial.write(controls.stop.id if controls.stop else "")
            partial.flush()
            os.link(partial.name, path)
    return path.read_text()


def update(client: Client, namespace: str, change: Callable[[Controls], Controls]) -> Controls:
    """Apply `change`, and return the controls as they were. With no order left, the Lease is removed."""
    path = f"{leases_path(namespace)}/{NAME}"
    for _attempt in range(_ATTEMPTS):
        lease = client.find(path)
        before = parse(lease)
        after = change(before)
        if after == before:
            return before

        body = lease or _new_lease()
        records.write(body, _RECORD, asdict(after))
        try:
            if lease is None:
                client.post(leases_path(namespace), body)
            elif after == Controls():
                preconditions = {key: body["metadata"][key] for key in ("uid", "resourceVersion")}
                client.delete(path, {"preconditions": preconditions})
            else:
                client.put(path, body)
        except Conflict:
            continue
        except NotFound:
            if lease is None:
                raise
            continue
        return before
    raise SlotwiseError(f"The Lease {namespace}/{NAME} changed under each of {_ATTEMPTS} writes. Try again.")


def _new_lease() -> Json:
    return {"metadata": {"name": NAME, "labels": {records.PREFIX + "lease": "controls"}}, "spec": {}}
