import base64
import contextlib
import os
import select
import socket
import socketserver
import sys
import tempfile
import threading
from pathlib import Path

import pytest
import yaml

from ansible_collections.slotwise.kube.plugins.plugin_utils._common.errors import SlotwiseError
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube import kubeconfig
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.client import (
    Access,
    ApiError,
    Client,
    Conflict,
    Forbidden,
    NotFound,
    Unavailable,
)
from tests.api import kubeconfigs
from tests.api.kubeconfigs import whoami
from tools.lab import pki

config, admin, token = kubeconfigs.config, kubeconfigs.admin, kubeconfigs.token


@pytest.fixture
def dead_url():
    """A port of our own on which nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"https://127.0.0.1:{reserved.getsockname()[1]}"


@pytest.fixture
def proxy(api):
    """An HTTP proxy that leads to the test's API server whatever it is asked for, and notes what that was."""

    class Tunnel(socketserver.BaseRequestHandler):
        def handle(self):
            server.requests.append(self.request.recv(65536).decode())
            with socket.create_connection(("127.0.0.1", int(api.url.rpartition(":")[2]))) as upstream:
                self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                peers = {self.request: upstream, upstream: self.request}
                with contextlib.suppress(OSError):
                    while (ready := select.select(peers, [], [], 10)[0]) and (data := ready[0].recv(65536)):
                        peers[ready[0]].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server:
        server.daemon_threads, server.requests = True, []
        server.address = f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def test_failures_are_told_apart_by_type(api, world, client):
    assert client.find(f"{world.pods}/absent") is None
    with pytest.raises(NotFound):
        client.get(f"{world.pods}/absent")
    with pytest.raises(Conflict) as conflict:
        client.post("/api/v1/namespaces", {"metadata": {"name": world.namespace}})
    assert conflict.value.reason == "AlreadyExists"
    with pytest.raises(Forbidden, match=r'User "nobody" cannot list resource "pods".*docs/rbac.md'):
        Client(Access(api.kubeconfig_for("nobody"))).get(world.pods)


def test_list_follows_pages(api, world, client):
    for number in range(5):
        world.pod(f"web-{number}", "none")
    assert [pod["metadata"]["name"] for pod in client.list(world.pods, limit=2)] == [f"web-{n}" for n in range(5)]


def test_one_call_is_one_attempt_and_the_next_goes_to_the_next_server(api, config, dead_url):
    client = Client(Access(config({"server": dead_url}), servers=(api.url,)))
    with pytest.raises(Unavailable, match=f"{dead_url}.*Connection refused"):
        whoami(client)
    assert whoami(client) == "admin"


def test_patient_view_rides_over_a_dead_server_but_not_for_ever(api, config, dead_url):
    assert whoami(Client(Access(config({"server": dead_url}), servers=(api.url,))).patient(30)) == "admin"
    with pytest.raises(Unavailable):
        whoami(Client(Access(config({"server": dead_url}))).patient(0.2))


def test_silent_server_times_out(config):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        path = config({"server": f"https://127.0.0.1:{silent.getsockname()[1]}"})
        with pytest.raises(Unavailable, match="timed out"):
            whoami(Client(Access(path), timeout=0.1))


def test_user_bound_by_rbac_is_never_refused_across_a_restart(api, world):
    api.kubectl("create", "role", "read", "-n", world.namespace, "--verb=list", "--resource=pods")
    api.kubectl("create", "rolebinding", "read", "-n", world.namespace, "--role=read", "--user=reader")
    client = Client(Access(api.kubeconfig_for("reader")))
    client.get(world.pods)
    api.stop()
    outcome = []

    def ask():
        while not outcome:
            with contextlib.suppress(Unavailable):
                try:
                    outcome.append(client.get(world.pods)["kind"])
                except Forbidden as error:
                    outcome.append(error)
            threading.Event().wait(0.01)

    asker = threading.Thread(target=ask, daemon=True)
    asker.start()
    api.start()
    asker.join(30)
    outcome.append("gave up")
    assert outcome[0] == "PodList"


def test_contexts_are_chosen_by_name_from_a_path_with_a_tilde(api, tmp_path, monkeypatch):
    document, other = (yaml.safe_load(Path(path).read_text()) for path in (api.kubeconfig, api.kubeconfig_for("bo")))
    document["users"].append({"name": "bo", "user": other["users"][0]["user"]})
    document["contexts"].append({"name": "other", "context": {"cluster": "lab", "user": "bo"}})
    (tmp_path / "config").write_text("\ufeff" + yaml.safe_dump(document), newline="\r\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert whoami(Client(Access("~/config"))) == "admin"
    assert whoami(Client(Access("~/absent:~/config", "other"))) == "bo"
    with pytest.raises(SlotwiseError, match=r"no context 'prod'.*its contexts are: lab, other"):
        Client(Access("~/config", "prod"))


def test_files_are_found_beside_the_kubeconfig(api, config, admin, tmp_path):
    for name, content in (admin | {"ca": api.ca_file.read_text()}).items():
        (tmp_path / name).write_text(content)
    path = config({"certificate-authority-data": None, "certificate-authority": "ca"}, {name: name for name in admin})
    client = Client(Access(path))
    assert (whoami(client), client.ca_pem) == ("admin", api.ca_file.read_text())


def test_tokens_work_inline_and_from_a_file(config, token, tmp_path):
    (tmp_path / "token").write_text(token + "\n")
    for user in ({"token": token}, {"tokenFile": "token"}):
        assert whoami(Client(Access(config(user=user)))).endswith(":robot")
    with pytest.raises(ApiError, match="wrong or have expired") as refused:
        whoami(Client(Access(config(user={"token": "stale-secret"}))))
    assert "stale-secret" not in str(refused.value)


def test_proxy_url_is_used_with_its_password(api, config, proxy):
    assert whoami(Client(Access(config({"proxy-url": f"http://me:p%40ss@{proxy.address}"})))) == "admin"
    assert proxy.requests[0].startswith(f"CONNECT {api.url.removeprefix('https://')} ")
    assert base64.b64encode(b"me:p@ss").decode() in proxy.requests[0]


def test_certificate_is_verified_under_tls_server_name(config, proxy):
    through = {"server": "https://api.invalid:6443", "proxy-url": f"http://{proxy.address}"}
    assert whoami(Client(Access(config(through | {"tls-server-name": "kubernetes"})))) == "admin"
    for wrong in (through, {"tls-server-name": "other.invalid"}):
        with pytest.raises(ApiError, match="certificate does not fit"):
            whoami(Client(Access(config(wrong))))


def test_server_of_another_cluster_is_refused_at_once(config):
    foreign = base64.b64encode(pki.issue("other").certificate_pem.encode()).decode()
    with pytest.raises(ApiError, match="certificate does not fit") as refused:
        whoami(Client(Access(config({"certificate-authority-data": foreign}))))
    assert not isinstance(refused.value, Unavailable)
    assert whoami(Client(Access(config({"certificate-authority-data": None, "insecure-skip-tls-verify": True}))))


@pytest.mark.parametrize(
    ("server", "exempt", "proxied"),
    [
        ("https://10.1.2.3:6443", "", True),
        ("https://10.1.2.3:6443", "other, 10.0.0.0/8", False),
        ("https://api.corp.example", ".corp.example", False),
        ("https://api.notcorp.example", "corp.example", True),
        ("https://127.0.0.1:6443", "", False),
    ],
)
def test_proxy_variables_follow_the_rules_of_kubectl(api, monkeypatch, server, exempt, proxied):
    monkeypatch.setenv("https_proxy", "proxy.invalid:3128")
    monkeypatch.setenv("no_proxy", exempt)
    assert kubeconfig.Context(api.kubeconfig).proxy(server) == ("http://proxy.invalid:3128" if proxied else None)


@pytest.mark.parametrize("content", ["users: [secret", "secret", "clusters: [secret]", "{}"])
def test_broken_kubeconfig_is_named_but_never_quoted(tmp_path, content):
    (tmp_path / "config").write_text(content)
    with pytest.raises(SlotwiseError, match=str(tmp_path)) as error:
        Client(Access(str(tmp_path / "config")))
    assert "secret" not in str(error.value)


def test_kubeconfig_given_in_place_of_its_path_is_not_quoted(api):
    with pytest.raises(SlotwiseError, match=r"^rolling_slots_kubeconfig must be the path .* controller.$"):
        Client(Access(Path(api.kubeconfig).read_text()))


def test_missing_library_is_a_clear_error(api, monkeypatch):
    monkeypatch.setitem(sys.modules, "urllib3", None)
    with pytest.raises(SlotwiseError, match="pip install urllib3"):
        Client(Access(api.kubeconfig))


def test_keys_stay_in_no_file(api, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    client = Client(Access(api.kubeconfig))
    assert whoami(client) == "admin"
    assert list(tmp_path.iterdir()) == []


def test_forks_do_not_share_a_connection(client):
    whoami(client)
    children = []
    for _ in range(4):
        if not (pid := os.fork()):
            answers = []
            try:
                answers = [whoami(client) for _ in range(10)]
            finally:
                os._exit(answers != ["admin"] * 10)
        children.append(pid)
    assert [os.waitpid(pid, 0)[1] for pid in children] == [0] * 4
    assert whoami(client) == "admin"
