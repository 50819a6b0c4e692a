#!/usr/bin/python
# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: on_node
short_description: Run one step of a host's plan on the host
version_added: 0.1.0
author: The slotwise.kube authors (@slotwise)
description:
  - Runs the step as the decision ordered it, and is skipped for a host whose plan has no such step.
  - A step runs to its end even if the connection is lost, and never beside another one.
  - It is a step of this collection's roles. Use those, or the playbooks; its options and results are internal.
options:
  step:
    description: The name of the step.
    type: str
  request:
    description: Filled in by the action plugin.
    type: str
"""

EXAMPLES = r"""
- name: Apply the changes and restart the kubelet
  slotwise.kube.on_node:
    step: apply
"""

RETURN = r"""
"""

import json

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._node import steps
from ..module_utils._node.system import NodeError


def main() -> None:
    module = AnsibleModule({"step": {"type": "str"}, "request": {"type": "str", "no_log": True}})
    request = json.loads(module.params["request"])
    try:
        answer = steps.perform(request["step"], request["order"])
    except NodeError as error:
        module.fail_json(msg=str(error), verdict=error.verdict)
    except OSError as error:
        module.fail_json(msg=str(error))
    module.exit_json(answer=json.dumps(answer))


if __name__ == "__main__":
    main()
