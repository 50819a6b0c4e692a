"""What a run that has nothing to do still removes."""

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
    stale_leases.remove(
        client, "kube-system", everyone, [parse_node(world.get(node)) for node in everyone], said.append
    )
    assert [name for name in leases(client) if "queue" not in name] == [f"slotwise-{working}"]
    assert [node for node in (waited, waiting) if waiting_taint.marked_by(world.get(node))] == [waiting]
    assert said[0].startswith("Watching for up to 8s")
    project.signal("go")
    run.ends()
