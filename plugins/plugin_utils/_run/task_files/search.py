"""Finds the files that a task file names, and gives each a name that is the same on every controller.

Ansible takes the first match in its search path. Here every match counts, so a file that comes to hide another is seen.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

from .references import is_template
from .uses import UseKind, compact

INVENTORY_DIR = "{{inventory_dir}}"
_NOT_CONTENT = (".git", "__pycache__", ".galaxy_install_info")


class AnsibleView(Protocol):
    """Answers what only Ansible can tell. A method raises SlotwiseError if it cannot."""

    host: str
    inventory_dir: str | None
    playbook_dir: str
    roles_path: Sequence[str]

    def raw_variable(self, host: str, name: str) -> object:
        """Returns the value before templating. Raises KeyError if it is not set, or is a fact."""

    def read_text(self, path: str) -> str:
        """Returns the file's text, decrypted if it is vaulted."""

    def read_yaml(self, path: str) -> object: ...

    def collection_dir(self, name: str) -> str | None: ...


class Located(NamedTuple):
    path: str
    name: str

    def join(self, *parts: str) -> "Located":
        return Located(os.path.join(self.path, *parts), os.path.normpath(os.path.join(self.name, *parts)))

    @property
    def parent(self) -> "Located":
        return Located(os.path.dirname(self.path), os.path.dirname(self.name))


@dataclass(frozen=True)
class SearchPath:
    """Where the tasks of one file look for other files."""

    file: str  # That file's name, for messages.
    directories: tuple[Located, ...] = ()
    role: Located | None = None

    def entering(self, file: Located) -> "SearchPath":
        return replace(self.adding(file.parent), file=file.name)

    def adding(self, directory: Located) -> "SearchPath":
        if any(os.path.realpath(known.path) == os.path.realpath(directory.path) for known in self.directories):
            return self
        return replace(self, directories=(directory, *self.directories))


def is_written_out(typed: str) -> bool:
    first, _slash, rest = compact(typed).partition("/")
    is_directory = first in (INVENTORY_DIR, "{{playbook_dir}}", "{{role_path}}")
    return not is_template(rest if is_directory else typed)


def find(typed: str, kind: UseKind, where: SearchPath, ansible: AnsibleView) -> list[Located]:
    if anchored := _anchored(typed, where, ansible):
        candidates = [anchored]
    elif kind is UseKind.ROLE:
        candidates = list(_roles(typed, where, ansible))
    else:
        directories = [*where.directories, Located(ansible.playbook_dir, "playbook_dir")]
        candidates = [place.join(below, typed) for place in directories for below in (kind.value, "")]

    exists = os.path.isfile if kind in (UseKind.TASKS, UseKind.TEMPLATE) else os.path.exists
    by_real_path: dict[str, Located] = {}
    for candidate in candidates:
        if exists(candidate.path):
            by_real_path.setdefault(os.path.realpath(candidate.path), candidate)
    return list(by_real_path.values())


def _anchored(typed: str, where: SearchPath, ansible: AnsibleView) -> Located | None:
    """Resolves a path that needs no search, as it is absolute or starts with a directory's variable."""
    first, _slash, rest = compact(typed).partition("/")
    rest = rest.lstrip("/")
    if first == INVENTORY_DIR and ansible.inventory_dir:
        return Located(ansible.inventory_dir, "inventory_dir").join(rest)
    if first == "{{playbook_dir}}":
        return Located(ansible.playbook_dir, "playbook_dir").join(rest)
    if first == "{{role_path}}" and where.role:
        return where.role.join(rest)
    if typed.startswith(("/", "~")):
        return Located(os.path.expanduser(typed), typed)
    return None


def _roles(typed: str, where: SearchPath, ansible: AnsibleView) -> Iterator[Located]:
    name = f"roles/{typed}"
    parts = typed.split(".", 2)
    if len(parts) == 3:
        namespace, collection, role = parts
        if collection_dir := ansible.collection_dir(f"{namespace}.{collection}"):
            yield Located(os.path.join(collection_dir, "roles", *role.split(".")), name)

    places = [os.path.join(ansible.playbook_dir, "roles"), *ansible.roles_path, ansible.playbook_dir, os.getcwd()]
    if where.role:
        places.append(where.role.parent.path)
    for place in places:
        path = os.path.join(place, typed)
        if os.path.isdir(path):
            yield Located(path, name)


def files_in(top: Located) -> Iterator[Located]:
    """Yields the file itself, or each file below the directory. Links are followed, as the module copy follows them."""
    if os.path.isfile(top.path):
        yield top

    seen = set()
    for directory, subdirectories, names in os.walk(top.path, followlinks=True):
        real_path = os.path.realpath(directory)
        if real_path in seen:
            subdirectories.clear()
        else:
            seen.add(real_path)
            subdirectories[:] = sorted(name for name in subdirectories if name not in _NOT_CONTENT)

        for name in sorted(names):
            path = os.path.join(directory, name)
            if name not in _NOT_CONTENT and os.path.isfile(path):
                yield top.join(os.path.relpath(path, top.path))
