"""The order in which steps run, what travels together, and what follows a failure."""

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node.protocol import (
    NodeTask,
    Recovery,
    Result,
    from_earlier_step,
)
from ansible_collections.slotwise.kube.plugins.plugin_utils._common import HostUnreachable, SlotwiseError
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan import ApiTask, HostPlan, Phase, Step
from ansible_collections.slotwise.kube.plugins.plugin_utils._run.phases import StepRunner, batches


class OnNode(NodeTask):
    name: str
    result: Result = Result()
    token: str | None = from_earlier_step()


class OnApi(ApiTask):
    name: str
    result: Result = Result()

    def run(self, api):
        api.append(self.name)
        return self.result


def run(*steps, recovery=(), slot_for=9, unreachable=False):
    """Returns what was run, with a list for each module run; and the errors."""
    done = []

    def on_node(tasks):
        if unreachable:
            raise HostUnreachable(done)
        done.append([task.token or task.name for task in tasks])
        return [task.result for task in tasks]

    def await_slot():
        if len(done) >= slot_for:
            raise SlotwiseError("lost")

    plan = HostPlan(host="w1", node="w1", steps=(*steps, *recovery))
    runner = StepRunner(plan, lambda: done, on_node, await_slot, {})
    runner.run(steps)
    return done, [result.error for result in runner.results if result.error]


def test_the_steps_of_one_phase_travel_in_one_module_run():
    steps = [Step(Phase.MARK, OnApi("mark")), *(Step(Phase.APPLY, OnNode(name)) for name in "ab")]
    assert run(*steps, Step(Phase.RESTARTED, OnNode("c"))) == (["mark", ["a", "b"], ["c"]], [])


def test_steps_are_cut_where_another_host_takes_over():
    hosts = (None, None, "cp1", None)
    steps = (Step(Phase.PREPARE, OnApi("")), *(Step(Phase.STAGE, OnNode(""), on=host) for host in hosts))
    assert batches(HostPlan(host="w1", node="w1", steps=steps), [Phase.STAGE]) == [
        (None, [1, 2]),
        ("cp1", [3]),
        (None, [4]),
    ]


def test_no_step_starts_once_the_slot_is_lost():
    steps = Step(Phase.BEFORE_DRAIN, OnNode("renew")), Step(Phase.KUBEADM, OnNode("upgrade"))
    assert run(*steps, slot_for=1) == ([["renew"]], ["lost"])


def test_a_token_reaches_the_join_and_is_deleted_however_that_ends():
    def steps(result):
        create = Step(Phase.JOIN, OnApi("create", Result(values={"token": "abc"})))
        delete = Step(Phase.JOIN, OnApi("delete"), always=True)
        return create, Step(Phase.JOIN, OnNode("join", result)), delete

    assert run(*steps(Result(error="no"))) == (["create", ["abc"], "delete"], ["no"])
    with pytest.raises(HostUnreachable, match=r"create.*delete"):
        run(*steps(Result()), unreachable=True)


@pytest.mark.parametrize(
    ("recovery", "then"), [(None, []), (Recovery.CHECK_ROLLBACK, ["check"]), (Recovery.ROLL_BACK, [["back"], "check"])]
)
def test_a_failure_ends_the_steps_and_gets_only_the_recovery_that_it_calls_for(recovery, then):
    back = Step(Phase.ROLLBACK, OnNode("back", Result(error="back", recovery=Recovery.CHECK_ROLLBACK)))
    check = Step(Phase.CHECK_ROLLBACK, OnApi("check", Result(error="check")))
    failing = Step(Phase.VERIFY, OnApi("verify", Result(error="verify", recovery=recovery)))
    done, errors = run(failing, Step(Phase.VERIFY, OnApi("pods")), recovery=(back, check))
    assert (done, errors[0], len(errors)) == (["verify", *then], "verify", len(done))


def test_an_error_with_no_words_still_stops_the_steps():
    def crash(_tasks):
        raise SlotwiseError("")

    steps = [Step(Phase.KUBEADM, OnNode("first")), Step(Phase.APPLY, OnNode("second"))]
    runner = StepRunner(HostPlan(host="w1", node="w1"), list, crash, lambda: None, {})
    runner.run(steps)
    assert [result.error for result in runner.results] == ["SlotwiseError"]
