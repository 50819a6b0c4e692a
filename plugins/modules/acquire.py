#!/usr/bin/python
# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: acquire
short_description: Wait for a slot, under the stock host_pinned strategy
version_added: 0.1.0
author: The slotwise.kube authors (@slotwise)
description:
  - Takes the same slots as P(slotwise.kube.rolling_slots#strategy), under the same C(rolling_slots_*) variables, with
    no custom strategy. It returns when the host may start, and fails if the rollout stops first.
  - The slot is renewed until M(slotwise.kube.release), or until the host ends, becomes unreachable, or the play ends.
  - Under P(slotwise.kube.rolling_slots#strategy) it does nothing, so one play can serve both.
notes:
  - A host that waits holds a fork, and only hosts that have a fork can be chosen. Give many more forks than the window.
  - Tag it C(always), or C(--tags) would run the play with no limits.
  - In check mode it takes no Lease.
seealso:
  - module: slotwise.kube.release
"""

EXAMPLES = r"""
- name: Restart the web tier, three hosts at a time
  hosts: web
  strategy: ansible.builtin.host_pinned
  vars:
    rolling_slots_window: 3
  tasks:
    - name: Wait for a slot
      slotwise.kube.acquire:
      tags: always
    - name: Work in the slot
      block:
        - name: Restart nginx
          ansible.builtin.service:
            name: nginx
            state: restarted
        - name: Run handlers while the slot is held
          ansible.builtin.meta: flush_handlers
      always:
        - name: Free the slot
          slotwise.kube.release:
          tags: always
"""

RETURN = ""
