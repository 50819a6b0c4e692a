"""What `ansible-doc` shows of an action is in a file of its own, which nothing else ties to the action."""

from importlib import import_module

import pytest
import yaml

from tools.lab.shell import CHECKOUT

PLUGINS = "ansible_collections.slotwise.kube.plugins"
ACTIONS = sorted(path.stem for path in (CHECKOUT / "plugins/action").glob("*.py"))


def documented_options(name):
    documentation = yaml.safe_load(import_module(f"{PLUGINS}.modules.{name}").DOCUMENTATION)
    options = documentation.get("options") or {}
    for fragment in documentation.get("extends_documentation_fragment", ()):
        file, _, part = fragment.removeprefix("slotwise.kube.").partition(".")
        fragments = import_module(f"{PLUGINS}.doc_fragments.{file}").ModuleDocFragment
        options |= yaml.safe_load(getattr(fragments, part.upper() or "DOCUMENTATION"))["options"]
    return options


def types_and_defaults(options):
    return {name: (option.get("type", "str"), option.get("default")) for name, option in options.items()}


@pytest.mark.parametrize("name", ACTIONS)
def test_an_action_takes_the_options_that_are_documented(name):
    taken = import_module(f"{PLUGINS}.action.{name}").ActionModule.ARGUMENTS
    documented = documented_options(name)
    assert types_and_defaults(documented) == types_and_defaults(taken)
