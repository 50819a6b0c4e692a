"""Keeps two runs apart while there is no API, and so no Lease. Each control plane and etcd member has such a lock."""

from __future__ import annotations

import json
import time
from typing import Any

from .. import paths
from ..protocol import UNCHANGED, NodeError, NodeTask, Result
from ..system import files


def _read() -> dict[str, Any]:
    return dict(json.loads(files.read(paths.RECOVERY_LOCK) or "{}"))


def _write(record: dict[str, Any], **changes: object) -> None:
    files.write(paths.RECOVERY_LOCK, files.record(**{**record, "heard": time.monotonic(), **changes}))


class TakeLock(NodeTask):
    """If another run has it, its values are that run's `record`, and for how many seconds it has been `silent`."""

    holder: str
    work: str
    instead_of: dict[str, Any] | None = None  # A record that the controller takes for a dead run's.

    def run(self) -> Result:
        record = _read()
        if record.get("holder") not in (None, "", self.holder) and record != self.instead_of:
            return Result(changed=False, values={"record": record, "silent": time.monotonic() - record["heard"]})
        _write({"stopped": record.get("stopped", False)}, holder=self.holder, work=self.work)
        return UNCHANGED


class HoldLock(NodeTask):
    """Renews the lock. It leads the steps of a module run, so that a run which has lost the lock does no more."""

    holder: str
    stops: bool = False  # Whether those steps stop the control plane for a restore, which then has to be completed.

    def run(self) -> Result:
        record = _read()
        if record.get("holder") != self.holder:
            other = f"{record['holder']} has taken over" if record.get("holder") else "its lock is gone"
            raise NodeError(f"This host was left as it is: {other}. When no other run is going, run this again.")
        _write(record, stopped=record["stopped"] or self.stops)
        return UNCHANGED


class ReleaseLock(NodeTask):
    holder: str
    completed: bool

    def run(self) -> Result:
        record = _read()
        if record.get("holder") == self.holder and record["stopped"] and not self.completed:
            _write(record, holder="")
        elif record.get("holder") == self.holder:
            files.remove(paths.RECOVERY_LOCK)
        return UNCHANGED
