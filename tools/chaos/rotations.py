"""Strikes every stage of one rotation of all five, with one kind of fault, and runs the command again each time."""

from __future__ import annotations

import argparse
import json
import os
import random
import re
import sys
import time
from contextlib import suppress
from pathlib import Path

from tools.lab import Lab, LabError, wait_for
from tools.lab.inspection import leftovers
from tools.lab.playbook import Run
from tools.lab.shell import in_parallel

from .cases import CLUSTERS
from .faults import LEASE_SECONDS

FAULTS = ("kill", "power")
VARIABLES = {
    "slotwise_rotate": "ca,etcd_ca,front_proxy_ca,service_account_key,encryption_key",
    "skip_confirmation": True,
    "rolling_slots_lease_seconds": LEASE_SECONDS,
}
_WRITING = ("Run mark, drained, apply", 8.0)
STAGES = {
    "new keys are made": ("Run early_add_ons", 0.8),
    "is trusted beside": _WRITING,
    "takes over": _WRITING,
    "pods that started": ("Run check, repair, before_drain", 2.0),
    "get new tokens": ("Run check, repair, before_drain", 1.0),
    "is dropped": _WRITING,
    "name that Kubespray keeps": _WRITING,
    "is removed from": ("Run early_add_ons", 0.3),
}
"""By words of the stage's change: the task that does its work, and the seconds within which the fault comes."""
_SECRET = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "kept"}, "data": {"a": "a2VwdA=="}}
_LEGACY_TOKEN = {
    "apiVersion": "v1",
    "kind": "Secret",
    "metadata": {"name": "legacy", "annotations": {"kubernetes.io/service-account.name": "default"}},
    "type": "kubernetes.io/service-account-token",
}


class StruckRotation:
    def __init__(self, lab: Lab, fault: str, chance: random.Random) -> None:
        self._lab = lab
        self._fault = fault
        self._chance = chance
        self._plan: Path = lab.directory / "rotation.json"
        self.struck: list[str] = []

    def play(self) -> list[str]:
        """Returns the violations."""
        lab = self._lab
        lab.follows_rotations = True
        lab.inventory.more_group_vars("all", kube_encrypt_secret_data=True)
        lab.apply(_SECRET, _LEGACY_TOKEN)
        lab.playbook("upgrade", timeout=1800)
        workload = lab.workload(replicas=2)
        token = {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "legacy", "key": "token"}}}
        lab.workload("reader", replicas=1, container={"env": [token]})
        old_client = (lab.directory / "observer.pem").read_text()
        if not self._is_let_in(old_client):
            raise LabError("The lab's own certificate is refused before the rotation, so that would prove nothing.")

        while True:
            self._plan.unlink(missing_ok=True)
            variables = VARIABLES | {"slotwise_plan_file": self._plan}
            run = lab.start_playbook("rotate", vars=variables, env={"ANSIBLE_SHOW_PER_HOST_START": "true"})
            was_struck = self._strike_each_stage(run)
            if run.wait(check=False, timeout=3000).returncode == 0:
                break
            if not was_struck:
                return [f"the rerun failed:\n{run.output[-3000:]}"]

        lab.settle()
        expected = [stage for stage in STAGES if "Kubespray" not in stage or lab.shape.flavour == "kubespray"]
        found = [f'"{stage}" was not struck' for stage in expected if stage not in self.struck]
        found += [f"left behind: {item}" for item in leftovers(lab)]
        found += [f"budget breached by {breach}" for breach in workload.breaches()]
        found += [f"{host} still needs {entry['actions']}" for host, entry in lab.plan().items() if entry["actions"]]
        if lab.json("get", "secret", "kept")["data"] != _SECRET["data"]:
            found.append("a Secret is lost")
        if self._is_let_in(old_client):
            found.append("a client of the old CA is still let in")
        return found

    def _is_let_in(self, certificate_and_key: str) -> bool:
        ask = "curl -sk -o /dev/null -w %{http_code} --cert /run/client.pem https://127.0.0.1:6443/api/v1/nodes"
        return self._lab.ssh("cp1", f"cat >/run/client.pem && {ask}", stdin=certificate_and_key) == "200"

    def _strike_each_stage(self, run: Run) -> bool:
        """Returns when the run has ended, with whether it was struck."""
        was_struck = False
        while run.returncode is None:
            stage = self._stage()
            host = self._host_at_work(run, stage) if stage and stage not in self.struck else None
            if stage and host:
                time.sleep(self._chance.uniform(0, STAGES[stage][1]))
                self.struck.append(stage)
                was_struck = True
                self._strike(run, host)
            time.sleep(0.05)
        return was_struck

    def _stage(self) -> str | None:
        with suppress(OSError, ValueError, LookupError):
            plan = json.loads(self._plan.read_text())
            reason = [plan, *plan.get("later_steps", ())][-1]["cluster"]["actions"][0]["reason"]
            return next(stage for stage in STAGES if stage in reason)
        return None

    def _host_at_work(self, run: Run, stage: str) -> str | None:
        since_its_plan = run.output.rpartition("PLAY [Plan]")[2]
        hosts = re.findall(rf"\[started TASK: .*{re.escape(STAGES[stage][0])}.* on (\w+)\]", since_its_plan)
        return hosts[-1] if hosts else None

    def _strike(self, run: Run, host: str) -> None:
        if self._fault == "kill":
            run.kill()
            run.wait(check=False)
            return
        self._lab.stop(host)
        self._lab.start(host)
        # An operator would wait a little. If the API stays down, the rerun has to bring it up.
        with suppress(LabError):
            wait_for("the API", self._lab.nodes, timeout=90)


def strike(name: str, seed: int) -> bool:
    cluster, _colon, fault = name.partition(":")
    began = time.monotonic()
    with Lab.up(f"{cluster}-{fault}-{os.getpid()}", CLUSTERS[cluster].shape) as lab:
        rotation = StruckRotation(lab, fault, random.Random(f"{seed} {name}"))
        found = rotation.play()
    outcome = "VIOLATION" if found else "held"
    print(f"{name}: {outcome} ({len(rotation.struck)} stages struck; {time.monotonic() - began:.0f}s)", flush=True)
    for violation in found:
        print(f"    {violation}", flush=True)
    return not found


def main() -> bool:
    every = [f"{cluster}:{fault}" for cluster in ("single", "three", "kubespray") for fault in FAULTS]
    parser = argparse.ArgumentParser(prog="python -m tools.chaos.rotations", description=__doc__)
    parser.add_argument("rotations", nargs="*", help=f"of {', '.join(every)}; by default all")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    chosen = arguments.rotations or every
    if not set(chosen) <= set(every):
        parser.error(f"name rotations of {', '.join(every)}")
    lanes = in_parallel(lambda lane: [strike(name, arguments.seed) for name in chosen[lane::2]], range(2))
    return not all(held for lane in lanes for held in lane)


if __name__ == "__main__":
    sys.exit(main())
