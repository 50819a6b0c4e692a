"""The tasks that need all hosts in step, and so cannot work when each host goes through the play alone."""

from collections.abc import Iterable, Iterator
from typing import Any

from ansible.plugins.loader import action_loader

_META = ("meta", "ansible.builtin.meta", "ansible.legacy.meta")
_WAY_OUT = {
    "pause": "To wait, use ansible.builtin.wait_for with a timeout; to ask, use vars_prompt or an earlier play.",
}
_ELSEWHERE = "Move it to a play before or after this one."


def refusal(task: Any) -> str | None:
    """What is wrong with the task, and the way out."""
    what = f"The task {task.get_name()!r} ({task.get_path()})"
    if task.action in _META:
        order = str(task.args.get("_raw_params"))
        if order in ("end_play", "end_batch"):
            return (
                f"{what} is meta: {order}, which would abandon the hosts that hold a slot. "
                "Use meta: end_host, or fail the host to stop the rollout."
            )
    elif _bypasses_host_loop(task):
        action = task.action.rpartition(".")[2]
        return f"{what} uses {action}, which needs all hosts in step. {_WAY_OUT.get(action, _ELSEWHERE)}"
    if task.run_once:
        return f"{what} has run_once, and would run on every host, as each has its own turn. {_ELSEWHERE}"
    return None


def of_blocks(blocks: Iterable[Any]) -> list[str]:
    return list(dict.fromkeys(filter(None, map(refusal, _tasks_of(blocks)))))


def _tasks_of(blocks: Iterable[Any]) -> Iterator[Any]:
    for item in blocks:
        if hasattr(item, "rescue"):
            yield from _tasks_of([*item.block, *item.rescue, *item.always])
        else:
            yield item


def _bypasses_host_loop(task: Any) -> bool:
    try:
        action = action_loader.get(task.action, class_only=True, collection_list=task.collections)
    except KeyError:
        return False
    return bool(getattr(action, "BYPASS_HOST_LOOP", False))
