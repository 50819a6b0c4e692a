"""A task that writes its start and end to a trace, and in between does what the host's `script` says for its label."""

import os
import time
from pathlib import Path
from typing import Any

from ansible.plugins.action import ActionBase


class ActionModule(ActionBase):
    _requires_connection = False

    def run(self, tmp: None = None, task_vars: Any = None) -> dict[str, object]:
        host, label = task_vars["inventory_hostname"], self._task.args.get("label", "work")
        script = {**self._task.args, **task_vars.get("script", {}).get(label, {})}
        trace = Path(os.environ["TRACE"])

        def write(edge: str) -> None:
            with trace.open("a") as file:
                file.write(f"{edge} {host} {label}\t{time.time()}\t{os.getpid()}\t{os.environ['RUN']}\n")

        write("start")
        deadline = time.monotonic() + 120
        while "after" in script and f"{script['after']}\t" not in trace.read_text():
            if time.monotonic() > deadline:
                return {"failed": True, "msg": f"never saw {script['after']}"}
            time.sleep(0.02)
        time.sleep(float(script.get("seconds", 0)))
        write("end")
        if script.get("die"):
            os._exit(3)
        result: dict[str, object] = {key: True for key in ("changed", "failed", "unreachable") if script.get(key)}
        return result | {"msg": "x" * script.get("bytes", 1)}
