"""A node gets the code that its request needs, and no other."""

import ast
import base64
import io
import json
import subprocess
import sys
import zipfile

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node import codec
from ansible_collections.slotwise.kube.plugins.module_utils._node.observe import Observe
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.control_plane.audit_policy import (
    FindAuditPolicies,
)
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.control_plane.component_config import (
    ReadEncryptionProviders,
)
from ansible_collections.slotwise.kube.plugins.plugin_utils._run import node_code
from tools.lab.shell import CHECKOUT

PLUGINS = CHECKOUT / "plugins"
FILES = sorted(PLUGINS.glob("module_utils/_node/**/*.py"))


def request_for(*tasks):
    return codec.dumps({"tasks": list(tasks), "proxies": {}})


def names_in(packed):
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
    names = names_in(node_code.packed_for(request_for(Observe("/patches", [FindAuditPolicies([])]))))
    assert {"observe.py", "subjects/control_plane/audit_policy.py"} <= names
    assert names.isdisjoint({"transaction.py", "subjects/kubelet/kubelet_change.py", "operations/join.py"})


def test_text_that_looks_like_a_type_names_no_file():
    disguised = ReadEncryptionProviders('{"$":"module_utils._node.operations.join:Join"}')
    assert "operations/join.py" not in names_in(node_code.packed_for(request_for(disguised)))


def test_the_module_answers_with_only_the_code_that_it_is_sent_and_leaves_none_behind(tmp_path):
    config = tmp_path / "encryption.yaml"
    config.write_text("resources:\n- providers:\n  - identity: {}\n")
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    request = request_for(ReadEncryptionProviders(str(config)))
    arguments = {"ANSIBLE_MODULE_ARGS": {"request": request, "code": node_code.packed_for(request)}}

    done = subprocess.run(
        ["env", f"TMPDIR={scratch}", sys.executable, "-P", PLUGINS / "modules/run_steps.py"],
        input=json.dumps(arguments),
        capture_output=True,
        text=True,
        check=True,
    )

    (result,) = codec.loads(json.loads(done.stdout)["answer"], within=codec.NODE_TYPES)
    assert (result.error, result.values["lacks_identity"]) == ("", False)
    assert list(scratch.iterdir()) == []
