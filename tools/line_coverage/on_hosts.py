"""The `sitecustomize` of a lab's hosts while coverage is measured. Each module run leaves a file of the lines it ran.

coverage.py would have to be installed on the hosts, and would add its import to every module run.
"""

import atexit
import os
import sys
from types import CodeType
from typing import Any

COLLECTION = "/ansible_collections/slotwise/kube/"
# Outside the host's disk, whose files the tests watch.
DIRECTORY = "/dev/coverage"

monitoring: Any = getattr(sys, "monitoring", None)
executed: dict[str, list[int]] = {}
sizes: dict[str, int] = {}


def note(code: CodeType, line: int) -> object:
    if COLLECTION in code.co_filename:
        name = code.co_filename.partition(COLLECTION)[2]
        executed.setdefault(name, []).append(line)
        if name not in sizes and "/module_utils/" in name:
            loader = sys._getframe(1).f_globals["__spec__"].loader
            sizes[name] = len(loader.get_data(code.co_filename))
    return monitoring.DISABLE


def save() -> None:
    if executed:
        with open(f"{DIRECTORY}/{os.urandom(8).hex()}.lines", "w") as file:
            file.write(repr((executed, sizes)))


if __name__ == "sitecustomize":
    monitoring.use_tool_id(monitoring.COVERAGE_ID, "lab")
    monitoring.register_callback(monitoring.COVERAGE_ID, monitoring.events.LINE, note)
    monitoring.set_events(monitoring.COVERAGE_ID, monitoring.events.LINE)
    atexit.register(save)
