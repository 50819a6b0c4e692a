"""Files of others outlast a reset."""

import glob
import os
import shutil

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node import paths
from ansible_collections.slotwise.kube.plugins.module_utils._node.operations import foreign_files
from ansible_collections.slotwise.kube.plugins.module_utils._node.operations.component_files import FindComponentFiles
from ansible_collections.slotwise.kube.plugins.module_utils._node.system import files


def test_a_file_that_is_set_aside_twice_has_two_copies_that_only_root_reaches(root):
    for content in ("first", "second"):
        files.write("/srv/a", content)
        foreign_files.set_aside(["/srv/a", "/srv/missing"])
    assert sorted(files.read_all(glob.glob(f"{paths.DISPLACED}/*/srv/a")).values()) == ["first", "second"]
    assert (os.path.exists("/srv/a"), os.stat(paths.DISPLACED).st_mode & 0o777) == (False, 0o700)


def test_a_spared_file_is_back_also_after_a_failure(root):
    files.write("/srv/pki/own.key", "mine")
    with pytest.raises(RuntimeError), foreign_files.spared(["/srv/pki/own.key"]):
        shutil.rmtree("/srv/pki")
        raise RuntimeError
    assert (files.read("/srv/pki/own.key"), os.path.exists(paths.DISPLACED)) == ("mine", False)


def test_a_survey_leaves_out_empty_directories(root):
    os.makedirs("/data/empty")
    files.write("/data/member/db", "x")
    assert foreign_files.SurveyFiles([], [], ["/data"], False).run().values["survey"].found == {"/data/member": ""}


def test_a_file_that_another_names_is_found_through_its_mount(root):
    files.write("/srv/admission/main.yaml", "plugins:\n- path: /inside/one.yaml\n# path: /inside/unused.yaml\n")
    files.write("/srv/admission/one.yaml", "kubeConfigFile: two.conf\n")
    for name in ("two.conf", "unused.yaml"):
        files.write(f"/srv/admission/{name}", "")
    found = FindComponentFiles(["/srv/admission/main.yaml"], [], {"/inside": "/srv/admission"}).run().values["files"]
    assert sorted(map(os.path.basename, found.fingerprints)) == ["main.yaml", "one.yaml", "two.conf"]
