"""The manual's commands, so that tests run what an operator would copy."""

import re
import shlex
import textwrap

from tools.lab.shell import CHECKOUT


def blocks(page, language="sh"):
    fenced = re.findall(rf"(?ms)^ *```{language}\n(.*?)^ *```", (CHECKOUT / page).read_text())
    return [textwrap.dedent(block) for block in fenced]


def steps(page):
    """The commands that run a playbook, in the blocks of a how-to."""
    lines = [line for block in blocks(page) for line in block.replace("\\\n", "").splitlines()]
    return [line for line in lines if line.startswith("ansible-playbook ")]


def commands(page="docs/recovery.md"):
    """By the first cell of its row, each command of the page's tables."""
    rows = [line.split("|")[1:-1] for line in (CHECKOUT / page).read_text().splitlines() if line.startswith("| ")]
    found = {row[0].strip(): re.findall(r"`(ansible-playbook [^`]+)`", row[-1]) for row in rows}
    return {symptom: in_row[0] for symptom, in_row in found.items() if in_row}


def command(symptom, page="docs/recovery.md"):
    (found,) = (typed for cell, typed in commands(page).items() if symptom in cell)
    return found


def run(lab, symptom, *more, **how):
    return run_as_printed(lab, command(symptom), *more, **how)


def run_as_printed(lab, printed, *more, **how):
    """In the lab's directory, which is where a file that it names is looked for. The lab gives its own inventory."""
    _program, playbook, option, inventory, *arguments = shlex.split(printed)
    assert (option, inventory) == ("-i", "inventory")
    installed = {"ANSIBLE_COLLECTIONS_PATH": str(_install(lab.directory / "collections"))}
    return lab.playbook(playbook, *arguments, *more, cwd=lab.directory, env=installed, **how)


def _install(directory):
    """A checkout finds its own plugins and roles, but not its playbooks by the collection's name."""
    link = directory / "ansible_collections/slotwise/kube"
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(CHECKOUT)
    return directory
