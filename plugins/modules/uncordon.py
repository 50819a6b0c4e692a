# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: uncordon
short_description: Wait until a node is fit for pods, then lift our cordon
description:
  - Waits until the Node and its DaemonSet pods are Ready, then lifts the cordon that M(slotwise.kube.drain) set.
  - A cordon that someone else set stays, and is reported.
  - A node that does not become Ready stays cordoned, and so keeps its slot.
  - In check mode it waits for nothing, and reports whether there is a cordon of ours.
author: The slotwise.kube authors (@slotwise)
options:
  timeout:
    description: How long to wait, such as V(90) or V(5m). Ten minutes if not set.
    type: raw
  since:
    description:
      - When the kubelet started, in epoch seconds on the node's own clock.
      - Only a report from then or later counts. For most of a minute, a Node shows Ready for a kubelet that is gone.
    type: int
  version:
    description: The version that the kubelet must report.
    type: str
  daemonsets:
    description: Wait for the node's DaemonSet pods, except those that were not Ready before the drain either.
    type: bool
    default: true
extends_documentation_fragment:
  - slotwise.kube.cluster
  - slotwise.kube.cluster.node
seealso:
  - module: slotwise.kube.drain
"""

EXAMPLES = r"""
- name: Put the node back in service once it runs the new kubelet
  slotwise.kube.uncordon:
    kubeconfig: ~/.kube/production
    version: 1.34.3
    timeout: 5m
"""

RETURN = r"""
node:
  description: Name of the Node.
  returned: success
  type: str
cordon:
  description: The cordon that the Node had before. An operator's is still there.
  returned: success
  type: str
  choices: [none, ours, operator]
"""
