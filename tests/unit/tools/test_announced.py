"""The lab's judge of whether a run did only what its plan said."""

import pytest

from tools.lab.announced import Verdict
from tools.lab.snapshot import Snapshot

POD = "w1 pod kube-system/nginx-proxy-w1"
PROCESS = "w1 process nginx"


@pytest.mark.parametrize(
    ("before", "after", "unannounced"),
    [
        ({PROCESS: [7]}, {PROCESS: [7]}, []),
        ({PROCESS: [7]}, {PROCESS: [8]}, [POD, PROCESS]),
        ({PROCESS: [7]}, {}, [POD, PROCESS]),
        ({}, {}, [POD]),
    ],
    ids=["only the API caught up", "restarted", "ended", "no process to go by"],
)
def test_a_local_load_balancer_is_judged_by_its_process(before, after, unannounced):
    old = Snapshot({POD: ["old pod", "old container"], **before})
    new = Snapshot({POD: ["new pod", "new container"], **after})
    assert Verdict([], old, new, []).unannounced() == unannounced
