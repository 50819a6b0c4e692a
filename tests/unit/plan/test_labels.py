import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils._plan import labels
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.labels import Metadata, Placement, TaintKey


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
