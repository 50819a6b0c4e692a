"""Which of the controller's files one Ansible task uses, by the module that it calls. Pure."""

import enum
import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ..._common import boolean
from .references import COMPUTED, DIRECTORIES, is_template


class UseKind(enum.Enum):
    """How a file is read. The value is the directory that Ansible also searches for it."""

    TASKS = "tasks"
    VARIABLES = "vars"
    TEMPLATE = "templates"
    CONTENT = "files"
    ROLE = "roles"
    COMMAND = ""  # Not a file, but a command line that may name scripts.


class Use(NamedTuple):
    kind: UseKind
    typed: str
    options: Mapping[str, Any] = {}


FREE_FORM = "free_form"
_DIRECTORY = re.compile(r"\{\{\s*(" + "|".join(DIRECTORIES) + r")\s*\}\}")
_REQUIRED = {
    "include_tasks": (UseKind.TASKS, ("file", FREE_FORM)),
    "import_tasks": (UseKind.TASKS, ("file", FREE_FORM)),
    "include_role": (UseKind.ROLE, ("name", "role")),
    "import_role": (UseKind.ROLE, ("name", "role")),
    "include_vars": (UseKind.VARIABLES, ("file", "dir", FREE_FORM)),
    "template": (UseKind.TEMPLATE, ("src",)),
    "copy": (UseKind.CONTENT, ("src",)),
    "unarchive": (UseKind.CONTENT, ("src",)),
    "assemble": (UseKind.CONTENT, ("src",)),
    "patch": (UseKind.CONTENT, ("src", "patchfile")),
    "synchronize": (UseKind.CONTENT, ("src",)),
}
"""By module: the kind of file that it cannot do without, and the options that may name it."""
_OPTIONAL = {
    "uri": {"src": UseKind.CONTENT},
    "k8s": {"src": UseKind.CONTENT, "template": UseKind.TEMPLATE},
}
_COMMANDS = ("command", "shell", "raw")


def compact(text: str) -> str:
    """Writes `{{ inventory_dir }}` and its like without spaces, so that a path stays one word."""
    return _DIRECTORY.sub(r"{{\1}}", text)


def words(text: str) -> list[str]:
    try:
        return shlex.split(compact(text))
    except ValueError:
        return compact(text).split()


def of_task(task: Mapping[str, Any]) -> Iterator[Use]:
    for key, value in task.items():
        module, arguments = _action(value) if key in ("action", "local_action") else (str(key), value)
        if is_template(module):
            yield Use(UseKind.CONTENT, COMPUTED)
        yield from _of_module(module.rpartition(".")[2], arguments, task.get("args"))


def _action(value: object) -> tuple[str, object]:
    if isinstance(value, Mapping):
        module, _space, rest = str(value.get("module", "")).partition(" ")
        return module, {**value, **options_of(rest)}
    module, _space, rest = str(value).strip().partition(" ")
    return module, rest


def _of_module(module: str, arguments: object, more: object) -> Iterator[Use]:
    if module in _COMMANDS:
        for given in (arguments, more):
            yield from (Use(UseKind.COMMAND, text) for text in _command_lines(given))
    elif module == "script":
        lines = [*_command_lines(arguments), *_command_lines(more)]
        yield Use(UseKind.CONTENT, next((word for line in lines for word in words(line)), COMPUTED))
    elif module in _REQUIRED:
        kind, names = _REQUIRED[module]
        options = {**options_of(more), **options_of(arguments)}
        typed = next((str(options[name]) for name in names if options.get(name)), None)
        if any(name.endswith("_start_string") for name in options):
            yield Use(kind, COMPUTED)
        elif not _is_on_the_host(module, options) and (typed or "content" not in options):
            yield Use(kind, typed or COMPUTED, options)
    elif module in _OPTIONAL:
        options = {**options_of(more), **options_of(arguments)}
        if FREE_FORM in options:
            yield Use(UseKind.CONTENT, COMPUTED)
        for name, kind in _OPTIONAL[module].items():
            if options.get(name) and not _is_on_the_host(module, options):
                yield from (Use(kind, path) for path in _paths(options[name]))


def _command_lines(arguments: object) -> list[str]:
    if not isinstance(arguments, Mapping):
        return [str(arguments)] if arguments else []
    argv = arguments.get("argv")
    given = [arguments.get("cmd"), *(argv if isinstance(argv, list) else [argv])]
    return [str(text) for text in given if text]


def options_of(arguments: object) -> dict[str, Any]:
    """Reads a mapping, or the older form `src=a dest=b`."""
    if isinstance(arguments, Mapping):
        return {str(name): value for name, value in arguments.items()}
    text = str(arguments or "").strip()
    pairs = [word.partition("=") for word in words(text) if re.match(r"\w+=", word)]
    if text and not pairs:
        return {FREE_FORM: text}
    return {name: value for name, _equals, value in pairs}


def _paths(value: object) -> list[str]:
    """The module k8s takes a path, a mapping with one, or a list of either."""
    items = value if isinstance(value, list) else [value]
    return [str(item.get("path", COMPUTED) if isinstance(item, Mapping) else item) for item in items]


def _is_on_the_host(module: str, options: Mapping[str, Any]) -> bool:
    if module == "synchronize":
        return options.get("mode") == "pull"
    try:
        return module != "template" and boolean(options.get("remote_src", module == "assemble"))
    except ValueError:
        return False
