"""The Ansible module that runs our tasks on a node, and its arguments: a request, and only the code that it needs.

An ordinary module would carry all that it imports, which Ansible parses in every run before any host can start. It
would also load AnsibleModule, which takes longer than most requests do.
"""

import base64
import io
import re
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from ...module_utils._node import bootstrap

# The marker makes it one of Ansible's JSONARGS modules.
_MODULE = """\
#!/usr/bin/python
import sys
# With pipelining, Python would import from the directory of the user who logs in, and this runs as root.
sys.path[:] = [entry for entry in sys.path if entry]
{bootstrap}
# A traceback quotes its lines, so the arguments are on one that cannot fail.
ARGUMENTS = r\"""<<INCLUDE_ANSIBLE_MODULE_JSON_ARGS>>\"""
main(ARGUMENTS)
"""
_PLUGINS = Path(__file__).resolve().parents[2]
_RUNNER = "module_utils._node.runner"
_NAMED_TYPE = re.compile(r'"\$":"(module_utils\._node\.[\w.]+):')
_RELATIVE_IMPORT = re.compile(r"^ *from (\.+)([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def module_source() -> str:
    return _MODULE.format(bootstrap=Path(bootstrap.__file__).read_text(encoding="utf-8"))


def module_arguments(request: str) -> dict[str, str]:
    """Returns the module's arguments. `request` is as the codec has written it.

    Ansible pastes them into the module's source, and then replaces certain words there. Base64 has none of those.
    """
    contents = {"request": request.encode(), "code": _zipped_code(request)}
    return {name: base64.b64encode(content).decode() for name, content in contents.items()}


def _zipped_code(request: str) -> bytes:
    modules = [_RUNNER, *_NAMED_TYPE.findall(request)]
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for file, source in sources_of(modules).items():
            archive.writestr(f"{bootstrap.PACKAGE}/{file.relative_to(_PLUGINS)}", source)
    return packed.getvalue()


def sources_of(modules: Iterable[str]) -> dict[Path, str]:
    """Returns the text of the modules' files, and of all that those import."""
    sources: dict[Path, str] = {}
    pending = [_PLUGINS.joinpath(*module.split(".")).with_suffix(".py") for module in set(modules)]
    while pending:
        file = pending.pop()
        if file not in sources:
            sources[file] = file.read_text(encoding="utf-8")
            pending += _imported_by(file, sources[file])
    return sources


def _imported_by(file: Path, source: str) -> Iterator[Path]:
    for dots, module, names in _RELATIVE_IMPORT.findall(source):
        origin = file.parents[len(dots) - 1].joinpath(*module.split("."))
        if origin.is_dir():
            # Each name is a module, and may be followed by `as`.
            named = (entry.split()[0] for entry in names.partition("#")[0].strip("()").split(",") if entry.strip())
            yield from (origin / f"{name}.py" for name in named)
        else:
            yield origin.with_suffix(".py")
