#!/usr/bin/python
# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: decide
short_description: Decide what each host needs, and print the plan
version_added: 0.1.0
author: The slotwise.kube authors (@slotwise)
description:
  - Compares what was observed with what the inventory wants. It fails, before any change, if something is refused.
  - It is a step of this collection's roles. Use those, or the playbooks; its options and results are internal.
options:
  offline:
    description: Whether to plan from the hosts alone, as expired certificates keep the API down.
    type: bool
    default: false
  after_dry_runs:
    description: Whether this is the second plan, once the dry runs that the first asked for have been made.
    type: bool
    default: false
  goal:
    description: What the playbook is for.
    required: true
    type: str
    choices: [plan, scale, upgrade, remove, restore, rejoin, balance]
"""

EXAMPLES = r"""
- name: Decide
  slotwise.kube.decide:
    goal: upgrade
  run_once: true
"""

RETURN = ""
