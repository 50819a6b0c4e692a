"""Plans how a cluster that has no API is brought up, from the latest look at its hosts."""

from ..._common import SlotwiseError, bullets
from ..._kube import holders
from ..._operations import offline, startup
from ..._plan import Goal, Plan, PlanInput
from ..._plan.inventory.groups import Groups
from ..._plan.rendering import outline
from ..._report.outside_slots import OK
from ..store import RunStore, hosts_and_others


def plan(store: RunStore, goal: Goal, inventory: Groups) -> tuple[Plan, PlanInput]:
    hosts, others = hosts_and_others(store.observations_by_host(), goal, inventory)
    given = PlanInput(goal, offline.cluster_of([*hosts, *others], goal), hosts, others)
    return startup.make_plan(given, holders.this_run()), given


def plan_again(store: RunStore, inventory: Groups) -> list[str]:
    """Under the hosts' lock: another run may have done the work, or a restore has brought other files.

    Returns warnings.
    """
    goal = store.outline.load().goal
    again, _given = plan(store, goal, inventory)
    if again.refusals:
        state = "The data is restored, and nothing was started:" if goal is Goal.RESTORE else "Refused:"
        raise SlotwiseError(bullets(state, outline.refusals(again)))
    for name, host in again.hosts.items():
        store.plans.save(host, name)
        if not host.steps:
            store.events.write("ended", work=name, outcome=OK)
    return [
        f"{name} is left as it is. {note}"
        for name, host in again.hosts.items()
        if not host.steps
        for note in host.notes
    ]
