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
        if key in ("action", "local_action"):
            module, arguments = _action(value)
        else:
            module = str(key)
            arguments = value
        if is_template(module):
            yield Use(UseKind.CONTENT, COMPUTED)
        yield from _of_module(module.rpartition(".")[2], arguments, task.get("args"))


def _action(value: object) -> tuple[str, object]:
    if isinstance(value, Mapping):
        module, _space, rest = str(value.get("module", "")).partition(" ")
        return module, {**value, **options_of(rest)}
    module, _space, rest = str(value).strip().partition(" ")
    return module, rest


def _of_module(module: str, arguments: object, args_keyword: object) -> Iterator[Use]:
    """Yields the uses in the module's arguments, and in those that the task's keyword `args` adds."""
    if module in _COMMANDS:
        for line in _command_lines(arguments) + _command_lines(args_keyword):
            yield Use(UseKind.COMMAND, line)
    elif module == "script":
        lines = _command_lines(arguments) + _command_lines(args_keyword)
        all_words = (word for line in lines for word in words(line))
        yield Use(UseKind.CONTENT, next(all_words, COMPUTED))
    elif module in _REQUIRED:
        yield from _required_file(module, options_of(args_keyword) | options_of(arguments))
    elif module in _OPTIONAL:
        yield from _optional_files(module, options_of(args_keyword) | options_of(arguments))


def _required_file(module: str, options: Mapping[str, Any]) -> Iterator[Use]:
    kind, names = _REQUIRED[module]
    changes_delimiters = any(name.endswith("_start_string") for name in options)
    if changes_delimiters:
        yield Use(kind, COMPUTED)
        return
    if _is_on_the_host(module, options):
        return

    typed = next((str(options[name]) for name in names if options.get(name)), None)
    if typed:
        yield Use(kind, typed, options)
    elif "content" not in options:
        yield Use(kind, COMPUTED, options)


def _optional_files(module: str, options: Mapping[str, Any]) -> Iterator[Use]:
    if FREE_FORM in options:
        yield Use(UseKind.CONTENT, COMPUTED)
    for name, kind in _OPTIONAL[module].items():
        if options.get(name) and not _is_on_the_host(module, options):
            for path in _paths(options[name]):
                yield Use(kind, path)


def _command_lines(arguments: object) -> list[str]:
    if not isinstance(arguments, Mapping):
        return [str(arguments)] if arguments else []
    argv = arguments.get("argv")
    if not isinstance(argv, list):
        argv = [argv]
    return [str(text) for text in [arguments.get("cmd"), *argv] if text]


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
    """Returns the paths in an option. The module k8s takes a path, a mapping with one, or a list of either."""
    items = value if isinstance(value, list) else [value]
    return [str(item.get("path", COMPUTED) if isinstance(item, Mapping) else item) for item in items]


def _is_on_the_host(module: str, options: Mapping[str, Any]) -> bool:
    if module == "synchronize":
        return options.get("mode") == "pull"
    if module == "template":
        return False
    remote_by_default = module == "assemble"
    try:
        return boolean(options.get("remote_src", remote_by_default))
    except ValueError:
        return False
