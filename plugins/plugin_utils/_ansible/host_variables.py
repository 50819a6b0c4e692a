"""Reads a host's variables as Kubespray's playbooks would: with their defaults, and with the host's facts."""

import re
from collections.abc import Mapping
from typing import Any

from ansible.errors import AnsibleConnectionFailure

from .._common import HostUnreachable, InputError, NodeFailure, kubespray_defaults
from .._plan.inventory.wanted import ARCH_MARK, BINARIES, VERSION_MARK
from .node_action import NodeAction
from .variables import names_in, plain, templating

_FACT = re.compile(r"ansible_(?!ssh_|become|(?:user|host|port|connection|password|python_interpreter)$)\w*")
_SETUP = {"gather_subset": ["!all", "network", "hardware"]}
_PRIVATE_FACTS = ("ansible_env", "ansible_local")  # They may hold secrets, and facts are printed and cached.
_PLACES = {"etcd_cert_dir": ("etcd_config_dir", "ssl"), "kubeadm_patches_dir": ("kube_config_dir", "patches")}
"""These only say where to look, so they follow the directory that they are in by default."""


class HostVariables:
    """A `Lookup`. It runs Ansible's `setup` on the host, but only for a value that names a fact."""

    def __init__(self, action: NodeAction, defaults: Mapping[str, object]) -> None:
        self._action = action
        self._defaults = defaults
        self._has_gathered = "system" in (action.task_vars.get("ansible_facts") or {})
        self.assumed: dict[str, object] = {}
        """The defaults that were used and that depend on the layout."""
        self.failure: HostUnreachable | NodeFailure | None = None
        """Why the facts could not be had. The variables that need them then read as unset."""

    def __call__(self, name: str) -> Any:
        if self._action.task_vars.get(name) is None:
            return self._place(name)
        if not name.endswith("_download_url"):
            return self._templated(name, {})
        # Kubespray's URLs refer to the version and the architecture, which are not known yet.
        program = name.removesuffix("_download_url")
        version = f"{'kube' if program in BINARIES else program}_version"
        try:
            prefix = "v" if str(self(version)).startswith("v") else ""
        except InputError:
            prefix = ""
        return self._templated(name, {version: prefix + VERSION_MARK, "image_arch": ARCH_MARK})

    def _place(self, name: str) -> str | None:
        if name not in _PLACES:
            return None
        parent, child = _PLACES[name]
        directory = self(parent)
        return f"{directory}/{child}" if directory else None

    def _templated(self, name: str, as_if: Mapping[str, str]) -> Any:
        own = self._action.task_vars
        with templating(name):
            named = names_in(name, own, self._defaults, as_if)
        for each in named & kubespray_defaults.BY_LAYOUT.keys() - own.keys():
            self.assumed[each] = self._defaults.get(each)
        if any(_FACT.fullmatch(each) and (each == "ansible_facts" or each not in own) for each in named):
            self._gather_facts()
            if self.failure:
                return None
        return self._action.variable(name, as_if, self._defaults)

    def _gather_facts(self) -> None:
        if self._has_gathered:
            return
        self._has_gathered = True
        action = self._action
        try:
            result = action._execute_module("ansible.legacy.setup", _SETUP, task_vars=action.quiet_variables())
        except AnsibleConnectionFailure as error:
            self.failure = HostUnreachable(str(error))
            self.failure.__cause__ = error
            return
        if result.get("failed"):
            self.failure = NodeFailure(
                f"Its variables name facts, which cannot be gathered: {plain(result.get('msg'))}"
            )
            return
        facts = {name: value for name, value in result["ansible_facts"].items() if name not in _PRIVATE_FACTS}
        # For later tasks; for `hostvars` in this one; and for the templates that name a fact directly.
        action.for_ansible["ansible_facts"] = facts
        action._task.get_variable_manager().set_host_facts(action.host, facts)
        short = {name.removeprefix("ansible_"): value for name, value in facts.items()}
        action.task_vars = {**facts, **action.task_vars, "ansible_facts": short}
        action._templar = action._templar.copy_with_new_env(available_variables=action.task_vars)
