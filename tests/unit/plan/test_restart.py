"""What is asked before a kubelet restarts, and what must hold afterwards."""

import dataclasses
import json
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node import paths
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.control_plane.kubeadm_upgrade import (
    KubeadmUpgrade,
)
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.kubelet.kubelet import (
    KubeletConf,
    RepairKubelet,
)
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.kubelet.kubelet_change import RestartKubelet
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining.drain_options import DEFAULTS
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects import node_pods, pod_needs
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects.labels import Metadata
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects.node_pods import NodePod
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects.nodes import Node
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects.pods import Pod
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.verification.node_health import (
    CheckRollback,
    MarkUnfinished,
)
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.verification.pod_readiness import WaitForPods
from tests.unit.plan.builders import (
    ACCEPTED,
    answered,
    authority,
    cluster,
    control_plane,
    host,
    kubelet,
    leaf,
    plan,
    reasons,
    refusal,
    said,
    task_of,
    tasks,
)

RESTART = {"slotwise_force_level": "restart"}
NODE = Node("w1", capacity={"cpu": "2", "memory": "4Gi", "ephemeral-storage": "100Gi"}, metadata=Metadata({"a": "1"}))
GIB = Decimal(2**30)
BIG = NodePod("ns/big", requests={"cpu": Decimal("1.5"), "memory": 3 * GIB, "ephemeral-storage": 80 * GIB})
STATIC = "kind: Pod\nmetadata: {name: vip}\nspec: {containers: [{name: vip}]%s}\n"


def with_pods(variables, *pods, node=NODE, **facts):
    return plan(dataclasses.replace(host("w1", variables, **facts), pods=pods), cluster(nodes=[node]))


@pytest.mark.parametrize(
    ("settings", "short"),
    [
        ({"systemReserved": {"cpu": "600m"}}, "cpu"),
        ({"systemReserved": {"cpu": "500m"}}, None),
        ({"reservedSystemCPUs": "0"}, "cpu"),
        ({"kubeReserved": {"memory": "1Gi"}}, "memory"),
        ({"kubeReserved": {"memory": "900Mi"}}, None),
        ({"evictionHard": {"memory.available": "30%"}}, "memory"),
        ({"evictionHard": {"memory.available": "100%"}}, None),
        ({"kubeReserved": {"ephemeral-storage": "15Gi"}}, "ephemeral-storage"),
    ],
)
def test_a_pod_that_the_next_allocatable_has_no_room_for_makes_it_a_drain(settings, short):
    decided = with_pods({"kubelet_config_extra_args": settings}, BIG)
    last = f"drain: a restarted kubelet would fail ns/big (not enough allocatable {short})"
    assert (reasons(decided)[-1] == last, decided.drain) == (bool(short),) * 2


FREE = {"memory.available": [2**30, 2**32], "nodefs.available": [12 * 2**30, 100 * 2**30], "pid.available": [900, 1000]}
SOFT = {"evictionSoft": {"memory.available": "2Gi"}, "evictionSoftGracePeriod": {"memory.available": "1m"}}


@pytest.mark.parametrize(
    ("variables", "said"),
    [
        ({"eviction_hard": {"nodefs.available": "15%"}}, "evictionHard.nodefs.available would be 15%, and the node"),
        ({"eviction_hard": {"nodefs.available": "13Gi"}}, "has only 12,288 MiB (12%)"),
        ({"eviction_hard": {"pid.available": "1k"}}, "has only 900 (90%)"),
        ({"kubelet_config_extra_args": SOFT}, "evictionSoft.memory.available would be 2Gi"),
        ({"kubelet_custom_flags": ["--eviction-hard=memory.available<30%"]}, "memory.available would be 30%"),
        ({"eviction_hard": {"nodefs.available": "12%"}}, None),
        ({"eviction_hard": {"nodefs.available": "100%"}}, None),
        (RESTART, None),
    ],
)
def test_an_eviction_threshold_that_the_node_is_already_past_is_refused(variables, said):
    decided = with_pods(variables, free=FREE)
    assert said in refusal(decided) if said else reasons(decided)


def test_a_default_threshold_that_comes_back_counts_and_one_that_is_passed_now_does_not():
    full = {"nodefs.available": [5, 100]}
    edited = kubelet(newer=[paths.KUBEADM_KUBELET_CONFIG])
    lenient, strict = ({"evictionHard": {"nodefs.available": share}} for share in ("1%", "8%"))
    assert "nodefs.available would be 10%" in refusal(with_pods({}, free=full, kubelet=edited, configz=lenient))
    assert reasons(with_pods({}, free=full, kubelet=edited, configz=strict))
    assert reasons(with_pods(RESTART, free=full))


def test_the_youngest_pods_are_the_ones_past_the_count():
    pods = [NodePod(f"ns/{name}") for name in "abc"]
    decided = with_pods({"kubelet_config_extra_args": {"podsPerCore": 1}}, *pods)
    assert reasons(decided)[-1] == "drain: a restarted kubelet would fail ns/c (not enough allocatable pods)"


def test_labels_and_sysctls_count_and_only_where_the_kubelet_restarts():
    picky, node = NodePod("ns/picky", selector={"a": "1"}), dataclasses.replace(NODE, ours=NODE.metadata)
    assert not with_pods({}, picky, node=node).drain
    assert with_pods(RESTART, picky, node=node).drain
    assert not with_pods(RESTART, picky).drain
    tuned = NodePod("ns/tuned", sysctls=("net.core.somaxconn",))
    assert with_pods(RESTART, tuned).drain
    assert not with_pods({"kubelet_config_extra_args": {"allowedUnsafeSysctls": ["net.core.*"]}}, tuned).drain


def test_a_pod_that_no_drain_moves_makes_it_a_refusal():
    daemon = dataclasses.replace(BIG, daemon=True, drainable=False)
    assert "fail ns/big (not enough allocatable cpu), which no drain" in refusal(
        with_pods({"kube_cpu_reserved": 1}, daemon)
    )


def test_requests_are_the_most_that_a_pod_needs_at_once():
    def container(cpu, **more):
        return {"resources": {"requests": {"cpu": cpu}}, **more}

    starting = [container("100m", restartPolicy="Always"), container("1")]
    spec = {
        "initContainers": starting,
        "containers": [container("200m"), container("0.3"), {}],
        "overhead": {"cpu": "10m"},
    }
    assert pod_needs.requests(spec) == {"cpu": Decimal("1.11")}
    assert pod_needs.requests(spec | {"initContainers": starting[:1]}) == {"cpu": Decimal("0.61")}
    assert pod_needs.requests(spec | container("2")) == {"cpu": Decimal("2.01")}


@pytest.mark.parametrize(
    ("ran", "since", "reason", "crashing"),
    [
        ("11:59:40", "11:59:58", "Error", True),
        ("11:59:40", "11:59:58", "Unknown", False),
        ("08:00:00", "11:59:58", "Error", False),
    ],
)
def test_a_pod_that_is_ready_between_two_crashes_is_not_taken_for_well(ran, since, reason, crashing):
    last = {"startedAt": f"2030-01-01T{ran}Z", "finishedAt": "2030-01-01T11:59:45Z", "reason": reason}
    state = {"state": {"running": {"startedAt": f"2030-01-01T{since}Z"}}, "lastState": {"terminated": last}}
    item = {
        "metadata": {"namespace": "ns", "name": "p", "uid": "1"},
        "spec": {"containers": [{}]},
        "status": {"phase": "Running", "containerStatuses": [{**state, "restartCount": 3}]},
    }
    assert node_pods.parse(item, Pod.parse(item), DEFAULTS, datetime(2030, 1, 1, 12, tzinfo=UTC)).crashing is crashing


def test_what_was_broken_before_is_not_waited_for_but_what_an_unfinished_run_broke_is():
    pods = NodePod("ns/well"), NodePod("ns/ill-x", workload="ns/ill", daemon=True, ready=False)
    first = with_pods(RESTART, *pods)
    assert (task_of(first, WaitForPods).ready, task_of(first, WaitForPods).broken) == (("ns/well",), ("ns/ill",))
    assert list(first.notes) == ["not Ready before the run, and so not waited for: ns/ill-x"]

    unfinished = dataclasses.replace(NODE, unfinished=json.loads(json.dumps(task_of(first, MarkUnfinished).record)))
    again = with_pods({}, dataclasses.replace(pods[0], ready=False), pods[1], node=unfinished)
    assert (task_of(again, WaitForPods).ready, task_of(again, WaitForPods).broken) == (("ns/well",), ("ns/ill",))
    assert (again.needs_slot, again.restarts, "RestartKubelet" in tasks(again)) == (True, set(), False)


def test_on_a_node_that_is_notready_only_pods_that_the_kubelet_found_unready_count_as_broken():
    def daemon(name, containers_ready):
        owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": name, "controller": True}
        conditions = [{"type": "Ready", "status": "False"}, {"type": "ContainersReady", "status": containers_ready}]
        item = {
            "metadata": {"namespace": "ns", "name": f"{name}-x", "uid": name, "ownerReferences": [owner]},
            "spec": {"containers": [{}]},
            "status": {"phase": "Running", "conditions": conditions},
        }
        return node_pods.parse(item, Pod.parse(item), DEFAULTS, datetime.now(UTC))

    pods = daemon("well", "True"), daemon("ill", "False")
    decided = with_pods(RESTART, *pods, node=dataclasses.replace(NODE, ready=False))
    assert task_of(decided, WaitForPods).broken == ("ns/ill",)


def test_readiness_is_doubted_after_a_restart_only_before_135():
    def reprobed(version):
        return task_of(plan(host("w1", RESTART, kubelet=kubelet(version)), cluster(version)), WaitForPods).reprobed

    assert (reprobed("1.34.3"), reprobed("1.35.0")) == (True, False)


@pytest.mark.parametrize(
    ("variables", "directly"),
    [({}, True), ({"slotwise_force_level": "reboot"}, False), ({"slotwise_gates": [{"command": "true"}]}, False)],
)
def test_pods_are_probed_directly_unless_the_host_reboots_or_the_operator_checks_it(variables, directly):
    assert task_of(plan(host("w1", RESTART | variables)), WaitForPods).probes_directly is directly


@pytest.mark.parametrize("kubespray", [False, True])
def test_a_changed_hostname_is_pinned_once_a_restart_is_due(kubespray):
    facts = {"hostname": "Renamed", "kubelet": kubelet(flags="--v=2", kubespray=kubespray)}
    assert plan(host("w1", **facts)).steps == ()
    decided = plan(host("w1", {"kubelet_custom_flags": ["--v=3"]}, **facts))
    ((path, pinned),) = task_of(decided, RepairKubelet).files.items()
    assert "--v=2 --hostname-override=w1" in pinned
    assert "--v=3 --hostname-override=w1" in written(decided)[path]


def test_the_name_that_a_host_gets_at_boot_counts_only_for_a_reboot():
    facts = {"hostname": "W1", "hostname_at_boot": "w1.example.com"}
    assert "RepairKubelet" not in tasks(plan(host("w1", RESTART, **facts)))
    assert "RepairKubelet" in tasks(plan(host("w1", {"slotwise_force_level": "reboot"}, **facts)))


@pytest.mark.parametrize(
    ("own", "rotated", "outcome"),
    [
        (300, None, None),
        (-5, 300, "/rotated.pem"),
        (None, 300, "/rotated.pem"),
        (-5, -1, "refused"),
        (None, None, "refused"),
    ],
)
def test_the_kubelet_needs_a_certificate_that_it_can_start_with(own, rotated, outcome):
    def pem(days):
        return days and leaf("system:node:w1", days).certificate_pem

    kubelet_conf = KubeletConf(
        "", authority().certificate_pem, pem(own), "/rotated.pem", pem(rotated), [] if own else ["/c"]
    )
    decided = plan(host("w1", RESTART, kubelet_conf=kubelet_conf))
    repair = task_of(decided, RepairKubelet)
    assert ("refused" if decided.refusals else repair and repair.certificate) == outcome


@pytest.mark.parametrize("copy", ["vip.yaml.bak", "vip.yaml~", "old.json"])
def test_two_files_for_one_static_pod_are_refused_whatever_their_endings(copy):
    files = {"/m/vip.yaml": STATIC % "", "/m/README": "not: [a pod"}
    assert plan(host("w1", RESTART, kubelet=kubelet(static_pods=files))).refusals == ()
    twins = kubelet(static_pods={**files, f"/m/{copy}": STATIC % ""})
    assert f"/m/vip.yaml and /m/{copy} both define" in refusal(plan(host("w1", RESTART, kubelet=twins)))
    assert plan(host("w1", kubelet=twins)).refusals == ()


def test_static_pods_that_the_next_kubelet_would_not_load_are_refused():
    referring = kubelet(static_pods={"/m/vip.yaml": STATIC % ", serviceAccountName: vip"})
    assert "as /m/vip.yaml does" in refusal(
        plan(host("w1", {"kube_version": "1.34.3"}, kubelet=referring), cluster("1.34.3"))
    )
    moved = {"kubelet_config_extra_args": {"staticPodPath": "/elsewhere"}}
    assert "would stop the static pods" in refusal(with_pods(moved, NodePod("ns/vip", static=True)))


def refuses_the_gate(order):
    if "Gone" in "".join([*order.files.values(), *order.commands[0]]):
        return said("panic: failed to merge, error: unrecognized feature gate: Gone", "", "goroutine 1", status=2)
    return ACCEPTED


def test_a_removed_gate_goes_if_the_configmap_has_dropped_it_and_is_refused_if_not():
    worker = host("w1", {"kube_version": "1.34.3"}, kubelet=kubelet(config="featureGates: {Gone: true, Kept: true}\n"))
    decided = answered(worker, refuses_the_gate, cluster("1.34.3", kubelet_config={}))
    assert task_of(decided, KubeadmUpgrade).kubelet_patch == {"featureGates": {"Kept": True}}
    assert "restart: kubelet featureGates.Gone: running true, wanted unset (1.34.3 has no such gate)" in reasons(
        decided
    )
    still = cluster("1.34.3", kubelet_config={"featureGates": {"Gone": True}})
    assert "would not start: failed to merge, error: unrecognized" in refusal(answered(worker, refuses_the_gate, still))


def test_an_edit_of_the_configmap_reaches_no_node_and_the_plan_says_so_for_each():
    worker = host("w1", {"kube_version": "1.34.3"}, kubelet=kubelet(config="maxPods: 42\nfailSwapOn: false\n"))
    decided = plan(worker, cluster("1.34.3", kubelet_config={"maxPods": 50, "podPidsLimit": 9}))
    assert task_of(decided, KubeadmUpgrade).kubelet_patch == {"maxPods": 42, "failSwapOn": False, "podPidsLimit": None}
    assert [note.split(";")[0] for note in decided.notes] == [
        f"its kubelet keeps {setting}" for setting in ("maxPods at 42", "failSwapOn at false", "podPidsLimit at unset")
    ]


@pytest.mark.parametrize(
    "patch",
    [
        {"kubeletconfiguration.yaml": "maxPods: 20\n"},
        {"kubeletconfiguration0+json.json": '[{"op": "add", "path": "/maxPods", "value": 20}]'},
    ],
)
def test_what_a_new_kubeadm_patch_does_to_the_kubelet_is_in_the_plan(patch):
    plane = dataclasses.replace(control_plane(), patch_files=patch)
    decided = plan(host("cp1", {"kube_version": "1.33.5"}, control_plane=plane))
    assert "restart: kubelet maxPods: running unset, wanted 20 (a kubeadm patch)" in reasons(decided)
    assert decided.drain


@pytest.mark.parametrize("target", ["1.35.0", "1.36.0"])
def test_the_flag_that_135_removed_is_never_written_back(target):
    old = kubelet(f"1.{int(target[2:4]) - 1}.0", flags="--pod-infra-container-image=p --v 2")
    decided = plan(host("w1", {"kube_version": target, "kubelet_max_pods": 200}, kubelet=old), cluster(target))
    assert task_of(decided, KubeadmUpgrade).kubelet_flags == 'KUBELET_KUBEADM_ARGS="--v 2"\n'
    assert "pod-infra" not in written(decided)[paths.KUBEADM_FLAGS]


def test_a_rollback_is_offered_only_with_something_to_put_back_and_says_what_it_leaves():
    assert "RollBack" not in tasks(plan(host("w1", RESTART)))
    check = task_of(plan(host("w1", {"kubelet_max_pods": 200})), CheckRollback)
    assert (check.was_unfinished, check.kept) == (False, None)
    assert check.with_values({"kept": "its control plane stays at 1.34.0"}).kept.endswith("stays at 1.34.0")


def written(decided):
    return {each.path: each.content for each in task_of(decided, RestartKubelet).writes}
