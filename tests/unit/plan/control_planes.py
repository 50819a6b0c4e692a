"""Control planes as files, which take the writes of their plans; and the labels of the values in their etcd."""

import base64
import dataclasses
from collections import Counter
from pathlib import Path

import yaml

from ansible_collections.slotwise.kube.plugins.module_utils._node import paths
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.control_plane import stored_objects
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.control_plane.component_config import (
    ReconfigureComponents,
)
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.control_plane.config_files import (
    ConfigFiles,
    NamedFile,
    ReadConfigFile,
)
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.control_plane.named_files import (
    FindNamedFiles,
)
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan import Goal
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.components import serving_certificates
from ansible_collections.slotwise.kube.plugins.plugin_utils._subjects.control_plane import kubeadm_config
from tests.unit.plan import builders
from tests.unit.plan.builders import said, task_of

SERVER = "kube-apiserver"
PKI = "/etc/kubernetes/pki"
KEYS = f"{PKI}/secrets_encryption.yaml"
ETCD = """spec:
  containers:
  - name: etcd
    image: r/etcd:3.5.21-0
    command: [etcd, --data-dir=/var/lib/etcd, --snapshot-count=10000]
    livenessProbe: {httpGet: {host: 127.0.0.1, port: 2381, path: /livez, scheme: HTTP}}
"""


def manifest_path(component):
    return f"{paths.MANIFESTS}/{component}.yaml"


def kubeadms_api_server(*flags):
    pod = yaml.safe_load((Path(__file__).parents[1] / "node/root" / manifest_path(SERVER)[1:]).read_text())
    main = pod["spec"]["containers"][0]
    main["command"] = [word for word in main["command"] if "audit" not in word] + list(flags)
    main["volumeMounts"] = [mount for mount in main["volumeMounts"] if "audit" not in mount["name"]]
    pod["spec"]["volumes"] = [volume for volume in pod["spec"]["volumes"] if "audit" not in volume["name"]]
    return yaml.safe_dump(pod)


class ControlPlanes:
    def __init__(self, count=1, flags=(), kubespray=False, version="1.33.4"):
        manifests = builders.control_plane().manifests | {SERVER: kubeadms_api_server(*flags), "etcd": ETCD}
        files = {manifest_path(name): text for name, text in manifests.items()}
        self.disks = {f"cp{number + 1}": dict(files) for number in range(count)}
        self.edited = {name: set() for name in self.disks}
        self.kubespray = kubespray
        self.state = builders.cluster(version, names=tuple(self.disks), config={"apiVersion": "kubeadm.k8s.io/v1beta4"})
        self.etcd = {"secrets": {"old": "identity"}, "configmaps": {"old": "identity"}}
        self.keys_made = 0
        self.restarts = []

    def flags(self, host="cp1", component=SERVER):
        words = yaml.safe_load(self.disks[host][manifest_path(component)])["spec"]["containers"][0]["command"][1:]
        return dict(word.removeprefix("--").split("=", 1) for word in words)

    def document(self, path, host="cp1"):
        return yaml.safe_load(self.disks[host][path])

    def providers(self, host, resource="secrets"):
        """Each as its label in etcd and its key."""
        path = self.flags(host).get("encryption-provider-config")
        entries = self.document(path, host)["resources"] if path else []
        listed = next((entry["providers"] for entry in entries if resource in entry["resources"]), [{"identity": {}}])
        keys = [(kind, key) for provider in listed for kind, of in provider.items() for key in of.get("keys", [None])]
        return [
            (f"{kind}:{key['name']}", base64.b64decode(key["secret"])) if key else (kind, b"") for kind, key in keys
        ]

    def host(self, name, variables):
        disk = self.disks[name]
        manifests = {part: disk[manifest_path(part)] for part in (*builders.control_plane().manifests, "etcd")}
        found = dataclasses.replace(builders.control_plane(), manifests=manifests)
        one = builders.host(name, variables, control_plane=found, kubelet=builders.kubelet(kubespray=self.kubespray))
        records = {path: text for path, text in disk.items() if path in paths.RECORDS}
        facts = dataclasses.replace(one.facts, of_subjects=[*one.facts.of_subjects, ConfigFiles({})], records=records)
        return dataclasses.replace(one, facts=facts)

    def answer(self, question):
        task, disk = question.task, self.disks[question.host]
        if isinstance(task, ReadConfigFile):
            text = disk.get(task.path) if task.with_text else None
            return {"file": NamedFile(task.path in disk, text, task.path in self.edited[question.host])}
        if isinstance(task, stored_objects.CountStoredObjects):
            return {"counts": {name: dict(Counter(self.etcd.get(name, {}).values())) for name in task.resources}}
        if isinstance(task, stored_objects.MakeEncryptionKey):
            self.keys_made += 1
            return {"key": f"TheKey{self.keys_made:026}"}
        if isinstance(task, FindNamedFiles):
            return {"kinds": {path: "File" for path in task.names if path in disk}, "text": disk.get(task.to_read)}
        return said()

    def plan(self, limit=None, **variables):
        """As in a run, only the first plan can ask one host for the sake of another."""
        hosts, answers = [self.host(name, variables) for name in self.disks], {}
        while True:
            chosen = [dataclasses.replace(one, answers=answers) for one in hosts if not limit or one.name in limit]
            others = [one for one in hosts if limit and one.name not in limit]
            decided = builders.whole_plan(
                chosen, serving_certificates.surveyed(self.state, chosen), Goal.UPGRADE, others
            )
            questions = {key: each for one in decided.hosts.values() for key, each in one.questions.items()}
            of_others = [
                each for one in decided.hosts.values() for each in one.questions.values() if each.host != one.host
            ]
            assert not (answers and of_others)
            if not questions:
                return decided
            answers = answers | {key: self.answer(question) for key, question in questions.items()}

    def actions(self, **variables):
        """Carries out one run, and yields after each host and each of the cluster's tasks."""
        for _step in range(4):
            decided = self.plan(**variables)
            assert decided.refusals == {}
            for name, of_host in decided.hosts.items():
                if task := task_of(of_host, ReconfigureComponents):
                    self._restart(name, task)
                    yield
            if rewrite := task_of(decided.cluster, stored_objects.RewriteStoredObjects):
                for resource in rewrite.stored_as:
                    self.etcd[resource] = dict.fromkeys(self.etcd[resource], self.providers("cp1", resource)[0][0])
                    assert set(self.etcd[resource].values()) == {rewrite.stored_as[resource]}
                yield
            if edit := task_of(decided.cluster, kubeadm_config.EditComponentSettings):
                config = edit.edited(self.state.config)
                self.state = dataclasses.replace(self.state, config=config, config_record=edit.owned.record())
                yield
            if not decided.has_next_step:
                return
        raise AssertionError("the run does not end")

    def _restart(self, name, task):
        for component in task.components:
            self.restarts.append(f"{name} {component.name}")
            written = self.disks[name] | {write.path: write.content for write in component.writes}
            self.disks[name] = {path: text for path, text in written.items() if text is not None}
        self.edited[name] = set()

    def upgrade(self, **variables):
        """Returns what has restarted."""
        self.restarts = []
        list(self.actions(**variables))
        assert changes(self.plan(**variables)) == []
        return self.restarts

    def refusal(self, **variables):
        return " ".join(self.plan(**variables).refusals)


def changes(plan):
    assert plan.refusals == {}
    return [change.reason for part in (*plan.hosts.values(), plan.cluster) for change in part.all_changes]
