import dataclasses

from ansible_collections.slotwise.kube.plugins.plugin_utils._control import metrics
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan import Change, Goal, HostPlan, Level, Plan, cost
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.rendering import plan_markdown, plan_text
from tests.unit.plan.builders import cluster

VERSION = Change("version", Level.DRAIN, "kubelet: running 1.33.4, wanted 1.34.3")


def fleet(count, own=lambda name: {}):
    hosts = [
        HostPlan(host=name, node=name, **{"changes": (VERSION,)} | own(name))
        for name in map("w{}".format, range(count))
    ]
    return Plan(Goal.PLAN, {each.host: each for each in hosts})


def test_500_hosts_with_notes_and_racks_of_their_own_fit_a_screen():
    plan = fleet(500, lambda name: {"notes": ("all have this", f"a pod on {name} is not Ready")})
    groups = {"kube_node": list(plan.hosts)} | {f"rack{n}": [f"w{n}"] for n in range(50)}
    text = plan_text.text(plan, groups)
    assert text.count("\n") < 24 and text.count(VERSION.reason) == text.count("all have this") == 1
    assert "(and 492 more; -v prints them)" in text
    assert "a pod on w499" in plan_text.text(plan, groups, room=None)


def test_a_change_is_left_out_only_for_lack_of_room_and_then_that_is_said():
    plan = fleet(40, lambda name: {"changes": (Change("label", Level.API, f"label id: running none, wanted {name}"),)})
    assert "wanted w39" in plan_text.text(plan, {})
    short = plan_text.text(plan, {}, room=12)
    assert short.count("\n") < 12 and "-v prints all of it" in short and "and 28 more: changes" in short


def test_text_from_the_cluster_stays_text_in_markdown_and_in_metrics():
    odd = 'w"\\\n|`1'
    plan = Plan(Goal.PLAN, {odd: HostPlan(host=odd, node="w1", changes=(VERSION,), notes=("```\n<b>@all</b>",))})
    page = plan_markdown.markdown(plan, cluster(), {"a|`b": [odd]})
    assert "| `a??b` | 1 | 0 | 1 | drain |" in page
    assert page.split("````")[1].endswith("```\n<b>@all</b>\n")
    assert 'slotwise_host_drift{cluster="a\\"",host="w\\"\\\\\\n|`1"} 1\n' in metrics.text(plan, [], 0, cluster='a"')


def test_the_estimate_follows_the_window_the_budgets_and_the_steps():
    workers = list(fleet(31).hosts.values())
    plane = [dataclasses.replace(workers[0], control_plane=True)]
    assert [cost.minutes([], workers, width, 0, 1) for width in (1, 10, 100)] == [21, 3, 2]
    assert cost.minutes([], workers, 10, 3000, 1) == 51
    assert [cost.minutes(plane, [], 1, 0, steps) for steps in (1, 3)] == [2, 6]
