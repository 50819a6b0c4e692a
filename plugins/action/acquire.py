# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from typing import Any

from ..plugin_utils._ansible import internals
from ..plugin_utils._ansible.action import Action
from ..plugin_utils._ansible.console import RUN
from ..plugin_utils._ansible.host_pinned import HostPinnedSlots
from ..plugin_utils._common import SlotwiseError

# The controller imports this file just before it forks the first worker for it: our only moment in that process.
internals.enable_callback("slotwise.kube.slots")


class ActionModule(Action):
    def perform(self, args: dict[str, Any]) -> dict[str, Any]:
        if not RUN.under_strategy:
            if not HostPinnedSlots.current:
                raise SlotwiseError(
                    "slotwise.kube.acquire could not turn on the callback that renews and releases its slots. "
                    "Add slotwise.kube.slots to callbacks_enabled in ansible.cfg."
                )
            HostPinnedSlots.current.ask(self.host)
        return {}
