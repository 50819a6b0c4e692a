"""The base of the actions that run tasks on a host."""

import shlex
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

from ansible import constants
from ansible.errors import AnsibleConnectionFailure
from ansible.plugins.loader import module_loader

from ...module_utils._node import codec
from ...module_utils._node.protocol import NodeTask, Result
from .._common import HostUnreachable, NodeFailure, write_private
from .._run import node_code
from .action import Action
from .internals import run_dir
from .variables import plain

_MODULE = "slotwise_node"
_FOR_ANSIBLE = ("warnings", "deprecations")


class NodeAction(Action):
    proxies: Mapping[str, str] = MappingProxyType({})
    """The proxy variables that its tasks get in their environment."""

    def on_node(self, tasks: Sequence[NodeTask]) -> list[Result]:
        """Runs the tasks on the host, in one module run that is not logged.

        Requests and answers hold tokens and kubeconfigs. no_log on the task would hide the errors too.
        """
        context = self._connection._play_context
        previous_no_log = context.no_log
        context.no_log = True
        try:
            request = codec.dumps({"tasks": list(tasks), "proxies": dict(self.proxies)})
            arguments = node_code.module_arguments(request)
            result = self._execute_module(_node_module(), arguments, task_vars=self.quiet_variables())
        except AnsibleConnectionFailure as error:
            raise HostUnreachable(str(error)) from error
        finally:
            context.no_log = previous_no_log

        self.for_ansible |= {key: result[key] for key in _FOR_ANSIBLE if result.get(key)}
        if facts := result.get("ansible_facts"):
            self.for_ansible["ansible_facts"] = {**self.for_ansible.get("ansible_facts", {}), **facts}
        if result.get("failed") or "answer" not in result:
            raise NodeFailure(_failure_message(result))
        return list(codec.loads(result["answer"], within=codec.NODE_TYPES))

    def quiet_variables(self) -> dict[str, Any]:
        """Any Python will do for our module, so which one Ansible finds is worth no warning."""
        delegated = self.task_vars.get("ansible_delegated_vars") or {}
        variables = delegated.get(self.delegate, self.task_vars)
        if constants.config.get_config_value("INTERPRETER_PYTHON", variables=variables) != "auto":
            return self.task_vars
        quiet = {**variables, "ansible_python_interpreter": "auto_silent"}
        if self.delegate in delegated:
            return {**self.task_vars, "ansible_delegated_vars": {self.delegate: quiet}}
        return quiet

    def ssh_command(self) -> tuple[str, ...]:
        """Returns the command by which Ansible reaches this host, or nothing unless it is OpenSSH with no password."""
        if self._connection.transport != "ssh" or self._connection.get_option("password"):
            return ()

        def option(name: str) -> str:
            return str(plain(self._connection.get_option(name)) or "")

        words = [option("ssh_executable") or "ssh", "-o", "ControlPath=none", "-o", "BatchMode=yes"]
        if not self._connection.get_option("host_key_checking"):
            words += ["-o", "StrictHostKeyChecking=no"]
        for flag, name in (("-p", "port"), ("-l", "remote_user"), ("-i", "private_key_file")):
            if option(name):
                words += [flag, option(name)]
        for name in ("ssh_args", "ssh_common_args", "ssh_extra_args"):
            words += shlex.split(option(name))
        return (*words, "--", option("host"))


def _node_module() -> str:
    """Puts our module where Ansible finds it, as if it were in a playbook's `library`, and returns its name."""
    library = run_dir() / "library"
    library.mkdir(exist_ok=True)
    write_private(library / f"{_MODULE}.py", node_code.module_source().encode())
    module_loader.add_directory(str(library))
    return f"ansible.legacy.{_MODULE}"


def _failure_message(result: Mapping[str, Any]) -> str:
    details = [plain(result.get("msg")), plain(result.get("module_stderr"))]
    stdout = plain(result.get("module_stdout") or "")
    if "{" not in stdout:
        details.append(stdout)
    # From ansible-core 2.19 on, a module that crashes leaves no `msg`. An empty error would count as none.
    return "\n".join(filter(None, details)).strip() or "Our module crashed on the host, and gave no reason."
