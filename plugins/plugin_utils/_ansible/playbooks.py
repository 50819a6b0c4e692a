"""Runs a playbook once more. Ansible has no loop over plays, and spare copies would cost every run time and output."""

import traceback
from pathlib import Path

from ansible.playbook import Playbook

from .._common import SlotwiseError
from . import internals


def run_again_after_this_play(playbook: Path) -> None:
    """From a lookup in the play's `hosts`. Not if a host has failed: the next plan would leave it out."""
    callers = (frame.f_locals for frame, _line in traceback.walk_stack(None))
    caller = next((each for each in callers if {"self", "plays", "play"} <= each.keys()), None)
    if caller is None or not hasattr(caller["self"], "_tqm"):
        raise SlotwiseError(internals.moved("slotwise_upgrade_path needs its list of plays", by_strategy=False))
    executor, plays, current = caller["self"], caller["plays"], caller["play"]
    if executor._tqm._failed_hosts:
        return
    more = Playbook.load(str(playbook), variable_manager=executor._variable_manager, loader=executor._loader)
    # Those that the operator's own playbook has imported ours with.
    outer = {name: value for name, value in current.vars.items() if name != "slotwise_round"}
    for play in (added := more.get_plays()):
        play.vars, play.tags = outer | play.vars, current.tags
    position = next(index for index, play in enumerate(plays) if play is current) + 1
    plays[position:position] = added
