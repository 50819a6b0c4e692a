import dataclasses

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.control_plane.kubeadm_upgrade import (
    KubeadmUpgrade,
)
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.kubelet.kubelet_change import RestartKubelet
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.version import PullImages, StageRelease
from ansible_collections.slotwise.kube.plugins.module_utils._node.system.packages import package_manager
from ansible_collections.slotwise.kube.plugins.plugin_utils._common.versions import Version
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects.nodes import Node
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.components.kube_proxy_state import KubeProxy
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.model import Goal
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.verification.node_health import WaitForNode
from tests.unit.plan.builders import (
    cluster,
    control_plane,
    host,
    kubelet,
    plan,
    reasons,
    refusal,
    task_of,
    tasks,
    whole_plan,
)

PROXY = "registry.example:5000/kube-proxy:v1.33.4"


@pytest.mark.parametrize(
    ("running", "policy", "level"),
    [
        ("1.34.0", "auto", "restart"),
        ("1.33.4", "auto", "drain"),
        ("1.34.0", "drain", "drain"),
        ("1.33.4", "restart", "restart"),
    ],
)
def test_a_patch_restarts_and_a_minor_drains_unless_told_otherwise(running, policy, level):
    worker = host("w1", {"kube_version": "1.34.3", "slotwise_version_change": policy}, kubelet=kubelet(running))
    assert reasons(plan(worker, cluster("1.34.3"))) == [f"{level}: kubelet: running {running}, wanted 1.34.3"]


def test_a_host_at_the_target_takes_no_slot():
    decided = plan(host("cp1", {"kube_version": "v1.33.4"}))
    assert (decided.needs_slot, decided.steps, decided.downloads) == (False, (), ())


@pytest.mark.parametrize(
    ("name", "target", "words"),
    [
        ("w1", "1.33.1", "would be a downgrade"),
        ("w1", "1.34.0", "newer than the API server on cp1"),
        ("cp1", "1.36.2", "Upgrade to 1.34.x, then 1.35.x, then 1.36.2"),
    ],
)
def test_skew_is_refused_with_the_way_out(name, target, words):
    assert words in refusal(plan(host(name, {"kube_version": target})))


def test_a_control_plane_waits_for_a_lagging_kubelet_and_for_its_peers():
    mover = host("cp1", {"kube_version": "1.34.0"})
    assert "w2 (1.30.0) is too old" in refusal(plan(mover, cluster(nodes=[Node("w2", version=Version(1, 30, 0))])))
    state = cluster(names=("cp1", "cp2"))
    state.nodes["cp2"] = dataclasses.replace(state.nodes["cp2"], ready=False)
    assert "cp2 is not Ready" in refusal(plan(mover, state))


def test_only_the_first_control_plane_applies_and_an_interrupted_apply_is_repeated():
    variables = {"kube_version": "1.34.3"}
    assert task_of(plan(host("cp1", variables)), KubeadmUpgrade).first
    assert not task_of(plan(host("cp1", variables), cluster("1.34.3")), KubeadmUpgrade).first
    was_interrupted = host("cp1", variables, control_plane=control_plane("1.34.3"), kubelet=kubelet("1.34.3"))
    assert reasons(plan(was_interrupted)) == ["restart: kubeadm-config: running 1.33.4, wanted 1.34.3"]


def test_a_binary_that_someone_else_replaced_is_judged_by_its_version():
    replaced = kubelet(binary_version="v1.34.3", newer=["/usr/local/bin/kubelet"])
    assert "newer than the API server" in refusal(plan(host("w1", kubelet=replaced)))
    decided = plan(host("w1", kubelet=replaced), cluster("1.34.3"))
    assert (str(decided.level), decided.downloads) == ("drain", ())
    assert task_of(plan(host("w1", {"kube_version": "1.33.4"}, kubelet=replaced)), RestartKubelet).version == "1.33.4"


def test_a_new_binary_from_an_interrupted_run_still_gets_kubeadms_upgrade():
    half = host(
        "w1", {"kube_version": "1.34.3"}, kubelet=kubelet(binary_version="v1.34.3", newer=["/usr/local/bin/kubelet"])
    )
    decided = plan(half, cluster("1.34.3"))
    assert decided.drain and {"KubeadmUpgrade", "RestartKubelet"} <= set(tasks(decided))


def test_cgroup_v1_needs_both_the_setting_and_the_preflight_check_waived_from_135():
    def refusals(name, **variables):
        variables |= {"kube_version": "1.35.0", "kubelet_config_extra_args": {"failCgroupV1": False}}
        facts = {"kubelet": kubelet("1.34.3")} if name == "w1" else {}
        return "".join(plan(host(name, variables, cgroup_v2=False, **facts), cluster("1.35.0")).refusals)

    for name in ("w1", "new"):
        assert "add SystemVerification" in refusals(name)
        assert refusals(name, kubeadm_ignore_preflight_errors=["SystemVerification"]) == ""


@pytest.mark.parametrize(
    ("minor", "runtime", "said"),
    [
        (33, "containerd://1.7.24", []),
        (34, "containerd://1.7.24", ["containerd supports Kubernetes 1.34 from 1.7.28 or 2.0.6 or 2.1.3 on"]),
        (35, "containerd://1.7.28", []),
        (35, "containerd://2.0.7", ["containerd supports Kubernetes 1.35 from"]),
        (36, "containerd://1.7.28", ["containerd supports Kubernetes 1.36 from 2.2.0 on"]),
        (36, "containerd://2.10.0", []),
        (36, "cri-o://1.35.2", ["CRI-O 1.35.2 is made for Kubernetes 1.35"]),
        (37, "cri-o://1.37.0", ["1.37.0 is newer than the releases whose demands are checked"]),
        (38, "containerd://1.7.24", ["Kubernetes 1.38.0 is planned not to run on containerd 1", "1.38.0 is newer"]),
    ],
)
def test_the_runtime_is_checked_and_a_release_that_is_too_new_is_said_to_be(minor, runtime, said):
    state = cluster(f"1.{minor}.0", nodes=[Node("w1", runtime=runtime)])
    decided = plan(host("w1", {"kube_version": f"1.{minor}.0"}, kubelet=kubelet(f"1.{minor - 1}.0")), state)
    told = [finding.message for finding in decided.findings]
    assert len(told) == len(said) and all(map(str.startswith, told, said)) and not decided.refusals


def test_what_stops_a_135_kubelet_is_refused_before_the_drain():
    def upgrading(**changes):
        return plan(
            host("w1", {"kube_version": "1.35.0"}, **{"kubelet": kubelet("1.34.3"), **changes}), cluster("1.35.0")
        )

    assert "cgroup v1" in refusal(upgrading(cgroup_v2=False))
    assert upgrading(kubelet=kubelet("1.34.3", flags="--pod-infra-container-image=p")).refusals == ()
    assert "--pod-infra" in refusal(
        upgrading(kubelet=kubelet("1.34.3", flags="--pod-infra-container-image=p", kubespray=True))
    )


def test_local_settings_go_to_kubeadm_as_a_patch_and_kubesprays_workers_skip_kubeadm():
    local = kubelet(config="cgroupDriver: systemd\nmaxPods: 42\nsyncFrequency: 0s\n")
    variables = {"kube_version": "1.34.3"}
    assert task_of(plan(host("w1", variables, kubelet=local), cluster("1.34.3")), KubeadmUpgrade).kubelet_patch == {
        "maxPods": 42
    }
    assert "KubeadmUpgrade" not in tasks(
        plan(host("w1", variables, kubelet=kubelet(kubespray=True)), cluster("1.34.3"))
    )


@pytest.mark.parametrize(
    ("image", "hosts", "moves"), [(PROXY, ["cp1", "cp2"], True), (PROXY, ["cp1"], False), ("", ["cp1", "cp2"], False)]
)
def test_kube_proxy_moves_after_the_last_api_server_and_only_if_it_is_there(image, hosts, moves):
    state = cluster(names=("cp1", "cp2"), of_subjects=(KubeProxy(image),))
    decided = whole_plan([host(name, {"kube_version": "1.34.3"}) for name in hosts], state, Goal.UPGRADE)
    wanted = PROXY.replace("1.33.4", "1.34.3")
    assert reasons(decided.cluster) == [f"api: kube-proxy: running {PROXY}, wanted {wanted}"] * moves
    if moves:
        check, update = (step.task for step in decided.cluster.steps)
        assert (str(check.version), update.image) == ("1.34.3", wanted)
    else:
        assert decided.cluster.steps == ()
    assert decided.rounds[-1] == ("add_ons", ("cp1",) * moves)


def test_downloads_follow_the_architecture_the_mirror_and_the_pins():
    pins = {"arm64": {"v1.34.3": "sha256:" + "a" * 64}}
    variables = {"kube_version": "1.34.3", "dl_k8s_io_url": "http://m/", "kubelet_checksums": pins}
    kubeadm, kubelet_ = plan(host("w1", variables, arch="arm64"), cluster("1.34.3")).downloads
    assert kubeadm.checksum == "sha256:http://m/release/v1.34.3/bin/linux/arm64/kubeadm.sha256"
    assert (kubelet_.url, kubelet_.checksum) == (
        "http://m/release/v1.34.3/bin/linux/arm64/kubelet",
        "sha256:" + "a" * 64,
    )
    assert "no SHA-256 for amd64" in refusal(plan(host("w1", variables), cluster("1.34.3")))


@pytest.mark.parametrize("package", ["deb", "rpm"])
def test_packages_come_from_the_repository_of_the_new_minor(package):
    decided = plan(host("w1", {"kube_version": "1.34.3"}, kubelet=kubelet(package=package)), cluster("1.34.3"))
    assert (decided.downloads, task_of(decided, StageRelease).package, task_of(decided, RestartKubelet).package) == (
        (),
        package,
        package,
    )
    source = f"baseurl=https://example.org/core:/stable:/v1.33/{package}/\nname=v1.33\n"
    assert package_manager.Source("", "", 0, source, "").for_version("1.34.3").text == source.replace(
        "v1.33/", "v1.34/"
    )


def test_a_control_plane_that_goes_down_with_its_kubelet_or_host_has_etcd_checked_before_and_after():
    def checks(variables):
        return {"CheckQuorum", "WaitForControlPlane"} & set(tasks(plan(host("cp1", variables))))

    assert len(checks({"kube_version": "1.34.0"})) == len(checks({"slotwise_force_level": "reboot"})) == 2
    assert not checks({"kubelet_max_pods": 200})


def test_an_api_server_is_ended_first_only_where_it_would_be_killed_and_others_can_serve():
    def ended(variables, *others):
        state = cluster(nodes=[Node(name) for name in others])
        state = dataclasses.replace(state, api_servers=dict.fromkeys(["cp1", *others], state.version))
        return task_of(plan(host("cp1", variables), state), RestartKubelet).stop_first.keys() == {"kube-apiserver"}

    assert ended({"kube_version": "1.34.0"}, "cp2") and ended({"slotwise_force_level": "reboot"}, "cp2")
    assert not ended({"kube_version": "1.34.0"}) and not ended({"kube_version": "1.33.5"}, "cp2")


@pytest.mark.parametrize(
    ("variables", "ended"),
    [
        ({"kube_version": "1.34.0"}, ["kube-apiserver", "etcd"]),
        ({"slotwise_force_level": "reboot"}, ["kube-apiserver"]),
    ],
)
def test_a_stacked_etcd_is_ended_after_it_only_where_the_kubelet_would_replace_it(variables, ended):
    stacked = dataclasses.replace(control_plane(), manifests=control_plane().manifests | {"etcd": ""})
    state = cluster(nodes=[Node("cp2")], api_servers=dict.fromkeys(["cp1", "cp2"], Version(1, 33, 4)))
    assert list(task_of(plan(host("cp1", variables, control_plane=stacked), state), RestartKubelet).stop_first) == ended


@pytest.mark.parametrize("image", [f"{PROXY}@sha256:{'0' * 64}", "registry.example/kube-proxy:latest"])
def test_a_kube_proxy_that_cannot_be_moved_is_named(image):
    decided = whole_plan(
        [host("cp1", {"kube_version": "1.34.3"})], cluster(of_subjects=(KubeProxy(image),)), Goal.UPGRADE
    )
    assert (decided.cluster.steps, task_of(decided.hosts["cp1"], PullImages)) == ((), None)
    assert any(note.startswith(f"kube-proxy stays at {image},") for note in decided.hosts["cp1"].notes)


@pytest.mark.parametrize(
    ("running", "reported", "tells"),
    [("1.33.4", "1.33.4", True), ("1.33.4", "1.34.3", False), ("1.34.3", "1.33.4", False)],
)
def test_a_kubelet_starts_at_once_only_if_no_earlier_heartbeat_can_have_its_version(running, reported, tells):
    state = cluster("1.34.3")
    state = dataclasses.replace(
        state, nodes=state.nodes | {"w1": dataclasses.replace(state.nodes["w1"], version=Version.parse(reported))}
    )
    worker = host("w1", {"kube_version": "1.34.3", "slotwise_force_level": "restart"}, kubelet=kubelet(running))
    decided = plan(worker, state)
    assert task_of(decided, RestartKubelet).reports_new_version is tells
    assert str(task_of(decided, WaitForNode).version) == "1.34.3"
