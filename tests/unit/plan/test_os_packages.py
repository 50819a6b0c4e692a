"""What updates of the operating system add to a plan."""

from dataclasses import replace

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.kubelet.kubelet_change import RestartKubelet
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.os_packages import OsPackages
from ansible_collections.slotwise.kube.plugins.module_utils._node.system.packages.updates import Update
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects.nodes import Node
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan import Goal, Level
from ansible_collections.slotwise.kube.plugins.plugin_utils._subjects.os_packages import wanted_updates
from tests.unit.plan.builders import cluster, having, host, plan, reasons, refusal, task_of, whole_plan

PENDING = OsPackages([Update("libssl", "1", "2")])


def patched(name="w1", found=PENDING, goal=Goal.PATCH, **variables):
    one = having(host(name, variables), found)
    return replace(one, os_updates=wanted_updates(one, goal))


@pytest.mark.parametrize(
    ("goal", "scope", "security_only"),
    [
        (Goal.PATCH, None, True),
        (Goal.PATCH, " ALL", False),
        (Goal.PATCH, False, None),
        (Goal.UPGRADE, None, None),
        (Goal.PLAN, "security", True),
        (Goal.SCALE, "all", None),
    ],
)
def test_which_runs_look_for_which_updates(goal, scope, security_only):
    wanted = patched(goal=goal, slotwise_os_updates=scope).os_updates
    assert (wanted and wanted.security_only) == security_only


def test_patch_leaves_the_kubelet_as_it_is_whatever_the_inventory_wants():
    planned = plan(patched(kubelet_max_pods=150, kube_version="1.33.5", node_labels={"a": "b"}), goal=Goal.PATCH)
    restart = task_of(planned, RestartKubelet)
    assert [change.kind for change in planned.changes] == ["os_package", "reboot"]
    assert (restart.writes, restart.version, restart.os_update.reboots_if_needed) == ([], None, True)


def test_an_upgrade_has_one_restart_for_the_updates_and_the_settings():
    one = patched(goal=Goal.UPGRADE, slotwise_os_updates="all", kubelet_max_pods=150, slotwise_force_level="reboot")
    restart = task_of(plan(one, goal=Goal.UPGRADE), RestartKubelet)
    assert restart.writes and restart.os_update.versions == {"libssl": "2"}
    assert (restart.reboot, restart.os_update.reboots_if_needed) == (True, False)


def test_a_host_with_nothing_pending_is_left_alone_unless_it_needs_a_reboot():
    assert plan(patched(found=OsPackages()), goal=Goal.PATCH).steps == ()
    stale = OsPackages(reboot_reason="sshd still uses the old libssl")
    assert reasons(plan(patched(found=stale), goal=Goal.PATCH)) == [
        f"reboot: a reboot is pending: {stale.reboot_reason}"
    ]
    assert plan(patched(found=stale, slotwise_reboot=False), goal=Goal.PATCH).steps == ()
    assert plan(patched(slotwise_reboot=False), goal=Goal.PATCH).level is Level.DRAIN


def test_workers_go_before_the_control_planes():
    rounds = whole_plan([patched("cp1"), patched("w1")], goal=Goal.PATCH).rounds
    assert [each.hosts for each in rounds if each.hosts] == [("w1",), ("cp1",)]


@pytest.mark.parametrize(
    ("record", "goal", "message"),
    [
        ({"goal": "upgrade"}, Goal.PATCH, "finish it with upgrade"),
        ({"goal": "patch", "os_updates": "all"}, Goal.UPGRADE, "with patch and -e slotwise_os_updates=all"),
    ],
)
def test_no_run_finishes_a_node_whose_open_work_it_does_not_look_at(record, goal, message):
    state = cluster(nodes=[Node("w1", unfinished=record)])
    assert message in refusal(plan(patched(goal=goal), state, goal))
