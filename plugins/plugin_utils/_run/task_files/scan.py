"""Follows the operator's task files to all that they include and name, and hashes it. Nothing in them is run."""

import hashlib
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ....module_utils._node.system.download import sha256
from ..._common import SlotwiseError, leaves
from ..._plan.binding import Hooks, hash_of
from . import references, search, uses
from .references import COMPUTED, Hosts, LookupCall
from .search import AnsibleView, Located, SearchPath
from .uses import Use, UseKind

MOST_FILES = 10_000
_CONDITIONS = ("when", "until", "changed_when", "failed_when", "break_when", "that", "var")
_FILE_LOOKUPS = {"file": UseKind.CONTENT, "unvault": UseKind.CONTENT, "template": UseKind.TEMPLATE}
_TABLE_LOOKUPS = {"ini": "ansible.ini", "csvfile": "ansible.csv"}  # Each with the file that it reads by default.
_PURE_LOOKUPS = (
    "items",
    "list",
    "dict",
    "nested",
    "together",
    "subelements",
    "sequence",
    "indexed_items",
    "flattened",
    "cartesian",
    "random_choice",
)
_OF_THE_RUN = re.compile(
    r"omit|play_hosts|(inventory|playbook)_dir|inventory_file|role_(path|name|names|uuid)|slotwise_(goal|work|slots)"
    r"|ansible_(facts|play_\w+|\w*role_\w+|collection_name|limit|forks|verbosity|version|(check|diff)_mode"
    r"|(run|skip)_tags|config_file|inventory_sources|playbook_python|search_path)"
)
"""The variables that say how and where this run was started."""
_SYSTEM_DIRECTORIES = ("/usr/", "/bin/", "/sbin/")
_USE_IN_WORDS = {
    UseKind.TASKS: "includes tasks",
    UseKind.VARIABLES: "includes variables",
    UseKind.TEMPLATE: "uses a template",
    UseKind.CONTENT: "uses a file",
    UseKind.ROLE: "includes a role",
}


class TaskFileScan:
    def __init__(self, ansible: AnsibleView) -> None:
        self._ansible = ansible
        self._variables: dict[str, str] = {}
        self._files: dict[str, dict[str, str]] = {}  # By name, then by path: two files may have one name.
        self._unbindable: list[str] = []
        self._visited: set[object] = set()

    def result(self) -> Hooks:
        files = {name: hash_of(list(hashes.values())) for name, hashes in self._files.items()}
        return Hooks(self._variables, files, tuple(dict.fromkeys(self._unbindable)))

    def task_file(self, path: str) -> None:
        name = os.path.basename(path)
        try:
            self._read(Located(path, name), UseKind.TASKS, SearchPath(name))
        except RecursionError:
            self._unbindable.append(f"{name} includes files, or names variables, too many levels deep")

    def command(self, line: str, where: SearchPath) -> None:
        """Binds the controller's scripts that the line names by their full path. Its other files may be its output."""
        without_operators = re.sub(r"[;&|()<>`]", " ", line)
        for word in uses.words(without_operators):
            if not word.startswith(("/", "{{")) or word.startswith(_SYSTEM_DIRECTORIES):
                continue
            for match in search.find(word, UseKind.COMMAND, where, self._ansible):
                if _is_script(match.path):
                    self._read(match, UseKind.CONTENT, where)

    def _use(self, use: Use, where: SearchPath) -> None:
        if use.kind is UseKind.COMMAND:
            self.command(use.typed, where)
            return
        if not search.is_written_out(use.typed):
            self._unbindable.append(f"{where.file} {_USE_IN_WORDS[use.kind]} by a computed name")
            return

        matches = search.find(use.typed, use.kind, where, self._ansible)
        if not matches:
            self._unbindable.append(f"{where.file} names {use.typed}, which is not on this controller")
        for match in matches:
            if use.kind is UseKind.ROLE:
                self._role(match, use.options, where)
            else:
                self._read(match, use.kind, where)

    def _read(self, located: Located, kind: UseKind, where: SearchPath) -> None:
        """Binds a file, or each file of a directory, and follows what it refers to."""
        for file in search.files_in(located):
            if len(self._files) >= MOST_FILES:
                self._unbindable.append(f"{where.file} uses more than {MOST_FILES:,} files")
                return
            inside = where.entering(file)
            if not self._is_new(os.path.realpath(file.path), kind, inside.directories, inside.role):
                continue
            try:
                self._files.setdefault(file.name, {})[file.path] = _hash_of_file(file.path, kind)
                if kind is UseKind.TASKS:
                    self._tasks(self._ansible.read_yaml(file.path), inside)
                elif kind is UseKind.VARIABLES:
                    self._value(self._ansible.read_yaml(file.path), inside, self._ansible.host)
                elif kind is UseKind.TEMPLATE:
                    self._value(self._ansible.read_text(file.path), inside, self._ansible.host)
            except (OSError, UnicodeError, SlotwiseError):
                # The error may quote the file, and so a secret.
                self._unbindable.append(f"{file.name} cannot be read, decrypted or parsed")

    def _role(self, role: Located, options: Mapping[str, Any], where: SearchPath) -> None:
        """Binds all of a role's files, as Ansible loads its plugins unasked, and follows the files that would run."""
        parts = ("tasks", "handlers", "vars", "defaults")
        entries = {part: str(options.get(f"{part}_from", "main")) for part in parts}
        entries["meta"] = "main"
        if any(map(references.is_template, entries.values())):
            self._unbindable.append(f"{where.file} includes a part of a role by a computed name")
            return
        if not self._is_new(os.path.realpath(role.path), *entries.values()):
            return

        inside = replace(where.adding(role), role=role)
        self._read(role, UseKind.CONTENT, inside)
        for part, entry in entries.items():
            kind = UseKind.TASKS if part in ("tasks", "handlers") else UseKind.VARIABLES
            for suffix in ("", ".yml", ".yaml", ".json"):
                file = role.join(part, entry + suffix)
                self._read(file, kind, inside)
                if part == "meta" and os.path.isfile(file.path):
                    self._dependencies(self._ansible.read_yaml(file.path), inside.entering(file))
        # A role's argument_specs.yml may have defaults, which are templated.
        self._read(role.join("meta", "argument_specs.yml"), UseKind.VARIABLES, inside)

    def _dependencies(self, meta: object, where: SearchPath) -> None:
        listed = meta.get("dependencies") if isinstance(meta, Mapping) else None
        if not isinstance(listed, list):
            return
        for dependency in listed:
            options = dependency if isinstance(dependency, Mapping) else {"role": dependency}
            self._conditions(options, where)
            role = options.get("role") or options.get("name") or COMPUTED
            self._use(Use(UseKind.ROLE, str(role)), where)

    def _tasks(self, tasks: object, where: SearchPath) -> None:
        if not isinstance(tasks, list):
            return
        for task in tasks:
            if isinstance(task, Mapping):
                self._single_task(task, where)

    def _single_task(self, task: Mapping[str, Any], where: SearchPath) -> None:
        for section in ("block", "rescue", "always"):
            self._tasks(task.get(section), where)
        self._value(task, where, self._ansible.host)
        self._conditions(task, where)
        for use in uses.of_task(task):
            self._use(use, where)

        for key, value in task.items():
            if str(key).startswith("with_"):
                terms = value if isinstance(value, list) else [value]
                call = LookupCall(key.removeprefix("with_"), [str(term) for term in terms])
                self._lookup(call, where, self._ansible.host)

    def _conditions(self, options: Mapping[str, Any], where: SearchPath) -> None:
        """Follows the conditions in a task, or in options such as `apply`. They are expressions without braces."""
        for key, value in options.items():
            if key in _CONDITIONS:
                bare = [condition for condition in leaves(value) if not str(condition).startswith("{{")]
                self._value([f"{{{{ {condition} }}}}" for condition in bare], where, self._ansible.host)
            elif isinstance(value, Mapping) or (isinstance(value, str) and key != uses.FREE_FORM):
                self._conditions(uses.options_of(value), where)

    def _value(self, value: object, where: SearchPath, host: str) -> None:
        """Follows each template in the value, with the variables of that host."""
        for text in leaves(value):
            if isinstance(text, str) and (references.is_template(text) or text.startswith("#jinja2:")):
                self._template(text, where, host)

    def _template(self, text: str, where: SearchPath, host: str) -> None:
        referred = references.of_template(text)
        self._unbindable += [f"{where.file} {reason}" for reason in referred.unbindable]
        for name in referred.variables:
            self._variable(host, name, where)
        for group in referred.groups:
            self._variables[f"groups.{group}"] = hash_of(self._members(group))
        for hosts, name in referred.of_hosts:
            for other in self._hosts(hosts, host):
                self._variable(other, name, where)
        for call in referred.lookups:
            self._lookup(call, where, host)
        for typed in referred.templates:
            self._use(Use(UseKind.TEMPLATE, typed), where)

    def _variable(self, host: str, name: str, where: SearchPath) -> None:
        if _OF_THE_RUN.fullmatch(name) or not self._is_new(host, name, where.directories, where.role):
            return
        label = name if host == self._ansible.host else f"{name} of {host}"
        try:
            value = self._ansible.raw_variable(host, name)
            self._variables[label] = hash_of(value)
            self._value(value, where, host)
        except KeyError:
            return
        except SlotwiseError:
            self._unbindable.append(f"{where.file} names {label}, which cannot be decrypted or is too large")

    def _lookup(self, call: LookupCall, where: SearchPath, host: str) -> None:
        plugin = call.plugin.removeprefix("ansible.builtin.").removeprefix("ansible.legacy.")
        is_written_out = not any(map(references.is_template, call.terms))
        if plugin in _FILE_LOOKUPS:
            for term in call.terms:
                self._use(Use(_FILE_LOOKUPS[plugin], term), where)
        elif plugin in _TABLE_LOOKUPS:
            for term in call.terms:
                file = _file_of_table(term, call.file or _TABLE_LOOKUPS[plugin])
                self._use(Use(UseKind.CONTENT, file), where)
        elif plugin == "vars" and is_written_out:
            for term in call.terms:
                self._value(f"{{{{ {term} }}}}", where, host)
        elif plugin == "env" and is_written_out:
            for term in call.terms:
                self._variables[f"${term}"] = hash_of(os.environ.get(term))
        elif plugin not in _PURE_LOOKUPS:
            what = "a computed lookup" if plugin == COMPUTED else f"the lookup {plugin}"
            self._unbindable.append(f"{where.file} uses {what}, whose result is not known until it runs")

    def _members(self, group: str) -> list[str]:
        groups: Any = self._ansible.raw_variable(self._ansible.host, "groups")
        return list(groups.get(group, ()))

    def _hosts(self, hosts: Hosts, current_host: str) -> list[str]:
        if hosts.group:
            return self._members(hosts.group)
        return [hosts.name or current_host]

    def _is_new(self, *key: object) -> bool:
        is_new = key not in self._visited
        self._visited.add(key)
        return is_new


def _file_of_table(term: str, default: str) -> str:
    """Returns the file that one term of the lookup `ini` or `csvfile` reads."""
    if references.is_template(term):
        # A term that is computed may name another file.
        return COMPUTED
    return uses.options_of(term).get("file") or default


def _hash_of_file(path: str, kind: UseKind) -> str:
    if kind in (UseKind.TASKS, UseKind.VARIABLES):
        # YAML means the same with either line ending, and git converts them.
        return hashlib.sha256(Path(path).read_bytes().replace(b"\r\n", b"\n")).hexdigest()
    return sha256(path)


def _is_script(path: str) -> bool:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)) or path.startswith(("/proc/", "/sys/")):
        return False
    with open(path, "rb") as file:
        return path.endswith((".sh", ".py")) or file.read(2) == b"#!"
