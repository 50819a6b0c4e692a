# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

DOCUMENTATION = r"""
name: slots
type: aggregate
short_description: Keep and release the slots that slotwise.kube.acquire takes
version_added: 0.1.0
author: The slotwise.kube authors (@slotwise)
description:
  - Does the controller's side of M(slotwise.kube.acquire) and M(slotwise.kube.release). It has slots renewed, holds
    back a task whose slot has run out, and frees the slot of a host that has become unreachable.
  - The action turns this callback on by itself. Name it in C(callbacks_enabled) only if the action asks you to.
requirements:
  - Nothing.
"""

from ..plugin_utils._ansible.callback import SlotsCallback


class CallbackModule(SlotsCallback):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "slotwise.kube.slots"
    CALLBACK_NEEDS_ENABLED = True
