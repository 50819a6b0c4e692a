"""Runs steps of a host's plan: on the host, a phase in one module run; against the API; and a rollback if need be."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from ...module_utils._node.protocol import NodeTask, Recovery, Result
from .._common import HostUnreachable, SlotwiseError
from .._common.node_calls import OnNode
from .._plan import Api, ApiTask, ControllerTask, HostPlan, Phase, Step

_AFTER_A_FAILURE = {Recovery.ROLL_BACK: Phase.ROLLBACK, Recovery.CHECK_ROLLBACK: Phase.CHECK_ROLLBACK}


def batches(plan: HostPlan, phases: Collection[Phase]) -> list[tuple[str | None, list[int]]]:
    """Returns the positions of those phases' steps, in a batch for each host in turn. None is the host itself."""
    positions = [position for position, step in enumerate(plan.steps) if step.phase in phases]
    by_host = groupby(positions, key=lambda position: plan.steps[position].on)
    return [(host, list(batch)) for host, batch in by_host]


@dataclass
class StepRunner:
    plan: HostPlan
    api: Callable[[], Api]
    on_node: OnNode
    await_slot: Callable[[], None]
    """Returns while the host's slot is certainly ours. Raises SlotwiseError if it is lost."""
    values: dict[str, Any]  # What earlier steps have returned. Each step that runs adds its own.
    results: list[Result] = field(default_factory=list)

    def run(self, steps: Sequence[Step]) -> None:
        try:
            failure = self._until_failure([step for step in steps if not step.always])
        finally:
            self._until_failure([step for step in steps if step.always])
        for recovery, phase in _AFTER_A_FAILURE.items():
            if failure and failure.recovery is recovery:
                failure = self._until_failure([step for step in self.plan.steps if step.phase is phase])

    def _until_failure(self, steps: Sequence[Step]) -> Result | None:
        for on_node, tasks in _groups(steps):
            try:
                self.await_slot()
                filled = [task.with_values(self.values) for task in tasks]
                results = self.on_node(filled) if on_node else [self._on_controller(filled[0])]
            except HostUnreachable:
                raise
            except SlotwiseError as error:
                results = [Result(changed=False, error=str(error) or type(error).__name__)]
            self.results += results
            for result in results:
                self.values.update(result.values)
            if results[-1].error:
                return results[-1]
        return None

    def _on_controller(self, task: ApiTask | ControllerTask) -> Result:
        if isinstance(task, ControllerTask):
            return task.run()
        return task.run(self.api()) or Result()


def _groups(steps: Sequence[Step]) -> Iterator[tuple[bool, list[Any]]]:
    """Yields whether tasks run on the node, and the tasks: all of a phase for the node, or one for the controller."""
    for (_phase, on_node), alike in groupby(steps, key=lambda step: (step.phase, isinstance(step.task, NodeTask))):
        tasks = [step.task for step in alike]
        if on_node:
            yield True, tasks
        else:
            for task in tasks:
                yield False, [task]
