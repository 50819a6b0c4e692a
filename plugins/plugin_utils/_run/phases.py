"""Runs steps of a host's plan: on the host, a phase in one module run; against the API; and a rollback if need be."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from ...module_utils._node.protocol import Recovery, Result
from .._common import HostUnreachable, SlotwiseError
from .._common.node_calls import OnNode
from .._plan import Api, ApiTask, HostPlan, Phase, Step

_AFTER_A_FAILURE = {Recovery.ROLL_BACK: Phase.ROLLBACK, Recovery.CHECK_ROLLBACK: Phase.CHECK_ROLLBACK}


def batches(plan: HostPlan, phases: Collection[Phase]) -> list[tuple[str | None, list[int]]]:
    """The positions of those phases' steps, cut wherever the host that runs them changes. None is the host itself."""
    positions = (at for at, step in enumerate(plan.steps) if step.phase in phases)
    return [(host, list(some)) for host, some in groupby(positions, key=lambda at: plan.steps[at].on)]


@dataclass
class StepRunner:
    plan: HostPlan
    api: Callable[[], Api]
    on_node: OnNode
    await_slot: Callable[[], None]
    """Returns while the host's slot is certainly ours. Raises SlotwiseError if it is lost."""
    values: dict[str, Any]  # Of the earlier steps. Those of these steps are added.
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
        for by_api, tasks in _groups(steps):
            try:
                self.await_slot()
                tasks = [task.with_values(self.values) for task in tasks]
                results = [tasks[0].run(self.api()) or Result()] if by_api else self.on_node(tasks)
            except HostUnreachable:
                raise
            except SlotwiseError as error:
                results = [Result(changed=False, error=str(error) or type(error).__name__)]
            self.results += results
            self.values.update(item for result in results for item in result.values.items())
            if results[-1].error:
                return results[-1]
        return None


def _groups(steps: Sequence[Step]) -> Iterator[tuple[bool, list[Any]]]:
    """Tasks that go together: a single one against the API (True), or those of one phase on the node."""
    for (_phase, by_api), alike in groupby(steps, key=lambda step: (step.phase, isinstance(step.task, ApiTask))):
        tasks = [step.task for step in alike]
        yield from ((True, [task]) for task in tasks) if by_api else [(False, tasks)]
