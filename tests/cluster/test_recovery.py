"""What happens around the work on a node: gates, hooks, reboots, failed drains and killed runs."""

import pytest

from tests.cluster.outside import assert_converged, findings, levels, watching
from tools.lab import wait_for
from tools.lab.inspection import leftovers

QUICK = {"rolling_slots_lease_seconds": 5, "drain_retries": 0}


@pytest.mark.long
def test_a_gate_holds_its_group_while_others_go_on_and_hooks_run_around_the_work(lab):
    for host in ("w1", "w2"):
        lab.inventory.add(host, "storage")
    opened, log = lab.directory / "gate-open", lab.directory / "hooks.log"
    gate = {"name": "storage is healthy", "command": f"test -e {opened}", "delegate_to": "localhost"}
    lab.inventory.group_vars("storage", rolling_slots_group_limit=1, slotwise_gates=[gate])
    for name in ("before", "after", "hook"):
        note = f"- ansible.builtin.shell: echo {name} {{{{ inventory_hostname }}}} >>{log}\n  delegate_to: localhost\n"
        (lab.inventory.path.parent / f"{name}.yml").write_text(note)
    hooks = {
        "slotwise_before_tasks": ["before.yml"],
        "slotwise_after_tasks": "after.yml",
        "post_upgrade_hooks": ["hook.yml"],
    }
    variables = {"slotwise_force_level": "restart", "rolling_slots_window": 3, "rolling_slots_canary": 0, **hooks}
    log.write_text("")
    with watching(lab) as effects:
        run = lab.start_playbook("upgrade", "--limit", "kube_node", vars=variables)
        run.wait_for_output("RETRYING")
        wait_for("w3 to finish", lambda: "hook w3" in log.read_text())
        (held,) = {line.split()[1] for line in log.read_text().splitlines()} - {"w3"}
        assert [line for line in log.read_text().splitlines() if held in line] == [f"before {held}"]
        opened.touch()
        run.wait()
    opened.unlink()
    assert [line.split()[0] for line in log.read_text().splitlines() if held in line] == ["before", "after", "hook"]
    assert effects.restarted == ["w1 kubelet", "w2 kubelet", "w3 kubelet"]


@pytest.mark.long
def test_a_pod_that_can_never_be_evicted_is_named_before_any_cordon(lab):
    workload = lab.workload("lonely", replicas=1, max_unavailable=0, nodes=["w1"])
    try:
        variables = {"slotwise_force_level": "drain", **QUICK}
        assert "default/lonely" in findings(lab, "--limit=w1", **variables)["eviction", "refusal"]
        with watching(lab) as effects:
            run = lab.playbook("upgrade", "--limit", "w1", vars=variables, check=False)
        assert run.returncode != 0
        assert (effects.cordons, effects.changes) == ([], [])
    finally:
        workload.delete()


@pytest.mark.long
def test_neither_a_failed_drain_nor_a_killed_run_leaves_a_cordon(lab):
    # The second pod has nowhere to go, so the budget stays shut once the first is evicted.
    workload = lab.workload("stuck", replicas=2, nodes=["w1"])
    variables = {"slotwise_force_level": "drain", **QUICK}
    try:
        with watching(lab) as effects:
            run = lab.playbook("upgrade", "--limit", "w1", vars={**variables, "drain_timeout": "4s"}, check=False)
        assert run.returncode != 0
        assert "PodDisruptionBudget default/stuck" in run.output
        assert "default/stuck-" in run.output
        assert (effects.cordons, effects.restarted) == ([("w1", True), ("w1", False)], [])
        assert leftovers(lab) == []

        workload.wait()
        run = lab.start_playbook("upgrade", "--limit", "w1", vars=variables)
        wait_for("the cordon", lambda: lab.cordoned() == {"w1"})
        run.kill()
    finally:
        workload.delete()
    assert levels(lab.plan()) == {"w1": "drain"}
    with watching(lab) as effects:
        lab.playbook("upgrade")
    assert (effects.cordons, effects.restarted) == ([("w1", False)], [])
    assert_converged(lab)


@pytest.mark.long
def test_stock_host_pinned_rolls_through_the_same_slots(lab):
    variables = {"slotwise_force_level": "drain", "slotwise_strategy": "host_pinned", "rolling_slots_window": 1}
    with watching(lab) as effects:
        output = lab.playbook("upgrade", "--limit", "w2,w3", vars=variables).output
    assert "DEPRECATION" not in output
    first, second = effects.cordoned
    assert effects.cordons == [(first, True), (first, False), (second, True), (second, False)]
    assert effects.slots == effects.cordons
    assert effects.restarted == ["w2 kubelet", "w3 kubelet"]
    assert leftovers(lab) == []


@pytest.mark.long
def test_a_host_that_asks_for_a_reboot_gets_one_only_if_the_inventory_opts_in(lab):
    lab.ssh("w2", "touch /run/reboot-required")
    assert levels(lab.plan()) == {}
    boot = lab.boot_id("w2")
    lab.inventory.host_vars("w2", slotwise_reboot=True, kubelet_max_pods=120)
    with watching(lab) as effects:
        lab.playbook("upgrade")
    assert lab.boot_id("w2") != boot
    assert (effects.hosts, effects.cordons) == ({"w2"}, [("w2", True), ("w2", False)])
    assert_converged(lab)
    lab.inventory.host_vars("w2")
    lab.playbook("upgrade")


@pytest.mark.long
def test_two_runs_at_once_do_a_node_once(lab):
    lab.inventory.group_vars("kube_node", kubelet_pod_pids_limit=4096)
    with watching(lab) as effects:
        for run in [lab.start_playbook("upgrade") for _controller in range(2)]:
            run.wait()
    assert sorted(effects.cordoned) == ["w1", "w2", "w3"]
    assert_converged(lab)
    lab.inventory.group_vars("kube_node")
    lab.playbook("upgrade", vars={"rolling_slots_window": 3})


@pytest.mark.long
def test_an_unreachable_host_fails_the_run_but_holds_up_no_other(lab):
    lab.inventory.add("gone", ansible_host="10.77.0.250", ansible_ssh_timeout=2)
    with watching(lab) as effects:
        run = lab.playbook("upgrade", "--limit", "gone,w1", vars={"slotwise_force_level": "restart"}, check=False)
    assert (run.returncode, effects.restarted) == (4, ["w1 kubelet"])
