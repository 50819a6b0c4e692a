"""Ansible's own features, inside the slot."""

import json
import re
import sys

import pytest

from tests.manual import blocks
from tools.local.harness import ROOT, hosts, mark, play


def test_a_host_keeps_its_slot_through_roles_includes_rescue_and_handlers(project, stock):
    project.inventory(hosts(2))
    project.write("roles/tool/tasks/main.yml", [mark("role")])
    project.write("more.yml", [mark("included", changed=True) | {"notify": "first"}])
    project.write("handled.yml", [mark("second")])
    tasks = [
        {"include_role": {"name": "tool"}},
        {"block": [mark("tried", failed=True)], "rescue": [mark("rescue")], "always": [mark("always")]},
        mark("ignored", failed=True) | {"ignore_errors": True},
        mark("skipped") | {"tags": "unwanted"},
        mark("delegated") | {"delegate_to": "localhost"},
        {"include_tasks": "more.yml"},
    ]
    handlers = [mark("first", changed=True) | {"notify": "second"}, {"name": "second", "include_tasks": "handled.yml"}]
    project.run(play(tasks, stock=stock, window=1, keywords={"handlers": handlers}), "--skip-tags", "unwanted")
    labels = ["role", "tried", "rescue", "always", "ignored", "delegated", "included", "first", "second"]
    starts = [text for text in project.trace() if text.startswith("start")]
    assert starts == [f"start {host} {label}" for host in project.started("role") for label in labels]


def test_facts_are_gathered_and_async_jobs_awaited_inside_the_slot(project):
    project.inventory(hosts(1))
    tasks = [
        {"command": "true", "async": 60, "poll": 1},
        {"assert": {"that": "ansible_facts.gather_subset is defined"}},
    ]
    keywords = {"gather_facts": True, "gather_subset": ["!all", "!min"]}
    output = project.run(play(tasks, keywords=keywords)).output
    marks = [
        "h1 takes a slot",
        "TASK [Gathering Facts]",
        "ASYNC OK on h1",
        "All assertions passed",
        "h1 frees its slot",
    ]
    assert sorted(marks, key=output.index) == marks


def test_a_host_that_ends_early_or_is_unreachable_frees_its_slot(project, stock):
    project.inventory(hosts(4, h2={"unreachable": True}))
    tasks = [mark(), {"meta": "end_host", "when": "inventory_hostname == 'h1'"}, mark("rest")]
    run = project.run(play(tasks, stock=stock, window=1, max_failures=1), status=4)
    assert sorted(project.started("rest")) == ["h3", "h4"]
    assert project.peak() == 1
    assert "h2 frees its slot: unreachable" in run.output


def test_lists_of_the_plays_hosts_follow_each_host_that_fails_ends_or_is_added(project):
    project.inventory(hosts(4, h1={"failed": True}))
    lists = "{{ ansible_play_hosts_all | join }}/{{ ansible_play_hosts | join }}/{{ ansible_play_batch | join }}"
    tasks = [
        {"debug": {"msg": f"lists={lists}."}},
        mark(),
        {"meta": "end_host", "when": "inventory_hostname == 'h2'"},
        {"add_host": {"name": "new"}, "when": "inventory_hostname == 'h3'"},
    ]
    run = project.run(play(tasks, window=1, max_failures=1), status=2)
    assert re.findall(r"lists=([\w/]+)", run.output) == [
        "h1h2h3h4/h1h2h3h4/h1h2h3h4",
        "h1h2h3h4/h2h3h4/h2h3h4",
        "h1h2h3h4/h3h4/h3h4",
        "h1h2h3h4new/h3h4new/h3h4",
    ]


COUNT_LISTS = """
import atexit
from ansible.cli import playbook
from ansible.vars.manager import VariableManager

stock = VariableManager._get_magic_variables
listed = []

def counting(self, *arguments, **options):
    variables = stock(self, *arguments, **options)
    if len(variables.get("ansible_play_hosts", ())) > 1:
        listed.append(True)
    return variables

VariableManager._get_magic_variables = counting
atexit.register(lambda: print(f"listed={len(listed)}"))
playbook.main()
"""


def test_all_hosts_are_listed_no_more_often_in_a_larger_play(project):
    program = [sys.executable, project.write("ansible-playbook", COUNT_LISTS)]
    project.write("included.yml", [{"meta": "noop"}])
    counts = []
    for size in (2, 6):
        project.inventory(hosts(size))
        run = project.run(play([{"meta": "noop"}, {"include_tasks": "included.yml"}], window=2), program=program)
        counts += re.findall(r"listed=(\d+)", run.output)
    small, large = counts
    assert large == small


def test_throttled_host_holds_up_no_other(project):
    inventory = hosts(3, h1={"after": "end h3 last"})
    inventory["h2"] = {"script": {"first": {"after": "start h1 work"}}}
    inventory["h3"] = {"script": {"first": {"after": "end h2 first"}}}
    project.inventory(inventory)
    throttled = mark() | {"throttle": "{{ 1 }}"}
    others = [mark("first"), {"block": [mark("last"), {"meta": "end_host"}], "when": "inventory_hostname == 'h3'"}]
    project.run(play([*others, throttled], window=3))
    assert project.in_order("end h3 last", "end h1 work", "start h2 work")


def test_serial_batches_stay_apart_and_share_the_canary(project):
    project.inventory(hosts(4, h3={"after": "start h4 work"}))
    project.run(play(window=2, canary=1, keywords={"serial": 2}))
    assert project.in_order("end h1 work", "start h2 work", "end h2 work", "start h4 work", "end h3 work")


def test_host_that_failed_earlier_takes_no_slot(project):
    project.inventory(hosts(2, h1={"failed": True}))
    earlier = {"hosts": "all", "gather_facts": False, "tasks": [mark()]}
    run = project.run([earlier, play([mark("rolled")])], status=2)
    assert project.started("rolled") == ["h2"]
    assert "h1 takes" not in run.output and "stopped" not in run.output


def test_check_mode_takes_no_slot_and_contacts_no_cluster(project, stock):
    project.inventory(hosts(2))
    project.run(play(stock=stock, window=1, kubeconfig="missing", deadline="2001-01-01T00:00"), "--check")
    assert sorted(project.started()) == ["h1", "h2"]
    assert not (project.directory / "home/slotwise").exists()


def test_acquire_and_release_do_nothing_under_the_strategy(project):
    project.inventory(hosts(2))
    book = play(stock=True, window=1, keywords={"strategy": "slotwise.kube.rolling_slots"})
    book["tasks"].append(mark("after"))
    assert project.run(book).output.count("takes a slot") == 2
    assert project.in_order("end h1 after", "start h2 work")


def test_acquire_works_with_its_callback_enabled_by_hand_over_two_plays(project):
    project.inventory(hosts(2))
    books = [play([mark(label)], stock=True, window=1) for label in ("one", "two")]
    run = project.run(books, env={"ANSIBLE_CALLBACKS_ENABLED": "slotwise.kube.slots"})
    assert run.output.count("takes a slot") == run.output.count("frees its slot: ok") == 4


def test_short_name_works_with_one_line_of_configuration(project):
    project.inventory(hosts(2))
    project.write("ansible.cfg", f"[defaults]\nstrategy_plugins = {ROOT}/plugins/strategy\n")
    run = project.run(play(window=1, keywords={"strategy": "rolling_slots"}))
    assert project.in_order("end h1 work", "start h2 work")
    assert "h2 takes a slot" in run.stdout


def test_what_cannot_work_under_host_pinned_is_refused_all_at_once_before_any_host_starts(project):
    project.inventory(hosts(2))
    nested = {"block": [mark("once") | {"run_once": True}], "always": [{"meta": "end_play"}]}
    tasks = [mark(), {"pause": {"seconds": 1}, "when": False}, nested]
    run = project.run(play(tasks, stock=True, window=0), status=2)
    assert project.trace() == []
    for words in ("uses pause", "has run_once", "is meta: end_play", "rolling_slots_window is 0"):
        assert words in run.output


def test_acquire_refuses_a_strategy_that_would_deadlock(project):
    project.inventory(hosts(2))
    run = project.run(play(stock=True, window=1, keywords={"strategy": "linear"}), status=2)
    assert "Set strategy: host_pinned" in run.output
    assert project.trace() == []


MOVES = {
    "hook renamed": "strategy.StrategyBase.hosts = strategy.StrategyBase.get_hosts_left\n"
    "del strategy.StrategyBase.get_hosts_left",
    "hook bypassed": "stock = free.StrategyModule.run\n"
    "def run(self, iterator, play_context):\n"
    "    self.get_hosts_left = strategy.StrategyBase.get_hosts_left.__get__(self)\n"
    "    return stock(self, iterator, play_context) or self._queue_task\n"
    "free.StrategyModule.run = run",
}


@pytest.mark.parametrize("move", MOVES)
def test_moved_internals_are_a_clear_error_and_never_a_run_without_limits(project, move):
    project.inventory(hosts(3))
    lines = ["from ansible.cli import playbook", "from ansible.plugins import strategy"]
    program = "\n".join([*lines, "from ansible.plugins.strategy import free", MOVES[move], "playbook.main()"])
    run = project.run(play(window=1), program=[sys.executable, project.write("ansible-playbook", program)], status=1)
    assert "whose internals have moved" in run.output
    assert project.trace() == []


JSON_CALLBACK = """
import json
from ansible.plugins.callback import CallbackBase

class CallbackModule(CallbackBase):
    CALLBACK_VERSION, CALLBACK_TYPE, CALLBACK_NAME = 2.0, "stdout", "as_json"

    def v2_playbook_on_stats(self, stats):
        self._display.display(json.dumps(stats.ok))
"""


def test_progress_leaves_standard_output_to_a_json_callback(project, stock):
    project.inventory(hosts(2))
    project.write("callback_plugins/as_json.py", JSON_CALLBACK)
    run = project.run(play(stock=stock, window=1), env={"ANSIBLE_STDOUT_CALLBACK": "as_json"})
    assert json.loads(run.stdout).keys() == {"h1", "h2"}
    assert "frees its slot" in run.output


def test_plays_in_the_manual_run(project):
    project.inventory(web={"hosts": hosts(1)})
    examples = blocks("docs/strategy.md", "yaml")
    run = project.run("".join(examples), "-e", "restart_command=true")
    assert run.output.count("h1 frees its slot: ok") == run.output.count("changed: [h1]") == 2
