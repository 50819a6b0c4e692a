# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: drain
short_description: Cordon a node and evict its pods, honouring PodDisruptionBudgets
description:
  - Checks that the node can be drained at all, cordons it, evicts its pods and waits until they are gone.
  - >-
    Before the cordon it refuses to destroy a pod that has no controller or asks not to be evicted, or the data in an
    emptyDir, unless C(slotwise_drain_force) or C(slotwise_drain_delete_emptydir_data) consents.
  - It fails if evicted pods are not created again, and then no node is drained until they are.
  - The Node records that the cordon is ours, so that M(slotwise.kube.uncordon) lifts no one else's.
  - If the drain fails, our cordon is lifted, and the message names each pod that stayed and what held it.
  - DaemonSet pods and static pods stay. On a node that is not Ready, evicted pods are not waited for.
  - It is tuned by the variables C(drain_*) and C(slotwise_drain_*), which the role C(slotwise.kube.maintenance) lists.
  - In check mode it lists the pods that it would evict, and fails for a node that can never drain.
author: The slotwise.kube authors (@slotwise)
extends_documentation_fragment:
  - slotwise.kube.cluster
  - slotwise.kube.cluster.node
seealso:
  - module: slotwise.kube.uncordon
"""

EXAMPLES = r"""
- name: Drain this host's node, for up to ten minutes
  slotwise.kube.drain:
    kubeconfig: ~/.kube/production
  vars:
    drain_timeout: 10m
    drain_retries: 0
    slotwise_drain_delete_emptydir_data: [shop/web, monitoring/*]
"""

RETURN = r"""
node:
  description: Name of the Node.
  returned: success
  type: str
cordon:
  description: The cordon that the Node had before.
  returned: success
  type: str
  choices: [none, ours, operator]
evicted:
  description: The pods that were evicted.
  returned: success
  type: list
  elements: str
  sample: [shop/db-0]
deleted:
  description: The pods that C(drain_fallback_enabled) deleted.
  returned: success
  type: list
  elements: str
"""
