"""Ways to judge a run from outside: PIDs, pod UIDs, files, the audit log."""

import os
import re
from contextlib import contextmanager
from dataclasses import dataclass, field

from cryptography import x509

from tests.lab import Lab, Shape, audit


def own_lab(**shape):
    """For the fixture of a module whose tests change their cluster for good."""
    if name := os.environ.get("SLOTWISE_LAB"):
        Lab(name).reset_inventory()
        yield Lab(name)
        return
    with Lab.up(f"own-{os.getpid()}", Shape(**shape)) as running:
        yield running


@dataclass
class Effects:
    changes: list = field(default_factory=list)
    writes: list = field(default_factory=list)

    def of(self, kind):
        return [change.replace(f" {kind} ", " ") for change in self.changes if f" {kind} " in change]

    @property
    def restarted(self):
        return self.of("process")

    @property
    def hosts(self):
        return {change.split()[0] for change in self.changes}

    @property
    def cordons(self):
        """Each cordon (True) and uncordon (False), in order."""
        patches = [event for event in self.writes if audit.resource(event) == "nodes" and event["verb"] == "patch"]
        specs = [(event["objectRef"]["name"], event["requestObject"].get("spec", {})) for event in patches]
        return [(name, bool(spec["unschedulable"])) for name, spec in specs if "unschedulable" in spec]

    @property
    def cordoned(self):
        return [name for name, on in self.cordons if on]

    @property
    def slots(self):
        """Each slot taken (True) and freed (False), in order."""
        leases = [event for event in self.writes if audit.resource(event) == "leases"]
        named = [(event["objectRef"].get("name", ""), event["verb"]) for event in leases]
        return [
            (name.removeprefix("slotwise-"), verb == "create")
            for name, verb in named
            if name.startswith("slotwise-") and verb in ("create", "delete")
        ]


@contextmanager
def watching(lab, *hosts):
    effects, before, since = Effects(), lab.snapshot(*hosts), audit.now()
    yield effects
    effects.changes, effects.writes = before.changes(lab.snapshot(*hosts)), lab.writes(since)


def levels(plan):
    return {host: entry["level"] for host, entry in plan.items() if entry["level"] != "none"}


def reasons(plan, host):
    return [action["reason"] for action in plan[host]["actions"]]


def assert_converged(lab, *arguments, **variables):
    plan = lab.plan(*arguments, vars=variables)
    assert {host: entry["actions"] for host, entry in plan.items() if entry["actions"]} == {}
    assert leftovers(lab) == []


def assert_idle(lab):
    with watching(lab) as effects:
        output = lab.playbook("upgrade", "-vvv").output
    assert "Nothing to do." in output, output
    assert sorted(re.findall(r"(?m)^<(\S+)> SSH: EXEC", output)) == sorted(map(lab.address, lab.nodes()))
    assert (effects.changes, effects.writes) == ([], [])


def starts(lab, host):
    return int(lab.ssh(host, "journalctl -u kubelet -o cat | grep -c '^Started kubelet'"))


def leftovers(lab):
    leases = lab.get("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases")["items"]
    secrets = lab.get("/api/v1/namespaces/kube-system/secrets?labelSelector=app.kubernetes.io/managed-by")["items"]
    found = [item["metadata"]["name"] for item in secrets]
    found += [item["metadata"]["name"] for item in leases if item["metadata"]["name"].startswith("slotwise")]
    for name, node in lab.nodes().items():
        found += [f"{name} {taint['key']}" for taint in node["spec"].get("taints", []) if "slotwise" in taint["key"]]
        found += [f"{name} cordon"] * ("slotwise.kube/cordon" in node["metadata"].get("annotations", {}))
        found += [f"{name} {path.name}" for path in lab.disk(name).glob("usr/**/bin/.slotwise-*") if path.is_file()]
    return found


def configz(lab, node):
    return lab.get(f"/api/v1/nodes/{node}/proxy/configz")["kubeletconfig"]


def certificate(lab, host, path):
    return x509.load_pem_x509_certificate(lab.ssh(host, f"cat {path}").encode())


def refused(lab, playbook, *arguments, **variables):
    """The output of a run that must fail having changed nothing."""
    with watching(lab) as effects:
        run = lab.playbook(playbook, *arguments, vars=variables, check=False)
    assert run.returncode != 0, run.output
    assert "Traceback" not in run.output
    assert (effects.changes, effects.writes) == ([], [])
    return run.output


def remove(lab, host, **variables):
    lab.playbook("remove_node", vars={"node": host, "skip_confirmation": True, **variables})
    # The cluster would collect these a minute later, and the host may be about to join again.
    lab.kubectl("delete", "pods", "--all-namespaces", "--force", f"--field-selector=spec.nodeName={host}")
