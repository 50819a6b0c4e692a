#!/usr/bin/python
# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: run_steps
short_description: Run some steps of a host's plan
version_added: 0.2.0
author: The slotwise.kube authors (@slotwise)
description:
  - Runs each step on the host or against the API, as the plan has it, and a rollback if a failure calls for one.
  - The steps of one phase go to the host together. They run to their end even if the connection is lost.
  - It is a step of this collection's roles. Use those, or the playbooks; its options and results are internal.
options:
  steps:
    description: Their positions in the plan.
    type: list
    elements: int
  of_cluster:
    description: Whether that is the plan for the cluster as a whole.
    type: bool
  request:
    description: Filled in by the action plugin.
    type: str
  code:
    description: Filled in by the action plugin, with the part of the collection that the request needs.
    type: str
"""

EXAMPLES = r"""
- name: Verify
  slotwise.kube.run_steps:
    steps: "{{ item.steps }}"
  loop: "{{ lookup('slotwise.kube.run', 'phases', ['verify']) }}"
"""

RETURN = ""

import base64
import importlib
import io
import sys
import tempfile
import zipfile

from ansible.module_utils.basic import AnsibleModule


def main() -> None:
    arguments = {
        "steps": {"type": "list", "elements": "int"},
        "of_cluster": {"type": "bool"},
        "request": {"type": "str", "no_log": True},
        "code": {"type": "str", "no_log": True},
    }
    # In check mode, the controller sends only tasks that observe.
    module = AnsibleModule(arguments, supports_check_mode=True)
    code = zipfile.ZipFile(io.BytesIO(base64.b64decode(module.params["code"])))
    sys.dont_write_bytecode = True
    with tempfile.TemporaryDirectory(prefix="ansible_slotwise_") as directory:
        # From a zip file, Python would compile each module twice.
        code.extractall(directory)
        sys.path.insert(0, directory)
        runner = importlib.import_module("slotwise_plugins.module_utils._node.runner")
        answer = runner.answer(module.params["request"])
    module.exit_json(answer=answer)


if __name__ == "__main__":
    main()
