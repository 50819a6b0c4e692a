#!/usr/bin/python
# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: try_backup
short_description: Do a part of verifying a backup
version_added: 0.3.0
author: The slotwise.kube authors (@slotwise)
description:
  - Opens a backup on the controller, or starts a throw-away etcd on it on the host that the task is delegated to.
  - It is a step of this collection's roles. Use those, or the playbooks; its options and results are internal.
options:
  step:
    description: Which part. All parts are items of one loop.
    type: str
    choices: [open, start_etcd, end]
    required: true
"""

EXAMPLES = r"""
- name: Verify the backup
  slotwise.kube.try_backup:
    step: "{{ item.step }}"
  loop: [{step: open}, {step: start_etcd, host: cp1}, {step: end}]
  delegate_to: "{{ item.host | default(omit) }}"
"""

RETURN = ""
