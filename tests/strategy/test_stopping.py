import os
import signal
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tools.local.harness import alive, eventually, hosts, mark, play

LATER = {"hosts": "all", "gather_facts": False, "tasks": [mark("later")]}


def test_first_failure_admits_nobody_new_lets_running_hosts_finish_and_ends_the_playbook(project):
    project.inventory(hosts(4, h1={"failed": True}, h2={"after": "go"}) | {"h5": {}})
    cleanup = mark("cleanup", after="end h2 rest")
    run = project.start([play([{"block": [mark(), mark("rest")], "always": [cleanup]}], window=2), LATER])
    run.says("Stopping: h1 failed, and rolling_slots_max_failures is 0")
    project.signal("go")
    assert "Not reached: h3, h4, h5." in run.ends(2).output
    assert sorted(project.started()) == ["h1", "h2"]
    assert "end h2 cleanup" in project.trace()
    assert project.started("later") == []


@pytest.mark.parametrize(
    ("settings", "keywords", "reached", "why"),
    [
        ({"max_failures": 1}, {"serial": 3}, 4, "h2, h4 failed, and rolling_slots_max_failures is 1"),
        ({}, {"max_fail_percentage": 20}, 4, "h2, h4 failed, and max_fail_percentage is 20"),
        ({"max_failures": 9}, {"any_errors_fatal": True}, 2, "h2 failed, and any_errors_fatal is set"),
        ({"max_failures": 9, "canary": 2}, {}, 2, "the canary h2 failed"),
    ],
    ids=["max_failures over batches", "max_fail_percentage", "any_errors_fatal", "canary"],
)
def test_run_stops_by_each_rule(project, settings, keywords, reached, why):
    project.inventory(hosts(7, h2={"failed": True}, h4={"failed": True}))
    run = project.run(play(window=1, keywords=keywords, **settings), status=2)
    assert project.started() == list(hosts(reached))
    assert f"The rollout stopped: {why}. Not reached: {', '.join(list(hosts(7))[reached:])}." in run.output
    assert "not supported" not in run.output


def test_refusal_under_acquire_cannot_be_ignored(project):
    project.inventory(hosts(2))
    project.run(play(stock=True, deadline="2001-01-01T00:00", keywords={"ignore_errors": True}), status=2)
    assert project.trace() == []


def test_failure_under_acquire_fails_the_waiters_and_ends_the_playbook(project):
    project.inventory(hosts(3) | {"idle": {}})
    rolling = play([mark(failed=True)], stock=True, window=3, canary=1, keywords={"hosts": "h*"})
    run = project.run([rolling, LATER], status=2)
    assert len(project.started()) == 1 and project.started("later") == []
    assert run.output.count("was not reached. The rollout stopped: the canary") >= 2


@pytest.mark.parametrize(("signum", "stock"), [(signal.SIGINT, False), (signal.SIGTERM, False), (signal.SIGINT, True)])
def test_first_signal_lets_the_running_host_finish(project, signum, stock):
    project.inventory(hosts(2))
    run = project.start(play([mark(after="go"), mark("rest")], stock=stock, window=1))
    (first,) = eventually(project.started)
    os.killpg(run.process.pid, signum)
    run.says(f"Stopping: {signum.name} received")
    project.signal("go")
    run.ends(2)
    assert project.trace() == [
        f"start {first} work",
        "go",
        f"end {first} work",
        f"start {first} rest",
        f"end {first} rest",
    ]


@pytest.mark.parametrize(
    ("signum", "inherited", "status"),
    [(signal.SIGINT, "default", 99), (signal.SIGINT, "ignore", 99), (signal.SIGTERM, "default", -signal.SIGTERM)],
)
def test_second_signal_stops_at_once_and_leaves_no_process_or_slot(project, signum, inherited, status):
    project.inventory(hosts(2))
    program = ["env", f"--{inherited}-signal={signum.name}", Path(sys.executable).with_name("ansible-playbook")]
    run = project.start(play([mark(after="never")], window=1), program=program)
    project.sees("start h1 work")
    family = run.children()
    run.process.send_signal(signum)
    run.says("Stopping")
    time.sleep(0.3)
    run.process.send_signal(signum)
    run.ends(status)
    eventually(lambda: not any(map(alive, family)))
    assert project.trace() == ["start h1 work"]
    assert not list(project.directory.glob("home/slotwise/*/*.json"))


def test_slot_of_a_killed_controller_is_kept_until_its_task_ends(project, stock):
    project.inventory(hosts(2))
    # A result too large for a pipe would block the orphaned worker for ever, with nobody left to read it.
    killed = project.start(play([mark(after="go", bytes=300_000)], stock=stock, window=1), "--limit", "h1")
    project.sees("start h1 work")
    family = killed.children()
    killed.process.kill()
    other = project.start(play(window=1), "--limit", "h2")
    other.says("the window of 1 is full (h1 held by")
    project.signal("go")
    other.ends()
    assert project.in_order("end h1 work", "start h2 work")
    eventually(lambda: not any(map(alive, family)))
    assert not list(project.directory.glob("home/tmp/*/slotwise"))


def test_slot_that_is_lost_while_the_next_task_is_being_templated_keeps_it_from_starting(project):
    project.inventory(hosts(1))
    stall = {"name": "{{ lookup('pipe', 'rm home/slotwise/*/slotwise-h1.json; sleep 1.4') }}"}
    run = project.run(play([{"block": [mark() | stall], "rescue": [mark("rescue")]}], lease_seconds=2), status=2)
    assert "h1 has lost its slot: its Lease slotwise-h1 was deleted" in run.output
    assert project.trace() == []


def test_killed_helper_is_replaced_and_the_slot_is_kept(project):
    project.inventory(hosts(2, h1={"after": "go"}))
    run = project.start(play([mark(), mark("rest")], window=1))
    project.sees("start h1 work")
    os.kill(run.helper(), signal.SIGKILL)
    run.says("Starting another")
    project.signal("go")
    run.ends()
    assert project.in_order("end h1 rest", "start h2 work")


def test_dead_worker_fails_its_host_instead_of_hanging_the_run(project):
    project.inventory(hosts(3, h1={"die": True}, h2={"after": "go"}))
    run = project.start(play(window=2))
    run.says("The worker of h1 died with status 3")
    project.signal("go")
    assert "Not reached: h3" in run.ends(2).output
    assert "end h2 work" in project.trace()


def test_run_that_never_gets_a_slot_gives_up_and_does_not_exit_0(project):
    project.inventory(hosts(1, h1={"after": "go"}))
    holder = project.start(play())
    project.sees("start h1 work")
    run = project.run(play(wait_timeout="1s"), status=2)
    assert "nothing has moved for 1s (rolling_slots_wait_timeout): it is held by" in run.output
    project.signal("go")
    holder.ends()
    assert project.started() == ["h1"]


def test_closed_maintenance_window_holds_hosts_and_one_after_the_deadline_stops_the_run(project):
    project.inventory(hosts(1))
    day = (datetime.now(UTC) + timedelta(days=3)).strftime("%a")
    closed = {"maintenance_windows": f"{day} 01:00-02:00", "timezone": "UTC"}
    waiting = project.start(play(**closed))
    late = project.run(play(**closed, deadline="1h"), status=2)
    assert "which is after rolling_slots_deadline" in late.output
    waiting.says(f"h1 is waiting: the next maintenance window opens {day}")
    assert "Giving up" not in waiting.output
    assert project.trace() == []
