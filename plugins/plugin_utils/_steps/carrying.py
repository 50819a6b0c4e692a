"""Hands a step its order, and keeps what it returns for the steps after it."""

from __future__ import annotations

import dataclasses
from typing import Any

from ansible.utils.display import Display

from .._run import run_dir
from . import session, warden

SKIPPED = {"changed": False, "skipped": True, "skip_reason": "The plan has no such step for this host."}
_SHOWN = ("changed", "msg", "diff")


def filled(order: Any, host: str) -> Any:
    if not dataclasses.is_dataclass(order) or isinstance(order, type):
        return order
    carried = session.CARRIED.load(host)
    open_fields = [
        spec.name for spec in dataclasses.fields(order) if spec.default is None and getattr(order, spec.name) is None
    ]
    return dataclasses.replace(order, **{name: carried[name] for name in open_fields if name in carried})


def keep(result: dict[str, Any], host: str) -> dict[str, Any]:
    """Returns the part of the result that may be shown. The rest can hold a token or a key."""
    for warning in result.pop("warnings", ()):
        Display().warning(f"{host}: {warning}")
    if private := {key: value for key, value in result.items() if key not in _SHOWN}:
        warden.start(run_dir().parent)
        session.CARRIED.save(session.CARRIED.load(host) | private, host)
    return {"changed": True} | {key: value for key, value in result.items() if key in _SHOWN}
