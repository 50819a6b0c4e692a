# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

DOCUMENTATION = r"""
name: announce
type: aggregate
short_description: Tell the webhook and the cluster's history of a run
version_added: 0.3.0
author: The slotwise.kube authors (@slotwise)
description:
  - Posts to C(rolling_slots_webhook_url), and records in the cluster what a run has changed.
  - The strategy and the playbooks of this collection turn it on by themselves. It is internal.
requirements:
  - Nothing.
"""

from ..plugin_utils._ansible.announcing import AnnounceCallback


class CallbackModule(AnnounceCallback):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "slotwise.kube.announce"
    CALLBACK_NEEDS_ENABLED = True
