#!/usr/bin/python
# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: release
short_description: Free the slot that slotwise.kube.acquire took
version_added: 0.1.0
author: The slotwise.kube authors (@slotwise)
description:
  - Frees the host's slot for the next host. Put it in an C(always) section, after handlers have been flushed.
  - It does nothing for a host that holds no slot, or under P(slotwise.kube.rolling_slots#strategy).
seealso:
  - module: slotwise.kube.acquire
"""

EXAMPLES = r"""
- name: Free the slot
  slotwise.kube.release:
  tags: always
"""

RETURN = ""
