"""The tasks that Ansible means for all hosts in step, and what becomes of them where each goes through a play alone."""

from collections.abc import Iterable, Iterator
from typing import Any

from ansible.executor.play_iterator import IteratingStates
from ansible.plugins.loader import action_loader

_PER_HOST = ("pause", "add_host")  # Ansible runs these once a batch. Here each host has its own turn.
_HARMLESS = (
    "acquire",
    "assert",
    "debug",
    "gather_facts",
    "include_role",
    "include_tasks",
    "include_vars",
    "pause",
    "set_fact",
    "setup",
    "validate_argument_spec",
)


def action(task: Any) -> str:
    return str(task.action).rpartition(".")[2]


def ending(task: Any) -> str | None:
    """Returns `end_play` or `end_batch` if the task is that meta task, and None otherwise."""
    if action(task) != "meta":
        return None
    order = str(task.args.get("_raw_params"))
    return order if order in ("end_play", "end_batch") else None


def is_once_by_nature(task: Any) -> bool:
    return action(task) not in _PER_HOST and _bypasses_host_loop(task)


def may_change_the_host(task: Any) -> bool:
    return action(task) not in _HARMLESS


def is_cleaned_up_after(state: Any) -> bool:
    """Whether a failure of the host's task in that state leads into a `rescue` or an `always`."""
    if state is None or state.run_state not in (IteratingStates.TASKS, IteratingStates.RESCUE, IteratingStates.ALWAYS):
        return False
    block = state.get_current_block()
    if state.run_state == IteratingStates.TASKS:
        return bool(block.rescue or block.always) or is_cleaned_up_after(state.tasks_child_state)
    if state.run_state == IteratingStates.RESCUE:
        return bool(block.always) or is_cleaned_up_after(state.rescue_child_state)
    return is_cleaned_up_after(state.always_child_state)


def refused_under_host_pinned(blocks: Iterable[Any]) -> list[str]:
    """Returns a refusal for each task that cannot work under host_pinned, whose loop we cannot adapt."""
    refusals = [_refusal(task) for task in _tasks_of(blocks)]
    return list(dict.fromkeys(refusal for refusal in refusals if refusal))


def _refusal(task: Any) -> str | None:
    if order := ending(task):
        why = f"is meta: {order}, which would abandon the hosts that hold a slot"
    elif action(task) != "meta" and _bypasses_host_loop(task):
        why = f"uses {action(task)}, at which host_pinned aborts the play, even if it is skipped"
    elif task.run_once:
        why = "has run_once, and would run on every host"
    else:
        return None
    way_out = "Use strategy: slotwise.kube.rolling_slots, or move it to another play."
    return f"The task {task.get_name()!r} ({task.get_path()}) {why}. {way_out}"


def _tasks_of(blocks: Iterable[Any]) -> Iterator[Any]:
    for item in blocks:
        if hasattr(item, "rescue"):
            yield from _tasks_of([*item.block, *item.rescue, *item.always])
        else:
            yield item


def _bypasses_host_loop(task: Any) -> bool:
    try:
        plugin = action_loader.get(task.action, class_only=True, collection_list=task.collections)
    except KeyError:
        return False
    return bool(getattr(plugin, "BYPASS_HOST_LOOP", False))
