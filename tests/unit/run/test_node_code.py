"""A node gets the code that its request needs, and no other."""

import ast
import base64
import io
import json
import subprocess
import sys
import tempfile
import zipfile

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node import bootstrap, codec
from ansible_collections.slotwise.kube.plugins.module_utils._node.observe import Observe
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.control_plane.component_config import (
    ReadEncryptionProviders,
)
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.control_plane.config_files import (
    FindConfigFiles,
)
from ansible_collections.slotwise.kube.plugins.plugin_utils._run import node_code
from tools.lab.shell import CHECKOUT, write

PLUGINS = CHECKOUT / "plugins"
FILES = sorted(PLUGINS.glob("module_utils/_node/**/*.py"))


def request_for(*tasks):
    return codec.dumps({"tasks": list(tasks), "proxies": {}})


def files_sent_with(task):
    packed = node_code.module_arguments(request_for(task))["code"]
    return {name.rpartition("_node/")[2] for name in zipfile.ZipFile(io.BytesIO(base64.b64decode(packed))).namelist()}


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_a_file_travels_with_all_that_python_finds_it_to_import(file):
    imported = set()
    for found in ast.walk(ast.parse(file.read_text())):
        if isinstance(found, ast.ImportFrom) and found.level:
            origin = file.parents[found.level - 1].joinpath(*(found.module or "").split("."))
            candidates = [origin.with_suffix(".py"), *(origin / f"{alias.name}.py" for alias in found.names)]
            imported.update(candidate for candidate in candidates if candidate in FILES)
    module = ".".join(file.relative_to(PLUGINS).with_suffix("").parts)
    assert node_code.sources_of([module]).keys() >= {file, *imported}


def test_an_observation_carries_no_code_that_restarts_or_joins():
    names = files_sent_with(Observe("/patches", [FindConfigFiles([], [])]))
    assert {"observe.py", "subjects/control_plane/config_files.py"} <= names
    assert names.isdisjoint({"transaction.py", "subjects/kubelet/kubelet_change.py", "operations/join.py"})


def test_text_that_looks_like_a_type_names_no_file():
    disguised = ReadEncryptionProviders('{"$":"module_utils._node.operations.join:Join"}')
    assert "operations/join.py" not in files_sent_with(disguised)


def source_with(arguments):
    return node_code.module_source().replace("<<INCLUDE_ANSIBLE_MODULE_JSON_ARGS>>", json.dumps(arguments))


def run_module(directory, task):
    """As Ansible does with pipelining: the module's source, with its arguments in it, is Python's standard input."""
    source = source_with(node_code.module_arguments(request_for(task)))
    command = ["env", f"TMPDIR={directory}", sys.executable, "-S"]
    done = subprocess.run(command, input=source, cwd=directory, capture_output=True, text=True, check=True)
    (result,) = codec.loads(json.loads(done.stdout)["answer"], within=codec.NODE_TYPES)
    return result


def test_the_module_answers_with_only_the_code_that_it_is_sent_and_leaves_none_behind(tmp_path):
    config = tmp_path / 'syslog.LOG_USER """ é.yaml'
    config.write_text("resources:\n- providers:\n  - identity: {}\n")
    result = run_module(tmp_path, ReadEncryptionProviders(str(config)))
    assert (result.error, result.values["lacks_identity"]) == ("", False)
    assert list(tmp_path.iterdir()) == [config]


def test_the_module_imports_nothing_from_the_home_of_the_user_who_logs_in(tmp_path):
    for name in ("json", "zipfile", "subprocess", "__future__"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('This was imported, as root.')")
    assert run_module(tmp_path, ReadEncryptionProviders("/missing")).values["lacks_identity"]
    (tmp_path / "two").write_text("- providers: [aescbc]  # no identity\n- providers: [aescbc, identity]\n")
    assert ReadEncryptionProviders(str(tmp_path / "two")).run().values["lacks_identity"]


def test_a_crash_does_not_quote_the_request(tmp_path):
    arguments = node_code.module_arguments("a request with a token, which is no JSON")
    module = write(tmp_path / "module.py", source_with(arguments))
    crashed = subprocess.run([sys.executable, module], capture_output=True, text=True, check=False)
    assert "Traceback" in crashed.stderr
    assert arguments["request"] not in crashed.stdout + crashed.stderr


def test_node_code_imports_only_itself_and_the_standard_library():
    imported = set()
    for found in (found for file in FILES for found in ast.walk(ast.parse(file.read_text()))):
        if isinstance(found, ast.Import):
            imported.update(alias.name for alias in found.names)
        elif isinstance(found, ast.ImportFrom) and not found.level:
            imported.add(found.module)
    assert {name.partition(".")[0] for name in imported} <= sys.stdlib_module_names


@pytest.fixture
def answer(monkeypatch, capsys):
    """Calls the module's `main` in this process, and takes back what that does to Python's imports."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", sys.dont_write_bytecode)

    def answer():
        bootstrap.main(json.dumps(node_code.module_arguments(request_for())))
        return json.loads(capsys.readouterr().out)

    yield answer
    for name in [name for name in sys.modules if name.startswith(bootstrap.PACKAGE)]:
        del sys.modules[name]


def test_a_request_with_no_task_has_no_result(answer):
    assert answer() == {"answer": "[]"}


def test_no_place_for_the_code_is_named(answer, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    result = answer()
    assert result["failed"]
    assert "Make room for temporary files" in result["msg"]


def test_a_python_that_is_too_old_is_named(answer, monkeypatch):
    monkeypatch.setattr(bootstrap, "_OLDEST_PYTHON", (99,))
    result = answer()
    assert result["failed"]
    assert "set ansible_python_interpreter" in result["msg"]
