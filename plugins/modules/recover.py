#!/usr/bin/python
# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: recover
short_description: Do a part of the work on a cluster that has no API
version_added: 0.2.0
author: The slotwise.kube authors (@slotwise)
description:
  - Holds the lock on the hosts, and reads and uploads a backup.
  - It is a step of this collection's roles. Use those, or the playbooks; its options and results are internal.
options:
  step:
    description: Which part.
    type: str
    choices: [lock, plan_again, unlock, fetch, open, inspect, inspect_for_rejoin, upload, open_etcd, forget_old_runs]
    required: true
  completed:
    description: For V(unlock), whether a restore has come to its end.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Verify the backup
  slotwise.kube.recover:
    step: open
"""

RETURN = ""
