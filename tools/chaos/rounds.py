"""One round: start one kind of work, strike at one of its steps, let the runs end, and run once more with no fault."""

import re
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tools.lab import LabError, audit, wait_for
from tools.lab.inspection import leftovers
from tools.lab.operations import remove

from . import checker, faults, works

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
    kind: object
    step: str
    fault: object

    def __str__(self):
        return f'{self.kind.__name__}: {self.fault.__name__.replace("_", " ")} at "{self.step}"'


class Round:
    def __init__(self, lab, workload, number, case, chance):
        self.lab, self._workload, self._case, self._chance = lab, workload, case, chance
        self.work = case.kind(lab, number)
        self.host = chance.choice(self.work.hosts)
        self.runs, self.found = [], []
        self.struck = False
        """Whether the fault came while the run was still going."""
        self._variables = VARIABLES | self.work.variables
        self._scratch = Path(tempfile.mkdtemp(dir=lab.directory))
        self._plan = self._scratch / "plan.json"

    @property
    def run(self):
        return self.runs[0]

    def start(self, env=(), playbook=None, variables=(), **how):
        """Another controller, on the same work."""
        env = {"ANSIBLE_SHOW_PER_HOST_START": "true", "ANSIBLE_LOCAL_TEMP": str(self._scratch), **dict(env)}
        name, arguments = playbook or self.work.playbook, self.work.arguments
        self.runs.append(
            self.lab.start_playbook(name, *arguments, vars=self._variables | dict(variables), env=env, **how)
        )
        return self.runs[-1]

    def play(self):
        """Returns the violations."""
        since = audit.now()
        self._strike()
        self._run_again()
        self.lab.settle(150)
        self.found += [] if self.work.done() else ["the work is not done"]
        self.found += [f"left behind: {item}" for item in self._leftovers()]
        self.found += checker.beyond_a_window_of_one(self.lab.audit(since))
        self.found += [f"budget breached by {breach}" for breach in self._workload.breaches(since)]
        if self._case.kind is works.join and not self.found:
            remove(self.lab, "new1")
            self.lab.inventory.remove("new1")
        shutil.rmtree(self._scratch, ignore_errors=True)
        return self.found

    def _strike(self):
        kind, step, fault = self._case
        run = self.start(gid=faults.STRUCK_GID, variables={"slotwise_plan_file": self._plan})
        started = re.compile(rf"\[started TASK: .*{re.escape(step)}")
        wait_for(step, lambda: run.returncode is not None or started.search(run.output), 600, interval=0.02)
        time.sleep(self._chance.uniform(0, works.STEPS[kind].get(step, 0)))
        self.struck = run.returncode is None
        if run.returncode:
            self.found.append(f"it failed before the fault:\n{run.output[-3000:]}")
        fault(self)
        for each in self.runs:
            each.wait(check=False)

    def _run_again(self):
        succeeded = any(run.returncode == 0 for run in self.runs) and self._case.fault not in faults.MAKE_WORK
        members = wait_for("the API", self.lab.nodes, timeout=400)
        reruns = [self.start(playbook="scale").wait(check=False)] if set(works.WORKERS) - members.keys() else []
        # A run that was only interrupted has to resume within its own plan.
        bound = self._case.fault in faults.SIGNALS and self._plan.exists()
        reruns.append(self.start(variables={"slotwise_approved_plan": self._plan} if bound else {}).wait(check=False))
        self.found += [f"the rerun failed:\n{run.output[-3000:]}" for run in reruns if run.returncode]
        if "Nothing to do." in reruns[-1].output:
            return
        if succeeded:
            self.found.append(f"it exited 0 with work undone:\n{reruns[-1].output[:3000]}")
        plan = self.lab.plan(*self.work.arguments, vars=self._variables)
        self.found += [f"{host} still needs {entry['actions']}" for host, entry in plan.items() if entry["actions"]]

    def _leftovers(self):
        found = [*leftovers(self.lab), *(f"{node} cordon" for node in self.lab.cordoned())]
        for host in self.work.hosts:
            found += self.lab.ssh(host, f"{_TEMPORARY} -o -name bootstrap-kubelet.conf", check=False).split()
        with suppress(LabError):
            wait_for("the controllers' files to go", lambda: not any(self._scratch.glob("*/slotwise/*conf*")), 15)
        return found + [str(path) for path in self._scratch.glob("*/slotwise/*conf*")]
