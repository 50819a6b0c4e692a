"""The Python packages that only some runs need."""

from importlib import import_module
from types import ModuleType

from .errors import SlotwiseError


def library(module: str, needed_for: str, package: str = "", error: type[SlotwiseError] = SlotwiseError) -> ModuleType:
    """Imports a module, or says how to install its package. `needed_for` starts a sentence."""
    name = package or module.partition(".")[0]
    try:
        return import_module(module)
    except ImportError:
        raise error(
            f"{needed_for} needs the Python package {name} on the controller. "
            f"Install it for the Python that runs Ansible: `python3 -m pip install {name}`."
        ) from None
