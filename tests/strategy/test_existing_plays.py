"""run_once, pause, end_play and add_host, in plays that were written for `serial`."""

import os
import pty
import time

from tools.local.harness import hosts, mark, play

ONCE = {"run_once": True}


def says(label):
    """A task whose label in the trace is templated."""
    return {"mark": {"label": label}}


def test_the_first_host_runs_it_later_ones_wait_and_all_get_its_result_and_facts(project):
    project.inventory(hosts(3, h2={"after": "start h1 once"}))
    tasks = [
        {"set_fact": {"first": "nobody"}},
        mark(),
        says("before-{{ first }}"),
        mark("once", after="end h2 before-nobody", seconds=0.3) | ONCE | {"register": "result"},
        {"set_fact": {"first": "{{ inventory_hostname }}"}} | ONCE | {"when": "inventory_hostname == 'h1'"},
        says("{{ result.msg }}"),
    ]
    later = {"hosts": "h3", "gather_facts": False, "tasks": [says("later-{{ first }}")]}
    run = project.run([play(tasks, window=2), later])
    assert (project.started("once"), sorted(project.started("x"))) == (["h1"], ["h1", "h2", "h3"])
    assert project.in_order("end h1 once", "start h2 x")
    assert (project.started("before-nobody"), project.started("later-h1")) == (["h1", "h2", "h3"], ["h3"])
    assert "run_once" not in run.output


def test_it_holds_in_loops_of_includes_in_handlers_and_with_a_templated_value(project):
    project.inventory(hosts(3))
    inner = [
        {"set_fact": {"fact": "{{ item }}-{{ inventory_hostname }}"}, "run_once": "{{ item != 'each' }}"},
        says("got-{{ fact }}") | {"changed_when": True, "notify": "handler"},
    ]
    project.write("inner.yml", inner)
    loop = {"include_tasks": "inner.yml", "loop": ["a", "each", "b", "a"]}
    loop["when"] = "item != 'a' or inventory_hostname != 'h1'"
    project.run(play([loop], window=1, keywords={"handlers": [mark("handler") | ONCE]}))
    assert project.started("got-a-h2") == ["h2", "h2", "h3", "h3"]
    assert project.started("got-b-h1") == ["h1", "h2", "h3"]
    assert (project.started("got-each-h3"), project.started("handler")) == (["h3"], ["h1"])


def test_an_include_that_runs_once_is_waited_for_and_one_that_is_passed_by_still_gives_its_facts(project):
    project.inventory(hosts(2, h2={"after": "start h1 first"}))
    project.write("once.yml", [mark("first", after="end h2 work"), mark("second", seconds=0.3)])
    project.write("facts.yml", [{"set_fact": {"fact": "shared"}} | ONCE])
    facts = {"include_tasks": "facts.yml", "when": "inventory_hostname == 'h1'"}
    tasks = [facts, mark(), {"include_tasks": "once.yml"} | ONCE, says("{{ fact }}")]
    project.run(play(tasks, window=2))
    assert project.started("second") == ["h1"] and project.in_order("end h1 second", "start h2 shared")


def test_a_when_that_differs_by_host_leaves_it_to_the_first_host_for_which_it_holds(project):
    project.inventory(hosts(3))
    once = mark("once") | ONCE | {"when": "inventory_hostname != 'h1'", "register": "result"}
    project.run(play([once, says("{{ 'skipped' if result is skipped else 'ran' }}")], window=1))
    assert [project.started(label) for label in ("once", "skipped", "ran")] == [["h2"], ["h1"], ["h2", "h3"]]


def test_after_it_fails_a_host_in_mid_slot_still_comes_to_its_end_and_no_other_starts(project):
    project.inventory(hosts(3, h2={"after": "start h1 once"}))
    tasks = [mark(), mark("once", failed=True) | ONCE, mark("uncordon")]
    run = project.run(play(tasks, window=2, max_failures=5), status=2)
    assert (project.started("once"), project.started("uncordon")) == (["h1"], ["h2"])
    assert "h2 goes on to the end of its slot" in run.output and "Not reached: h3" in run.output


def test_after_it_fails_a_host_with_a_way_to_clean_up_or_nothing_begun_fails_too(project):
    project.inventory(hosts(2, h2={"after": "start h1 once"}))
    once = mark("once", failed=True, seconds=0.3) | ONCE
    project.run(play([{"block": [mark(), once, mark("rest")], "always": [mark("uncordon")]}], window=2), status=2)
    project.run(play([once, mark("rest")], window=2), status=2)
    assert (project.started("rest"), sorted(project.started("uncordon"))) == ([], ["h1", "h2"])


def test_a_failure_that_is_rescued_is_rescued_on_every_host_and_stops_nothing(project):
    project.inventory(hosts(2))
    project.run(play([{"block": [mark("once", failed=True) | ONCE], "rescue": [mark("rescue")]}], window=1))
    assert (project.started("once"), project.started("rescue")) == (["h1"], ["h1", "h2"])


def test_on_a_terminal_a_timed_pause_holds_only_its_host_and_each_prompt_names_its_own(project):
    project.inventory(hosts(2, h2={"after": "end h1 work"}))
    tasks = [
        mark(),
        {"pause": {"seconds": 4}, "when": "inventory_hostname == 'h1'"},
        {"pause": {"prompt": "Go on?"}, "register": "answer"},
        says("{{ answer.user_input }}"),
    ]
    keyboard, terminal = pty.openpty()
    run = project.start(play(tasks, window=2), terminal=terminal)
    for host, answer in (("h2", "one"), ("h1", "two")):
        run.says(f"{host}: [pause] Go on?:")
        # Ansible drops what was typed before it listens.
        while not project.started(answer) and run.process.poll() is None:
            os.write(keyboard, f"{answer}\r".encode())
            time.sleep(0.3)
    run.ends()
    assert (project.started("one"), project.started("two")) == (["h2"], ["h1"])


def test_end_play_admits_nobody_new_lets_running_hosts_finish_and_is_no_failure(project):
    project.inventory(hosts(4, h2={"after": "end h1 work", "seconds": 0.5}))
    tasks = [mark(), {"meta": "end_play", "when": "inventory_hostname == 'h1'"}, mark("rest")]
    later = {"hosts": "all", "gather_facts": False, "tasks": [mark("later")]}
    run = project.run([play(tasks, window=2, keywords={"serial": 3}), later])
    assert (sorted(project.started()), project.started("rest")) == (["h1", "h2"], ["h2"])
    assert len(project.started("later")) == 4 and "h1 came to meta: end_play, so these do not start: h3" in run.output


def test_end_batch_leaves_the_next_batch_to_run(project):
    project.inventory(hosts(4))
    project.run(play([mark(), {"meta": "end_batch"}], window=1, keywords={"serial": 2}))
    assert project.started() == ["h1", "h3"]


def test_hosts_that_are_added_take_no_slot_and_with_new_groups_are_there_for_later_plays(project):
    project.inventory(hosts(2))
    add = {"add_host": {"name": "{{ inventory_hostname }}-new", "groups": "added"}}
    later = {"hosts": "added:grouped", "gather_facts": False, "tasks": [mark("later")]}
    project.run([play([add, {"group_by": {"key": "grouped"}}, mark()], window=1), later])
    assert (project.started(), sorted(project.started("later"))) == (["h1", "h2"], ["h1", "h1-new", "h2", "h2-new"])
