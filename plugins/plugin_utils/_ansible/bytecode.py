"""Has Python load our private packages as it does any others, from cached bytecode.

Ansible's loader for collections compiles every file anew, which would cost each run half a second.
"""

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location


class _Finder:
    def __init__(self, plugins: str) -> None:
        self._packages = (f"{plugins}plugin_utils._", f"{plugins}module_utils._")

    def find_spec(self, name: str, path: Sequence[str] | None, _target: object = None) -> ModuleSpec | None:
        if not (path and name.startswith(self._packages)):
            return None
        file = os.path.join(next(iter(path)), f"{name.rpartition('.')[2]}.py")
        return spec_from_file_location(name, file) if os.path.isfile(file) else None


def cache_for(plugins: str) -> None:
    sys.meta_path.insert(0, _Finder(plugins))
