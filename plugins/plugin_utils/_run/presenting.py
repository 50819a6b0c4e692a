"""Shows a plan, writes it out, and stops the run unless it may go ahead."""

from collections.abc import Callable

from .._common import SlotwiseError, bullets
from .._plan import Goal, Plan, PlanInput
from .._plan.inventory.groups import Groups
from .._plan.rendering import outline
from .._plan.rendering.outline import Outline
from . import approved_plan, publishing
from .store import RunStore


def present(
    store: RunStore, plan: Plan, given: PlanInput, inventory: Groups, check_mode: bool, show: Callable[[Outline], None]
) -> None:
    approved = approved_plan.read(store)
    options = store.options.load()
    is_later_step = plan.goal is Goal.UPDATE_ENDPOINTS or store.is_stepping.find()
    plan = approved_plan.with_bindings(store, plan, given)
    name = options.backup.cluster_name or given.cluster.default_name
    for_people = Outline(plan, given, inventory, name, lists_ignored=options.list_not_compared)
    show(for_people)
    publishing.write_files(store, for_people)

    if approved:
        approved.check_identity(given.cluster)
    if plan.refusals:
        state = "no more was changed" if is_later_step else "nothing was changed"
        raise SlotwiseError(bullets(f"Refused, and {state}:", outline.refusals(plan)))
    if approved:
        approved.check(plan, given.cluster, "No more was changed" if is_later_step else "Nothing was changed")
    if options.fail_on_not_compared and plan.not_compared:
        raise SlotwiseError(
            f"slotwise_fail_on_not_compared is set, and these variables are ignored: {', '.join(plan.not_compared)}. "
            f"{'No more' if is_later_step else 'Nothing'} was changed. Drop them, or list them in "
            "slotwise_ignore_variables."
        )
    if options.fail_on_drift and (plan.goal is Goal.PLAN or check_mode) and not plan.empty:
        raise SlotwiseError("The cluster differs from the inventory, and slotwise_fail_on_drift is set.")
