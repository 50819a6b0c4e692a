#!/usr/bin/python
# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: observe
short_description: Look at what runs on a node
version_added: 0.1.0
author: The slotwise.kube authors (@slotwise)
description:
  - Reads the host's variables, and reports its kubelet, container runtime, certificates and layout. It changes nothing.
  - It is a step of this collection's roles. Use those, or the playbooks; its options and results are internal.
options:
  purpose:
    description:
      - V(plan) observes a host of the play, and V(reference) the host that the task is delegated to.
      - V(dry_run) asks kubeadm and the kubelet what they would do, on the host that the task is delegated to.
      - V(staged) asks what that could not, on a host of the play whose binaries have been staged.
      - V(recheck) also decides again, for a host that has just taken its slot.
      - V(status) observes a host of the play, whatever its variables hold.
    type: str
    choices: [plan, reference, dry_run, staged, recheck, status]
    default: plan
  optional:
    description: Whether a host that does not answer is left to the plan, rather than reported as unreachable.
    type: bool
    default: false
"""

EXAMPLES = r"""
- name: Observe the host
  slotwise.kube.observe:
"""

RETURN = ""
