"""The `sitecustomize` of a lab's hosts while coverage is measured. Each module run leaves a file of the lines it ran.

coverage.py would have to be installed on the hosts, and would add its import to every module run.
"""

import atexit
import os
import sys
from types import CodeType
from typing import Any

# An earlier release, which some tests run, has its files elsewhere.
SENT_CODE = "/slotwise_plugins/"
# Outside the host's disk, whose files the tests watch.
DIRECTORY = "/dev/coverage"

monitoring: Any = getattr(sys, "monitoring", None)
executed: dict[str, list[int]] = {}


def note(code: CodeType, line: int) -> object:
    _, is_ours, name = code.co_filename.rpartition(SENT_CODE)
    if is_ours:
        executed.setdefault(f"plugins/{name}", []).append(line)
    return monitoring.DISABLE


def save() -> None:
    if executed:
        with open(f"{DIRECTORY}/{os.urandom(8).hex()}.lines", "w") as file:
            file.write(repr(executed))


if __name__ == "sitecustomize":
    monitoring.use_tool_id(monitoring.COVERAGE_ID, "lab")
    monitoring.register_callback(monitoring.COVERAGE_ID, monitoring.events.LINE, note)
    monitoring.set_events(monitoring.COVERAGE_ID, monitoring.events.LINE)
    atexit.register(save)
