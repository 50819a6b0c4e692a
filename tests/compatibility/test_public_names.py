"""All that the last release offers by name is still there. The names are read from that release itself."""

import ast
import json
import re

import pytest
import yaml

from ansible_collections.slotwise.kube.plugins.plugin_utils import _subjects
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining import drain_options
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.rendering import plan_json
from ansible_collections.slotwise.kube.plugins.plugin_utils._planner import options
from ansible_collections.slotwise.kube.plugins.plugin_utils._report import timeline
from ansible_collections.slotwise.kube.plugins.plugin_utils._slots import settings
from tests.compatibility.samples import keys, sample
from tests.report.journals import troubled
from tests.unit.plan.builders import cluster, host, whole_plan
from tools.lab.shell import CHECKOUT

PUBLIC_ROLES = ("backup", "maintenance", "plan", "status", "steer")


def documentation(path):
    texts = (node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Assign))
    named = {ast.unparse(node.targets[0]): node.value.value for node in texts if isinstance(node.value, ast.Constant)}
    return {
        name: yaml.safe_load(text) or {} for name, text in named.items() if name.isupper() and isinstance(text, str)
    }


def interface(options_):
    return {
        (name, key, str(value))
        for name, option in (options_ or {}).items()
        for key in ("type", "default", "vars", "choices")
        for value in (option[key] if key == "choices" and key in option else [option.get(key)])
    } | {(name, "required", bool(option.get("required"))) for name, option in (options_ or {}).items()}


def test_each_playbook_still_loads_by_its_name(last_release, project):
    names = [path.stem for path in last_release.glob("playbooks/[a-z]*.yml")]
    assert len(names) == 8
    project.inventory(kube_control_plane={"hosts": {"cp1": {}}})
    installed = project.directory / "ansible_collections/slotwise/kube"
    installed.parent.mkdir(parents=True)
    installed.symlink_to(CHECKOUT)
    imports = [{"import_playbook": f"slotwise.kube.{name}"} for name in names]
    project.run(imports, "--syntax-check", env={"ANSIBLE_COLLECTIONS_PATH": str(project.directory)})


def test_each_public_role_keeps_its_entry_points_its_arguments_and_its_defaults(last_release, project):
    imports = []
    roles = [last_release / "roles" / name for name in PUBLIC_ROLES]
    for old in (role / "meta/argument_specs.yml" for role in roles):
        was, now = (yaml.safe_load(path.read_text())["argument_specs"] for path in (old, today(last_release, old)))
        for entry, spec in was.items():
            assert interface(spec["options"]) <= interface(now[entry]["options"])
            imports.append({"import_role": {"name": f"slotwise.kube.{old.parents[1].name}", "tasks_from": entry}})
    for old in (path for role in roles for path in role.glob("defaults/main.yml")):
        assert yaml.safe_load(old.read_text()).items() <= yaml.safe_load(today(last_release, old).read_text()).items()
    assert len(imports) == 7
    project.inventory({"w1": {}})
    project.run({"hosts": "all", "tasks": imports}, "--syntax-check")


def today(release, path):
    return CHECKOUT / path.relative_to(release)


def test_each_plugin_that_is_not_internal_keeps_its_options_and_its_results(last_release):
    kinds = ("modules", "strategy", "callback", "lookup", "doc_fragments")
    found = [path for kind in kinds for path in last_release.glob(f"plugins/{kind}/*.py")]
    public = [path for path in found if "results are internal" not in path.read_text()]
    assert len(public) == 12
    for old in public:
        now = documentation(today(last_release, old))
        for part, was in documentation(old).items():
            if part == "RETURN":
                assert interface(was) <= interface(now[part])
            elif part != "EXAMPLES" and isinstance(was, dict):
                assert interface(was.get("options")) <= interface(now[part].get("options"))
                assert was.get("extends_documentation_fragment") == now[part].get("extends_documentation_fragment")
        assert old.parent.name != "modules" or (CHECKOUT / "plugins/action" / old.name).exists()
    was, now = (yaml.safe_load((root / "meta/runtime.yml").read_text()) for root in (last_release, CHECKOUT))
    assert set(was["action_groups"]["cluster"]) <= set(now["action_groups"]["cluster"])


def test_each_variable_is_still_read(last_release):
    rows = re.findall(r"(?m)^\| ([^|]*)\|", (last_release / "docs/variables.md").read_text())
    names = {name for row in rows for name in re.findall(r"`(\w+)`", row)}
    names |= set(re.findall(r"rolling_slots_\w+", (last_release / "docs/strategy.md").read_text()))
    assert len(names) > 130
    assert names <= {*_subjects.VARIABLES, *options.VARIABLES, *drain_options.VARIABLES, *settings.VARIABLES}


@pytest.fixture
def plan():
    variables = {"node_labels": {"tier": "db"}, "slotwise_label_change": "reregister", "kubelet_max_pods": 120}
    return json.loads(json.dumps(plan_json.document(whole_plan([host("w1", variables)]), cluster(), {"w1": "kubeadm"})))


def test_the_plans_json_keeps_its_keys_and_its_values_for_scripts(plan):
    def for_scripts(document):
        entry = document["hosts"]["w1"]
        actions = [(action["kind"], action["level"]) for action in entry["actions"]]
        return document["version"], actions, [entry[key] for key in ("level", "node", "slot", "drain", "reachable")]

    assert keys(sample("plan")) <= keys(plan)
    assert for_scripts(sample("plan")) == for_scripts(plan)


def test_the_reports_json_keeps_its_keys(plan):
    entries = [each | {"limits": sample("report")["plays"][0]["limits"]} for each in troubled()]
    report = json.loads(json.dumps(timeline.build(entries, plan["hosts"]).document()))
    assert keys(sample("report")) <= keys(report)
