"""Loads the collection once, in the controller, so that each task's fork finds it there."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location

_PLUGINS = __name__.partition("plugin_utils.")[0]
_PRIVATE_PACKAGES = (f"{_PLUGINS}plugin_utils._", f"{_PLUGINS}module_utils._")


class _SourceFinder:
    """Has Python load our private packages as it loads any others: from cached bytecode, where it can write that.

    Ansible's loader for collections compiles every file again in each run, which takes as long as Ansible's own start.
    """

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, _target: object = None) -> ModuleSpec | None:
        if not (path and name.startswith(_PRIVATE_PACKAGES)):
            return None
        stem = os.path.join(next(iter(path)), name.rpartition(".")[2])
        for file in (f"{stem}.py", f"{stem}/__init__.py"):
            if os.path.isfile(file):
                return spec_from_file_location(name, file)
        return None


@cache
def load_collection() -> None:
    """Call this as a plugin runs. Ansible does not allow a plugin to change the import system as it is imported."""
    sys.meta_path.insert(0, _SourceFinder)
    # Only an import from here on is cached.
    from .._common.collector import never_collected

    with never_collected():
        import_module(f"{__package__}.run_lookup")
        # The API's client says what to install if this is missing.
        with suppress(ImportError):
            import_module("urllib3")
