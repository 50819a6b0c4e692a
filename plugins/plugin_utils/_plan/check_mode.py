"""What runs in check mode, in place of a plan."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ...module_utils._node.protocol import Result
from .plan import HostPlan
from .proposal import Api, ApiTask, Phase, Step


@dataclass(frozen=True)
class ShowDiff(ApiTask):
    diff: dict[str, str]

    def run(self, api: Api) -> Result:
        return Result(diff=self.diff)


def preview(plan: HostPlan) -> HostPlan:
    """A new host that does not answer still fails."""
    diff = {
        "before": "".join(f"{change.before}\n" for change in plan.changes if change.before),
        "after": "".join(f"{change.after}\n" for change in plan.changes),
        "before_header": f"{plan.host}, running",
        "after_header": f"{plan.host}, wanted ({plan.level})",
    }
    steps = (Step(Phase.PREPARE, ShowDiff(diff)),) if plan.changes else plan.steps
    return replace(plan, steps=steps, drain=False, downloads=(), packages=())
