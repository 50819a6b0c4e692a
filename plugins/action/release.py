# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from typing import Any

from ..plugin_utils._ansible.action import Action


class ActionModule(Action):
    def perform(self, args: dict[str, Any]) -> dict[str, Any]:
        """The `slots` callback frees the slot when it sees this result."""
        return {}
