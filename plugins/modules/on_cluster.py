#!/usr/bin/python
# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: on_cluster
short_description: Run one step of a host's plan against the API
version_added: 0.1.0
author: The slotwise.kube authors (@slotwise)
description:
  - Runs on the controller, and is skipped for a host whose plan has no such step.
  - It is a step of this collection's roles. Use those, or the playbooks; its options and results are internal.
options:
  step:
    description: The name of the step.
    type: str
    required: true
"""

EXAMPLES = r"""
- name: Wait for a fresh Ready with the wanted version and settings
  slotwise.kube.on_cluster:
    step: verify
"""

RETURN = r"""
"""
