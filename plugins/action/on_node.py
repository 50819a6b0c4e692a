# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

import dataclasses
from typing import Any

from ..module_utils._node.steps import STEPS
from ..plugin_utils._steps import carrying, session
from ..plugin_utils._steps.remote import RemoteAction, RemoteFailure


class ActionModule(RemoteAction):
    ARGUMENTS = {"step": {"type": "str", "choices": list(STEPS), "required": True}}  # noqa: RUF012

    def perform(self, args: dict[str, Any]) -> dict[str, Any]:
        orders = session.PLANS.load(self.host).orders
        if args["step"] not in orders:
            return carrying.SKIPPED
        order = dataclasses.asdict(carrying.filled(orders[args["step"]], self.host))
        try:
            answer = self.call("on_node", {"step": args["step"], "order": order})
        except RemoteFailure as failure:
            flags = {flag: failure.verdict.pop(flag, False) for flag in ("rolled_back", "kubelet_at_fault")}
            carrying.keep(failure.verdict, self.host)
            return {"failed": True, "msg": str(failure), **flags}
        return carrying.keep(answer, self.host) | self.passed_on
