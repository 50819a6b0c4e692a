# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: status
short_description: Show the slots, pauses, unfinished nodes and versions of a cluster
description:
  - Prints who holds which slot, since when and at which step, on any controller. It changes nothing.
  - After the role C(slotwise.kube.connect) it uses that role's connection, and adds the observed hosts' certificates.
  - The playbook C(slotwise.kube.status) is the usual way to call it.
author: The slotwise.kube authors (@slotwise)
options:
  file:
    description: Also write the status as JSON to this path on the controller.
    type: path
extends_documentation_fragment:
  - slotwise.kube.cluster
  - slotwise.kube.cluster.namespace
seealso:
  - module: slotwise.kube.steer
"""

EXAMPLES = r"""
- name: Fail if a rollout has left a node unfinished
  slotwise.kube.status:
    kubeconfig: ~/.kube/production
  register: cluster
  failed_when: cluster.status.unfinished | length > 0
"""

RETURN = r"""
status:
  description: The status, with the fields that C(docs/steering.md) lists.
  returned: success
  type: dict
"""
