#!/usr/bin/python
# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

DOCUMENTATION = r"""
module: node
short_description: Run the collection's own tasks on a host
version_added: 0.3.0
author: The slotwise.kube authors (@slotwise)
description:
  - The collection's actions reach a host through this module. Use the roles or the playbooks; it is internal.
  - Its arguments are a request, and the part of the collection's code that the request needs.
  - It logs nothing on the host.
"""

EXAMPLES = r"""
- name: Observe the hosts, which runs this module
  ansible.builtin.import_playbook: slotwise.kube.plan
"""

RETURN = ""

import sys

# With pipelining, Python would import from the directory of the user who logs in, and this module runs as root.
if "" in sys.path:
    sys.path.remove("")

import base64
import importlib
import io
import json
import tempfile
import zipfile

# This marker makes it a JSONARGS module. AnsibleModule would take longer to load than most requests take to answer.
ARGUMENTS = r"""<<INCLUDE_ANSIBLE_MODULE_JSON_ARGS>>"""
OLDEST_PYTHON = (3, 8)


def answer(request: bytes, code: bytes) -> str:
    sys.dont_write_bytecode = True
    with tempfile.TemporaryDirectory(prefix="ansible_slotwise_") as directory:
        # From a zip file, Python would compile each module twice.
        zipfile.ZipFile(io.BytesIO(code)).extractall(directory)
        sys.path.insert(0, directory)
        runner = importlib.import_module("slotwise_plugins.module_utils._node.runner")
        return str(runner.answer(request.decode()))


def main() -> None:
    if sys.version_info < OLDEST_PYTHON:
        why = f"{sys.executable} is older than Python 3.8. Install a newer one, and set ansible_python_interpreter."
        json.dump({"failed": True, "msg": why}, sys.stdout)
        return
    arguments = json.loads(ARGUMENTS)
    request = base64.b64decode(arguments["request"])
    code = base64.b64decode(arguments["code"])
    json.dump({"answer": answer(request, code)}, sys.stdout)


if __name__ == "__main__":
    main()
