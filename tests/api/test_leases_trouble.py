"""Slots while the API server restarts, refuses, or loses replies."""

import random
import time

from tests.api import slots
from tests.api.slots import leases
from tools.local.faulty_proxy import FaultyProxy
from tools.local.harness import hosts, mark

project, roll = slots.project, slots.roll


def test_restart_that_outlasts_the_lease_pauses_admission_and_loses_no_slot(api, client, project, roll):
    project.inventory(hosts(2, h1={"after": "go"}))
    holder = project.start(roll([mark(), mark("rest")], window=1, lease_seconds=4), "--limit", "h1")
    project.sees("start h1 work")
    waiter = project.start(roll(window=1), "--limit", "h2")
    waiter.says("h1 held by")
    api.stop()
    try:
        waiter.says("the API server is not available")
        time.sleep(4)
        project.signal("go")
        holder.says("h1 starts no new task until its Lease has been renewed")
        assert project.started("rest") == []
    finally:
        api.start()
    holder.ends()
    assert "Reclaimed" not in waiter.ends().output
    assert project.in_order("end h1 rest", "start h2 work")


def test_run_fails_over_to_another_api_server(api, client, project, roll):
    project.inventory(hosts(2, h1={"after": "go"}))
    with FaultyProxy(api, project.directory) as first:
        run = project.start(roll(window=1, kubeconfig=first.kubeconfig, api_servers=[api.url]))
        project.sees("start h1 work")
        assert first.requests
    project.signal("go")
    run.ends()
    assert project.started() == ["h1", "h2"] and leases(client) == {}


def test_rate_limits_and_lost_replies_lose_no_slot_and_leave_no_lease(api, client, project, roll):
    chance, seen = random.Random(1), set()

    def fault(method, path):
        if "/leases" not in path:
            return None
        if method not in seen:
            seen.add(method)
            return "lose the reply"
        return chance.choice(["429", "lose the reply", *[None] * 18])

    project.inventory(hosts(5))
    with FaultyProxy(api, project.directory, fault) as proxy:
        run = project.run(roll([mark(seconds=0.2), mark("rest")], window=2, kubeconfig=proxy.kubeconfig))
    assert seen == {"GET", "POST", "PUT", "DELETE"} and "429" in proxy.faults
    assert run.output.count("frees its slot: ok") == 5
    assert project.peak() <= 2 and leases(client) == {}


def test_missing_rights_are_one_error_before_any_host_starts(api, project, roll):
    project.inventory(hosts(2))
    run = project.run(roll(kubeconfig=api.kubeconfig_for("nobody"), drains=True), status=2)
    assert run.output.count("may not get leases in kube-system, list leases in kube-system") == 1
    assert "list poddisruptionbudgets" in run.output and "docs/rbac.md" in run.output
    assert project.trace() == []


def test_cluster_that_is_named_but_out_of_reach_is_an_error_and_no_fall_back(api, project, roll):
    project.inventory(hosts(1))
    with FaultyProxy(api, project.directory) as gone:
        pass
    run = project.run(roll(kubeconfig=gone.kubeconfig, wait_timeout=1), status=2)
    assert "the cluster of rolling_slots_kubeconfig is out of reach" in run.output
    assert "missing" in project.run(roll(kubeconfig="missing"), status=2).output
    assert "The namespace nowhere does not exist" in project.run(roll(namespace="nowhere"), status=2).output
    assert project.trace() == []
