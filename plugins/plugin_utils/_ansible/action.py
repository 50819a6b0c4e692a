"""The base of our action plugins: the edge between Ansible's dicts and typed code."""

from collections.abc import Mapping
from typing import Any, ClassVar

from ansible.plugins.action import ActionBase
from ansible.utils.display import Display
from ansible.utils.vars import load_extra_vars

from ...module_utils._node.redaction import secrets_in
from .._common import HostUnreachable, SlotwiseError, check_size, kubespray_defaults, redact, redact_document
from .._kube import logins
from . import internals, known_secrets
from .console import Console
from .variables import check_untemplated, plain, templating, with_defaults
from .vault import VaultTracer

logins.speak_through(lambda line: Display().display(redact(line), stderr=True, screen_only=True))


class Action(ActionBase):
    """Subclasses declare `ARGUMENTS` and implement `perform`, which may raise SlotwiseError."""

    ARGUMENTS: ClassVar[dict[str, Any]] = {}
    _requires_connection = False
    _supports_check_mode = True
    _progress_count = 0
    task_vars: dict[str, Any]
    for_ansible: dict[str, Any]
    """What Ansible itself wants from a module's result: the interpreter that it found, and warnings."""

    def perform(self, args: dict[str, Any]) -> dict[str, Any]:
        raise NotImplementedError

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        self.task_vars = task_vars or {}
        self.for_ansible = {}
        result: dict[str, Any] = super().run(tmp, task_vars)
        args = self.validate_argument_spec(self.ARGUMENTS)[1]
        try:
            internals.require(action=self)
            known_secrets.recall()
            performed: dict[str, Any] = redact_document(self.perform(plain(args)))
            return {"changed": False} | result | performed | self.for_ansible
        except HostUnreachable as error:
            raise error.__cause__ or error from None
        except SlotwiseError as error:
            return result | {"failed": True, "msg": redact(str(error))}
        finally:
            self._remove_tmp_path(self._connection._shell.tmpdir)

    @property
    def host(self) -> str:
        return str(plain(self.task_vars["inventory_hostname"]))

    @property
    def check_mode(self) -> bool:
        return bool(self._task.check_mode)

    @property
    def delegate(self) -> str:
        return str(plain(self._task.delegate_to) or "")

    @property
    def groups(self) -> dict[str, list[str]]:
        return dict(plain(self.task_vars["groups"]))

    @property
    def extra_variable_names(self) -> list[str]:
        """The names of the variables that came with -e."""
        return [str(name) for name in load_extra_vars(self._loader)]

    def warn(self, *texts: str) -> None:
        for text in texts:
            Display().warning(redact(text))

    def progress(self, line: str) -> None:
        """Prints the 1st, 2nd, 4th, 8th... line, to stderr: stdout is the callback's, which may be writing JSON."""
        self._progress_count += 1
        is_power_of_two = self._progress_count.bit_count() == 1
        if self._progress_count == 1 or (is_power_of_two and not Console.brief):
            Display().display(redact(line), stderr=True)

    def variable(
        self,
        name: str,
        as_if: Mapping[str, str] | None = None,
        defaults: Mapping[str, object] = kubespray_defaults.ALL,
    ) -> Any:
        """Returns a variable of this host, templated, or None if it is not set. `as_if` overrides other variables.

        Only what is asked for is templated: Kubespray inventories hold variables that cannot be, or that write files.
        """
        if self.task_vars.get(name) is None:
            return None
        with templating(name):
            check_untemplated(name, self.task_vars)
            given = {**self.task_vars, **as_if} if as_if else self.task_vars
            variables = with_defaults(self.task_vars[name], given, defaults)
            templar = self._templar
            if variables is not self.task_vars:
                templar = templar.copy_with_new_env(available_variables=variables)

            tracer = VaultTracer(name, variables, self._loader)
            value = None
            try:
                with tracer.watching():
                    templated = plain(templar.template(self.task_vars[name]))
                check_size(templated)
                value = templated
            finally:
                # An error in templating quotes the template, with any secret that is written in it.
                known_secrets.learn(secrets_in(self.task_vars[name] if value is None else value, name))
                vaulted = tracer.secrets(value, lambda text: plain(templar.template(text)))
                known_secrets.learn(text for text in vaulted if text not in self.task_vars["groups"]["all"])
            return value
