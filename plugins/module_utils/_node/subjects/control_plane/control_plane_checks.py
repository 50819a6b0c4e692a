"""The smoke checks of a control plane's components. Each asks this host's own process, and not a load balancer."""

from __future__ import annotations

import contextlib
import glob
import json
import os
import re
import time

from ... import paths
from ...protocol import NodeError
from ...smoke import Smoke, SmokeCheck
from ...system import files, kubeconfig, logs
from ...system.commands import flag, status_of
from ...system.processes import host_processes

PORTS = {"kube-apiserver": 6443, "kube-controller-manager": 10257, "kube-scheduler": 10259}
LOGS_OF_NO_POD = "proxy/containerLogs/kube-system/slotwise-smoke-check/none"
"""A path under a Node's. It goes the way of `kubectl logs`, and a kubelet that gets it says that it has no such pod."""
_SYSTEM = "/api/v1/namespaces/kube-system"
_SECRETS = "/api/v1/secrets?limit=50"
_TOKENS_OF_PODS = f"{paths.KUBELET_ROOT}/pods/*/volumes/kubernetes.io~projected/kube-api-access-*/token"
_REFUSED = (401, 403)
_STABLE_GROUPS = (
    "apps/v1",
    "batch/v1",
    "policy/v1",
    "autoscaling/v2",
    "coordination.k8s.io/v1",
    "discovery.k8s.io/v1",
    "networking.k8s.io/v1",
    "storage.k8s.io/v1",
    "scheduling.k8s.io/v1",
    "node.k8s.io/v1",
    "events.k8s.io/v1",
    "rbac.authorization.k8s.io/v1",
    "authorization.k8s.io/v1",
    "authentication.k8s.io/v1",
    "certificates.k8s.io/v1",
    "admissionregistration.k8s.io/v1",
    "apiextensions.k8s.io/v1",
    "apiregistration.k8s.io/v1",
)
"""No release drops these API groups, as it may drop a beta."""
_ELECTION_REFUSED = re.compile(r"leaderelection\.go.*(?i:forbidden|unauthorized|not found).*")
_ELECTION_RETRY_SECONDS = 5


def own_server(component: str = "kube-apiserver") -> str:
    """Returns the URL at which the component's process on this host listens now."""
    process = host_processes(component).get(component)
    if process is None:
        raise NodeError(f"{component} is not running")
    bound = flag(process.argv, "bind-address") or "0.0.0.0"
    address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(bound, bound)
    port = flag(process.argv, "secure-port") or PORTS[component]
    return f"https://[{address}]:{port}" if ":" in address else f"https://{address}:{port}"


def as_admin(method: str, path: str, body: object = None) -> tuple[int, str]:
    return kubeconfig.ask(paths.ADMIN_KUBECONFIG, method, path, body, through=own_server())


def _problem(status: int, text: str) -> str | None:
    return None if status < 300 else _answer(status, text)


def _answer(status: int, text: str) -> str:
    try:
        message = json.loads(text)["message"]
    except (ValueError, LookupError, TypeError):
        message = text
    return f"the answer is {status} ({' '.join(message.split())[:300]})"


class ComponentCheck(SmokeCheck):
    """The component has said that it is ready by then, so a wrong answer will hardly mend."""

    patience = 5.0


class AdminIsLetIn(ComponentCheck):
    name = Smoke.ADMIN_LOGIN
    claim = "this API server let admin.conf in"

    def problem(self) -> str | None:
        return _problem(*as_admin("GET", _SYSTEM))


class AdminReachesTheApi(SmokeCheck):
    """Asks at the address in admin.conf, which a static pod such as kube-vip may hold."""

    name = Smoke.ADMIN_LOGIN
    claim = "admin.conf reached the API at its usual address"
    patience = 60.0  # For an election.

    def problem(self) -> str | None:
        return _problem(*kubeconfig.ask(paths.ADMIN_KUBECONFIG, "GET", _SYSTEM))


class KubeletIsLetIn(ComponentCheck):
    name = Smoke.KUBELET_LOGIN
    claim = "this host's kubelet could read its Node"

    node: str
    through: str = ""  # A local load balancer. By default it is this host's API server.

    def problem(self) -> str | None:
        server = self.through or own_server()
        return _problem(*kubeconfig.ask(paths.KUBELET_KUBECONFIG, "GET", f"/api/v1/nodes/{self.node}", through=server))


class TokensAreAccepted(ComponentCheck):
    """Stands for the checks of a token from before the change, and of a new one."""

    name = Smoke.SERVICE_ACCOUNT_TOKEN

    def expanded(self) -> list[SmokeCheck]:
        checks: list[SmokeCheck] = [NewTokenIsAccepted()]
        # A pod's token may be of an earlier issuer or key than the one that signs now.
        of_pods = files.read_all(sorted(glob.glob(_TOKENS_OF_PODS), key=_written_at))
        if of_pods:
            path, token = next(iter(of_pods.items()))
            checks.append(OldTokenIsAccepted("the oldest token of this host's pods", token, path))
        with contextlib.suppress(NodeError):
            checks.append(OldTokenIsAccepted("a token from just before it", _new_token()))
        return checks


class OldTokenIsAccepted(ComponentCheck):
    name = Smoke.SERVICE_ACCOUNT_TOKEN
    advice = "Every pod would be locked out. For a new issuer, audience or key, list both: the new first, then the old."

    which: str
    token: str
    path: str = ""  # The file of a pod's token. Such a token ends with its pod.

    @property
    def claim(self) -> str:
        return f"this API server accepted {self.which}"

    def problem(self) -> str | None:
        if self.path and not os.path.exists(self.path):
            return None
        return _token_problem(self.token)


class NewTokenIsAccepted(ComponentCheck):
    name = Smoke.SERVICE_ACCOUNT_TOKEN
    claim = "this API server accepted the service-account tokens that it signs"

    def problem(self) -> str | None:
        return _token_problem(_new_token())


class PodsAreKeptOut(ComponentCheck):
    name = Smoke.POD_ACCESS
    claim = "a service account with no permissions could not read Secrets"

    def problem(self) -> str | None:
        status = status_of(own_server() + _SECRETS, _new_token())
        return None if status in _REFUSED else f"it is not refused ({status})"


class StrangersAreKeptOut(ComponentCheck):
    name = Smoke.ANONYMOUS_ACCESS

    path: str = ""

    @property
    def claim(self) -> str:
        return f"an anonymous request for {self.path} was refused"

    def expanded(self) -> list[SmokeCheck]:
        if self.path:
            return [self]
        return [StrangersAreKeptOut(path) for path in (_SECRETS, "/api/v1/pods?limit=1", "/api", "/version")]

    def problem(self) -> str | None:
        status = status_of(own_server() + self.path)
        return None if status in _REFUSED else f"anyone is let in ({status})"


class SecretsRead(ComponentCheck):
    name = Smoke.SECRET_READ
    claim = "this API server could read Secrets"

    def problem(self) -> str | None:
        return _problem(*as_admin("GET", _SECRETS))


class GroupsAreServed(ComponentCheck):
    name = Smoke.API_GROUPS

    group: str = ""

    @property
    def claim(self) -> str:
        return f"this API server served {self.group}"

    def expanded(self) -> list[SmokeCheck]:
        if self.group:
            return [self]
        return [GroupsAreServed(group) for group in _STABLE_GROUPS]

    def problem(self) -> str | None:
        return _problem(*as_admin("GET", f"/apis/{self.group}"))


class WriteIsStored(ComponentCheck):
    """What it writes is an Event, which says what happened and expires by itself."""

    name = Smoke.API_WRITE
    claim = "this API server stored a write"

    node: str

    def problem(self) -> str | None:
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        event = {
            "metadata": {"generateName": "slotwise-smoke-check-"},
            "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": self.node},
            "source": {"component": "slotwise.kube"},
            "type": "Normal",
            "reason": "SmokeCheck",
            "message": "The API server on this node accepts writes",
            "firstTimestamp": now,
            "lastTimestamp": now,
        }
        return _problem(*as_admin("POST", "/api/v1/namespaces/default/events", event))


class PodIsAdmitted(ComponentCheck):
    """A dry run passes every admission plugin and webhook, and creates nothing."""

    name = Smoke.API_WRITE
    claim = "this API server admitted a pod to kube-system"

    def problem(self) -> str | None:
        container = {"name": "none", "image": "registry.k8s.io/pause:3.10"}
        pod = {"metadata": {"generateName": "slotwise-smoke-check-"}, "spec": {"containers": [container]}}
        return _problem(*as_admin("POST", f"{_SYSTEM}/pods?dryRun=All", pod))


class KubeletIsReached(ComponentCheck):
    name = Smoke.KUBELET_LOGS
    claim = "this API server reached a kubelet, as `kubectl logs` does"

    node: str

    def problem(self) -> str | None:
        status, text = as_admin("GET", f"/api/v1/nodes/{self.node}/{LOGS_OF_NO_POD}")
        return None if status == 404 and "does not exist" in text else _answer(status, text)


class ProbePasses(ComponentCheck):
    """The kubelet probes with no credentials, and takes a refusal for a failure."""

    name = Smoke.PROBES
    advice = "The kubelet would keep restarting it. Probes are anonymous, and AlwaysAllow turns such requests off too."

    component: str
    path: str

    @property
    def claim(self) -> str:
        return f"the probe {self.path} of {self.component} passed"

    def problem(self) -> str | None:
        try:
            status = status_of(own_server(self.component) + self.path)
        except NodeError:
            # A leader that lost its Lease while the API server restarted has exited, and is not to be blamed.
            return None
        return f"the probe gets {status}" if 400 <= status < 500 else None


class StandsForElection(SmokeCheck):
    """A component that can never lead looks like one that stands by. Only its log tells them apart."""

    name = Smoke.LEADER_ELECTION
    advice = "It would never do any work. Check its kubeconfig and its --leader-elect flags."

    component: str

    @property
    def claim(self) -> str:
        return f"{self.component} could take part in its election"

    def problem(self) -> str | None:
        for path in logs.of_component(self.component):
            is_recent = time.time() - _written_at(path) < _ELECTION_RETRY_SECONDS
            if not is_recent:
                continue
            last_lines = (files.read(path) or "").splitlines()[-3:]
            if refusal := _ELECTION_REFUSED.search("\n".join(last_lines)):
                return f"it keeps logging {refusal[0].partition('] ')[2][:300]}"
        return None


def _new_token() -> str:
    """Returns a new service-account token, which has no permissions and lasts the shortest time allowed."""
    request = {"spec": {"expirationSeconds": 600}}
    status, text = as_admin("POST", "/api/v1/namespaces/kube-public/serviceaccounts/default/token", request)
    if problem := _problem(status, text):
        raise NodeError(f"no token can be had: {problem}")
    return str(json.loads(text)["status"]["token"])


def _token_problem(token: str) -> str | None:
    status = status_of(f"{own_server()}/api", token)
    return None if status == 200 else f"the token gets {status}"


def _written_at(path: str) -> float:
    try:
        return os.stat(path).st_mtime
    except FileNotFoundError:
        return time.time()
