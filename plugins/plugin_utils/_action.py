"""The base of our action plugins: the edge between Ansible's dicts and typed code."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

from ansible.errors import AnsibleError
from ansible.plugins.action import ActionBase

from ._errors import InputError, SlotwiseError


def plain(value: Any) -> Any:
    """The same data in built-in types. Ansible's own are lazy, tagged or encrypted, and differ between versions."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, Mapping):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float):
        return float(value)
    if isinstance(value, bytes):
        return value.decode()
    # A vaulted string is a Sequence too.
    if isinstance(value, Sequence) and not hasattr(value, "startswith"):
        return [plain(item) for item in value]
    return "".join(str(value))


@contextmanager
def templating(name: str) -> Iterator[None]:
    """A template that fails is bad input. Values are lazy, so `plain` belongs inside too."""
    try:
        yield
    except AnsibleError as error:
        raise InputError(f"{name} cannot be templated: {str(error).splitlines()[0]}") from None


class Action(ActionBase):
    """Subclasses declare `ARGUMENTS` and implement `perform`, which may raise SlotwiseError."""

    ARGUMENTS: ClassVar[dict[str, Any]] = {}
    _requires_connection = False
    _supports_check_mode = True
    task_vars: dict[str, Any]

    def perform(self, args: dict[str, Any]) -> dict[str, Any]:
        raise NotImplementedError

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        self.task_vars = task_vars or {}
        result: dict[str, Any] = super().run(tmp, task_vars)
        args = self.validate_argument_spec(self.ARGUMENTS)[1]
        try:
            return result | self.perform(plain(args))
        except SlotwiseError as error:
            return result | {"failed": True, "msg": str(error)}
        finally:
            self._remove_tmp_path(self._connection._shell.tmpdir)

    @property
    def host(self) -> str:
        return str(plain(self.task_vars["inventory_hostname"]))

    @property
    def check_mode(self) -> bool:
        return bool(self._task.check_mode)

    def variable(self, name: str) -> Any:
        """One variable of this host, templated; None if it is not set.

        Only what is asked for is templated: Kubespray inventories hold variables that cannot be, or that write files.
        """
        if self.task_vars.get(name) is None:
            return None
        with templating(name):
            return plain(self._templar.template(self.task_vars[name]))
