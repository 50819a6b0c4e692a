"""The base of the actions that run one of our modules on a host."""

from __future__ import annotations

import json
import shlex
from typing import Any

from .._action import Action, plain
from .._errors import SlotwiseError


class RemoteFailure(SlotwiseError):
    def __init__(self, message: str, verdict: dict[str, Any]) -> None:
        super().__init__(message)
        self.verdict = verdict


class RemoteAction(Action):
    passed_on: dict[str, Any]
    """What Ansible itself wants from the module's result: the interpreter that it found, and warnings."""

    def call(self, module: str, request: dict[str, Any]) -> dict[str, Any]:
        """Requests and answers hold tokens and kubeconfigs. no_log on the task would hide the errors too."""
        context = self._connection._play_context
        was, context.no_log = context.no_log, True
        try:
            result = self._execute_module(
                module_name=f"slotwise.kube.{module}",
                module_args={"request": json.dumps(request)},
                task_vars=self.task_vars,
            )
        finally:
            context.no_log = was
        self.passed_on = {key: result[key] for key in ("ansible_facts", "warnings", "deprecations") if result.get(key)}
        if result.get("failed") or "answer" not in result:
            said = plain(result.get("module_stdout") or "")
            details = [plain(result.get("msg")), plain(result.get("module_stderr")), "" if "{" in said else said]
            raise RemoteFailure("\n".join(filter(None, details)).strip(), plain(result.get("verdict") or {}))
        return dict(json.loads(result["answer"]))

    def ssh_command(self) -> tuple[str, ...]:
        """As Ansible reaches this host, with its options last. Empty unless that is by OpenSSH with no password."""
        if self._connection.transport != "ssh" or self._connection.get_option("password"):
            return ()

        def option(name: str) -> str:
            return str(plain(self._connection.get_option(name)) or "")

        words = [option("ssh_executable") or "ssh", "-o", "ControlPath=none", "-o", "BatchMode=yes"]
        if not self._connection.get_option("host_key_checking"):
            words += ["-o", "StrictHostKeyChecking=no"]
        for flag, name in (("-p", "port"), ("-l", "remote_user"), ("-i", "private_key_file")):
            words += [flag, option(name)] if option(name) else []
        for name in ("ssh_args", "ssh_common_args", "ssh_extra_args"):
            words += shlex.split(option(name))
        return (*words, "--", option("host"))
