import dataclasses

import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils._common import Version
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan import Goal, Refusal, upgrade_path
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.components.kube_proxy_state import KubeProxy
from tests.unit.plan.builders import cluster, control_plane, host, kubelet, whole_plan

PATH = ["1.33.4", "1.34.3", "1.35.1", "1.36.0"]


def step(planes, worker, final, path=PATH, absent=(), cordon="none"):
    """The plan with the control planes at these releases."""
    variables, names = (
        {"kube_version": final, "slotwise_upgrade_path": path},
        [f"cp{n + 1}" for n in range(len(planes))],
    )
    runs = dict(zip([*names, "w1"], map(Version.parse, [*planes, worker]), strict=True))
    state = cluster(min(planes), list(runs), of_subjects=(KubeProxy(f"r/kube-proxy:v{worker}"),))
    nodes = {name: dataclasses.replace(node, version=runs[name]) for name, node in state.nodes.items()}
    nodes["w1"] = dataclasses.replace(nodes["w1"], cordon=cordon)
    state = dataclasses.replace(state, nodes=nodes, api_servers={name: runs[name] for name in names})
    hosts = [
        host(name, variables, kubelet=kubelet(str(at)), control_plane=control_plane(str(at)) if name in names else None)
        for name, at in runs.items()
        if name not in absent
    ]
    return whole_plan(*upgrade_path.for_this_step(hosts, state), Goal.UPGRADE)


def moves(decided):
    parts = [*decided.hosts.values(), decided.cluster]
    assert decided.refusals == {}
    found = [[each.reason for each in part.changes if each.kind in ("version", "kube_proxy")] for part in parts]
    return [each[0].split()[-1].rpartition("v")[2] if each else None for each in found]


@pytest.mark.parametrize(
    ("planes", "worker", "final", "expected"),
    [
        (["1.32.3"], "1.32.3", "1.34.3", ["1.33.4", None, None]),
        (["1.33.4", "1.32.3"], "1.32.3", "1.34.3", [None, "1.33.4", None, None]),
        (["1.33.6", "1.32.3"], "1.32.3", "1.34.3", [None, "1.33.6", None, None]),
        (["1.33.2"], "1.32.3", "1.34.3", ["1.34.3"] * 3),
        (["1.34.3"], "1.32.3", "1.34.3", [None, "1.34.3", "1.34.3"]),
        (["1.32.3"], "1.30.1", "1.34.3", ["1.33.4"] * 3),
        (["1.32.3"], "1.31.1", "1.34.3", ["1.33.4", None, None]),
    ],
)
def test_it_resumes_from_any_step_and_workers_and_kube_proxy_follow_only_when_the_skew_needs_it(
    planes, worker, final, expected
):
    assert moves(step(planes, worker, final)) == expected


def test_the_first_plan_shows_what_the_later_steps_will_do():
    decided = step(["1.32.3"], "1.32.3", "1.34.3")
    later = [[change.reason for change in part.later_changes] for part in (*decided.hosts.values(), decided.cluster)]
    assert later[:2] == [["then 1.34.3, in a later step of this run"], ["kubelet: running 1.32.3, wanted 1.34.3"]]
    assert (later[2][0].endswith(":v1.34.3"), decided.hosts["w1"].steps, dict(decided.rounds)["workers"]) == (
        True,
        (),
        (),
    )


def test_an_unfinished_worker_is_finished_first_at_the_release_that_it_has():
    decided = step(["1.32.3"], "1.32.3", "1.34.3", cordon="ours")
    assert (dict(decided.rounds)["unfinished"], moves(decided)) == (("w1",), ["1.33.4", None, None])


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"path": ["1.33.4"]}, "no release of 1.34"),
        ({"absent": ["cp2"]}, "cp2 is outside"),
        ({"absent": ["w1"]}, "too old"),
    ],
)
def test_a_path_that_cannot_be_followed_to_its_end_is_refused_at_the_start(changes, why):
    with pytest.raises(Refusal, match=why):
        step(["1.32.3", "1.32.3"], "1.31.1", "1.35.1", **changes)
