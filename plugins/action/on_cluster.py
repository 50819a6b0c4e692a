# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from typing import Any

from ..plugin_utils._cluster.action import ClusterAction
from ..plugin_utils._steps import carrying, session
from ..plugin_utils._steps.api_steps import STEPS
from ..plugin_utils._steps.verifying import Job, KubeletFault


class ActionModule(ClusterAction):
    ARGUMENTS = {"step": {"type": "str", "choices": list(STEPS), "required": True}}  # noqa: RUF012

    def perform(self, args: dict[str, Any]) -> dict[str, Any]:
        plan = session.PLANS.load(self.host)
        if args["step"] not in plan.orders:
            return carrying.SKIPPED
        client = self.fenced(session.LINK.load().access).patient(session.API_PATIENCE)
        job = Job(client, plan, session.SIGHTINGS.load(self.host).host.wanted)
        order = carrying.filled(plan.orders[args["step"]], self.host)
        try:
            return carrying.keep(STEPS[args["step"]](job, order), self.host)
        except KubeletFault as fault:
            return {"failed": True, "msg": str(fault), "kubelet_at_fault": True}
