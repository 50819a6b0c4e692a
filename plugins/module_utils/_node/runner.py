"""Runs the tasks of one module run on a node."""

from __future__ import annotations

import contextlib
from typing import Sequence

from . import codec
from .protocol import NodeTask, Result, as_node_error
from .system.commands import exclusive, proxied


def answer(request: str) -> str:
    """Runs the request's tasks, with its proxies. Both the request and the results are in the codec's JSON."""
    decoded = codec.loads(request)
    with proxied(decoded["proxies"]):
        return codec.dumps(run_tasks(decoded["tasks"]))


def run_tasks(tasks: Sequence[NodeTask]) -> list[Result]:
    """Runs the tasks in order, up to the first that fails."""
    results: list[Result] = []
    try:
        needs_lock = any(task.needs_lock() for task in tasks)
        with exclusive() if needs_lock else contextlib.nullcontext():
            for task in tasks:
                values = {name: value for result in results for name, value in result.values.items()}
                results.append(task.with_values(values).run() or Result())
    except Exception as error:  # pylint: disable=broad-except
        results.append(as_node_error(error).result)
    return results
