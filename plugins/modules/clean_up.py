#!/usr/bin/python
# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: clean_up
short_description: Remove the Leases, taints and surges of runs that died
version_added: 0.2.0
author: The slotwise.kube authors (@slotwise)
description:
  - Removes the Leases that nobody has renewed since the plan was made, once their duration has passed.
  - It is the last step of this collection's playbooks. Use those; it is internal.
"""

EXAMPLES = r"""
- name: Remove what dead runs left
  slotwise.kube.clean_up:
  run_once: true
"""

RETURN = ""
