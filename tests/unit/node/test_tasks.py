"""What tasks do to a node's files, also with a fault injected."""

import json
import os
import threading
from dataclasses import replace

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node import paths
from ansible_collections.slotwise.kube.plugins.module_utils._node.operations.etcd_members import ResetEtcd
from ansible_collections.slotwise.kube.plugins.module_utils._node.operations.removal import ResetNode
from ansible_collections.slotwise.kube.plugins.module_utils._node.protocol import (
    NodeError,
    NodeTask,
    Recovery,
    Result,
    from_earlier_step,
)
from ansible_collections.slotwise.kube.plugins.module_utils._node.runner import run_tasks
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.control_plane import kubeadm_upgrade
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.control_plane.component_config import (
    ReconfigureComponents,
)
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.control_plane.kubeadm_upgrade import (
    KubeadmUpgrade,
)
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.control_plane.static_pods import (
    RestartStaleStaticPods,
)
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.kubelet import kubelet_change
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.kubelet.kubelet import RepairKubelet
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.version import PullImages, StageRelease
from ansible_collections.slotwise.kube.plugins.module_utils._node.system import files, kubeconfig, swap
from ansible_collections.slotwise.kube.plugins.module_utils._node.system.files import Write
from ansible_collections.slotwise.kube.plugins.module_utils._node.system.processes import Process

KUBELET, DROP_IN = "/usr/local/bin/kubelet", "/etc/kubernetes/kubelet.conf.d/99-slotwise.conf"
STAGED = paths.staged("/usr/local/bin", "kubelet", "1.34.3")
RESTART = kubelet_change.RestartKubelet(
    checks=[],
    version="1.34.3",
    bin_dir="/usr/local/bin",
    package=None,
    binaries=["kubelet"],
    writes=[Write(DROP_IN, "maxPods: 5"), Write(paths.KUBEADM_FLAGS, "new")],
    state_files=[],
    restart_kubelet=True,
    containerd=None,
    reboot=False,
    health_url="new",
    previous_health_url="old",
    stop_first={},
    quorum=None,
    timeout=1,
)


@pytest.fixture
def node(programs, monkeypatch):
    files.write(KUBELET, "1.33.4", 0o755)
    files.write(STAGED, "1.34.3", 0o755)
    monkeypatch.setattr(kubelet_change, "_start", lambda _stopped: 7)
    return programs


def test_a_restart_installs_the_binary_and_the_files_and_removes_what_was_staged(node, monkeypatch):
    monkeypatch.setattr(kubelet_change, "await_health", lambda *_: None)
    assert run_tasks([RESTART]) == [Result(values={"since": 7, "reboots": False})]
    assert [files.read(path) for path in (KUBELET, DROP_IN, STAGED)] == ["1.34.3", "maxPods: 5", None]


def test_a_kubelet_that_does_not_come_up_gets_its_files_back_and_ends_the_module_run(node, monkeypatch):
    def only_the_old_one_works(url, *_):
        if url == "new":
            raise NodeError("The kubelet exits as soon as it starts.")

    monkeypatch.setattr(kubelet_change, "await_health", only_the_old_one_works)
    node.answer("journalctl", "I1229 fine\nE1229 bad flag\n")
    flags = files.read(paths.KUBEADM_FLAGS)
    (result,) = run_tasks([RESTART, RepairKubelet({"/etc/later": ""})])
    assert result.error.splitlines()[-2:] == [
        "  E1229 bad flag",
        f"The change was rolled back on this host: {DROP_IN}, {KUBELET}, {paths.KUBEADM_FLAGS}.",
    ]
    assert (result.recovery, result.values) == (Recovery.CHECK_ROLLBACK, {"service": "The kubelet", "since": 7})
    assert [files.read(path) for path in (KUBELET, DROP_IN, paths.KUBEADM_FLAGS)] == ["1.33.4", None, flags]
    assert not os.path.exists("/etc/later")


def test_a_repair_changes_only_what_it_is_given(root):
    before = files.read(paths.KUBELET_KUBECONFIG)
    run_tasks([RepairKubelet(server="https://10.77.0.12:6443")])
    assert files.read(paths.KUBELET_KUBECONFIG) == before.replace("10.77.0.11", "10.77.0.12")
    run_tasks([RepairKubelet(certificate="/rotated.pem")])
    assert kubeconfig.named_file(files.read(paths.KUBELET_KUBECONFIG), "client-key") == "/rotated.pem"


def test_the_kubelets_flags_outlive_a_kubeadm_that_rewrites_them_and_fails(programs):
    patches = {}

    def kubeadm(command):
        directory = command[-1].removeprefix("--patches=")
        patches.update({name: json.loads(files.read(f"{directory}/{name}")) for name in os.listdir(directory)})
        files.write(paths.KUBEADM_FLAGS, "")
        return 1

    programs.answer("upgrade node", kubeadm)
    (result,) = run_tasks([KubeadmUpgrade("kubeadm", "1.34.3", False, None, {"maxPods": 42}, "ours", [], 1, None)])
    assert result.error.startswith("`kubeadm upgrade node --skip-phases=addon` failed")
    assert (files.read(paths.KUBEADM_FLAGS), list(patches.values())) == ("ours", [{"maxPods": 42}])


@pytest.mark.parametrize(("component", "is_ended"), [("kube-apiserver", True), ("etcd", False)])
def test_the_old_api_server_is_ended_while_kubeadm_waits_and_only_for_a_new_manifest(
    programs, monkeypatch, component, is_ended
):
    old, url, calls, ended = Process(7, ["kube-apiserver"], 0), "https://10.77.0.11:6443/readyz", [], threading.Event()

    def end_server(*arguments, **how):
        calls.append((*arguments, how))
        ended.set()

    def kubeadm(_command):
        files.write(f"{paths.MANIFESTS}/{component}.yaml", "new")
        return 0 if ended.wait(30 if is_ended else 0.5) is is_ended else 1

    monkeypatch.setattr(kubeadm_upgrade, "host_processes", lambda name: {name: old})
    monkeypatch.setattr(kubeadm_upgrade, "end_server", end_server)
    programs.answer("upgrade node", kubeadm)
    transaction = ReconfigureComponents([], [], None, 1, RestartStaleStaticPods("", {}, 1))
    upgrade = KubeadmUpgrade("kubeadm", "1.34.3", False, None, {}, None, [], 1, None)
    (result,) = run_tasks([replace(upgrade, transaction=transaction, api_server_url=url)])
    assert (result.error, calls) == ("", [(old, url, {"by_kubelet": True})] * is_ended)


def test_a_kubeadm_of_another_release_is_refused_and_an_image_that_is_missing_is_a_warning(programs):
    programs.answer("version --output", "v1.34.30\n")
    assert "downloaded as 1.34.3 is v1.34.30" in run_tasks([StageRelease("1.34.3", "/bin", None, [])])[0].error
    programs.answer("list --quiet", "have:1\n")
    programs.answer(" pull ", 1)
    (result,) = run_tasks([PullImages(["have:1", "lack:1"])])
    assert (result.error, [warning.split()[0] for warning in result.warnings]) == ("", ["lack:1"])


def test_a_reset_leaves_no_record_and_no_data_but_keeps_the_data_directory(programs):
    for path in (*paths.RECORDS, "/var/lib/etcd/member/db", DROP_IN):
        files.write(path, "x")
    (result,) = run_tasks([ResetNode("kubeadm", [DROP_IN], None, "unix:///s", "/var/lib/etcd")])
    assert (result.changed, result.error, list(result.warnings)) == (True, "", [])
    assert (os.listdir("/var/lib/etcd"), os.path.exists(paths.HOME), files.read(DROP_IN)) == ([], False, None)


@pytest.mark.parametrize("reset", [True, False])
def test_an_etcd_member_that_is_reset_keeps_no_copy_of_the_data(programs, reset):
    copies = ["/data/member/db", "/data/member.20260101T000000Z/db", "/keys/ca-key.pem", "/keys/node-w1-key.pem"]
    copies += [f"{each}/copy" for each in paths.COPIES_OF_SECRETS]
    others = ["/data/unrelated", "/data/member.bak/db", "/keys/web-key.pem"]
    for path in (*copies, *others):
        files.write(path, "x")
    assert run_tasks([ResetEtcd("/data", "/keys", clear_copies=True) if reset else ResetEtcd()]) == [Result()]
    assert list(files.read_all([*copies, *others])) == [*([] if reset else copies), *others]


def test_swap_is_turned_off_for_good_and_the_rest_of_fstab_stays(programs):
    kept = "/dev/a / ext4 defaults 0 1\n# /old none swap sw\n/dev/b /swap ext4 rw\n/dev/c none swap sw,noauto 0 0\n"
    files.write("/etc/fstab", f"{kept}  UUID=1\tnone\tswap\tsw 0 0\n/swap.img none swap defaults")
    programs.answer(
        "systemctl show",
        "LoadState=not-found\n\nLoadState=not-found\n\nLoadState=loaded\nMainPID=0\n"
        "ExecStart={ argv[]=/usr/sbin/zramswap ; ignore_errors\nFragmentPath=/z",
    )
    assert swap.is_on_after_boot()
    swap.turn_off()
    assert not swap.is_on_after_boot() and files.read("/etc/fstab").startswith(kept)
    assert programs.commands[1:] == ["systemctl mask swap.target zramswap.service", "swapoff --all"]


def test_a_task_gets_from_the_one_before_only_the_fields_that_ask_for_it(root):
    class Give(NodeTask):
        def run(self):
            return Result(values={"asked": 1, "unasked": 2})

    class Take(NodeTask):
        asked: int | None = from_earlier_step()
        unasked: int | None = None

        def run(self):
            return Result(message=f"{self.asked} {self.unasked}")

    assert run_tasks([Give(), Take()])[1].message == "1 None"
