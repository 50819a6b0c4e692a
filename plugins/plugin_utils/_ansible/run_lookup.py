"""The work of the lookup `run`: it gives a playbook one of the run's views."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleError

from .._common import SlotwiseError, redact
from .._run.store import RunStore
from .._run.views import Views
from . import internals, known_secrets, playbooks, reporting
from .variables import plain

_PLAYBOOKS = Path(__file__).resolve().parents[3] / "playbooks"


def view(name: str, arguments: Sequence[Any], variables: Mapping[str, Any]) -> Any:
    if name in ("nodes", "leaving"):
        reporting.watch_this_run()
    try:
        known_secrets.recall()
        views = Views(RunStore(internals.run_dir()), variables, plain)
        if name == "last_play":
            if playbook := views.next_step():
                playbooks.run_again_after_this_play(_PLAYBOOKS / playbook)
            return views.play(*plain(arguments))
        return getattr(views, name)(*plain(arguments))
    except (SlotwiseError, ValueError) as error:
        if internals.only_reading():
            return []
        raise AnsibleError(redact(str(error))) from None
