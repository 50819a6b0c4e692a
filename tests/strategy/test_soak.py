"""The canary's soak and the gates after a host's last task, with no cluster."""

import pytest

from tools.local.harness import hosts, mark, play


def gate(project, fails_on=""):
    command = f'echo "gate $SLOTWISE_NODE\t0\t0\ttest" >>{project.directory}/trace; test $SLOTWISE_NODE != "{fails_on}"'
    return [{"name": "probe", "command": command, "delegate_to": "localhost", "timeout": 1}]


def test_nobody_starts_until_the_canary_has_soaked_and_passed_its_gates_again(project):
    project.inventory(hosts(3))
    keywords = {"handlers": [mark("restart")], "tags": ["mine"]}
    tasks = [mark() | {"notify": "restart", "changed_when": True}]
    run = project.run(play(tasks, keywords=keywords, window=3, canary_soak="1s", gates=gate(project)), "--tags=mine")

    trace = project.trace()
    assert trace[:6] == ["start h1 work", "end h1 work", "start h1 restart", "end h1 restart", "gate h1", "gate h1"]
    assert (trace.count("gate h2"), trace.count("gate h3"), run.output.count("soaks for 1s")) == (1, 1, 1)


def test_a_gate_that_fails_on_the_canary_stops_the_run_whatever_the_play_ignores(project):
    project.inventory(hosts(2))
    soaked = play(keywords={"ignore_errors": True}, canary_soak="1s", gates=gate(project, "h1"), max_failures=5)
    run = project.run(soaked, status=2)
    assert "The gate probe does not pass" in run.output and "the canary h1 failed" in run.output
    assert project.started() == ["h1"]


def test_a_host_that_ends_early_is_no_canary(project):
    project.inventory(hosts(3))
    run = project.run(play([{"meta": "end_host", "when": "inventory_hostname == 'h1'"}, mark()], canary_soak="1s"))
    assert [host for host in ("h1", "h2", "h3") if f"{host} soaks" in run.output] == ["h2"]


def test_check_mode_does_not_wait(project):
    project.inventory(hosts(2))
    assert "soaks" not in project.run(play(canary_soak="1h"), "--check").output


@pytest.mark.parametrize(
    ("soaked", "message"),
    [
        (play(canary_soak=30), "give the unit too"),
        (play(stock=True, canary_soak="1m"), "need the strategy slotwise.kube.rolling_slots"),
    ],
)
def test_a_soak_that_would_not_be_what_was_meant_is_refused(project, soaked, message):
    project.inventory(hosts(1))
    run = project.start(soaked)
    assert run.process.wait(120) != 0 and message in run.output
    assert project.started() == []


def test_one_signal_ends_a_soak(project):
    project.inventory(hosts(2))
    run = project.start(play(canary_soak="1h"))
    run.says("h1 soaks for 1h")
    run.process.terminate()
    assert "interrupted during the soak" in run.ends(2).output and project.started() == ["h1"]
