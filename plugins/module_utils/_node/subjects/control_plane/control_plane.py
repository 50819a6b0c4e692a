"""A control plane: what it consists of, and that it is healthy before it is stopped and after it is back."""

from __future__ import annotations

import glob
import os
import time
from dataclasses import dataclass, field

from ... import paths
from ...protocol import UNCHANGED, NodeError, NodeTask, Recovery, Result, empty
from ...system import etcd, files, kubeconfig, pki
from ...system.commands import answers, wait
from ...system.processes import host_processes
from ...undo_log import UndoLog

COMPONENTS = ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "etcd")
STACKED_ETCD = "https://127.0.0.1:2379"
READ_AT_START = {
    "apiserver-kubelet-client": "kube-apiserver",
    "front-proxy-client": "kube-apiserver",
    "controller-manager.conf": "kube-controller-manager",
    "scheduler.conf": "kube-scheduler",
}
"""The certificates that need their component restarted. The others are read again as they are used."""
_LEAVES = ("apiserver", "apiserver-kubelet-client", "apiserver-etcd-client", "front-proxy-client")
_ETCD_LEAVES = ("server", "peer", "healthcheck-client")
_KUBECONFIGS = ("admin.conf", "super-admin.conf", "controller-manager.conf", "scheduler.conf")
_AUTHORITIES = {"ca": "ca", "front-proxy-ca": "front-proxy-ca", "etcd-ca": "etcd/ca"}


@dataclass(frozen=True)
class ControlPlane:
    manifests: dict[str, str]
    certificates: dict[str, str]  # By kubeadm's names for them.
    authorities: dict[str, str]
    signs: list[str]  # The authorities whose keys are here.
    newer: dict[str, list[str]] = field(default_factory=dict)
    """Per component, the certificates that it reads only at its start, and that changed since."""
    patches: str | None = None
    patch_files: dict[str, str] = field(default_factory=dict)  # The text of each in that directory, by its name.
    not_embedded: list[str] = field(default_factory=list)  # The kubeconfigs whose certificate is in a file of its own.
    root_has_admin_conf: bool = False


def certificate_paths(directory: str) -> dict[str, str]:
    """Returns the certificates' files by kubeadm's names for them. `directory` is kubeadm's certificatesDir."""
    return {
        **{name: f"{directory}/{name}.crt" for name in _LEAVES},
        **{f"etcd-{name}": f"{directory}/etcd/{name}.crt" for name in _ETCD_LEAVES},
        **{name: f"{paths.KUBERNETES}/{name}" for name in _KUBECONFIGS},
    }


def observe(patches_dir: str) -> ControlPlane | None:
    manifests = {name: text for name in COMPONENTS if (text := files.read(f"{paths.MANIFESTS}/{name}.yaml"))}
    if not manifests.keys() - {"etcd"}:
        return None
    root = pki.directory()
    places = certificate_paths(root)
    certificates = {}
    not_embedded = []
    for name, path in places.items():
        text = files.read(path) or ""
        if name in _KUBECONFIGS:
            pem = pki.in_kubeconfig(text, "client-certificate")
            if kubeconfig.named_file(text, "client-certificate"):
                not_embedded.append(name)
        else:
            pem = pki.certificates_in(text)
        if pem:
            certificates[name] = pem

    newer = _changed_since_start({name: places[name] for name in certificates})
    authorities = {name: pki.certificates_in(files.read(f"{root}/{stem}.crt")) for name, stem in _AUTHORITIES.items()}
    patches = files.read_all(sorted(glob.glob(f"{glob.escape(patches_dir)}/*"))) if patches_dir else {}
    return ControlPlane(
        manifests=manifests,
        certificates=certificates,
        authorities={name: pem for name, pem in authorities.items() if pem},
        signs=[name for name, stem in _AUTHORITIES.items() if os.path.exists(f"{root}/{stem}.key")],
        newer=newer,
        patches=patches_dir if patches else None,
        patch_files={os.path.basename(path): text for path, text in patches.items()},
        not_embedded=not_embedded,
        root_has_admin_conf=kubeconfig.root_has_copy(),
    )


def _changed_since_start(places: dict[str, str]) -> dict[str, list[str]]:
    """Returns by component the certificates that it reads only at its start, and that have changed since."""
    running = host_processes(*set(READ_AT_START.values()))
    newer: dict[str, list[str]] = {}
    log = UndoLog(paths.PREVIOUS_COMPONENTS)
    for name, component in READ_AT_START.items():
        if name in places and component in running:
            for path in _files_of(name, places[name]):
                if log.has_changed_under(running[component], path):
                    newer.setdefault(component, []).append(path)
    return newer


def _files_of(name: str, path: str) -> list[str]:
    """Returns a certificate's file; or a kubeconfig, and the certificate that it names."""
    named = kubeconfig.named_file(files.read(path) or "", "client-certificate") if name in _KUBECONFIGS else None
    return [path, named] if named else [path]


class CheckQuorum(NodeTask):
    """What must hold at the moment that this host's API server or etcd member is stopped."""

    addresses: list[str]  # This host's, to tell which member is its own.
    timeout: float
    needs_etcd: bool = True
    stops_etcd: bool = False
    other_servers: list[str] = empty(list)  # API servers, of which one must answer.

    def run(self) -> Result:
        """As a step, this check comes early, so that no drain is in vain. `prepare_to_stop` has the last word."""
        wait(lambda: _obstacle(self), self.timeout, interval=0.5)
        return UNCHANGED


def prepare_to_stop(task: CheckQuorum | None) -> None:
    """Checks the quorum, and moves etcd's leadership away if this host's member is to stop.

    Call it right before an API server or an etcd member is stopped, with nothing slow in between.
    """
    if task is None:
        return
    try:
        task.run()
        if task.stops_etcd and not _member_is_down():
            etcd.transfer_leadership(task.addresses, task.timeout)
    except NodeError as error:
        what = "etcd member" if task.stops_etcd else "API server"
        raise NodeError(f"This host's {what} was not stopped. {error}") from None


def _obstacle(task: CheckQuorum) -> str | None:
    if _member_is_down():
        return None
    if task.needs_etcd:
        stopping = task.addresses if task.stops_etcd else ()
        if problem := etcd.problem(stopping):
            return problem
    if task.other_servers and not any(answers(f"https://{server}/readyz") for server in task.other_servers):
        return f"no other API server answers ({', '.join(task.other_servers)}). Fix one, then run again"
    return None


def _member_is_down() -> bool:
    """Whether this host's stacked etcd member is down. Then it serves nobody, and stopping it takes nothing away."""
    return os.path.exists(f"{paths.MANIFESTS}/etcd.yaml") and not host_processes("etcd") and not etcd.answers()


class WaitForControlPlane(NodeTask):
    """Waits until a control plane's components answer, and etcd is whole."""

    components: dict[str, str]  # By component, its health endpoint.
    seconds: float  # For how long the same processes must have answered.
    addresses: list[str]
    timeout: float

    def run(self) -> Result:
        """A kubelet of another minor release replaces every static pod, some seconds after it has started."""
        pids: dict[str, int] = {}
        since = time.monotonic()

        def obstacle() -> str | None:
            nonlocal pids, since
            current = {name: process.pid for name, process in host_processes("etcd", *self.components).items()}
            down = [name for name, url in self.components.items() if name not in current or not answers(url)]
            if down or current != pids:
                pids = current
                since = time.monotonic()
            if down:
                return f"{', '.join(down)} does not answer"
            if time.monotonic() - since >= self.seconds:
                return None
            return "the control plane's components keep restarting"

        try:
            wait(obstacle, self.timeout, interval=0.5)
        except NodeError as error:
            problem = None if _member_is_down() else etcd.problem(self.addresses)
            if problem:
                raise NodeError(f"{error} The kubelet is not the cause, and stays as it is: {problem}.") from None
            raise NodeError(str(error), Recovery.ROLL_BACK) from None
        etcd.await_health(self.timeout)
        return UNCHANGED
