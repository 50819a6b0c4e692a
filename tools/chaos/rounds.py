"""One round: start one kind of work, strike at one of its steps, let the runs end, and run once more with no fault."""

import json
import random
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tools.lab import Lab, LabError, audit, wait_for
from tools.lab.announced import Verdict
from tools.lab.inspection import leftovers
from tools.lab.operations import remove
from tools.lab.playbook import Run
from tools.lab.snapshot import Snapshot
from tools.lab.workload import Workload

from . import checker, faults, quorum, works
from .lived_in import BROKEN

VARIABLES = {
    "rolling_slots_window": 1,
    "rolling_slots_lease_seconds": faults.LEASE_SECONDS,
    "rolling_slots_wait_timeout": 180,
    "slotwise_ready_timeout": 100,
    "drain_timeout": 100,
    "drain_retries": 0,
}
_TEMPORARY = (
    "find /run /etc /var/lib/slotwise /usr/local/bin -name '*.partial' -o -name 'slotwise-*' -o -name '.slotwise-*'"
)


class Case(NamedTuple):
    kind: Callable[[Lab, int], works.Work]
    step: str
    faults: tuple[Callable[["Round"], None], ...]

    def __str__(self) -> str:
        names = ", then ".join(fault.__name__.replace("_", " ") for fault in self.faults)
        return f'{self.kind.__name__}: {names} at "{self.step}"'


class Round:
    def __init__(self, lab: Lab, workload: Workload, number: int, case: Case, chance: random.Random) -> None:
        self.lab, self._workload, self.number, self._case, self.chance = lab, workload, number, case, chance
        self.work = case.kind(lab, number)
        self.host = chance.choice(self.work.hosts)
        self.runs, self.found = list[Run](), list[str]()
        self.struck = False
        """Whether the fault came while the run was still going."""
        self.struck_hosts, self.disturbed = set[str](), frozenset[str]()
        """The hosts that a fault has changed, and the programs that it may have made restart."""
        self._scratch = Path(tempfile.mkdtemp(dir=lab.directory))
        self.gate_fails = self._scratch / "gate-fails"
        self._variables = dict[str, object](VARIABLES)
        if faults.fail_a_gate in case.faults:
            gate = {"name": "chaos", "command": f"test ! -e {self.gate_fails}", "delegate_to": "localhost"}
            self._variables["slotwise_gates_chaos"] = [gate | {"timeout": 3}]

    @property
    def run(self) -> Run:
        return self.runs[0]

    def start(
        self,
        work: works.Work | None = None,
        *arguments: str,
        env: Mapping[str, str] | None = None,
        variables: Mapping[str, object] | None = None,
        gid: int | None = None,
    ) -> Run:
        """Another controller, by default on the same work."""
        env = {"ANSIBLE_SHOW_PER_HOST_START": "true", "ANSIBLE_LOCAL_TEMP": str(self._scratch), **(env or {})}
        work, own = work or self.work, {"slotwise_plan_file": self._plan_of(len(self.runs)), **(variables or {})}
        variables, arguments = self._variables | work.variables | own, (*work.arguments, *arguments)
        self.runs.append(self.lab.start_playbook(work.playbook, *arguments, vars=variables, env=env, gid=gid))
        return self.runs[-1]

    def play(self) -> list[str]:
        """Returns the violations."""
        lab, since, before = self.lab, audit.now(), self.lab.snapshot()
        with quorum.Members(lab) as members:
            self._strike()
            self._run_again()
        if self._case.kind is works.remove:
            lab.kubectl("delete", "pods", "--all-namespaces", "--force", "--field-selector=spec.nodeName=new1")
        lab.settle(200, but_for=BROKEN)
        self.found += [] if self.work.done() else ["the work is not done"]
        self.found += [f"left behind: {item}" for item in self._leftovers()]
        self.found += checker.beyond_a_window_of_one(lab.audit(since))
        self.found += [f"budget breached by {breach}" for breach in self._workload.breaches(since)]
        if not (set(self._case.faults).isdisjoint(faults.LOSSES) or members.changes):
            self.found.append("the watch on etcd's members has missed the loss of one")
        self.found += quorum.lost_by_a_run(members.changes, self.struck_hosts)
        self.found += self._against_the_plans(before, since)
        if not self.found:
            if "new1" in lab.nodes():
                remove(lab, "new1")
            lab.inventory.remove("new1")
            shutil.rmtree(self._scratch, ignore_errors=True)
        return self.found

    def _plan_of(self, run: int) -> Path:
        return self._scratch / f"plan-{run}.json"

    def _strike(self) -> None:
        kind, step, struck_by = self._case
        run = self.start(gid=faults.STRUCK_GID)
        started = re.compile(rf"\[started TASK: .*{re.escape(step)}")
        wait_for(step, lambda: run.returncode is not None or started.search(run.output), 600, interval=0.02)
        time.sleep(self.chance.uniform(0, works.STEPS[kind].get(step, 0)))
        self.struck = run.returncode is None
        if run.returncode:
            self.found.append(f"it failed before the fault:\n{run.output[-3000:]}")
        elif not started.search(run.output):
            self.found.append(f'it has no task "{step}", so the round tests nothing')
        for fault in struck_by:
            fault(self)
        for each in self.runs:
            each.wait(check=False)

    def _run_again(self) -> None:
        struck_by, rivals = set(self._case.faults), faults.start_work_of_another_kind not in self._case.faults
        succeeded = any(run.returncode == 0 for run in (self.runs if rivals else self.runs[:1]))
        members = wait_for("the API", self.lab.nodes, timeout=400)
        rejoin = works.Work("scale", works.WORKERS, lambda: True)
        reruns = [self.start(rejoin).wait(check=False)] if set(works.WORKERS) - members.keys() else []
        if self._case.kind is works.reboot:
            # An operator would wait for it, too.
            self.lab.start(self.host)
        # A run that was only interrupted has to resume within its own plan.
        bound = {"slotwise_approved_plan": self._plan_of(0)} if struck_by <= set(faults.SIGNALS) else {}
        reruns.append(self.start(variables=bound).wait(check=False))
        self.found += [f"the rerun failed:\n{run.output[-3000:]}" for run in reruns if run.returncode]
        if "Nothing to do." in reruns[-1].output:
            return
        if succeeded and struck_by.isdisjoint(faults.MAKE_WORK):
            self.found.append(f"it exited 0 with work undone:\n{reruns[-1].output[:3000]}")
        if self._case.kind is works.remove:
            self.lab.inventory.remove("new1")
        plan = self.lab.plan(*self.work.arguments, vars=self._variables | self.work.variables)
        self.found += [f"{host} still needs {entry['actions']}" for host, entry in plan.items() if entry["actions"]]

    def _against_the_plans(self, before: Snapshot, since: str) -> list[str]:
        def stirred(key: str) -> bool:
            """By a fault, or by itself."""
            host, _kind, name = [*key.split(" ", 2), "", ""][:3]
            restarted = name.removeprefix("kube-system/").startswith(tuple(self.disturbed))
            return host in self.struck_hosts or name.startswith(f"{BROKEN}/") or restarted

        files = {run: self._plan_of(number) for number, run in enumerate(self.runs)}
        plans = {run: json.loads(file.read_text()) for run, file in files.items() if file.exists()}
        after, writes = self.lab.snapshot(), self.lab.writes(since)
        completed = [plan for run, plan in plans.items() if run.returncode == 0]
        unannounced = Verdict(list(plans.values()), before, after, writes).unannounced()
        undone = Verdict(completed, before, after, writes).undone(self.struck_hosts)
        ended = checker.ended_without_eviction(before.facts, after.facts, writes, plans.values())
        return [
            *(f"not announced: {key}" for key in unannounced if not stirred(key)),
            *(f"announced in vain: {what}" for what in undone),
            *(f"ended with no eviction: {key}" for key in ended if not stirred(key)),
        ]

    def _leftovers(self) -> list[str]:
        found = [*leftovers(self.lab), *(f"{node} cordon" for node in self.lab.cordoned())]
        for host in self.work.hosts:
            found += self.lab.ssh(host, f"{_TEMPORARY} -o -name bootstrap-kubelet.conf || true").split()
        with suppress(LabError):
            wait_for("the controllers' files to go", lambda: not any(self._scratch.glob("*/slotwise/*conf*")), 15)
        return found + [str(path) for path in self._scratch.glob("*/slotwise/*conf*")]
