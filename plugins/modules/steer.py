# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: steer
short_description: Pause, resume or stop the rollouts on a cluster, or release one node
description:
  - Gives an order to every run that keeps its slots in this cluster, on any controller. Running hosts always finish.
  - The playbook C(slotwise.kube.steer) is the usual way to call it.
author: The slotwise.kube authors (@slotwise)
options:
  order:
    description:
      - Required. V(pause) admits no host, in new runs too, until V(resume).
      - V(stop) makes the runs that have begun admit no more hosts, and fail if any still needs a slot.
      - V(release) undoes our Lease, cordon, taint and surges on O(node). If it is unfinished, it is accepted as it
        is, and no run repeats its checks, gates or hooks.
    type: raw
  group:
    description: Pause or resume only the hosts of this inventory group. Resuming without it lifts every pause.
    type: raw
  node:
    description: The Node or the inventory host to release.
    type: raw
  reason:
    description: Shown with a pause or a stop, by C(status) and by the runs.
    type: raw
  force:
    description: Release the node although a live run holds it. That run fails the host once it next renews the Lease.
    type: raw
extends_documentation_fragment:
  - slotwise.kube.cluster
  - slotwise.kube.cluster.namespace
seealso:
  - module: slotwise.kube.status
"""

EXAMPLES = r"""
- name: Hold the database nodes during the backup
  slotwise.kube.steer:
    kubeconfig: ~/.kube/production
    order: pause
    group: db
    reason: nightly backup
"""

RETURN = r"""
msg:
  description: What was done, and what is left to do.
  returned: always
  type: str
"""
