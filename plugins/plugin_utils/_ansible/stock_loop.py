"""Adapts Ansible's stock loop for one play, so that it neither refuses nor warns of what rolling_slots supports."""

import multiprocessing
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from ansible.errors import AnsiblePromptNoninteractive
from ansible.plugins.strategy import free
from ansible.utils.display import Display

_SUPPORTED = tuple(f"Using {word} with the free" for word in ("any_errors_fatal", "max_fail_percentage", "run_once"))


@contextmanager
def adapted() -> Iterator[None]:
    stock_display = free.display
    stock_action_loader = free.action_loader
    display = Display()

    free.display = _FilteredDisplay(stock_display)
    # The loop looks an action up only to abort the play if it is one such as `pause`.
    free.action_loader = SimpleNamespace(get=lambda *_, **__: None)
    display.prompt_until = _prompt_until
    try:
        yield
    finally:
        free.display = stock_display
        free.action_loader = stock_action_loader
        del display.prompt_until


def _prompt_until(msg: str, private: bool = False, seconds: int | None = None, **how: Any) -> Any:
    """Names the host in a prompt, and keeps a timed pause out of the controller.

    The controller prompts for its workers, one at a time, and takes in no result meanwhile.
    """
    display = Display()
    if host := getattr(multiprocessing.current_process(), "_host", None):
        if seconds is not None:
            display.display(f"{host.name} pauses" if "ctrl+C" in msg else f"{host.name}: {msg}")
            # `pause` then sleeps in its own worker, and holds no other host.
            raise AnsiblePromptNoninteractive
        msg = f"{host.name}: {msg}"
    return type(display).prompt_until(display, msg, private, seconds, **how)


class _FilteredDisplay:
    def __init__(self, display: Any) -> None:
        self._display = display

    def __getattr__(self, name: str) -> Any:
        return getattr(self._display, name)

    def warning(self, msg: str, *args: Any, **kwargs: Any) -> None:
        if not msg.startswith(_SUPPORTED):
            self._display.warning(msg, *args, **kwargs)
