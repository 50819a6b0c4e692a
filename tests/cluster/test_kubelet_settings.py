import pytest

from tests.cluster.outside import assert_converged, levels, reasons, refused, starts, watching
from tools.lab import wait_for
from tools.lab.inspection import configz

CPU_STATE = "/var/lib/kubelet/cpu_manager_state"
STATIC = {"cpuManagerPolicy": "static", "kubeReserved": {"cpu": "100m"}}


@pytest.mark.long
def test_a_setting_restarts_exactly_its_group_and_reverts_when_dropped(lab):
    for host in ("w1", "w2"):
        lab.inventory.add(host, "web")
    lab.inventory.group_vars(
        "web",
        kubelet_config_extra_args={"imageGCLowThresholdPercent": 70, "imageMinimumGCAge": "5m0s"},
        kube_memory_reserved="1Gi",
        kubelet_custom_flags=["--v 3"],
    )
    with watching(lab) as preview:
        plan = lab.plan()
        checked = lab.playbook("upgrade", "--check", "--diff").output
    assert (preview.changes, preview.writes) == ([], [])
    assert levels(plan) == {"w1": "restart", "w2": "restart"}
    assert "kubelet imageGCLowThresholdPercent: running 80, wanted 70" in reasons(plan, "w1")
    assert "-kubelet imageGCLowThresholdPercent: 80" in checked
    assert "+kubelet imageGCLowThresholdPercent: 70" in checked

    with watching(lab) as effects:
        applied = lab.playbook("upgrade").output
    assert all(reason in output for reason in reasons(plan, "w1") for output in (checked, applied))
    assert effects.restarted == ["w1 kubelet", "w2 kubelet"]
    assert (effects.hosts, effects.of("pod"), effects.cordons) == ({"w1", "w2"}, [], [])
    running = configz(lab, "w2")
    assert (running["imageGCLowThresholdPercent"], running["logging"]["verbosity"]) == (70, 3)

    lab.inventory.group_vars(
        "web",
        kubelet_custom_flags="--v=3",
        kubelet_config_extra_args={
            "kubeReserved": {"memory": "1024Mi"},
            "imageMinimumGCAge": "5m",
            "imageGCLowThresholdPercent": "70",
        },
    )
    with watching(lab) as idle:
        lab.playbook("upgrade")
    assert (idle.changes, idle.writes) == ([], [])

    lab.inventory.group_vars("web")
    lab.playbook("upgrade")
    running = configz(lab, "w1")
    assert (running["imageGCLowThresholdPercent"], running["logging"]["verbosity"]) == (80, 0)
    assert "kubeReserved" not in running
    assert "config-dir" not in lab.ssh("w1", "cat /var/lib/kubelet/kubeadm-flags.env")
    assert_converged(lab)


def test_files_newer_than_their_processes_share_one_slot_and_one_restart(lab):
    # As a package manager leaves them, or a run that is killed between the write and the restart.
    lab.ssh("w3", "cd /usr/local/bin && cp -p kubelet new && mv new kubelet")
    lab.ssh("w3", "sed -i '$a containerLogMaxFiles: 7' /var/lib/kubelet/config.yaml")
    lab.ssh("w3", "echo '# edited' >>/etc/containerd/config.toml")
    before = starts(lab, "w3")
    with watching(lab) as effects:
        output = lab.playbook("upgrade").output
    assert "/usr/local/bin/kubelet changed after the kubelet started" in output
    assert "/var/lib/kubelet/config.yaml changed after the kubelet started" in output
    assert "/etc/containerd/config.toml changed after containerd started" in output
    assert effects.restarted == ["w3 containerd", "w3 kubelet"]
    assert (effects.slots, effects.cordons, effects.of("pod")) == ([("w3", True), ("w3", False)], [], [])
    assert starts(lab, "w3") == before + 1
    assert configz(lab, "w3")["containerLogMaxFiles"] == 7
    assert_converged(lab)
    lab.ssh("w3", "sed -i '/^containerLogMaxFiles: 7$/d' /var/lib/kubelet/config.yaml; systemctl restart kubelet")
    lab.settle()


@pytest.mark.long
def test_a_step_killed_between_the_write_and_the_start_is_finished_by_the_next_run(lab):
    lab.inventory.host_vars("w1", kubelet_max_pods=150)
    # The step hangs in the start of the kubelet, with its files written.
    hold = "/etc/systemd/system/kubelet.service.d/hold.conf"
    lab.put("w1", hold, "[Service]\nExecStartPre=/bin/sh -c 'while test -e /run/hold; do sleep 0.1; done'\n")
    lab.ssh("w1", "touch /run/hold; systemctl daemon-reload")
    run = lab.start_playbook("upgrade", "--limit", "w1", vars={"rolling_slots_lease_seconds": 5})
    wait_for("the start", lambda: "start-pre" in lab.ssh("w1", "systemctl show kubelet -p SubState"))
    run.kill()
    lab.by_hand("w1")
    lab.ssh("w1", "fuser=$(stat -c %i /run/lock); kill -9 $(awk -v i=:$fuser '$6 ~ i\"$\" {print $5}' /proc/locks)")
    lab.ssh("w1", f"systemctl stop kubelet; rm /run/hold {hold}")
    assert "maxPods: 150" in lab.ssh("w1", "cat /etc/kubernetes/kubelet.conf.d/99-slotwise.conf")

    assert "the kubelet is not running" in lab.playbook("upgrade").output
    assert configz(lab, "w1")["maxPods"] == 150
    assert_converged(lab)
    lab.inventory.host_vars("w1")
    lab.playbook("upgrade")
    assert configz(lab, "w1")["maxPods"] == 110


@pytest.mark.long
def test_the_cpu_manager_policy_drains_and_removes_the_state_file(lab):
    lab.inventory.host_vars("w2", kubelet_config_extra_args=STATIC)
    with watching(lab) as effects:
        output = lab.playbook("upgrade").output
    assert "drain    kubelet cpuManagerPolicy: running none, wanted static" in output
    assert (effects.cordons, effects.restarted) == ([("w2", True), ("w2", False)], ["w2 kubelet"])
    assert '"policyName":"static"' in lab.ssh("w2", f"cat {CPU_STATE}")
    assert_converged(lab)

    lab.inventory.host_vars("w2")
    with watching(lab) as effects:
        lab.playbook("upgrade")
    assert effects.cordoned == ["w2"]
    assert '"policyName":"none"' in lab.ssh("w2", f"cat {CPU_STATE}")


def test_a_bad_setting_stops_at_the_first_node_and_is_reverted(lab):
    # The static policy needs a CPU reservation, which the kubelet finds out only as it starts.
    lab.inventory.group_vars("kube_node", kubelet_cpu_manager_policy="static", rolling_slots_window=3)
    with watching(lab) as effects:
        run = lab.playbook("upgrade", check=False)
    assert run.returncode != 0
    assert "From its journal" in run.output
    assert "unable to determine reserved CPU resources for static policy" in run.output
    (first,) = effects.cordoned
    assert (effects.hosts, effects.restarted) == ({first}, [f"{first} kubelet"])
    assert configz(lab, first)["cpuManagerPolicy"] == "none"
    assert lab.cordoned() == set()
    lab.inventory.group_vars("kube_node")
    assert_converged(lab)


@pytest.mark.long
def test_a_setting_that_the_release_ignores_fails_the_host_and_is_reverted(lab):
    variables = {"kubelet_config_extra_args": {"notYet": 1}, "slotwise_kubelet_new_keys": ["notYet"]}
    run = lab.playbook("upgrade", "--limit", "w1", vars=variables, check=False)
    assert run.returncode != 0
    assert "notYet is unset" in run.output
    assert "It runs again, with the previous" in run.output
    assert_converged(lab)


def test_what_the_kubelet_would_ignore_or_not_survive_is_refused_by_name(lab):
    output = refused(lab, "upgrade", kubelet_config_extra_args={"maxPod": 50}, kube_version=1.30, node_lables={})
    assert "the kubelet has no setting maxPod, and would ignore it; did you mean maxPods?" in output
    assert "kube_version is 1.3: give a release with all three parts" in output
    assert "node_lables is not a variable of slotwise.kube; did you mean node_labels?" in output

    lab.inventory.host_vars("w1", kubelet_config_extra_args={"containerRuntimeEndpoint": "unix:///run/other.sock"})
    lab.inventory.host_vars("w2", kubelet_cgroup_driver="systemd")
    lab.inventory.host_vars("w3", kube_version="1.33.0")
    lab.inventory.host_vars("cp1", kube_version="1.35.1")
    output = refused(lab, "upgrade")
    assert "w1: The kubelet's flag --container-runtime-endpoint=" in output
    assert "w2: kubelet cgroupDriver: running cgroupfs, wanted systemd" in output
    assert "1.33.0 would be a downgrade" in output
    assert "Upgrade to 1.34.x, then 1.35.1" in output


@pytest.mark.long
def test_plan_can_fail_on_drift(lab):
    assert "Nothing to do." in lab.playbook("plan", vars={"slotwise_fail_on_drift": "yes"}).output
    output = refused(lab, "plan", slotwise_fail_on_drift="yes", kubelet_max_pods=120)
    assert "kube_node           3      0           3             restart" in output
