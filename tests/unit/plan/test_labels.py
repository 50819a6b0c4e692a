import dataclasses

import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects import labels
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects.labels import Metadata, Placement, TaintKey
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects.node_pods import NodePod
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects.nodes import Node
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.proposal import Phase
from ansible_collections.slotwise.kube.plugins.plugin_utils._subjects.node_labels import SetLabels
from tests.unit.plan.builders import cluster, host, plan, reasons, refusal, whole_plan


def test_only_what_we_set_and_nobody_changed_since_is_removed():
    running = Metadata({"ours": "1", "taken-over": "theirs", "foreign": "1", "agreed": "1"})
    after, ours = labels.converge(
        running, Metadata({"ours": "1", "taken-over": "1"}), Metadata({"agreed": "1", "new": "1"})
    )
    assert after.labels == {"taken-over": "theirs", "foreign": "1", "agreed": "1", "new": "1"}
    assert ours.labels == {"new": "1"}


def term(operator, *values):
    return ({"matchExpressions": [{"key": "disk", "operator": operator, "values": list(values)}]},)


@pytest.mark.parametrize(
    ("pod", "after", "misplaced"),
    [
        (Placement("p", selector={"disk": "5"}), Metadata(), True),
        (Placement("p"), Metadata(), False),
        (Placement("p", terms=term("In", "5", "6")), Metadata({"disk": "6"}), False),
        (Placement("p", terms=term("NotIn", "6")), Metadata({"disk": "6"}), True),
        (Placement("p", terms=term("Gt", "4")), Metadata({"disk": "3"}), True),
        (Placement("p", terms=term("Exists") + term("DoesNotExist")), Metadata(), False),
        (Placement("p"), Metadata(taints={TaintKey("a", "NoSchedule"): "b"}), True),
        (Placement("p"), Metadata(taints={TaintKey("a", "PreferNoSchedule"): "b"}), False),
        (
            Placement("p", tolerations=({"key": "a", "value": "c"},)),
            Metadata(taints={TaintKey("a", "NoExecute"): "b"}),
            True,
        ),
        (
            Placement("p", tolerations=({"operator": "Exists"},)),
            Metadata(taints={TaintKey("a", "NoExecute"): "b"}),
            False,
        ),
    ],
)
def test_a_pod_is_misplaced_if_the_scheduler_would_no_longer_put_it_there(pod, after, misplaced):
    assert bool(labels.misplaced((pod,), "w1", Metadata({"disk": "5"}), after)) is misplaced


EVICTING = {"node_taints": ["a=b:NoExecute"]}


def decided(variables, *pods, **node):
    state = cluster(nodes=[Node("w1", **node)])
    return plan(dataclasses.replace(host("w1", variables), pods=pods), state)


@pytest.mark.parametrize(
    ("tolerations", "drains"),
    [
        ([], True),
        ([{"key": "a", "value": "c"}], True),
        ([{"key": "a", "value": "b", "effect": "NoSchedule"}], True),
        ([{"key": "a", "value": "b", "tolerationSeconds": 0}], True),
        ([{"operator": "Exists", "tolerationSeconds": 300}, {"key": "a", "value": "b"}], True),
        ([{"key": "a", "value": "b"}, {"operator": "Exists", "tolerationSeconds": 300}], False),
        ([{"operator": "Exists"}], False),
    ],
)
def test_a_noexecute_taint_waits_for_a_drain_if_it_would_evict_a_pod(tolerations, drains):
    found = decided(EVICTING, NodePod("ns/p", tolerations=tuple(tolerations)))
    assert reasons(found) == [f'{"drain" if drains else "api"}: taint a:NoExecute: running none, wanted "b"']
    assert found.drain is drains
    assert [step.phase for step in found.steps if isinstance(step.task, SetLabels)] == [
        Phase.DRAINED if drains else Phase.PREPARE
    ]


def test_a_new_value_of_a_noexecute_taint_evicts_too_and_an_old_taint_does_not():
    pod = NodePod("ns/p", tolerations=({"key": "a", "value": "old"},))
    tainted = Metadata(taints={TaintKey("a", "NoExecute"): "old"})
    assert decided(EVICTING, pod, metadata=tainted).drain
    assert not decided({"node_labels": {"x": "y"}}, NodePod("ns/q"), metadata=tainted).drain


@pytest.mark.parametrize("policy", ["patch", "drain", "reregister"])
def test_a_noexecute_taint_is_refused_if_no_drain_would_move_its_pods(policy):
    found = decided(EVICTING | {"slotwise_label_change": policy}, NodePod("ns/p", drainable=False))
    assert "would evict ns/p without asking any PodDisruptionBudget" in refusal(found)


def test_daemonset_pods_that_a_change_ends_are_named_and_cause_no_drain():
    daemon = NodePod("ns/agent", selector={"a": "1"}, daemon=True, drainable=False)
    ended = ["these DaemonSet pods end with the change, as they no longer match the node: ns/agent"]
    ours = Metadata({"a": "1"})
    for found in (decided(EVICTING, daemon, metadata=ours), decided({}, daemon, metadata=ours, ours=ours)):
        assert (list(found.notes), str(found.level)) == (ended, "api")
    assert decided({"node_taints": ["a:NoSchedule"]}, daemon, metadata=ours).notes == ()


@pytest.mark.parametrize(("tainted", "is_refused"), [(("cp1", "w1", "w2"), True), (("cp1", "w1"), False)])
def test_a_taint_that_leaves_an_evicted_pod_no_node_is_refused(tainted, is_refused):
    hosts = [host(name, EVICTING if name in tainted else {}) for name in ("cp1", "w1", "w2")]
    hosts[1] = dataclasses.replace(hosts[1], pods=(NodePod("kube-system/coredns-a"),))
    refusals = " ".join(whole_plan(hosts).hosts["w1"].refusals)
    assert ("no node would take kube-system/coredns-a" in refusals) is is_refused
