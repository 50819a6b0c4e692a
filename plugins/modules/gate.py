#!/usr/bin/python
# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gate
short_description: Run one of the operator's gates once
version_added: 0.3.0
author: The slotwise.kube authors (@slotwise)
description:
  - Runs the command of one of the host's C(slotwise_gates), which is then in no argument, log or result.
  - It is a step of this collection's roles. Use those, or the playbooks; its options and results are internal.
options:
  position:
    description: Its position among the host's gates.
    type: int
    required: true
  uncordoned_node:
    description: The host's Node, if the gate is one of C(rolling_slots_gates).
    type: str
"""

EXAMPLES = r"""
- name: Wait for the first gate
  slotwise.kube.gate:
    position: 0
  register: result
  until: result.passed
"""

RETURN = ""
