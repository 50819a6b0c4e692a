# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from typing import Any

from ansible.errors import AnsibleConnectionFailure

from ..plugin_utils._action import plain
from ..plugin_utils._errors import SlotwiseError
from ..plugin_utils._slots.console import Console
from ..plugin_utils._steps import redeciding, session
from ..plugin_utils._steps.remote import RemoteAction


class ActionModule(RemoteAction):
    ARGUMENTS = {"staged": {"type": "bool", "default": False}}  # noqa: RUF012

    def perform(self, args: dict[str, Any]) -> dict[str, Any]:
        self.passed_on = {}
        if args["staged"]:
            added = redeciding.after_staging(session.SIGHTINGS.load(self.host).host, self.call)
            Console().plain("\n  ".join([f"{self.host}: compared now that it is staged", *added]))
            return {"changed": False} | self.passed_on
        host = session.SIGHTINGS.load(plain(self._task.delegate_to)).host
        try:
            redeciding.with_dry_runs(
                host, self.call, session.CLUSTER.load(), session.ROLLOUT.load().whole, staged=False
            )
        except AnsibleConnectionFailure as error:
            # Ansible would put it down to the host that the task was delegated from.
            raise SlotwiseError(f"{host.name} no longer answers, and nothing was changed: {error}") from None
        return {"changed": False} | self.passed_on
