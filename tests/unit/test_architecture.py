"""What import-linter cannot see of the layout."""

import ast
import re
from collections import Counter
from pathlib import Path

import grimp

from ansible_collections.slotwise.kube.plugins.plugin_utils import _subjects as subjects
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan import Phase
from tests.cluster.subject_cases import CASES

ROOT = Path(__file__).parents[2]
NODE = ROOT / "plugins/module_utils/_node"
SUBJECTS = ROOT / "plugins/plugin_utils/_subjects"
TREES = {path: ast.parse(path.read_text()) for path in ROOT.glob("plugins/**/*.py")}


def classes(tree):
    return [node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]


def test_import_linter_sees_every_file(monkeypatch):
    """Below a package, it skips a directory that has no __init__.py."""
    monkeypatch.syspath_prepend(ROOT)
    modules = {".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__") for path in TREES}
    assert modules - grimp.build_graph("plugins", cache_dir=None).modules == set()


def test_every_phase_is_run_by_a_role_or_by_a_failure():
    text = "".join(path.read_text() for path in ROOT.glob("roles/*/tasks/*.yml"))
    named = {name for names in re.findall(r"slotwise_phases: \[(.*?)\]", text) for name in names.split(", ")}
    assert named == {phase.name.lower() for phase in Phase} - {"rollback", "check_rollback"}


def test_every_subject_is_in_the_list():
    files = [path for path in TREES if SUBJECTS in path.parents and "\nSUBJECT = " in path.read_text()]
    names = [".".join(path.relative_to(SUBJECTS).with_suffix("").parts).removesuffix(".__init__") for path in files]
    assert sorted(subjects.NAMES) == sorted(names)


def test_a_class_name_has_one_meaning():
    counts = Counter(found.name for tree in TREES.values() for found in classes(tree))
    assert {name for name, count in counts.items() if count > 1} == {"ActionModule", "CallbackModule", "Variables"}


def test_entry_points_leave_ansibles_private_attributes_to_one_package():
    private = r"self\._(task|connection|templar|play_context|loader|tqm|execute_module)\b"
    assert [path for path in TREES if path.parent.name != "_ansible" and re.search(private, path.read_text())] == []


def test_nothing_is_pickled():
    assert [path for path in TREES if "pickle" in path.read_text()] == []


def test_every_subject_has_a_case_in_the_test_of_all_subjects():
    assert {name for case in CASES for name in case.subjects} == {name.rpartition(".")[2] for name in subjects.NAMES}


def test_only_the_transaction_puts_files_back():
    assert [path.name for path in TREES if ".restore()" in path.read_text() and NODE in path.parents] == [
        "transaction.py"
    ]
