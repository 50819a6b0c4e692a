"""The maintenance role under rolling_slots, with real pods, scheduler and disruption controller."""

import json
from datetime import datetime
from pathlib import Path

import pytest

from tools.lab import audit, images, wait_for
from tools.lab.workload import Workload

PLAY = Path(__file__).parent / "plays" / "maintenance.yml"
GATE = "example.com/started"
HOSTNAME = "kubernetes.io/hostname"


class Trail:
    """What the playbook did to the cluster, by the audit log."""

    def __init__(self, lab, since):
        self.requests = [event for event in lab.audit(since) if event.get("userAgent") == "slotwise.kube"]
        self.story = []
        for event in filter(audit.is_write, self.requests):
            name, resource = event["objectRef"].get("name", ""), audit.resource(event)
            if cordon := audit.cordon_of(event):
                self.story.append(f"{'cordon' if cordon[1] else 'uncordon'} {name}")
            elif resource == "leases" and name.startswith("slotwise-") and event["verb"] in ("create", "delete"):
                self.story.append(f"{'take' if event['verb'] == 'create' else 'free'} {name.removeprefix('slotwise-')}")
        evictions = [event for event in self.requests if audit.resource(event) == "pods/eviction"]
        self.evictions = [event["responseStatus"]["code"] for event in evictions]

    def of(self, *verbs):
        return [line for line in self.story if line.split()[0] in verbs]


@pytest.fixture
def deploy(lab):
    """Starts a Deployment under a budget, on `nodes` only. A `gated` pod starts when the test says so."""
    made = []

    def deploy(name, nodes, replicas, *, spare=1, apart=False, gated=False, prefers=None, stop_seconds=0):
        selector = {"matchLabels": {"app": name}}
        script = f"trap 'sleep {stop_seconds}; exit' TERM; sleep 86400 & wait"
        affinity = {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [on(nodes)]}}
        }
        if prefers:
            preferred = [{"weight": 100, "preference": on([prefers])}]
            affinity["nodeAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"] = preferred
        if apart:
            alone = [{"labelSelector": selector, "topologyKey": HOSTNAME}]
            affinity["podAntiAffinity"] = {"requiredDuringSchedulingIgnoredDuringExecution": alone}
        pod = {
            "containers": [{"name": "main", "image": images.BUSYBOX, "command": ["sh", "-c", script]}],
            "affinity": affinity,
            # Matches no pod, and so switches off the default spreading, which would outvote a preference.
            "topologySpreadConstraints": [
                {"maxSkew": 1, "topologyKey": HOSTNAME, "whenUnsatisfiable": "ScheduleAnyway"}
            ],
            "terminationGracePeriodSeconds": 1,
            "readinessGates": [{"conditionType": GATE}] if gated else [],
        }
        template = {"metadata": {"labels": {"app": name}}, "spec": pod}
        specs = {
            ("apps/v1", "Deployment"): {"replicas": replicas, "template": template},
            ("policy/v1", "PodDisruptionBudget"): {"minAvailable": replicas - spare},
        }
        lab.apply(
            *(
                {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec | {"selector": selector}}
                for (version, kind), spec in specs.items()
            )
        )
        made.append(workload := Workload(lab, name, replicas, spare))
        if gated:
            wait_for("its pods", lambda: len(workload.pods()) == replicas)
            open_gates(workload)
        workload.wait()
        return workload

    yield deploy
    for workload in made:
        workload.delete()


@pytest.fixture
def roll(lab):
    """Starts the play. Afterwards, nothing of ours may be left in the cluster."""
    before, runs = {name: node["spec"] for name, node in lab.nodes().items()}, []

    def roll(nodes, *arguments, play=PLAY, env=None, **variables):
        variables |= {"nodes": nodes, "rolling_slots_kubeconfig": lab.kubeconfig}
        runs.append(lab.start_playbook(play, *arguments, vars=variables, env=env))
        return runs[-1]

    yield roll
    for run in runs:
        run.kill()
    # The node controller takes a moment to remove the taint that mirrors a cordon.
    wait_for("the Nodes to be as before", lambda: {n: node["spec"] for n, node in lab.nodes().items()} == before, 30)
    assert "slotwise.kube/cordon" not in json.dumps(lab.nodes())
    assert lab.get("/apis/coordination.k8s.io/v1/leases?labelSelector=slotwise.kube/lease")["items"] == []


def on(nodes):
    return {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": list(nodes)}]}


def open_gates(workload):
    patch = json.dumps({"status": {"conditions": [{"type": GATE, "status": "True"}]}})
    for pod in workload.pods():
        workload.lab.kubectl("patch", "pod", pod["metadata"]["name"], "--subresource=status", f"--patch={patch}")


@pytest.mark.long
def test_slow_chain_starts_first_and_the_other_nodes_flow_past_it(lab, deploy, roll, tmp_path):
    slow = deploy("slow", ["w2", "w3"], 2, apart=True, gated=True)
    start, report = audit.now(), tmp_path / "report.json"
    run = roll(
        "cp1,w1,w2,w3", rolling_slots_window=2, rolling_slots_order="longest_first", rolling_slots_report_json=report
    )
    wait_for("three nodes", lambda: run.returncode is not None or len(Trail(lab, start).of("free")) == 3, interval=1)
    run.wait_for_output("PodDisruptionBudget default/slow allows 0 disruptions (slow-")
    taken = [line.split()[1] for line in Trail(lab, start).of("take")]
    assert taken[0] in ("w2", "w3") and sorted(taken[1:]) == ["cp1", "w1"]
    assert lab.cordoned() == set()

    open_gates(slow)
    run.wait()
    assert Trail(lab, start).evictions == [201, 201]
    assert slow.breaches(start) == []
    (play,) = json.loads(report.read_text())["plays"]
    assert "budget default/slow" in [holdup["why"] for holdup in play["holdups"] if holdup["idle_slot_seconds"]]
    assert {"waiting", "draining", "verifying"} <= {span["step"] for span in play["hosts"][-1]["spans"]}


@pytest.mark.long
def test_pod_that_fits_only_where_it_was_causes_no_deadlock(lab, deploy, roll):
    pair = deploy("pair", ["w1", "w2"], 2, apart=True)
    start = audit.now()
    roll("w1,w2", rolling_slots_window=2).wait(timeout=300)
    assert Trail(lab, start).of("cordon", "uncordon") == ["cordon w1", "uncordon w1", "cordon w2", "uncordon w2"]
    assert len(pair.disruptions(start)) == 2 and pair.breaches(start) == []
    described = lab.kubectl("describe", "node", "w1").partition("Events:")[2]
    assert all(reason in described for reason in ("SlotTaken", "DrainStarted", "Drained", "Uncordoned", "SlotFreed"))


@pytest.mark.long
def test_crowded_node_gets_its_turn_and_its_pods_move_once(lab, deploy, roll):
    lab.kubectl("cordon", "w1", "w3")
    try:
        crowd = deploy("crowd", ["w1", "w2", "w3"], 3, prefers="w3")
    finally:
        lab.kubectl("uncordon", "w1", "w3")
    start = audit.now()
    roll("w1,w2,w3", rolling_slots_window=1).wait(timeout=300)
    # Left to themselves they would go to w3, which drains next.
    assert Trail(lab, start).evictions.count(201) == 3 and crowd.breaches(start) == []
    assert {pod["spec"]["nodeName"] for pod in crowd.pods()} == {"w1"}


def test_node_that_can_never_drain_is_named_before_any_cordon_and_the_rest_are_done(lab, deploy, roll):
    single = deploy("single", ["w2"], 1, spare=0)
    reason = f"PodDisruptionBudget default/single never allows evicting {single.pods()[0]['metadata']['name']}"
    start = audit.now()
    run = roll("w1,w2", rolling_slots_window=1).wait(check=False, timeout=300)
    output = " ".join(run.output.split())
    assert run.returncode != 0
    assert output.index(reason) < output.index("Cordon and drain")
    assert Trail(lab, start).story == ["take w1", "cordon w1", "uncordon w1", "free w1"]


@pytest.mark.long
def test_drain_that_outlasts_the_ssh_timeout_and_the_lease_keeps_its_slot(lab, deploy, roll):
    deploy("lingering", ["w1"], 1, stop_seconds=9)
    start = audit.now()
    brief = {"ANSIBLE_TIMEOUT": "8", "ANSIBLE_SSH_ARGS": "-o ControlMaster=auto -o ControlPersist=1s"}
    roll("w1", env=brief, rolling_slots_lease_seconds=6, drain_timeout="10m", drain_grace_period="360s").wait(
        timeout=300
    )
    trail = Trail(lab, start)
    assert trail.story == ["take w1", "cordon w1", "uncordon w1", "free w1"]
    renewals = [
        datetime.fromisoformat(event["stageTimestamp"])
        for event in filter(audit.is_write, trail.requests)
        if event["verb"] == "update" and "draining" in json.dumps(event["requestObject"])
    ]
    assert len(renewals) >= 3 and (renewals[-1] - renewals[0]).total_seconds() > 6


def test_check_mode_lists_the_pods_and_writes_nothing(lab, deploy, roll):
    name = deploy("checked", ["w1"], 1).pods()[0]["metadata"]["name"]
    start = audit.now()
    run = roll("w1", "--check", "-v").wait()
    assert f'"evicted": ["default/{name}"]' in run.output
    requests = Trail(lab, start).requests
    not_reads = {audit.describe(event) for event in requests if event["verb"] not in ("get", "list")}
    assert not_reads == {"create selfsubjectaccessreviews"}  # That only asks what the user may do.


@pytest.mark.long
def test_patching_example_uncordons_only_after_the_rebooted_kubelet_has_reported(lab, roll):
    old_boot, start = lab.boot_id("w3"), audit.now()
    roll("", "--limit=w3", play="examples/patch_os.yml").wait()
    trail = Trail(lab, start)
    assert trail.story == ["take w3", "cordon w3", "uncordon w3", "free w3"]
    last = [event for event in filter(audit.is_write, trail.requests) if audit.resource(event) == "nodes"][-1]
    assert last["responseObject"]["status"]["nodeInfo"]["bootID"] == lab.boot_id("w3") != old_boot
    before = [event for event in lab.audit(start) if event["requestReceivedTimestamp"] < last["stageTimestamp"]]
    pods = [
        event["responseObject"] for event in filter(audit.is_write, before) if audit.resource(event) == "pods/status"
    ]
    proxy = [pod for pod in pods if pod["spec"].get("nodeName") == "w3" and "kube-proxy" in pod["metadata"]["name"]][-1]
    assert [(each["ready"], each["restartCount"] > 0) for each in proxy["status"]["containerStatuses"]] == [
        (True, True)
    ]
    lab.settle()
