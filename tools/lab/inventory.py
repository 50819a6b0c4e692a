"""The lab's Ansible inventory, which tests change as an operator would."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from .shape import Shape
from .shell import write


class Inventory:
    def __init__(self, directory: Path, shape: Shape) -> None:
        self._directory = directory
        self._shape = shape
        self.path = directory / "hosts.yml"

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return str(self.path)

    def clear(self, variables: Mapping[str, object]) -> None:
        shutil.rmtree(self._directory, ignore_errors=True)
        self._save({"all": {"vars": dict(variables), "hosts": {}}})

    def add(self, host: str, *groups: str, **variables: object) -> None:
        """Put a host in groups (by default `kube_node`). One that is not the lab's needs an `ansible_host`."""
        content = self._load()
        if host not in content["all"]["hosts"]:
            address = variables.get("ansible_host") or self._shape.host(host).address
            content["all"]["hosts"][host] = {"ansible_host": address}
        content["all"]["hosts"][host].update(variables)
        for group in groups or ["kube_node"]:
            content.setdefault(group, {"hosts": {}})["hosts"][host] = None
        self._save(content)

    def remove(self, host: str) -> None:
        content = self._load()
        for group in content.values():
            group["hosts"].pop(host, None)
        self._save(content)

    def rename(self, host: str, name: str) -> None:
        """Its Node keeps the old name."""
        content = self._load()
        for group in content.values():
            group["hosts"] = {name if each == host else each: own for each, own in group["hosts"].items()}
        self._save(content)

    def more_group_vars(self, group: str, **variables: object) -> None:
        file = self._directory / "group_vars" / f"{group}.yml"
        self.group_vars(group, **(yaml.safe_load(file.read_text()) if file.exists() else {}) | variables)

    def group_vars(self, group: str, **variables: object) -> None:
        """Replace the group's variables."""
        write(self._directory / "group_vars" / f"{group}.yml", yaml.safe_dump(variables, sort_keys=False))

    def host_vars(self, host: str, **variables: object) -> None:
        """Replace the host's variables."""
        write(self._directory / "host_vars" / f"{host}.yml", yaml.safe_dump(variables, sort_keys=False))

    def _load(self) -> dict[str, Any]:
        return dict(yaml.safe_load(self.path.read_text()))

    def _save(self, content: Mapping[str, Any]) -> None:
        write(self.path, yaml.safe_dump(content, sort_keys=False))
