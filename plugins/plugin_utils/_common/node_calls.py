"""Runs tasks on a host that are no steps of a plan, so that a failure is an error and starts no rollback."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ...module_utils._node.protocol import NodeTask, Result
from .errors import NodeFailure

OnNode = Callable[[Sequence[NodeTask]], list[Result]]  # Runs these tasks in one module run.


def succeeded(result: Result) -> Result:
    """Returns the result, or raises NodeFailure with its error."""
    if result.error:
        raise NodeFailure(result.error)
    return result


def ask(on_node: OnNode, task: NodeTask) -> Mapping[str, Any]:
    """Returns the values of a task that changes nothing."""
    (result,) = on_node([task])
    return succeeded(result).values
