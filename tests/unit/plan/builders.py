"""Hosts and clusters as data, for the planner."""

import dataclasses
import os
import time
from functools import cache

from ansible_collections.slotwise.kube.plugins.module_utils._node import facts, paths
from ansible_collections.slotwise.kube.plugins.module_utils._node.operations.foreign_files import Survey, SurveyFiles
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.containerd.containerd import Containerd
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.control_plane.control_plane import (
    ControlPlane,
)
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.etcd.etcd_client import (
    EtcdCA,
    EtcdCertificates,
    EtcdClientFiles,
)
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.kubelet.kubelet import Kubelet, KubeletConf
from ansible_collections.slotwise.kube.plugins.plugin_utils import _subjects as subjects
from ansible_collections.slotwise.kube.plugins.plugin_utils._common.values import Problems
from ansible_collections.slotwise.kube.plugins.plugin_utils._common.versions import Version
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects.labels import Metadata
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects.nodes import Node
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan import PlanInput
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.inventory import groups, wanted
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.model import Cluster, Goal, Host
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.rendering import plan_text
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.rendering.outline import Outline
from ansible_collections.slotwise.kube.plugins.plugin_utils._planner.planner import make_plan
from tools.lab import pki

UNIT = "/etc/systemd/system/kubelet.service"
SYSTEMD_CGROUP = """version = 2
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]
SystemdCgroup = true
"""
ADDRESSES = {
    "cp1": "10.0.0.1",
    "cp2": "10.0.0.2",
    "cp3": "10.0.0.3",
    "w1": "10.0.0.11",
    "w2": "10.0.0.12",
    "new": "10.0.0.21",
}


def authority(name="kubernetes"):
    return _authority(name)


@cache
def _authority(name):
    return pki.issue(name, days=3650)


@cache
def leaf(name, days=365, hosts=(), ca="kubernetes"):
    return pki.issue(name, authority(ca), days=days, hosts=hosts)


def want(**variables):
    problems = Problems()
    parsed = subjects.read_wanted(wanted.VariableReader(variables.get, problems), variables)
    problems.check()
    return parsed


def kubelet(version="1.33.4", config="cgroupDriver: systemd\n", flags="", kubespray=False, **changes):
    config_path = "/etc/kubernetes/kubelet-config.yaml" if kubespray else paths.KUBEADM_KUBELET_CONFIG
    env, variable = (
        ("/etc/kubernetes/kubelet.env", "KUBELET_ARGS") if kubespray else (paths.KUBEADM_FLAGS, "KUBELET_KUBEADM_ARGS")
    )
    found = Kubelet(
        binary="/usr/local/bin/kubelet",
        version=f"v{version}",
        binary_version=f"v{version}",
        flags=[f"--config={config_path}", *flags.split()],
        command=["/usr/local/bin/kubelet", f"--config={config_path}", f"${variable}", "$KUBELET_EXTRA_ARGS"],
        environment="",
        environment_files=[env, "/etc/default/kubelet"],
        unit_files=[UNIT],
        config_path=config_path,
        config_dir=None,
        files={config_path: config, env: f'{variable}="{flags}"\n', UNIT: "ExecStart=/usr/local/bin/kubelet\n"},
        tools=["kubeadm"],
    )
    return dataclasses.replace(found, **changes)


def control_plane(version="1.33.4", **certificates):
    def manifest(name):
        probe = "{httpGet: {port: 6443, path: /livez}}"
        command = f"[{name}, --advertise-address=10.0.0.1]"
        return (
            f"spec: {{containers: [{{image: 'r:5000/{name}:v{version}', command: {command}, livenessProbe: {probe}}}]}}"
        )

    pems = {name.replace("_", "-").replace("-conf", ".conf"): one.certificate_pem for name, one in certificates.items()}
    names = ("kube-apiserver", "kube-controller-manager", "kube-scheduler")
    return ControlPlane({name: manifest(name) for name in names}, pems, {}, ["ca", "etcd-ca", "front-proxy-ca"])


def host(name, variables=None, configz=None, clock=0.0, also_in=(), etcd_clients=None, **changes):
    """`new` has not joined; a name that starts with cp is a control plane."""
    joined, plane = name != "new", name.startswith("cp")
    ca = authority("etcd").certificate_pem
    clients = {place: EtcdClientFiles(f"/{place}.pem", f"/{place}-key.pem", "/ca.pem") for place in ("node", "shared")}
    authorities = {place: EtcdCA("/ca.crt", "/ca.key", ca, plane) for place in ("stacked", "hosts")}
    found = facts.Facts(
        now=time.time(),
        arch="amd64",
        cgroup_v2=True,
        kubelet=kubelet() if joined else None,
        kubelet_conf=KubeletConf("https://10.0.0.1:6443", authority().certificate_pem, None) if joined else None,
        containerd=Containerd(True, SYSTEMD_CGROUP),
        control_plane=control_plane() if plane else None,
        system=facts.System([ADDRESSES[name]], False, "apt", [], ["/usr/local/bin"]),
        of_subjects=[EtcdCertificates(etcd_clients or clients, authorities)],
    )
    member_of = groups.canonical([groups.CONTROL_PLANE if plane else groups.NODE, *also_in])
    return Host(name, want(**variables or {}), dataclasses.replace(found, **changes), name, member_of, clock, configz)


def having(one, *found, **records):
    """With what probes have found, and with our records of what we set, by their names."""
    stored = {paths.OWNED_OF[name.replace("_", "-")]: text for name, text in records.items() if text}
    seen = dataclasses.replace(one.facts, of_subjects=[*one.facts.of_subjects, *found], records=stored)
    return dataclasses.replace(one, facts=seen)


def cluster(version="1.33.4", names=("cp1", "w1", "w2"), nodes=(), **changes):
    def node(name):
        labels = {"node-role.kubernetes.io/control-plane": ""} if name.startswith("cp") else {}
        return Node(name, version=Version.parse(version), addresses=(ADDRESSES[name],), metadata=Metadata(labels))

    found = Cluster(
        nodes={one.name: one for one in [*map(node, names), *nodes]},
        config={"controlPlaneEndpoint": "api:6443"},
        version=Version.parse(version),
        ca=authority().certificate_pem,
        kubelet_config={"cgroupDriver": "systemd"},
        api_servers={name: Version.parse(version) for name in names if name.startswith("cp")},
        endpoint="https://api:6443",
    )
    return dataclasses.replace(found, **changes)


def whole_plan(hosts, state=None, goal=Goal.PLAN, others=()):
    return make_plan(PlanInput(goal, (state or cluster()).for_hosts(hosts), hosts, others))


def plan(one, state=None, goal=Goal.PLAN, references=None):
    others = [host("cp1")] if references is None and one.name != "cp1" else references or []
    return whole_plan([one], state, goal, others).hosts[one.name]


def tasks(host_plan):
    return [type(step.task).__name__ for step in host_plan.steps]


def task_of(host_plan, kind):
    return next((step.task for step in host_plan.steps if isinstance(step.task, kind)), None)


def plain_questions(host_plan):
    """Those that are no dry runs."""
    return {key: question for key, question in host_plan.questions.items() if key not in host_plan.dry_runs}


def answered(one, answer, state=None, staged=False):
    """The plan once every dry run that it asks for has been answered: `answer(order)` gives the outcome."""
    one = dataclasses.replace(one, staged=staged)
    while (decided := plan(one, state)).dry_runs:
        outcomes = {key: answer(order) for key, order in decided.dry_runs.items()}
        one = dataclasses.replace(one, answers={**one.answers, **outcomes})
    return decided


def surveyed(task, on_disk):
    """What a host finds whose files are `on_disk`, each path with its fingerprint."""
    found = {path: on_disk[path] for path in on_disk if path in task.names}
    for path in on_disk:
        if any(path.startswith(f"{tree}/") for tree in task.trees) or os.path.dirname(path) in task.directories:
            found[path] = on_disk[path]
    return {"survey": Survey(found)}


def asked(one, answer, state=None, references=None, goal=Goal.SCALE, on_disk=None):
    """The plan once each of its questions has been answered: `answer(question)` gives the values."""

    def values(question):
        if isinstance(question.task, SurveyFiles):
            return surveyed(question.task, on_disk or {})
        return answer(question)

    while True:
        decided = plan(one, state, goal, references)
        answers = {key: values(question) for key, question in plain_questions(decided).items()}
        if not answers:
            return decided
        one = dataclasses.replace(one, answers={**one.answers, **answers})


def said(*texts, status=0, stdout="", written=None):
    return {"results": [{"status": status, "stdout": stdout, "stderr": "\n".join(texts), "written": written or {}}]}


ACCEPTED = said('E0101 run.go:72] "command failed" err="failed to run Kubelet: no lock file specified"', status=1)


def reasons(host_plan):
    assert host_plan.refusals == ()
    return [f"{change.level!s}: {change.reason}" for change in host_plan.changes]


def refusal(host_plan):
    assert host_plan.refusals
    return " ".join(host_plan.refusals)


def outline(decided, groups=None, hosts=(), state=None, **how):
    return Outline(decided, PlanInput(decided.goal, state or cluster(), hosts), groups or {}, "prod", **how)


def printed(decided, groups=None, width=None, **how):
    return "\n\n".join(part.text for part in plan_text.paragraphs(outline(decided, groups, **how), width))
