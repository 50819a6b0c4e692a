"""Units, files and tools as they are on real hosts."""

import dataclasses
import os
import subprocess
import time

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node import paths
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects import reboot
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.containerd import containerd
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.etcd import etcd_service
from ansible_collections.slotwise.kube.plugins.module_utils._node.system import files, systemd
from ansible_collections.slotwise.kube.plugins.module_utils._node.system.processes import Process
from ansible_collections.slotwise.kube.plugins.module_utils._node.system.programs import put_in_place
from ansible_collections.slotwise.kube.plugins.module_utils._node.undo_log import UndoLog

OWN = "/etc/own/containerd.toml"


@pytest.mark.parametrize(
    "options",
    [f"-c {OWN}", f"-c={OWN}", f"--c {OWN}", f"-config {OWN}", f"--config={OWN}", f"-l info -c {OWN}", "$OPTIONS"],
)
def test_containerds_configuration_is_the_file_that_its_unit_names(programs, options):
    files.write(OWN, 'root = "/data"\n')
    unit = dataclasses.replace(
        systemd.units("containerd")["containerd"],
        command=["/usr/bin/containerd", *options.split()],
        environment=f'"OPTIONS=-c {OWN}"',
    )
    seen = containerd.observe(unit, with_settings=True)
    assert (seen.config_file, seen.root) == (OWN, "/data")
    assert programs.commands[-1] == f"/usr/bin/containerd --config={OWN} config dump"


def started_now():
    """The kernel stamps files with a clock that moves in ticks."""
    time.sleep(0.03)
    process = Process(1, ["program"], time.time())
    time.sleep(0.03)
    return process


@pytest.fixture
def config(tmp_path):
    for name in ("config", "old"):
        (tmp_path / name).write_text(name)
        os.utime(tmp_path / name, (1e9, 1e9))
    return str(tmp_path / "config")


@pytest.mark.parametrize("command", ["mv old config", "cp -p old config", "ln -f old config", "ln -sf old config"])
def test_a_file_that_is_put_in_place_with_an_old_modification_time_has_changed(tmp_path, config, command):
    log = UndoLog(str(tmp_path / "log"))
    process = started_now()
    assert not log.has_changed_under(process, config)
    subprocess.run(command.split(), cwd=tmp_path, check=True)
    assert log.has_changed_under(process, config)
    assert not log.has_changed_under(started_now(), config)


def test_a_rollback_is_no_change_for_a_process_that_outlived_it_and_hides_no_other_change(tmp_path, config):
    def fail_a_change():
        log = UndoLog(str(tmp_path / "log"))
        log.keep([config])
        files.write(config, "bad")
        with_the_bad_file = started_now()
        log.restore()
        log.close()
        return with_the_bad_file

    def has_changed_under(process):
        return UndoLog(str(tmp_path / "log")).has_changed_under(process, config)

    process = started_now()
    for _attempt in range(2):
        assert has_changed_under(fail_a_change())
        assert not has_changed_under(process)
    os.rename(tmp_path / "old", config)
    assert has_changed_under(process)
    fail_a_change()
    assert has_changed_under(process)


@pytest.mark.parametrize(
    ("status", "stderr", "complaint"),
    [
        (0, '{"level":"info"}\n', ""),
        (
            1,
            '{"level":"info"}\nError: detected custom v2 content in WAL records\n',
            "Error: detected custom v2 content in WAL records",
        ),
        (2, "panic: bad snapshot\n\ngoroutine 1 [running]:\n", "panic: bad snapshot"),
        (127, "env: 'etcdutl': No such file or directory\n", "env: 'etcdutl': No such file or directory"),
        (137, "", "it exits with status 137"),
    ],
)
def test_every_failure_of_the_check_for_v2_data_is_passed_on(monkeypatch, status, stderr, complaint):
    monkeypatch.setattr(
        etcd_service, "run", lambda *command, check: subprocess.CompletedProcess(command, status, "", stderr)
    )
    assert etcd_service.CheckV2Store("/bin/etcdutl", "/var/lib/etcd").run().values == {"complaint": complaint}


@pytest.mark.parametrize(
    ("release", "is_new", "asks"),
    [
        ("6.1.0-21-amd64", True, True),
        ("6.12.9+deb13-amd64", True, True),
        ("6.1.0-18-amd64", True, True),
        ("6.1.0-9-amd64", True, False),
        ("6.1.0-21-amd64", False, False),
    ],
)
def test_a_kernel_installed_since_the_boot_asks_for_a_reboot(programs, monkeypatch, release, is_new, asks):
    booted = time.time() + (-100 if is_new else 100)
    monkeypatch.setattr(reboot, "process", lambda pid: Process(pid, ["systemd"], booted))
    monkeypatch.setattr(reboot.platform, "release", lambda: "6.1.0-18-amd64")
    files.write(f"/boot/vmlinuz-{release}", "")
    request = reboot.RebootRequest(f"/boot/vmlinuz-{release} was installed after the host started")
    assert reboot.FindRebootRequest().observe() == (request if asks else None)


@pytest.mark.parametrize("has_selinux", [True, False])
def test_a_program_gets_the_selinux_label_of_its_own_name(programs, has_selinux):
    staged = paths.staged("/usr/local/bin", "kubelet", "1.34.3")
    files.write(staged, "new", 0o755)
    files.write("/usr/sbin/restorecon", "", 0o755)
    if has_selinux:
        files.write("/sys/fs/selinux/enforce", "1")
    put_in_place(staged, "/usr/local/bin/kubelet")
    assert files.read("/usr/local/bin/kubelet") == "new"
    assert programs.commands == (["restorecon /usr/local/bin/kubelet"] if has_selinux else [])
