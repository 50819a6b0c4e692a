#!/usr/bin/python
# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: fetch
short_description: Install the packages and download the files that a host's plan names
version_added: 0.3.0
author: The slotwise.kube authors (@slotwise)
description:
  - Uses the inventory's mirrors and proxies, whose passwords are then on no command line and in no log.
  - With C(download_localhost) it downloads to the controller's cache, and leaves the copying to the role.
  - It is a step of this collection's roles. Use those, or the playbooks; it is internal.
"""

EXAMPLES = r"""
- name: Install packages and download binaries
  slotwise.kube.fetch:
  become: true
"""

RETURN = ""
