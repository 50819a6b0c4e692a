"""`plan` of 2,000 hosts that are all to be drained, with 150,000 pods, against a tenth of that and against 0.2.0.

It is the real playbook on a real API server. The hosts' answers are those of a worker on the lab, recorded and given
each host's own name and certificate, so there is no SSH and no module runs. Each release has its own recording.
"""

import json
import re
import tempfile
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from tools.lab import Lab
from tools.lab.apiserver import Api
from tools.lab.audit import Json
from tools.lab.operations import authority
from tools.lab.shell import CHECKOUT, checkout_of, write

from . import crowd
from .by_hand import up
from .figures import Figure
from .local import scratch, timed

HOSTS, PODS_PER_NODE = 2000, 75
VARIABLES = {"ansible_connection": "recorded", "slotwise_force_level": "drain"}
_PLUGINS = {"ANSIBLE_CONNECTION_PLUGINS": str(Path(__file__).with_name("connection_plugins"))}
_COPIED = {"configmaps": ("v1", "ConfigMap"), "pods": ("v1", "Pod"), "daemonsets": ("apps/v1", "DaemonSet")}
_PEM = r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----"


class Recording:
    def __init__(self, lab: Lab, directory: Path, checkout: Path) -> None:
        self.directory = directory
        self.checkout = checkout
        for host in ("cp1", "w1"):
            env = _PLUGINS | {"RECORD": "1", "ANSWERS": str(directory)}
            lab.playbook("plan", f"--limit={host}", vars=VARIABLES, env=env, cwd=checkout)
        self.ca = authority(lab)
        self.plane, self._worker = lab.address("cp1"), lab.address("w1")
        self.objects = {"minions/cp1": json.dumps(_stored(lab.nodes()["cp1"], "v1", "Node"))}
        for path, (version, kind) in _COPIED.items():
            group = "api" if version == "v1" else "apis"
            for item in lab.get(f"/{group}/{version}/{path}")["items"]:
                if item.get("spec", {}).get("nodeName", "cp1") == "cp1":
                    key = f"{path}/{item['metadata']['namespace']}/{item['metadata']['name']}"
                    self.objects[key] = json.dumps(_stored(item, version, kind))

    def copy_worker(self, name: str) -> None:
        for file in self.directory.glob(f"{self._worker}-*"):
            result = json.loads(file.read_text())
            # In one pass, since a certificate's base64 may happen to spell the worker's name.
            result["answer"] = re.sub(rf"{_PEM}|\bw1\b", lambda match: self._for(name, match[0]), result["answer"])
            write(file.with_name(file.name.replace(self._worker, name)), json.dumps(result))

    def _for(self, name: str, escaped: str) -> str:
        if escaped == "w1":
            return name
        old = x509.load_pem_x509_certificate(escaped.replace("\\n", "\n").encode())
        if "system:node:w1" not in (subject := old.subject.rfc4514_string()):
            return escaped
        new = x509.CertificateBuilder(
            *(old.issuer, x509.Name.from_rfc4514_string(subject.replace("w1", name)), old.public_key()),
            *(old.serial_number, old.not_valid_before_utc, old.not_valid_after_utc),
        ).sign(self.ca.key, hashes.SHA256())
        return new.public_bytes(serialization.Encoding.PEM).decode().strip().replace("\n", "\\n")


def _stored(item: Json, version: str, kind: str) -> Json:
    return {**item, "apiVersion": version, "kind": kind, "metadata": item["metadata"] | {"resourceVersion": ""}}


def plan(recording: Recording, api: Api, workers: list[str]) -> tuple[float, float]:
    """Returns the seconds and the peak MB of one plan, by the release that made the recording."""
    with scratch() as project:
        project.inventory(
            kube_control_plane={"hosts": {"cp1": {"ansible_host": recording.plane}}},
            kube_node={"hosts": dict.fromkeys(workers)},
        )
        file = project.directory / "plan.json"
        variables = VARIABLES | {"rolling_slots_kubeconfig": api.kubeconfig, "slotwise_plan_file": str(file)}
        book = [{"ansible.builtin.import_playbook": str(recording.checkout / "playbooks/plan.yml")}]
        env = _PLUGINS | {
            "ANSWERS": str(recording.directory),
            "ANSIBLE_PIPELINING": "true",
            "ANSIBLE_COLLECTIONS_PATH": str(recording.checkout / "playbooks/collections"),
        }
        found = timed(project, book, "--extra-vars", json.dumps(variables), env=env)
        assert sum(entry["drain"] for entry in json.loads(file.read_text())["hosts"].values()) == len(workers) + 1
    return found


def plans(recordings: list[Recording], size: int, repeat: int) -> list[list[tuple[float, float]]]:
    """Returns each recording's results. They take turns on one API server."""
    workers = [f"h{number + 1}" for number in range(size)]
    for recording in recordings:
        for name in workers:
            recording.copy_worker(name)
    with tempfile.TemporaryDirectory() as directory, Api(Path(directory), ca=recordings[0].ca) as api:
        crowd.fill(api, size, PODS_PER_NODE, recordings[0].objects)
        rounds = [[plan(recording, api, workers) for recording in recordings] for _ in range(repeat)]
    return [list(results) for results in zip(*rounds, strict=True)]


def measure(repeat: int) -> list[Figure]:
    with (
        tempfile.TemporaryDirectory() as answers,
        tempfile.TemporaryDirectory() as release,
        tempfile.TemporaryDirectory() as release_answers,
    ):
        with up(workers=1) as lab:
            ours = Recording(lab, Path(answers), CHECKOUT)
            released = Recording(lab, Path(release_answers), checkout_of(crowd.BASELINE, Path(release)))
        (small,) = plans([ours], HOSTS // 10, repeat)
        large, before = plans([ours, released], HOSTS, repeat)
    tenth = Figure(f"{HOSTS // 10} hosts", "s", [seconds for seconds, _memory in small])
    baseline = Figure(f"{HOSTS} hosts, with {crowd.BASELINE}", "s", [seconds for seconds, _memory in before])
    return [
        tenth,
        baseline,
        Figure(f"{HOSTS} hosts", "s", [seconds for seconds, _memory in large], tenth, 11),
        Figure(f"{HOSTS} hosts", "s", [seconds for seconds, _memory in large], baseline, 0.5),
        Figure(f"{HOSTS} hosts, peak memory with {crowd.BASELINE}", "MB", [memory for _seconds, memory in before]),
        Figure(f"{HOSTS} hosts, peak memory", "MB", [memory for _seconds, memory in large], target=500),
    ]
