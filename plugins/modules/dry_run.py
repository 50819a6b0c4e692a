#!/usr/bin/python
# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: dry_run
short_description: Ask a release's own programs what they would do on a node
version_added: 0.2.0
author: The slotwise.kube authors (@slotwise)
description:
  - Has kubeadm render the manifests, and the kubelet and the control plane's components check their settings.
  - The programs are fetched to a private directory if need be, and that is removed. Nothing else is changed.
  - It is a step of this collection's roles. Use those, or the playbooks; its options and results are internal.
options:
  staged:
    description:
      - If false, it is for the plan, on the host that the task is delegated to.
      - If true, it is for what the plan could not compare, on a host of the play whose binaries have been staged.
    type: bool
    default: false
  request:
    description: Filled in by the action plugin.
    type: str
"""

EXAMPLES = r"""
- name: Compare what the plan could not
  slotwise.kube.dry_run:
    staged: true
"""

RETURN = r"""
"""

import os
from functools import partial

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.urls import open_url

from ..module_utils._node import codec, dry_run


def main() -> None:
    arguments = {"staged": {"type": "bool", "default": False}, "request": {"type": "str", "no_log": True}}
    module = AnsibleModule(arguments, supports_check_mode=True)
    request = codec.loads(module.params["request"])
    os.environ.update(request.pop("proxies"))
    dry_runs = request.pop("dry_runs")
    programs = partial(dry_run.Programs, open_url=partial(open_url, timeout=15), **request)
    module.exit_json(answer=codec.dumps(dry_run.perform(dry_runs, programs)))


if __name__ == "__main__":
    main()
