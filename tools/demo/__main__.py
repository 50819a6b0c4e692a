"""`make demo`: a real cluster gains a worker and moves up a minor version."""

import os
import subprocess
import sys
import time
from pathlib import Path

from tools.lab import Lab, LabError, Shape, marks, releases
from tools.lab.audit import Json
from tools.lab.hosts import obstacle
from tools.lab.playbook import environment
from tools.lab.shell import CHECKOUT

HERE = Path(__file__).parent
# The warning is about an import in ansible-core 2.19.
QUIET = {"ANSIBLE_STDOUT_CALLBACK": "slotwise.kube.progress", "PYTHONWARNINGS": "ignore:DSA is deprecated"}


def say(text: str) -> None:
    print(f"\n\033[1m== {text}\033[0m" if sys.stdout.isatty() else f"\n== {text}", flush=True)


def claim(holds: object, statement: str, evidence: object) -> None:
    if not holds:
        raise LabError(f"The demo expected this, and saw otherwise: {statement}\n{evidence}")
    print(f"Seen from outside: {statement}")


def watch(lab: Lab, playbook: str, *arguments: str) -> Json:
    """Run a playbook in full view, and return what the lab saw it do."""
    lab.settle()
    marks.mark(lab)
    command = ["ansible-playbook", f"playbooks/{playbook}.yml", *arguments]
    print(f"$ {' '.join(command)}", flush=True)
    started = time.monotonic()
    command += ["-i", str(lab.inventory.path), "-e", f"slotwise_plan_file={marks.plan_file(lab)}"]
    subprocess.run(lab.inside(*command), cwd=CHECKOUT, env=environment(QUIET), check=True)
    print(f"That took {time.monotonic() - started:.0f}s.")
    seen = marks.since_mark(lab)
    if playbook != "plan":
        wrong = seen["unannounced"] + seen["announced_and_not_done"]
        claim(not wrong, "all that changed was in the plan, and all that was in the plan happened.", wrong)
    return seen


def on_a_cluster() -> None:
    say(f"Building a Kubernetes {releases.OLD} cluster with kubeadm, in Linux namespaces")
    with Lab.up(f"demo-{os.getpid()}", Shape(workers=3, spares=1)) as lab:
        web = lab.workload("web", replicas=4, start_seconds=2)
        print(lab.kubectl("get", "nodes,poddisruptionbudgets"))

        say("Adding the worker new1")
        lab.inventory.add("new1")
        seen = watch(lab, "scale", "--limit", "new1")
        others = [change for change in seen["changed"] if not change.startswith("new1 ")]
        joined = "new1" in seen["now"]["versions"]
        claim(joined and not others, "new1 joined, and no process, pod or file changed on any other host.", others)

        target = ("-e", f"kube_version={releases.NEW}", "-e", "rolling_slots_window=2")
        say(f"What would an upgrade to {releases.NEW} do?")
        watch(lab, "plan", *target)

        say("Upgrading: the control plane first, then two workers at a time")
        seen = watch(lab, "upgrade", *target)
        print(lab.kubectl("get", "nodes"))
        versions, left = seen["now"]["versions"], seen["ready_after_each_eviction"]["web"]
        claim(set(versions.values()) == {releases.NEW}, f"every Node runs {releases.NEW}.", versions)
        kept = f"{len(left)} evictions never left web with fewer than {web.min_available} of its {web.replicas} pods."
        claim(left and min(left) >= web.min_available, kept, left)

        say("The same upgrade again")
        seen = watch(lab, "upgrade", *target)
        touched = seen["changed"] + seen["api_writes"]
        claim(not touched, "no process, pod, file or API object changed.", touched)
        say("Removing the cluster. `make lab-up` gives you one to keep")


def on_local_hosts(reason: str) -> None:
    say(f"No cluster can be built here. {reason}")
    say("Instead, the strategy alone: six local hosts share two slots, and the slow one holds up no other")
    hosts = ",".join(f"host{number}" for number in range(1, 7))
    subprocess.run(
        ["ansible-playbook", "-i", hosts, HERE / "local.yml"], cwd=CHECKOUT, env=environment(QUIET), check=True
    )


try:
    if reason := obstacle():
        on_local_hosts(reason)
    else:
        on_a_cluster()
except subprocess.CalledProcessError as error:
    sys.exit(f"demo: ansible-playbook exited with {error.returncode}; its output is above.")
except LabError as error:
    sys.exit(f"demo: {error}")
except KeyboardInterrupt:
    sys.exit(130)
