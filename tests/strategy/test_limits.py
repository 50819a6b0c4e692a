import json

from tools.local.harness import ROOT, eventually, hosts, mark, play


def test_third_host_starts_when_the_first_ends_while_the_second_still_runs(project, stock):
    project.inventory(hosts(3, h1={"after": "start h2 work"}, h2={"after": "end h3 work"}))
    tasks = [mark()]
    if stock:
        # Whoever asks first is served first, so make the order certain.
        first = mark("queue", after="start h2 work") | {"when": "inventory_hostname == 'h3'"}
        book = play(tasks, stock=True, window=2)
        book["tasks"].insert(0, first)
    else:
        book = play(tasks, window=2)
    project.run(book)
    assert project.in_order("end h1 work", "start h3 work", "end h3 work", "end h2 work")


def test_overlapping_and_nested_groups_are_all_obeyed_and_a_full_one_holds_up_no_other(project):
    web, app = hosts(3, "web"), hosts(7, "app")
    for name in web:
        web[name] = {"script": {"work": {"after": "end app7 work"}}}
    app["app1"] = {"script": {"work": {"after": "start app2 work"}}}
    app["app2"] = {"script": {"work": {"after": "start app1 work"}}}
    project.inventory(
        web={"children": {"edge": {"hosts": web}}, "vars": {"rolling_slots_group_limit": 1}},
        app={"hosts": app | {"web3": {}}},
    )
    project.write("group_vars/app.yml", {"rolling_slots_group_limit": "30 %"})
    project.run(play([mark(seconds=0.05)], window="100%"))
    assert project.peak(web) == 1
    assert project.peak([*app, "web3"]) == 2
    assert sorted(project.started()) == sorted([*web, *app])


def test_percentage_is_of_the_whole_inventory_whatever_the_limit(project):
    project.inventory(hosts(10, h1={"after": "start h2 work"}, h2={"after": "start h1 work"}))
    project.run(play([mark(seconds=0.05)]), "--limit", "h1,h2,h3")
    assert project.peak() == 2


def test_runs_of_one_inventory_share_slots_take_turns_and_obey_the_stricter(project):
    project.inventory(hosts(4, "a", a1={"after": "go"}) | hosts(4, "b"))
    strict = project.start(play(window=1), "--limit", "a*")
    project.sees("start a1 work")
    lax = project.start(play([mark(seconds=0.05)], stock=True, window=4), "--limit", "b*")
    lax.says("the window of 1 is full, as ")
    eventually(lambda: len(list(project.directory.glob("home/slotwise/*/slotwise.queue-*"))) == 2)
    project.signal("go")
    strict.ends(), lax.ends()
    order = [host[0] for host in project.started()]
    assert order[:4] == ["a", "b", "a", "b"]
    assert project.peak(project.started()[:4]) == 1
    assert [path.name for path in project.directory.glob("home/slotwise/*/*")] == ["lock"]


def test_fewer_forks_than_the_window_is_warned_of_and_no_slot_is_held_without_a_fork(project):
    project.inventory(hosts(4))
    run = project.run(play([mark("one"), mark("two")], window=4), "--forks", "2")
    assert "Pass --forks 4" in run.output
    assert project.peak() <= 2


def test_order_is_ansibles_unless_the_play_asks_for_longest_first(project):
    project.inventory({name: {"rolling_slots_duration_hint": hint} for name, hint in [("a", 5), ("b", "2m"), ("c", 9)]})
    reverse = play([mark("kept")], window=1, keywords={"order": "reverse_sorted"})
    project.run([reverse, play([mark("hinted")], window=1, order="longest_first")])
    assert project.started("kept") == ["c", "b", "a"]
    assert project.started("hinted") == ["b", "c", "a"]


def test_durations_are_remembered_for_the_next_run(project):
    project.inventory(hosts(2, h2={"after": "end h1 work", "seconds": 0.5}))
    project.run(play(window=2, order="longest_first"))
    (memory,) = project.directory.glob("home/slotwise/*/durations/*.json")
    seconds = json.loads(memory.read_text())["seconds"]
    assert seconds["h2"] > seconds["h1"]
    project.run(play([mark("again")], window=1, order="longest_first"))
    assert project.started("again") == ["h2", "h1"]


def test_no_extra_variable_lifts_our_playbooks_limit_on_control_planes(project):
    project.inventory(kube_control_plane={"hosts": hosts(3, "cp")}, kube_node={"hosts": hosts(3, "w")})
    book = play([mark(seconds=0.2)], keywords={"vars_files": [str(ROOT / "playbooks/vars/slots.yml")]})
    extra = {"rolling_slots_window": 6, "rolling_slots_canary": 0, "rolling_slots_kubeconfig": None}
    extra["rolling_slots_limits"] = {"kube_control_plane": 3, "kube_node": 2}
    run = project.run(book, "--extra-vars", json.dumps(extra))
    assert "group limits: kube_control_plane 1, kube_node 2;" in run.output
    assert project.peak(hosts(3, "cp")) == 1
