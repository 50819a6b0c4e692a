"""The wait for pods after a restart of the kubelet. Their servers are real, and the test plays the kubelet."""

import socket
import ssl
import subprocess
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node import codec, runner
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.kubelet import container_probes
from ansible_collections.slotwise.kube.plugins.plugin_utils._common import HostUnreachable
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube import records
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.client import Client
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining import workloads
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining.drain_options import DEFAULTS
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.health import WaitTimeout
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects import node_pods
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan import Api
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.verification import pod_readiness
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.verification.pod_readiness import WaitForPods

LONG_AGO = "2026-01-01T00:00:00Z"
BEFORE = "2026-01-01T00:59:00Z"
RESTART = 1767229200  # 01:00:00
AFTER = "2026-01-01T01:00:01Z"
LATER = "2026-01-01T01:00:05Z"
SECRET = "Bearer s3cr3t-of-a-probe"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        if self.path == "/silent":
            self.rfile.read()
            return
        self.send_response({"/ill": 503, "/moved": 302}.get(self.path, 200))
        self.send_header("Content-Length", "5" if self.path == "/cut" else "0")
        self.end_headers()

    def log_message(self, *_arguments):
        pass


class Node:
    """A Node whose kubelet has just been restarted."""

    def __init__(self, world, server):
        self.world = world
        self.server = server
        self.name = world.node()
        self.port = server.server_address[1]
        self.counters = []
        self.unit = "IPAddressDeny=\nRestrictNetworkInterfaces=\n"
        self.answers = []
        self.were_ready = []

    def get(self, path="/healthz", **more):
        return {"httpGet": {"path": path, "port": self.port, **more}}

    def pod(self, name, probe, container=(), **spec):
        ports = [{"name": "web", "containerPort": self.port}]
        main = {"name": "main", "image": "none", "ports": ports, "readinessProbe": probe, **dict(container)}
        self.world.pod(name, self.name, containers=[main], **spec)
        self.were_ready.append(f"{self.world.namespace}/{name}")
        self.report(name)

    def report(self, name, ready=False, changed=AFTER, started=LONG_AGO):
        types = ("Ready", "ContainersReady")
        conditions = [{"type": kind, "status": str(ready), "lastTransitionTime": changed} for kind in types]
        running = {"image": "none", "imageID": "", "restartCount": 0, "state": {"running": {"startedAt": started}}}
        status = {"podIP": "127.0.0.1", "conditions": conditions}
        status["containerStatuses"] = [{"name": "main", "ready": ready, **running}]
        self.world.client.patch(f"{self.world.pods}/{name}/status", {"status": status})

    def count(self, name, result, kind="Readiness"):
        labels = f'container="main",namespace="{self.world.namespace}",pod="{name}",probe_type="{kind}"'
        self.counters.append(f'prober_probe_total{{{labels},result="{result}"}} 1')

    def on_node(self, tasks):
        self.answers.append(codec.dumps(runner.run_tasks(codec.loads(codec.dumps(list(tasks))))))
        return codec.loads(self.answers[-1])

    def wait(self, **changes):
        task = WaitForPods(False, tuple(self.were_ready), kubelet_restarted=True, reprobed=True, probes_directly=True)
        task = replace(task.with_values({"since": RESTART}), **changes)
        task.run(Api(self.world.client, self.name, 0.3, self.on_node))

    def keeps_waiting(self, **changes):
        with pytest.raises(WaitTimeout) as failure:
            self.wait(**changes)
        return str(failure.value)


@pytest.fixture
def node(world, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        made = Node(world, server)
        # An API server passes no request on to a kubelet on loopback.
        monkeypatch.setattr(Client, "text", lambda _client, _path: "\n".join(made.counters))
        monkeypatch.setattr(container_probes, "run", lambda *words: subprocess.CompletedProcess(words, 0, made.unit))
        yield made
        server.shutdown()


def test_untouched_pods_are_proven_in_one_module_run_with_the_kubelets_own_requests(node):
    headers = [{"name": "Host", "value": "shop.example"}, {"name": "Authorization", "value": SECRET}]
    node.pod("http", node.get("ready?full=1", port="web", httpHeaders=headers), {"startupProbe": node.get("/started")})
    node.pod("tcp", {"tcpSocket": {"port": node.port}})
    node.wait()
    requests = dict(node.server.requests)
    assert (sorted(requests), len(node.answers)) == (["/ready?full=1", "/started"], 1)
    assert dict(requests["/ready?full=1"]) == {
        "Host": "shop.example",
        "Authorization": SECRET,
        "User-Agent": "kube-probe/1.34",
        "Accept": "*/*",
        "Connection": "close",
    }


def test_an_https_probe_takes_any_certificate(node, tmp_path):
    pem = tmp_path / "server.pem"
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", pem]
    subprocess.run(["openssl", "req", "-x509", "-subj", "/CN=other", *key, "-out", pem], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    node.server.socket = context.wrap_socket(node.server.socket, server_side=True)
    node.pod("tls", node.get(scheme="HTTPS"))
    node.wait()


@pytest.mark.parametrize("path", ["/ill", "/moved", "/silent", "/cut"])
def test_a_pod_that_fails_its_probe_is_asked_once_and_left_to_the_kubelet(node, path):
    node.pod("well", node.get())
    node.pod("ill", node.get(path))
    assert f"waiting for {node.world.namespace}/ill. " in node.keeps_waiting()
    assert len(node.answers) == 1


def test_a_closed_port_fails_and_so_does_one_probe_of_two(node):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        node.pod("tcp", {"tcpSocket": {"port": closed.getsockname()[1]}})
        node.pod("two", node.get(), {"startupProbe": node.get("/ill")})
        message = node.keeps_waiting()
    assert "/tcp" in message and "/two" in message


@pytest.mark.parametrize(
    "probe",
    [
        lambda node: {"exec": {"command": ["true"]}},
        lambda node: {"grpc": {"port": node.port}},
        lambda node: node.get() | {"successThreshold": 2},
        lambda node: node.get() | {"periodSeconds": 61},
        lambda node: node.get(host="localhost"),
        lambda node: node.get(port="unknown"),
        lambda node: node.get("/a b"),
        lambda node: node.get(httpHeaders=[{"name": "Accept", "value": ""}]),
    ],
)
def test_a_probe_that_cannot_be_sent_faithfully_is_waited_for(node, probe):
    node.pod("odd", probe(node), {"startupProbe": node.get()})
    node.keeps_waiting()
    assert node.answers == []


def in_a_service(node):
    target = {"kind": "Pod", "name": "web-1", "namespace": node.world.namespace}
    endpoint = {"addresses": ["10.244.1.2"], "conditions": {"ready": False}, "targetRef": target}
    body = {"metadata": {"name": "web"}, "addressType": "IPv4", "endpoints": [endpoint]}
    node.world.client.post(f"/apis/discovery.k8s.io/v1/namespaces/{node.world.namespace}/endpointslices", body)


def still_ready(node, name):
    node.report(name, ready=True, changed=LONG_AGO)


CASES = {
    "it is in a Service": in_a_service,
    "it is under a budget": lambda node: node.world.budget("web", healthy=5, desired=1, expected=5),
    "its container is new": lambda node: node.report("web-1", started=AFTER, changed=LATER),
    "it failed under the old kubelet": lambda node: node.report("web-1", changed=BEFORE),
    "it still shows as Ready, and is in a Service": lambda node: (still_ready(node, "web-1"), in_a_service(node)),
    "the new kubelet's probe has failed": lambda node: node.count("web-1", "failed"),
    "the new kubelet's startup probe has failed": lambda node: node.count("web-1", "failed", "Startup"),
    "systemd confines the kubelet": lambda node: setattr(node, "unit", "IPAddressDeny=0.0.0.0/0 ::/0\n"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_pod_that_would_pass_is_still_waited_for_if(node, case):
    node.pod("web-1", node.get())
    CASES[case](node)
    assert "web-1" in node.keeps_waiting()
    assert node.server.requests == []


def test_a_pod_that_still_shows_as_ready_is_probed_too_and_must_then_be_steady(node, monkeypatch):
    node.pod("well", node.get())
    still_ready(node, "well")
    assert "not steady" in node.keeps_waiting()
    monkeypatch.setattr(pod_readiness, "_STATUS_LAG", 0)
    node.wait()
    node.pod("ill", node.get("/ill"))
    still_ready(node, "ill")
    assert f"waiting for the first probe of {node.world.namespace}/ill. " in node.keeps_waiting()


def test_another_pods_service_and_budget_do_not_count(node):
    in_a_service(node)
    node.world.budget("web", healthy=1, desired=1, expected=1)
    node.pod("agent", node.get())
    node.wait()


def test_a_readiness_gate_or_a_sidecar_that_is_not_running_is_waited_for(node):
    node.pod("gated", node.get(), readinessGates=[{"conditionType": "example.com/registered"}])
    node.keeps_waiting()
    node.world.finish("gated")
    node.pod("meshed", node.get(), initContainers=[{"name": "proxy", "image": "none", "restartPolicy": "Always"}])
    node.keeps_waiting()


def test_nothing_is_sent_unless_the_plan_allows_it_and_the_restart_is_dated(node):
    node.pod("agent", node.get())
    node.keeps_waiting(probes_directly=False)
    node.keeps_waiting(since=None)
    assert node.answers == []


def test_a_proven_pod_that_is_then_restarted_is_waited_for(node, monkeypatch):
    node.pod("agent", node.get())
    node.pod("ill", node.get("/ill"))
    on_node = node.on_node

    def restarting(tasks):
        node.report("agent", started=LATER)
        return on_node(tasks)

    monkeypatch.setattr(node, "on_node", restarting)
    assert "/agent" in node.keeps_waiting()


def test_a_host_that_does_not_answer_leaves_its_pods_to_the_kubelet(node, monkeypatch):
    node.pod("agent", node.get())

    def unreachable(_tasks):
        raise HostUnreachable("no route")

    monkeypatch.setattr(node, "on_node", unreachable)
    assert "/agent" in node.keeps_waiting()


@pytest.mark.parametrize("value", [SECRET, f"{SECRET}\nno header can hold this"])
def test_a_header_reaches_no_output(node, capfd, value):
    node.pod("ill", node.get("/ill", httpHeaders=[{"name": "Authorization", "value": value}]))
    message = node.keeps_waiting()
    assert node.answers
    assert SECRET not in "".join([message, *node.answers, *capfd.readouterr()])


def as_planned(client, node):
    return {pod.pod: pod.ready for pod in node_pods.read(client, node, DEFAULTS).for_planner}


def as_drained(client, node):
    return {pod.key: pod.ready for pod in workloads.load_node(client, node).pods_on(node)}


@pytest.mark.parametrize("readiness", [as_planned, as_drained])
def test_the_next_run_does_not_take_a_pod_that_only_lacks_its_first_probe_for_broken(node, monkeypatch, readiness):
    node.pod("agent", node.get())
    node.pod("ill", node.get("/ill"))
    node.count("ill", "failed")

    def counters(_client, _path):
        node.report("agent", ready=True)
        return "\n".join(node.counters)

    monkeypatch.setattr(Client, "text", counters)
    found = readiness(node.world.client, node.name)
    assert {key.partition("/")[2]: ready for key, ready in found.items()} == {"agent": True, "ill": False}


@pytest.mark.parametrize("readiness", [as_planned, as_drained])
def test_the_next_run_does_not_take_a_broken_pod_that_a_new_kubelet_shows_as_ready_for_sound(
    node, monkeypatch, readiness
):
    for name in ("agent", "ill"):
        node.pod(name, node.get())
        node.report(name, ready=True, changed=records.timestamp())
    node.count("agent", "successful")
    node.count("ill", "failed")

    def counters(_client, _path):
        node.report("ill", ready=False)
        return "\n".join(node.counters)

    monkeypatch.setattr(Client, "text", counters)
    found = readiness(node.world.client, node.name)
    assert {key.partition("/")[2]: ready for key, ready in found.items()} == {"agent": True, "ill": False}
