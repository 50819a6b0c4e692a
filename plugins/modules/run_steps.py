#!/usr/bin/python
# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: run_steps
short_description: Run some steps of a host's plan
version_added: 0.2.0
author: The slotwise.kube authors (@slotwise)
description:
  - Runs each step on the host or against the API, as the plan has it, and a rollback if a failure calls for one.
  - The steps of one phase go to the host together. They run to their end even if the connection is lost.
  - It is a step of this collection's roles. Use those, or the playbooks; its options and results are internal.
options:
  steps:
    description: Their positions in the plan.
    type: list
    elements: int
  of_cluster:
    description: Whether that is the plan for the cluster as a whole.
    type: bool
"""

EXAMPLES = r"""
- name: Verify
  slotwise.kube.run_steps:
    steps: "{{ item.steps }}"
  loop: "{{ lookup('slotwise.kube.run', 'phases', ['verify']) }}"
"""

RETURN = ""
