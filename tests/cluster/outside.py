"""Ways to judge a run from outside: PIDs, pod UIDs, files, the audit log."""

import json
import os
import re
import uuid
from contextlib import contextmanager
from dataclasses import dataclass, field

import yaml

from tests.cluster.checked import CheckedLab
from tools.lab import Shape, audit, wait_for
from tools.lab.inspection import leftovers
from tools.lab.shell import CHECKOUT, write
from tools.lab.snapshot import is_ready


def own_lab(**shape):
    """For the fixture of a module whose tests change their cluster for good."""
    if name := os.environ.get("SLOTWISE_LAB"):
        CheckedLab(name).reset_inventory()
        yield CheckedLab(name)
        return
    with CheckedLab.up(f"own-{os.getpid()}", Shape(**shape)) as running:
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
        return list(filter(None, map(audit.cordon_of, self.writes)))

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
    of_work = [event for event in effects.writes if not audit.is_of_history(event)]
    if effects.changes or of_work:
        # An entry in the history belongs to any change. With no change, it stays among the writes.
        effects.writes = of_work


def levels(plan):
    return {host: entry["level"] for host, entry in plan.items() if entry["level"] != "none"}


def reasons(plan, host):
    return [action["reason"] for action in plan[host]["actions"]]


def assert_converged(lab, *arguments, **variables):
    plan = whole_plan(lab, *arguments, **variables)
    parts = {**plan["hosts"], "cluster": plan["cluster"]}
    assert {name: entry["actions"] for name, entry in parts.items() if entry["actions"]} == {}
    assert leftovers(lab) == []


def assert_idle(lab):
    with watching(lab) as effects:
        output = lab.playbook("upgrade", "-vvv").output
    assert "Nothing to do." in output, output
    assert sorted(re.findall(r"(?m)^<(\S+)> SSH: EXEC", output)) == sorted(map(lab.address, lab.nodes()))
    assert (effects.changes, effects.writes) == ([], [])


def starts(lab, host):
    return int(lab.ssh(host, "journalctl -u kubelet -o cat | grep -c '^Started kubelet'"))


def failed(lab, playbook, *arguments, **variables):
    """The output of a run that must fail, and its effects."""
    with watching(lab) as effects:
        run = lab.playbook(playbook, *arguments, vars=variables, check=False)
    assert run.returncode != 0 and "Traceback" not in run.output, run.output
    return run.output, effects


def refused(lab, playbook, *arguments, **variables):
    """The output of a run that must fail having changed nothing."""
    output, effects = failed(lab, playbook, *arguments, **variables)
    assert (effects.changes, effects.writes) == ([], [])
    return output


def notes(plan, host):
    return "\n".join(plan[host]["notes"])


def status(lab, **variables):
    file = lab.directory / "status.json"
    lab.playbook("status", vars={"slotwise_status_file": file, **variables})
    return json.loads(file.read_text())


def edit_configmap(lab, name, key, change):
    """`change` alters the parsed document in place. Returns a function that undoes it."""

    def store(text):
        lab.kubectl("patch", "configmap", name, "-nkube-system", "--patch", json.dumps({"data": {key: text}}))

    before = lab.get(f"/api/v1/namespaces/kube-system/configmaps/{name}")["data"][key]
    change(document := yaml.safe_load(before))
    store(yaml.safe_dump(document))
    return lambda: store(before)


def manifest(lab, host, component):
    return yaml.safe_load(lab.ssh(host, f"cat /etc/kubernetes/manifests/{component}.yaml"))


@contextmanager
def replacing(lab, *components):
    """On leaving, waits until each (host, component) has a new static pod that is Ready."""

    def mirrors():
        pods = (lab.get(f"/api/v1/namespaces/kube-system/pods/{name}-{host}", timeout=5) for host, name in components)
        return {pod["metadata"]["uid"] for pod in pods if is_ready(pod)}

    lab.settle()
    before = mirrors()
    yield
    wait_for("the new static pods", lambda: len(mirrors() - before) == len(components), 300, interval=1)


def edit_manifests(lab, edits):
    """`edits` maps (host, component) to a function that alters the pod's spec and its container."""
    with replacing(lab, *edits):
        for (host, name), change in edits.items():
            pod = manifest(lab, host, name)
            change(pod["spec"], pod["spec"]["containers"][0])
            lab.ssh(host, f"cat >/run/m && mv /run/m /etc/kubernetes/manifests/{name}.yaml", stdin=yaml.safe_dump(pod))


def node_code(lab, host, script):
    """Runs a Python script on the host, where it can import the node's code as `_node`. Returns what it prints."""
    if not lab.ssh(host, "ls /run/_node", check=False):
        for path in (CHECKOUT / "plugins/module_utils").glob("_node/**/*.py"):
            lab.put(host, f"/run/{path.relative_to(CHECKOUT / 'plugins/module_utils')}", path.read_text())
    return lab.ssh(host, "cd /run && python3 -B -", stdin=script)


def user_in(lab, group, directory):
    """A kubeconfig made as the manual says, for a user with no other permission."""
    (command,) = re.findall(r"^kubeadm kubeconfig .*", (CHECKOUT / "docs/rbac.md").read_text(), re.MULTILINE)
    lab.kubectl("apply", f"--filename={CHECKOUT / 'rbac'}")
    return write(directory / "kubeconfig", lab.ssh("cp1", command.replace("slotwise:maintenance", group)), 0o600)


def refusals(lab):
    """Permissions that `user_in`'s user was always denied. A starting API server denies even granted ones."""
    refused, given = set(), set()
    for event in lab.audit():
        if event["user"].get("username") == "patching" and (target := event.get("objectRef")):
            right = (event["verb"], audit.resource(event), target.get("namespace"), target.get("name"))
            (refused if event["responseStatus"]["code"] == 403 else given).add(right)
    assert given
    return list(refused - given)


def whole_plan(lab, *arguments, **variables):
    file = lab.directory / "whole-plan.json"
    lab.playbook("plan", *arguments, vars={**variables, "slotwise_plan_file": file})
    return json.loads(file.read_text())


def killed_and_run_again(lab, playbook, when, *arguments, **variables):
    """The controller dies as soon as `when()` holds. The second run is bound to the plan of the first."""
    variables, plan = (
        {"rolling_slots_lease_seconds": 10, **variables},
        lab.directory / f"killed-{uuid.uuid4().hex}.json",
    )
    run = lab.start_playbook(playbook, *arguments, vars={**variables, "slotwise_plan_file": plan})
    wait_for("the moment for the kill", lambda: run.returncode is not None or when(), 900, interval=0.2)
    assert run.returncode is None, run.output
    run.kill()
    run.wait(check=False)
    return lab.playbook(playbook, *arguments, vars={**variables, "slotwise_approved_plan": plan}, timeout=1800)


def kubeadm_config(lab):
    stored = lab.get("/api/v1/namespaces/kube-system/configmaps/kubeadm-config")
    return yaml.safe_load(stored["data"]["ClusterConfiguration"])


def running_flags(lab, host, program):
    return set(lab.ssh(host, f"cat /proc/$(pidof {program})/cmdline").split("\0"))


def lost_its_election(lab, host, component):
    """A leader exits by itself if its host's API server is away for ten seconds."""
    logs = sorted(lab.disk(host).glob(f"var/log/pods/kube-system_{component}*/*/*.log"), key=os.path.getmtime)
    return len(logs) > 1 and "leaderelection lost" in logs[-2].read_text().lower()


def restarted_by_us(lab, effects):
    return [process for process in effects.restarted if not lost_its_election(lab, *process.split())]


def findings(lab, *arguments, **variables):
    """The messages of a plan's findings, by check and severity. The plan may be refused."""
    file = lab.directory / "findings.json"
    file.unlink(missing_ok=True)
    run = lab.playbook("plan", *arguments, vars={**variables, "slotwise_plan_file": file}, check=False)
    assert file.exists(), run.output
    found = {}
    for each in json.loads(file.read_text())["findings"]:
        found[each["check"], each["severity"]] = found.get((each["check"], each["severity"]), "") + each["message"]
        # Trouble with etcd is also announced before the wait for the API that it may cause.
        of_plan = run.output.replace(f"{each['message']} Trying the API", "")
        assert each["severity"] == "waived" or of_plan.count(each["message"]) == 1, run.output
    assert (run.returncode != 0) is any(severity == "refusal" for _check, severity in found), run.output
    return found
