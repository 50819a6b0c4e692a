#!/usr/bin/python
# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

DOCUMENTATION = r"""
module: soak
short_description: Watch a canary while it serves
version_added: 0.3.0
author: The slotwise.kube authors (@slotwise)
description:
  - The strategy runs it after a host's last task, for C(rolling_slots_canary_soak) and C(rolling_slots_gates).
  - It is a step of this collection's roles. Use those, or the playbooks; its options and results are internal.
options:
  step:
    description: Whether to record on the Node that its soak has not passed, to watch it, or to remove that record.
    type: str
    choices: [begin, watch, end]
    required: true
"""

EXAMPLES = r"""
- name: Watch the canary
  slotwise.kube.soak:
    step: watch
"""

RETURN = ""
