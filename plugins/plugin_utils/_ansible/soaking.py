"""Runs the role `soak` after the last task of the hosts that have to soak, or that have gates after the uncordon."""

import math
from datetime import timedelta
from functools import cached_property
from typing import Any

from ansible.executor.play_iterator import HostState, IteratingStates
from ansible.playbook.block import Block

from .._kube import records, soak
from .._kube.client import Client
from .._plan.shared import LastChecks
from .._run.store import RunStore
from .._slots.model import now
from .._slots.rollout import Rollout


class Soaking:
    def __init__(self, rollout: Rollout, iterator: Any, loader: Any) -> None:
        self._rollout = rollout
        self._iterator = iterator
        self._loader = loader
        self._soaked = RunStore(rollout.spec.run_dir).soaked
        self._soaked.clear()
        self._begun: set[str] = set()

    def begin(self, name: str) -> bool:
        """Gives the role to a host that has come through the play's own tasks, if it needs that. Returns whether so.

        A host that `meta: end_host` has ended gets it only for an earlier run's soak.
        """
        if name in self._begun or not self._rollout.soaks_or_has_gates(name):
            return False
        has_ended_early = name in self._iterator._play._removed_hosts
        if has_ended_early and not self._rollout.active[name].owes_soak:
            return False

        self._begun.add(name)
        state = HostState([self._block])
        state.run_state = IteratingStates.TASKS
        self._iterator.set_state_for_host(name, state)
        return True

    def has_proven(self, name: str) -> bool:
        """Whether the host has soaked, or did not have to."""
        if self._rollout.spec.check_mode or not self._rollout.active[name].soak_seconds:
            return True
        return bool(self._soaked.find(name))

    @cached_property
    def _block(self) -> Any:
        """No keyword of the play, and no --tags, may leave the role out or excuse its failure."""
        role = {"ansible.builtin.import_role": {"name": "slotwise.kube.soak", "rolespec_validate": False}}
        keywords = {"tags": ["always"], "ignore_errors": False, "ignore_unreachable": False, "run_once": False}
        play = self._iterator._play
        manager = play.get_variable_manager()
        return Block.load({"block": [role], **keywords}, play=play, variable_manager=manager, loader=self._loader)


def mark_node(client: Client, rollout: Rollout, host: str) -> bool:
    """Records on the host's Node that it has yet to pass. Returns whether it is to soak. Call it in a worker.

    A node that someone else has cordoned gets no pods, and so does not soak, unless it owes that.
    """
    active = rollout.active[host]
    name = rollout.candidates[host].node
    is_cordoned = records.cordon_of(records.get_node(client, name)) is records.Cordon.OPERATOR
    seconds = 0 if is_cordoned and not active.owes_soak else math.ceil(active.soak_seconds)

    plan = RunStore(rollout.spec.run_dir).plans.find(host)
    last_checks = plan.shared.find(LastChecks) if plan else None
    admitted_at = client.server_time() - timedelta(seconds=now() - active.since)
    soak.mark(client, name, seconds, admitted_at, last_checks.broken_pods if last_checks else ())
    return seconds > 0
