"""Gives the scan of the operator's task files what only Ansible has: raw variables, the vault and its search paths."""

import importlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ansible import constants

from .action import Action
from .variables import plain, templating


class TaskFileContext:
    def __init__(self, action: Action) -> None:
        self._loader = action._loader
        self._variables: dict[str, Mapping[str, Any]] = {action.host: action.task_vars}
        self._hostvars = action.task_vars["hostvars"]
        self.host = action.host
        self.inventory_dir: str | None = plain(action.task_vars.get("inventory_dir"))
        self.playbook_dir: str = os.path.abspath(self._loader.get_basedir())
        self.roles_path: Sequence[str] = plain(constants.DEFAULT_ROLES_PATH)

    def raw_variable(self, host: str, name: str) -> object:
        if host not in self._variables:
            self._variables[host] = self._hostvars.raw_get(host) if host in self._hostvars else {}
        variables = self._variables[host]
        facts = variables.get("ansible_facts") or {}
        with templating(name):
            value = plain(variables[name])
            # A variable of the inventory may have a fact's name, and then has another value.
            fact_names = (name, name.removeprefix("ansible_"))
            if any(key in facts and plain(facts[key]) == value for key in fact_names):
                raise KeyError(name)
        return value

    def read_text(self, path: str) -> str:
        with templating(path):
            decrypted = self._loader.get_real_file(path)
        try:
            return Path(decrypted).read_text(encoding="utf-8", errors="replace")
        finally:
            self._loader.cleanup_tmp_file(decrypted)

    def read_yaml(self, path: str) -> object:
        """Reads the file afresh. The loader's cache would hide that it has changed since the run began."""
        with templating(path):
            return plain(self._loader.load_from_file(path, cache="none"))

    def collection_dir(self, name: str) -> str | None:
        try:
            package = importlib.import_module(f"ansible_collections.{name}")
            return str(next(iter(package.__path__)))
        except (ImportError, ValueError):
            return None
