# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

import dataclasses
from functools import partial
from typing import Any

from ansible.errors import AnsibleConnectionFailure

from ..plugin_utils._action import plain
from ..plugin_utils._plan.model import Goal, Host
from ..plugin_utils._plan.wanted import Wanted
from ..plugin_utils._steps import redeciding, references, session
from ..plugin_utils._steps.observing import Observer
from ..plugin_utils._steps.remote import RemoteFailure
from ..plugin_utils._steps.session import Sighting

_NO_ANSWER = (AnsibleConnectionFailure, RemoteFailure)


class ActionModule(Observer):
    ARGUMENTS = {  # noqa: RUF012
        "purpose": {"type": "str", "choices": ["plan", "reference", "recheck", "status"], "default": "plan"},
        "optional": {"type": "bool", "default": False},
    }

    def perform(self, args: dict[str, Any]) -> dict[str, Any]:
        self.passed_on = {}
        purposes = {
            "plan": lambda: self._plan(args["optional"]),
            "reference": self._reference,
            "recheck": self._recheck,
            "status": self._status,
        }
        return {"changed": False} | purposes[args["purpose"]]() | self.passed_on

    def _plan(self, optional: bool) -> dict[str, Any]:
        sighting = dataclasses.replace(self.read(), goal=self.variable("slotwise_goal") or Goal.PLAN.value)
        session.SIGHTINGS.save(sighting, self.host)
        if sighting.problems:
            return {}
        sighting = self._try(sighting, (AnsibleConnectionFailure,) if optional else ())
        self._note(sighting, [references.CONTROL_PLANE] if sighting.goal != Goal.REMOVE.value else [])
        return {"msg": sighting.failure} if sighting.failure else {}

    def _status(self) -> dict[str, Any]:
        """A bad variable is left at its default: someone may be looking because of it."""
        sighting = self._try(dataclasses.replace(self.read(), problems=(), warnings=()), _NO_ANSWER)
        self._note(sighting, [references.CONTROL_PLANE])
        return {"msg": sighting.failure} if sighting.failure else {}

    def _reference(self) -> dict[str, Any]:
        name = plain(self._task.delegate_to)
        needs = [
            need
            for need in (session.CALLS.find() or {}).get(name, [references.CONTROL_PLANE])
            if not session.MET.find(need)
        ]
        if not needs:
            return {"skipped": True, "skip_reason": "Another host has answered."}
        own = session.SIGHTINGS.find(self.host)
        wanted = (
            Wanted(etcd_cert_dir=own.host.wanted.etcd_cert_dir, patches_dir=own.host.wanted.patches_dir)
            if own
            else Wanted()
        )
        unseen = Sighting(Host(name, wanted, None, name.lower(), self.groups_of(name)))
        sighting = self._try(unseen, _NO_ANSWER)
        self._note(sighting, needs)
        return {"msg": sighting.failure} if sighting.failure else {}

    def _recheck(self) -> dict[str, Any]:
        look = partial(self.look, borrow=False, in_slot=True)
        plan = redeciding.recheck(session.SIGHTINGS.load(self.host), look, self.call)
        return {"level": str(plan.level), "msg": [change.reason for change in plan.changes] or "Nothing is left to do."}

    def _try(self, sighting: Sighting, tolerated: tuple[type[Exception], ...]) -> Sighting:
        own_credentials = self.task_vars.get("rolling_slots_kubeconfig") is not None
        leaving = sighting.goal == Goal.REMOVE.value
        try:
            return self.look(sighting, borrow=not (own_credentials or leaving or session.LINK.find()))
        except tolerated as error:
            return dataclasses.replace(sighting, failure=" ".join(str(error).split())[:300])

    def _note(self, sighting: Sighting, needs: list[str]) -> None:
        session.SIGHTINGS.save(sighting, sighting.host.name)
        for need in needs:
            if references.meets(sighting.host, need):
                session.MET.save(sighting.host.name, need)
