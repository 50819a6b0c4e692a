"""Reads what is wanted of a host, and looks at what runs on it."""

from __future__ import annotations

import dataclasses
import os
import time
import types
import typing
from collections.abc import Callable
from typing import Any

from ...module_utils._node.facts import Facts
from .._action import check_untemplated, plain, templating
from .._cluster import drain_options
from .._plan import certificates, groups, join, kubespray_variables, options, wanted
from .._plan.decide import node_name
from .._plan.model import Host
from .._run import run_dir, write_private
from .._slots import settings
from .._values import Problems
from . import session, warden
from .remote import RemoteAction
from .session import Sighting

_TASK_FILES = {"before": "slotwise_before_tasks", "after": "slotwise_after_tasks", "hooks": "post_upgrade_hooks"}


class Observer(RemoteAction):
    def read(self) -> Sighting:
        """All bad input is noted and none raised, so that one message can report that of every host."""
        problems, names = Problems(), [str(name) for name in self.task_vars]
        read = wanted.Reader(self._lookup, problems)
        want = self._find_task_files(wanted.parse(read, names), problems)
        options.parse(read)
        warnings = options.check_names(read, names, drain_options.VARIABLES)
        drain = drain_options.DrainOptions.parse(lambda name: read(name, lambda value: value), problems)
        settings.check(self.variable, problems)
        settings.check_names(names, problems)
        if "bastion" in self.task_vars["groups"]["all"] and "ansible_ssh_common_args" not in names:
            warnings.append("A host named bastion is not used by itself. Set ansible_ssh_common_args: -J USER@BASTION.")
        host = Host(self.host, want, None, node_name(self.host, want.node_name, None), self.groups_of(self.host))
        return Sighting(
            host,
            problems=tuple(problems.found),
            warnings=tuple(warnings),
            drain=drain,
            not_compared=tuple(kubespray_variables.not_compared(names)),
        )

    def groups_of(self, host: str) -> frozenset[str]:
        if host == self.host:
            return groups.canonical(plain(self.task_vars["group_names"]))
        return groups.canonical(
            plain(name) for name, members in self.task_vars["groups"].items() if host in members
        ) - {"all"}

    def look(self, sighting: Sighting, borrow: bool, in_slot: bool = False) -> Sighting:
        host = sighting.host
        request = {
            "name": host.name,
            "etcd_cert_dir": host.wanted.etcd_cert_dir,
            "patches_dir": host.wanted.patches_dir,
            "ask_reboot": host.wanted.reboot,
            "ask_api": in_slot,
            "borrow": borrow and groups.CONTROL_PLANE in host.groups,
        }
        answer = self.call("observe", request)
        facts = _build(Facts, answer["facts"])
        name = node_name(host.name, host.wanted.node_name, facts)
        host = dataclasses.replace(host, facts=facts, node_name=name, clock=facts.now - time.time())
        if answer["kubeconfig"] and facts.control_plane and join.went_through(host) and _is_usable(host):
            warden.start(run_dir().parent)
            write_private(session.borrowed_kubeconfig(), answer["kubeconfig"].encode())
        if facts.control_plane is None:
            return dataclasses.replace(sighting, host=host)
        ssh = self.ssh_command()
        return dataclasses.replace(sighting, host=host, ssh=ssh, address=ssh[-1] if ssh else "")

    def _lookup(self, name: str) -> Any:
        if not name.endswith("_download_url") or self.task_vars.get(name) is None:
            return self.variable(name)
        # Kubespray's URLs refer to these two, which are role defaults there and are not known yet here.
        prefix = "v" if str(self.variable("kube_version")).startswith("v") else ""
        marks = {"kube_version": prefix + wanted.VERSION_MARK, "image_arch": wanted.ARCH_MARK}
        with templating(name):
            check_untemplated(name, self.task_vars)
            return plain(
                self._templar.copy_with_new_env(available_variables=self.task_vars | marks).template(
                    self.task_vars[name]
                )
            )

    def _find_task_files(self, want: wanted.Wanted, problems: Problems) -> wanted.Wanted:
        """Ansible would look beside our playbook, and only once the host is drained."""
        places = [*filter(None, [plain(self.task_vars.get("inventory_dir"))]), os.getcwd()]

        def find(variable: str, typed: str) -> str:
            candidates = [os.path.join(place, os.path.expanduser(typed)) for place in places]
            if not any(map(os.path.isfile, candidates)):
                problems.add(
                    f"{variable} names {typed}, which is not in {' or '.join(dict.fromkeys(places))}. Correct the path."
                )
            return next(filter(os.path.isfile, candidates), typed)

        found: dict[str, Any] = {
            key: tuple(find(variable, typed) for typed in getattr(want, key)) for key, variable in _TASK_FILES.items()
        }
        return dataclasses.replace(want, **found)


def _is_usable(host: Host) -> bool:
    """Its admin.conf, that is. Another control plane's may be."""
    return "admin.conf" not in certificates.expired(host)


def _build(kind: Any, value: Any) -> Any:
    """Dataclasses from their JSON."""
    if value is None:
        return None
    if isinstance(kind, types.UnionType):
        return _build(typing.get_args(kind)[0], value)
    if typing.get_origin(kind) is dict:
        return {key: _build(typing.get_args(kind)[1], item) for key, item in value.items()}
    if dataclasses.is_dataclass(kind):
        constructor = typing.cast(Callable[..., Any], kind)
        return constructor(**{name: _build(hint, value[name]) for name, hint in _HINTS[kind].items()})
    return value


def _hints() -> dict[Any, dict[str, Any]]:
    from ...module_utils._node import facts

    return {kind: typing.get_type_hints(kind) for kind in vars(facts).values() if dataclasses.is_dataclass(kind)}


_HINTS = _hints()
