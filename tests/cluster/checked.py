"""The lab of the cluster tests. Every run that changes nodes is held to its plan."""

import json
import uuid
from contextlib import contextmanager
from dataclasses import dataclass, field

from tools.lab import Lab, audit, wait_for
from tools.lab.announced import Verdict
from tools.lab.snapshot import Snapshot, is_ready

CHANGING = ("scale", "upgrade", "remove_node", "rotate", "patch")
_DAEMON_SETS = "/apis/apps/v1/namespaces/kube-system/daemonsets"


PROGRESS = {"ANSIBLE_STDOUT_CALLBACK": "slotwise.kube.progress"}


def most_lines(plan, env):
    """What the manual promises of a run's output, besides its plan."""
    changed = sum(bool(entry["actions"]) for entry in plan["hosts"].values())
    return 4 * len(plan["hosts"]) + 20 if env == PROGRESS else 30 * changed + 8 * (len(plan["hosts"]) - changed) + 30


def _is_refused(plan):
    return any(entry.get("refusals") for entry in (*plan["hosts"].values(), plan["cluster"]))


@dataclass
class MaintenanceWindow:
    """Open from a run's start until all runs have ended. A killed run leaves it open: its step on a host goes on."""

    before: Snapshot
    since: str
    runs: dict = field(default_factory=dict)
    """Each run's plan file; None in check mode, where nothing may change."""
    by_hand: set = field(default_factory=set)


class CheckedLab(Lab):
    window = None
    checking = True
    evidence = None
    """What the last window was judged by: the plans, both snapshots, and the writes to the API."""

    def reset_inventory(self):
        self.window = None
        super().reset_inventory()

    def open_window(self):
        """A run does this itself. A test that is about to close the API to the controller does it first."""
        self.window = self.window or MaintenanceWindow(self.snapshot(), audit.now())

    def by_hand(self, *hosts):
        """The test changes these hosts itself, while a run is going or after it was killed."""
        self.window.by_hand.update(hosts)

    @contextmanager
    def without_api(self):
        """With no API there is no snapshot, so such a test has to look at the hosts itself."""
        self.checking = False
        try:
            yield
        finally:
            self.checking = True

    def start_playbook(self, name, *arguments, vars=None, **how):
        if str(name).removeprefix("slotwise.kube.") not in CHANGING or not self.checking:
            return super().start_playbook(name, *arguments, vars=vars, **how)
        variables = {"slotwise_plan_file": self.directory / f"plan-{uuid.uuid4().hex[:8]}.json", **(vars or {})}
        self.open_window()
        run = super().start_playbook(name, *arguments, vars=variables, **how)
        run.when_ended = self._judge
        self.window.runs[run] = None if "--check" in arguments else variables["slotwise_plan_file"]
        return run

    def _judge(self, ended):
        window = self.window
        if window is None or ended.returncode < 0 or any(run.returncode is None for run in window.runs):
            return
        self.window = None
        plans = {run: json.loads(file.read_text()) for run, file in window.runs.items() if file and file.exists()}
        accepted = [plan for plan in plans.values() if not _is_refused(plan)]
        seen = (window.before, self.snapshot(), self.writes(window.since))
        self.evidence = (accepted, *seen)
        wrong = [f"not announced: {each}" for each in Verdict(accepted, *seen).unannounced(window.by_hand)]
        completed = Verdict([plan for run, plan in plans.items() if run.returncode == 0], *seen)
        wrong += [f"announced in vain: {each}" for each in completed.undone(window.by_hand)]
        assert not wrong, "\n".join([*dict.fromkeys(wrong), f"The plans are in {list(window.runs.values())}."])
        for entry in (entry for run, plan in plans.items() if run.returncode == 0 for entry in plan["hosts"].values()):
            if any(action["kind"] == "join" for action in entry["actions"]):
                self._await_kube_proxy(entry["node"])

    def _await_kube_proxy(self, node):
        """A join ends when the Node is Ready. kube-proxy may start later, and the next run would be blamed."""

        def runs():
            if not self.get(f"{_DAEMON_SETS}?fieldSelector=metadata.name%3Dkube-proxy")["items"]:
                return True
            query = f"labelSelector=k8s-app%3Dkube-proxy&fieldSelector=spec.nodeName%3D{node}"
            pods = filter(is_ready, self.get(f"/api/v1/pods?{query}")["items"])
            # The status may be that of the host's earlier life as a node.
            ids = {
                each["containerID"].rpartition("/")[2] for pod in pods for each in pod["status"]["containerStatuses"]
            }
            return ids and ids <= set(self.ssh(node, "ctr --namespace=k8s.io tasks list --quiet").split())

        wait_for(f"kube-proxy on {node}", runs, 180)
