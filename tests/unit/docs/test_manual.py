"""The manual against the code."""

import json
import re
import shlex
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest
import yaml

from ansible_collections.slotwise.kube.plugins.module_utils._node.smoke import Smoke
from ansible_collections.slotwise.kube.plugins.plugin_utils import _subjects
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining import drain_options
from ansible_collections.slotwise.kube.plugins.plugin_utils._operations.restore import old_cluster
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan import Goal, Plan
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.cost import Cost
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.rendering import plan_json
from ansible_collections.slotwise.kube.plugins.plugin_utils._planner import options
from tests import manual
from tests.unit.plan.builders import ACCEPTED, answered, cluster, host, want

ROOT = Path(__file__).parents[3]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def page(name):
    return (ROOT / "docs" / name).read_text()


def rows(text):
    return [line.split("|")[1:-1] for line in text.splitlines() if line.startswith("| ")]


def quoted(cell):
    return re.findall(r"`([^`]*)`", cell)


def test_the_variables_page_lists_exactly_what_the_code_reads():
    listed = [name for row in rows(page("variables.md")) for name in quoted(row[0])]
    assert sorted(listed) == sorted({*_subjects.VARIABLES, *options.VARIABLES, *drain_options.VARIABLES})


def test_setting_a_variable_to_its_documented_default_changes_nothing():
    pairs = [(quoted(row[0]), quoted(row[1])) for row in rows(page("variables.md")) if len(row) == 3]
    defaults = {
        name: value
        for names, values in pairs
        if len(names) == len(values)
        for name, value in zip(names, values, strict=True)
    }
    assert len(defaults.keys() & set(_subjects.VARIABLES)) > 15
    assert want(**defaults) == want()


def test_every_variable_of_kubesprays_that_gives_a_warning_is_mapped():
    assert options.NOT_HONOURED.keys() <= set(quoted(page("kubespray.md")))


def test_every_kind_of_change_is_listed():
    source = "".join(path.read_text() for path in ROOT.glob("plugins/plugin_utils/**/*.py"))
    kinds = set(re.findall(r'draft\.(?:change|differs)\(\s*"(\w+)"', source)) - {"remove", "restore", "rejoin"}
    assert len(kinds) > 10
    assert kinds <= {kind for row in rows(page("changes.md")) for kind in quoted(row[-1])}


def test_the_json_example_is_what_plan_writes():
    example = json.loads(manual.blocks("docs/changes.md", "json")[0])
    plan = Plan(Goal.PLAN, {"w1": answered(host("w1", {"kubelet_max_pods": 150}), lambda _dry_run: ACCEPTED)})
    written = plan_json.document(replace(plan, cost=Cost(minutes=1)), cluster(), {"w1": "kubeadm"})
    assert len(written["cluster"]["ca"]) == len(example["cluster"]["ca"])
    assert written | {"cluster": written["cluster"] | {"ca": example["cluster"]["ca"]}} == example


def test_the_example_of_gates_parses():
    wanted_ = want(**yaml.safe_load(manual.blocks("docs/upgrading.md", "yaml")[0]))
    assert [(gate.delegate_to, gate.timeout) for gate in wanted_.gates] == [("mon1", 1800)]


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    for target in re.findall(r"\]\((?!http)([^)]+)\)", path.read_text()):
        name, _hash, anchor = target.partition("#")
        linked = path.parent / name if name else path
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text())
            assert anchor in {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}, target


@pytest.mark.parametrize("command", sorted(set(manual.commands().values())))
def test_a_recovery_command_names_a_playbook_and_variables_that_exist(command):
    _program, playbook, *arguments = shlex.split(command)
    assert (ROOT / "playbooks" / f"{playbook.removeprefix('slotwise.kube.')}.yml").exists()
    given = dict(value.split("=") for option, value in pairwise(arguments) if option == "-e")
    assert given.keys() <= {*_subjects.VARIABLES, *options.VARIABLES}
    want(**given)


def test_the_readme_and_the_messages_give_the_recovery_commands_of_the_manual():
    assert manual.command("expired certificates", "README.md") == manual.command("certificate has expired")
    assert manual.command("two clusters") == old_cluster.COMMAND
    assert manual.command("etcd is full") in page("etcd.md")


@pytest.mark.parametrize("name", ["architecture.md", "contributing.md"])
def test_the_files_that_a_page_on_the_code_names_exist(name):
    tops = [ROOT / top for top in ("plugins", "tests", "tools")]
    files = [str(path) for top in tops for path in (top, *top.rglob("*"))]
    named = re.findall(r"`(\w[\w/]*(?:\.py|/))`", page(name))
    assert named
    assert [each for each in named if not any(file.endswith(f"/{each.rstrip('/')}") for file in files)] == []


def test_every_smoke_check_is_listed():
    table = page("smoke-checks.md").partition("## The checks")[2].partition("## ")[0]
    assert {name for row in rows(table) for name in quoted(row[0])} == {check.value for check in Smoke}
