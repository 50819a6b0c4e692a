# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from typing import Any

from ansible.utils.display import Display

from ..plugin_utils._action import plain
from ..plugin_utils._operator import action, orders
from ..plugin_utils._slots.console import Console
from ..plugin_utils._values import Problems


class ActionModule(action.OperatorAction):
    ARGUMENTS = action.ARGUMENTS | {option: {"type": "raw"} for option in orders.VARIABLES}

    def perform(self, args: dict[str, Any]) -> dict[str, Any]:
        problems = Problems()
        orders.check_names(map(str, self.task_vars), problems)
        request = orders.parse(args, [plain(group) for group in self.task_vars["groups"]], problems)
        answer = orders.Helm(*self.reach(args, problems), self.check_mode).obey(request, self.inventory())
        if self.task_vars.get("ansible_limit") and request.order != "release":
            Display().warning("--limit does not narrow an order. Pause and resume take slotwise_steer_group.")
        Console().plain(f"\n{'In check mode, so nothing was done: ' if self.check_mode else ''}{answer.message}\n")
        return {"changed": answer.changed, "msg": answer.message}
