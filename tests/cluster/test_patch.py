"""Updates of the operating system, with apt. The tests run in order, on one cluster."""

import hashlib
import json

import pytest

from tests import manual
from tests.cluster.outside import assert_converged, failed, levels, own_lab, reasons, refused, status, watching
from tools.lab import audit, updates, wait_for
from tools.lab.inspection import configz, leftovers
from tools.lab.operations import remove
from tools.lab.updates import LIBRARY, installed, publish
from tools.local.chat import Chat

SECURITY = {"slotwise_os_updates": "security"}
WORKERS = ("w1", "w2")


@pytest.fixture(scope="module")
def lab():
    for running in own_lab(workers=2):
        for name in ("lab-tool", "lab-extra", "lab-held", "lab-needs-runc", LIBRARY):
            publish(running, name, "1", suite="stable")
        updates.subscribe(running, "cp1")
        updates.subscribe(running, "w1", "lab-tool", "lab-extra", "lab-held", "lab-needs-runc")
        updates.subscribe(running, "w2", "lab-tool", LIBRARY)
        running.ssh("w1", "apt-mark hold lab-held && apt-mark auto lab-tool")
        yield running


@pytest.fixture
def chat(lab):
    with lab.network():
        server = Chat()
    with server:
        yield server


def history(lab, **variables):
    file = lab.directory / "history.json"
    output = lab.playbook("history", vars={"slotwise_history_file": file, **variables}).output
    return json.loads(file.read_text())["runs"], output


def test_only_the_hosts_concerned_get_exactly_the_approved_updates(lab, chat):
    workload = lab.workload(replicas=2)
    publish(lab, "lab-new", "1", suite="stable")
    publish(lab, "lab-tool", "2", Depends="lab-new")
    publish(lab, LIBRARY, "2")
    publish(lab, "lab-held", "2")
    publish(lab, "lab-extra", "2", suite="stable")
    publish(lab, "runc", "99")
    publish(lab, "lab-needs-runc", "2", Depends="runc (>= 99)")
    lab.inventory.more_group_vars("kube_node", kubelet_max_pods=150)
    approved = lab.directory / "approved.json"
    look, patch = manual.steps("docs/patching.md")
    output = manual.run_as_printed(lab, look, vars={"slotwise_plan_file": approved}).output
    plan = json.loads(approved.read_text())["hosts"]

    assert levels(plan) == {"w1": "reboot", "w2": "reboot"}
    assert plan["w1"]["os_packages"] == {"lab-new": "1", "lab-tool": "2"}
    assert "the package lab-tool: running 1, wanted 2" in reasons(plan, "w2")
    assert "lab-needs-runc, runc" in output

    assert "Run patch with it" in refused(lab, "upgrade", slotwise_approved_plan=approved)
    publish(lab, "lab-tool", "3")
    boots, since = {host: lab.boot_id(host) for host in WORKERS}, audit.now()
    variables = {"slotwise_approved_plan": approved, "slotwise_note": "OPS-1 <!channel>"}
    with watching(lab) as effects:
        run = manual.run_as_printed(lab, patch, "-v", vars=variables | {"rolling_slots_webhook_url": chat.url})

    unmoved = {"lab-extra": "1", "lab-held": "1", "lab-needs-runc": "1"}
    assert installed(lab, "w1") == {"lab-tool": "2", "lab-new": "1", **unmoved}
    assert installed(lab, "w2") == {"lab-tool": "2", "lab-new": "1", LIBRARY: "2"}
    assert [host for host in WORKERS if lab.boot_id(host) != boots[host]] == ["w2"]
    assert (sorted(effects.cordoned), workload.breaches(since)) == (["w1", "w2"], [])
    assert [change for change in effects.changes if change.startswith("cp1") and " pod " not in change] == []
    assert {"lab-tool", "lab-new"} <= set(lab.ssh("w1", "apt-mark showauto").split())
    assert configz(lab, "w1")["maxPods"] == 110
    assert leftovers(lab) == [] and lab.ssh("w1", "ls /var/cache | grep slotwise", check=False) == ""

    started, ended = chat.texts
    assert "patch on kubernetes 10.77.0.11 has started" in started and "has ended well" in ended
    assert "OPS-1 &lt;!channel&gt;" in ended and chat.secret not in run.output
    (entry,), text = history(lab, node="w2")
    assert (entry["user"], entry["outcome"]) == ("kubernetes-admin", "ok")
    assert entry["approved_plan"] == hashlib.sha256(approved.read_bytes()).hexdigest()
    assert "the package lab-library: 1 -> 2" in text and "OPS-1" in text
    workload.delete()


@pytest.mark.long
def test_a_broken_package_stops_at_the_canary_and_its_correction_finishes_the_run(lab, chat):
    publish(lab, "lab-tool", "4", postinst="echo out of luck >&2; exit 1")
    output, effects = failed(lab, "patch", rolling_slots_window=2, rolling_slots_webhook_url=chat.url)

    (canary,) = effects.cordoned
    (other,) = set(WORKERS) - {canary}
    assert "out of luck" in output and "error processing package lab-tool" in output and "its journal" not in output
    assert "packages are not rolled back" in output and f"the canary {canary} failed" in output
    assert (installed(lab, canary)["lab-tool"], installed(lab, other)["lab-tool"]) == ("4 half-configured", "2")
    assert "FAILED" in chat.texts[-1] and f"not reached: {other}" in chat.texts[-1]
    assert "finish it with patch" in refused(lab, "upgrade", rolling_slots_webhook_url=chat.url)
    assert "was refused" in chat.texts[-1]

    publish(lab, "lab-tool", "5")
    with watching(lab) as effects:
        lab.playbook("upgrade", vars=SECURITY)

    assert {installed(lab, host)["lab-tool"] for host in WORKERS} == {"5"}
    assert (effects.cordoned, {configz(lab, host)["maxPods"] for host in WORKERS}) == ([other], {150})
    assert_converged(lab, **SECURITY)


@pytest.mark.long
def test_a_failed_soak_is_repeated_before_anyone_else_starts(lab):
    publish(lab, "lab-tool", "6")
    variables = {"rolling_slots_canary_soak": "25s", "rolling_slots_order": "inventory", "rolling_slots_window": 2}
    run = lab.start_playbook("patch", vars=variables)
    run.wait_for_output("w1 soaks")
    assert lab.cordoned() == set()
    workload = lab.workload(replicas=1, nodes=["w1"])
    lab.by_hand("w1")
    lab.ssh("w1", "pkill -x httpd")
    run.wait(check=False)

    assert "w1 has not passed its soak: its pod default/web-" in run.output
    assert installed(lab, "w2")["lab-tool"] == "5"
    assert [entry["node"] for entry in status(lab)["unfinished"]] == ["w1"]

    workload.delete()
    output = lab.playbook("patch", vars={"rolling_slots_window": 2}).output
    assert output.index("w1 has stayed healthy") < output.index("w2 takes a slot")
    assert_converged(lab, **SECURITY)


@pytest.mark.long
def test_a_pending_reboot_is_shown_and_a_busy_lock_is_waited_for(lab):
    publish(lab, LIBRARY, "3")
    lab.playbook("patch", vars={"slotwise_reboot": False})
    nodes = {node["name"]: node for node in status(lab)["nodes"]}
    assert [name for name, node in nodes.items() if node["reboot"]] == ["w2"]
    assert nodes["w1"]["runtime"].startswith("containerd ") and nodes["w1"]["certificate"]["name"] == "kubelet client"

    hold = "import fcntl, time; fcntl.lockf(lock := open('/var/lib/dpkg/lock-frontend', 'w'), fcntl.LOCK_EX); "
    lab.ssh("w1", f"systemd-run python3 -c \"{hold}time.sleep(20); open('/run/freed', 'w')\"")
    boot = lab.boot_id("w2")
    run = lab.start_playbook("patch", vars={"slotwise_os_updates": "all"})
    run.wait_for_output("the package lab-extra")
    assert lab.ssh("w1", "ls /run/freed") != ""
    run.wait()

    assert (installed(lab, "w1")["lab-extra"], lab.boot_id("w2") != boot) == ("2", True)


@pytest.mark.long
def test_a_control_plane_that_loses_power_in_the_middle_of_dpkg_is_finished(lab):
    updates.subscribe(lab, "cp1", "lab-tool", LIBRARY)
    publish(lab, "lab-tool", "7", postinst="mkdir /var/cache/once && sleep 600; true")
    publish(lab, LIBRARY, "4")
    approved = lab.directory / "approved.json"
    variables = {"rolling_slots_lease_seconds": 10}
    with lab.without_api():
        run = lab.start_playbook("patch", "--limit=cp1", vars=variables | {"slotwise_plan_file": approved})
        wait_for("dpkg", (lab.disk("cp1") / "var/cache/once").exists, 300)
        run.kill()
        lab.stop("cp1")
        lab.start("cp1")
        wait_for("the API", lab.nodes, 200)
        assert history(lab)[0][0]["ended"] is None
        output = lab.playbook("patch", "--limit=cp1", vars=variables | {"slotwise_approved_plan": approved}).output

    assert "an interrupted dpkg is finished" in output
    assert installed(lab, "cp1") == {"lab-tool": "7", LIBRARY: "4"}
    assert_converged(lab, "--limit=cp1", **SECURITY)


@pytest.mark.long
def test_a_repository_that_is_down_or_knows_no_security_is_refused(lab):
    assert "Choose hosts with --limit" in refused(lab, "patch", node="w1")
    lab.ssh("w1", "echo 'deb [trusted=yes] http://10.77.0.1:8080/gone ./' >/etc/apt/sources.list.d/updates.list")
    assert "A package repository cannot be read" in refused(lab, "patch", "--limit=w1")
    lab.ssh("w1", "rm /etc/apt/sources.list.d/updates.list")
    assert "says which updates are for security" in refused(lab, "patch", "--limit=w1")


@pytest.mark.long
def test_the_history_of_a_node_outlives_it(lab):
    remove(lab, "w2")
    runs, _text = history(lab, node="w2")
    assert (runs[0]["playbook"], runs[-1]["playbook"]) == ("remove_node", "patch")
