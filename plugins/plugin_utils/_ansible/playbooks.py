"""Runs a playbook once more. Ansible has no loop over plays, and spare copies would cost every run time and output."""

import traceback
from pathlib import Path

from ansible.playbook import Playbook

from .._common import SlotwiseError
from . import internals


def run_again_after_this_play(playbook: Path) -> None:
    """Inserts the playbook's plays after the current play. Call it from a lookup in that play's `hosts`.

    It does nothing if a host has failed, since the next plan would leave that host out.
    """
    callers = (dict(frame.f_locals) for frame, _line in traceback.walk_stack(None))
    caller = next((local_names for local_names in callers if {"self", "plays", "play"} <= local_names.keys()), None)
    if caller is None or not hasattr(caller["self"], "_tqm"):
        raise SlotwiseError(internals.moved("slotwise_upgrade_path needs its list of plays", by_strategy=False))

    executor = caller["self"]
    plays = caller["plays"]
    current = caller["play"]
    if executor._tqm._failed_hosts:
        return

    loaded = Playbook.load(str(playbook), variable_manager=executor._variable_manager, loader=executor._loader)
    # The operator's own playbook may have imported ours with variables.
    inherited = {name: value for name, value in current.vars.items() if name != "slotwise_round"}
    added = loaded.get_plays()
    for play in added:
        play.vars = inherited | play.vars
        play.tags = current.tags

    position = next(index for index, play in enumerate(plays) if play is current) + 1
    plays[position:position] = added
