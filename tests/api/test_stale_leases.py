"""A run removes a dead run's Leases and taints, even if they hold up no host."""

from dataclasses import replace

from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining import waiting_taint
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects.nodes import parse_node
from ansible_collections.slotwise.kube.plugins.plugin_utils._run import stale_leases
from tests.api import slots
from tests.api.slots import foreign_lease, leases, nodes
from tools.local.harness import mark

project, roll = slots.project, slots.roll


def test_a_dead_runs_lease_and_taints_go_and_a_live_runs_stay(client, world, project, roll):
    dead, waited, working, waiting = everyone = nodes(world, 4)
    project.inventory({working: {}, waiting: {}})
    run = project.start(roll([mark(after="go")], window=1, lease_seconds=8, drains=True))
    project.sees(f"start {working} work")
    foreign_lease(client, dead, seconds=2)
    waiting_taint.mark(client, [waited], "elsewhere")
    said = []
    noted = stale_leases.note(client, "kube-system", everyone, [parse_node(world.get(node)) for node in everyone])
    stale_leases.remove(client, "kube-system", noted, said.append)
    assert [name for name in leases(client) if "queue" not in name] == [f"slotwise-{working}"]
    assert [node for node in (waited, waiting) if waiting_taint.marked_by(world.get(node))] == [waiting]
    assert said[0].startswith("Watching for up to 8s")
    project.signal("go")
    run.ends()


def test_the_time_that_the_work_took_counts_but_not_against_a_lease_that_was_renewed(client, world, project):
    dead, alive = everyone = nodes(world, 2)
    foreign_lease(client, dead, seconds=200), foreign_lease(client, alive, seconds=200)
    noted, said = stale_leases.note(client, "kube-system", everyone, []), []
    client.patch(f"{slots.LEASES}/slotwise-{alive}", {"spec": {"renewTime": "2030-01-01T00:00:00.000000Z"}})
    stale_leases.remove(client, "kube-system", replace(noted, since=noted.since - 201), said.append)
    assert list(leases(client)) == [f"slotwise-{alive}"]
    assert len(said) == 1 and said[0].startswith(f"Reclaimed the slot of {dead}")
