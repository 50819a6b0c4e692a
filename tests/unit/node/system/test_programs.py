import io
import os
import tarfile

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node.protocol import NodeError
from ansible_collections.slotwise.kube.plugins.module_utils._node.system import files, logs, programs
from ansible_collections.slotwise.kube.plugins.module_utils._node.system.processes import Process
from ansible_collections.slotwise.kube.plugins.module_utils._node.system.programs import Release, StageProgram

RELEASE = Release("containerd", "2.1.9", "/usr/local/bin")


def download(*names):
    with tarfile.open(RELEASE.download, "w:gz") as archive:
        for name in names:
            archive.addfile(tarfile.TarInfo(name), io.BytesIO())


def test_only_the_programs_of_an_archive_are_installed_and_no_path_in_it_counts(programs):
    programs.answer("--version", "containerd github.com/containerd/containerd/v2 v2.1.9 abc")
    download("bin/containerd", "../../../etc/ctr", "bin/README", "/etc/passwd")
    StageProgram(RELEASE).run()
    RELEASE.install()
    RELEASE.unstage()
    assert (sorted(os.listdir("/usr/local/bin")), os.path.exists("/etc/ctr")) == (["containerd", "ctr"], False)


@pytest.mark.parametrize(("is_archive", "said"), [(True, "2.1.9 is 2.1.90"), (False, "does not run")])
def test_a_download_that_is_another_release_or_no_archive_is_refused_and_removed(programs, is_archive, said):
    programs.answer("--version", "containerd v2.1.90")
    download("bin/containerd") if is_archive else files.write(RELEASE.download, "<html>")
    with pytest.raises(NodeError, match=said):
        StageProgram(RELEASE).run()
    assert os.listdir("/usr/local/bin") == []


def test_a_complaint_that_each_start_repeats_is_quoted_once(root):
    for start in range(3):
        lines = f"2026 stderr F I1229 10:00:0{start} fine\n2026 stderr F E1229 10:00:0{start} bad flag\n"
        files.write(f"/var/log/pods/kube-system_kube-scheduler-cp1_abc/kube-scheduler/{start}.log", lines)
    assert logs.quoted("kube-scheduler", logs.of_component("kube-scheduler"))[1:] == ["  E1229 10:00:02 bad flag"]


def test_a_process_that_ends_while_it_is_observed_is_no_error(tmp_path):
    program = tmp_path / "etcd"
    program.write_text("#!/bin/sh\necho etcd 3.5.16\n")
    program.chmod(0o755)
    ended = Process(2**22 + 1, [str(program)], 0)
    assert programs.observe(str(program), ended, None).version == "3.5.16"
