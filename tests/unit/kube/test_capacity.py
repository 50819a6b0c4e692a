from decimal import Decimal

import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining.capacity import Capacity, SchedulableNode
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects.labels import Placement, TaintKey
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects.pod_needs import needs
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects.pods import Pod
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects.volumes import Volume

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def node(name, taints=(), is_open=True, **labels):
    room = {"cpu": Decimal(2), "pods": Decimal(3)}
    return SchedulableNode(name, {"host": name, **labels}, dict.fromkeys(taints, ""), room, is_open)


def pod(name, on, cpu="0", volumes=(), **spec):
    spec["containers"] = [{"resources": {"requests": {"cpu": cpu}}}]
    return Pod("ns", name, name, on, {"app": name[:2]}, owner="rs", volumes=volumes, needs=needs(spec, object()))


def on_hosts(*names):
    return ({"matchExpressions": [{"key": "host", "operator": "In", "values": list(names)}]},)


def unplaced(nodes, pods, **how):
    volumes = lambda each: [Volume(host, Placement("", terms=on_hosts(host)), False) for host in each.volumes]  # noqa: E731
    capacity = Capacity(nodes, lambda name: [each for each in pods if each.node == name], volumes)
    return list(capacity.unplaced([each for each in pods if each.node == "w1"], **how).values())


def test_requests_add_up_with_what_runs_there_and_what_comes_first():
    nodes, pods = [node("w1"), node("w2")], [pod("a", "w1", "1"), pod("b", "w1", "500m"), pod("c", "w2", "500m")]
    assert unplaced(nodes, pods) == []
    assert unplaced(nodes, pods, out=["w1"], before=[pod("d", "w3", "100m")]) == [
        "no node that suits it has enough cpu left"
    ]
    assert unplaced(nodes, [*pods, pod("e", "w1")]) == ["no node that suits it has enough pods left"]


def test_nodes_that_are_out_take_no_pod_until_they_are_back():
    pods, out = [pod("a", "w1")], ["every node that suits it is out of service"]
    assert unplaced([node("w1"), node("w2")], pods, out=["w2"]) == out
    closed = [node("w1"), node("w2", is_open=False)]
    assert (unplaced(closed, pods), unplaced(closed, pods, back=["w2"])) == (out, [])


@pytest.mark.parametrize(
    ("spec", "suits"),
    [
        ({}, False),
        ({"tolerations": [{"key": "own", "operator": "Exists"}]}, True),
        ({"tolerations": [{"operator": "Exists"}], "nodeSelector": {"disk": "ssd"}}, True),
        ({"tolerations": [{"operator": "Exists"}], "nodeSelector": {"disk": "hdd"}}, False),
        ({"tolerations": [{"operator": "Exists"}], "volumes": ("w1",)}, False),
        ({"tolerations": [{"operator": "Exists"}], "volumes": ("w2",)}, True),
        (
            {
                "tolerations": [{"operator": "Exists"}],
                "affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": on_hosts("w1")}}},
            },
            False,
        ),
    ],
)
def test_taints_selectors_affinity_and_volumes_narrow_the_choice(spec, suits):
    taints = [TaintKey("own", "NoSchedule"), TaintKey("soft", "PreferNoSchedule")]
    assert (unplaced([node("w1"), node("w2", taints, disk="ssd")], [pod("a", "w1", **spec)]) == []) == suits


def test_a_pod_keeps_away_from_its_like_but_not_from_itself():
    apart = {"podAntiAffinity": {REQUIRED: [{"labelSelector": {"matchLabels": {"app": "db"}}, "topologyKey": "zone"}]}}
    pods = [pod("db1", "w1", affinity=apart), pod("db2", "w2", affinity=apart)]
    nodes = [node("w1", zone="a"), node("w2", zone="b"), node("w3", zone="b")]
    assert unplaced(nodes, pods) == ["no node that suits it meets its affinity to other pods"]
    assert unplaced([*nodes, node("w4", zone="a")], pods) == []
