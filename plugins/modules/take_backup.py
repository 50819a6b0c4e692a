#!/usr/bin/python
# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: take_backup
short_description: Do a part of taking a backup
version_added: 0.2.0
author: The slotwise.kube authors (@slotwise)
description:
  - Reads the files of the host that the task is delegated to, or writes the backup with a snapshot from it.
  - It is a step of this collection's roles. Use those, or the playbooks; its options and results are internal.
options:
  step:
    description: Which part. V(begin) checks the input, V(plan) that a backup can work, and V(end) that it is good.
    type: str
    choices: [begin, files, plan, snapshot, snapshot_without_quorum, end]
    required: true
  replace:
    description: Whether an earlier backup of that name may be replaced. If not, the new one gets the time in its name.
    type: bool
    default: true
"""

EXAMPLES = r"""
- name: Read the files
  slotwise.kube.take_backup:
    step: files
  delegate_to: cp1
"""

RETURN = ""
