#!/usr/bin/python
# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: connect
short_description: Report bad input, and find a way to the cluster's API
version_added: 0.1.0
author: The slotwise.kube authors (@slotwise)
description:
  - Uses C(rolling_slots_kubeconfig) if it is for the hosts' cluster, or else a control plane's credentials.
  - If no API server can be reached directly, it opens tunnels through SSH for the length of the run.
  - It is a step of this collection's roles. Use those, or the playbooks; its options and results are internal.
options:
  goal:
    description: If given, the cluster is also read, for a plan with this goal.
    type: str
    choices: [plan, scale, upgrade, remove, restore, rejoin, balance]
"""

EXAMPLES = r"""
- name: Reach the API
  slotwise.kube.connect:
  run_once: true
"""

RETURN = ""
