# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

DOCUMENTATION = r"""
module: history
short_description: Show what was changed on which node, when and by whom
version_added: 0.3.0
description:
  - Prints the runs that the cluster has recorded, the newest first. It changes nothing.
  - The playbook C(slotwise.kube.history) is the usual way to call it.
author: The slotwise.kube authors (@slotwise)
options:
  node:
    description: Show only these nodes, with all their changes. A node may be gone by now.
    type: raw
  file:
    description: Also write the history as JSON to this path on the controller.
    type: path
extends_documentation_fragment:
  - slotwise.kube.cluster
  - slotwise.kube.cluster.namespace
seealso:
  - module: slotwise.kube.status
"""

EXAMPLES = r"""
- name: Show what was done to one node
  slotwise.kube.history:
    kubeconfig: ~/.kube/production
    node: w1
"""

RETURN = r"""
history:
  description: The history, with the fields that C(docs/history.md) lists.
  returned: success
  type: dict
"""
