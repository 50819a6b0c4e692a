"""Exec plugins and OIDC; and our kubeconfig reader beside kubectl and the package kubernetes, on the same files."""

import base64
import json
import os
import ssl
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs

import kubernetes
import pytest
import yaml
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding

from ansible_collections.slotwise.kube.plugins.plugin_utils._common.errors import SlotwiseError
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube import logins
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.client import Access, Client
from tests.api import kubeconfigs, slots
from tests.api.kubeconfigs import plugin, whoami
from tools.lab import audit, pki, releases, wait_for
from tools.lab.apiserver import Api
from tools.lab.shell import run, write

config, admin, token = kubeconfigs.config, kubeconfigs.admin, kubeconfigs.token
project, roll = slots.project, slots.roll


def test_plugin_runs_again_only_when_its_token_expires(config, token, tmp_path):
    calls = tmp_path / "calls"
    code = f"""
open({str(calls)!r}, "a").write(json.loads(os.environ["KUBERNETES_EXEC_INFO"])["kind"] + " ")
year = 2000 if len(open({str(calls)!r}).read().split()) == 1 else 2999
print(json.dumps({{"status": {{"token": {token!r}, "expirationTimestamp": f"{{year}}-01-01T00:00:00Z"}}}}))"""
    client = Client(Access(config(user=plugin(tmp_path, code))))
    assert [whoami(client).rpartition(":")[2] for _ in range(4)] == ["robot"] * 4
    assert calls.read_text().split() == ["ExecCredential"] * 2


def test_plugin_may_give_a_certificate(config, admin, tmp_path):
    status = {"clientCertificateData": admin["client-certificate"], "clientKeyData": admin["client-key"]}
    user = plugin(tmp_path, f"print({json.dumps({'status': status})!r})")
    assert whoami(Client(Access(config(user=user)))) == "admin"


@pytest.mark.parametrize(
    ("code", "message"),
    [("sys.exit('log in first')", "exited with 1: log in first"), ("print('secret')", "printed no ExecCredential")],
)
def test_failed_plugin_is_an_error_and_nothing_is_sent(api, config, tmp_path, code, message):
    start = audit.now()
    with pytest.raises(SlotwiseError, match=message):
        whoami(Client(Access(config(user=plugin(tmp_path, code)))))
    assert not [event for event in api.audit(start) if audit.resource(event) == "selfsubjectreviews"]


def test_hung_plugin_is_given_up_on(config, tmp_path, monkeypatch):
    monkeypatch.setattr(logins, "TIMEOUT", 0.1)
    with pytest.raises(SlotwiseError, match="Log in with kubectl first"):
        whoami(Client(Access(config(user=plugin(tmp_path, "time.sleep(60)")))))


@pytest.mark.parametrize("stock", [False, True])
def test_a_run_logs_in_once_shows_what_the_plugin_says_and_leaves_no_token(
    config, token, tmp_path, world, project, roll, stock
):
    calls = tmp_path / "calls"
    code = f"""
open({str(calls)!r}, "a").write("call ")
print("Open https://login.test/code", file=sys.stderr)
print(json.dumps({{"status": {{"token": {token!r}}}}}))"""
    subjects = [{"kind": "ServiceAccount", "name": "robot", "namespace": world.namespace}]
    binding = {
        "metadata": {"name": world.namespace},
        "subjects": subjects,
        "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
    }
    world.client.post("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", binding)
    project.inventory(dict.fromkeys(slots.nodes(world, 2)))
    path = config(user=plugin(tmp_path, code))
    first = {"hosts": "all", "gather_facts": False, "tasks": [{"slotwise.kube.status": {"kubeconfig": path}}]}
    drains = roll([{"slotwise.kube.drain": {}}, {"slotwise.kube.uncordon": {}}], stock=stock, kubeconfig=path)
    done = project.run([drains] if stock else [first, drains])
    assert (calls.read_text(), done.output.count("Open https://login.test/code")) == ("call ", 1)
    assert token not in done.output and not list(project.directory.rglob("login-*"))


def test_a_rejected_login_is_replaced_and_the_request_repeated(config, token, tmp_path):
    flag = tmp_path / "second"
    code = f"""
print(json.dumps({{"status": {{"token": {token!r} if os.path.exists({str(flag)!r}) else "revoked"}}}}))
open({str(flag)!r}, "w")"""
    assert whoami(Client(Access(config(user=plugin(tmp_path, code)), run_dir=str(tmp_path)))).endswith(":robot")


class Provider(ThreadingHTTPServer):
    """An OIDC provider that accepts each refresh token once."""

    wants_in_form = None

    def __init__(self, directory):
        super().__init__(("127.0.0.1", 0), ProviderHandler)
        self.ca, self.url, self.refreshes = pki.issue("idp"), f"https://127.0.0.1:{self.server_address[1]}", 0
        self.identity = pki.issue("idp", self.ca, hosts=["127.0.0.1"])
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(write(directory / "idp.pem", self.identity.certificate_pem + self.identity.key_pem))
        self.socket = tls.wrap_socket(self.socket, server_side=True)

    def id_token(self, seconds):
        claims = {"iss": self.url, "aud": "cli", "sub": "kim", "exp": int(time.time() + seconds)}
        signed = ".".join(encoded(json.dumps(part).encode()) for part in ({"alg": "RS256"}, claims))
        return f"{signed}.{encoded(self.identity.key.sign(signed.encode(), padding.PKCS1v15(), hashes.SHA256()))}"

    def user(self, seconds, **changes):
        ca = base64.b64encode(self.ca.certificate_pem.encode()).decode()
        given = {"idp-issuer-url": self.url, "client-id": "cli", "idp-certificate-authority-data": ca}
        given |= {"id-token": self.id_token(seconds), "refresh-token": f"refresh-{self.refreshes}", **changes}
        return {"auth-provider": {"name": "oidc", "config": {key: value for key, value in given.items() if value}}}


class ProviderHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, numbers = self.server.url, self.server.identity.key.public_key().public_numbers()
        key = {"kty": "RSA", "n": encoded(numbers.n.to_bytes(256, "big")), "e": "AQAB"}
        self.answer(200, {"issuer": url, "jwks_uri": f"{url}/keys", "token_endpoint": f"{url}/token", "keys": [key]})

    def do_POST(self):
        form, provider = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode()), self.server
        if provider.wants_in_form and not provider.wants_in_form.items() <= form.items():
            return self.answer(401, {"error": "invalid_client"})
        if form["refresh_token"] != [f"refresh-{provider.refreshes}"]:
            return self.answer(400, {"error": "invalid_grant"})
        provider.refreshes += 1
        tokens = {"id_token": provider.id_token(3600), "refresh_token": f"refresh-{provider.refreshes}"}
        return self.answer(200, {"access_token": "unused", "token_type": "bearer", **tokens})

    def answer(self, status, document):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    def log_message(self, *_):
        pass


def encoded(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


@pytest.fixture(scope="module")
def provider(tmp_path_factory):
    with Provider(tmp_path_factory.mktemp("idp")) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def other_api(tmp_path_factory, provider):
    """It trusts the provider, and its own CA is an intermediate."""
    directory = tmp_path_factory.mktemp("other")
    trust = {"issuer-url": provider.url, "client-id": "cli", "username-prefix": "oidc:"}
    trust["ca-file"] = write(directory / "idp.crt", provider.ca.certificate_pem)
    ca = pki.issue("intermediate", pki.issue("root"), intermediate=True)
    with Api(directory, ca=ca, flags=[f"--oidc-{name}={value}" for name, value in trust.items()]) as running:
        ask = (f"--token={provider.id_token(3600)}", f"--server={running.url}", "--insecure-skip-tls-verify")
        kubectl = (releases.binaries(releases.NEW) / "kubectl", "--kubeconfig=/dev/null", *ask, "auth", "whoami")
        wait_for("the provider's keys", lambda: run(*kubectl, check=False))
        yield running


@pytest.fixture
def other(other_api, tmp_path):
    def written(user=None, **cluster):
        document = yaml.safe_load(Path(other_api.kubeconfig).read_text())
        document["users"][0]["user"] = user or document["users"][0]["user"]
        document["clusters"][0]["cluster"] = (
            {"server": other_api.url, **cluster} if cluster else document["clusters"][0]["cluster"]
        )
        return str(write(tmp_path / "config", "# ours\n" + yaml.safe_dump(document), 0o640))

    return written


def by_kubectl(path):
    command = (releases.binaries(releases.NEW) / "kubectl", "auth", "whoami", "-ojsonpath={.status.userInfo.username}")
    return run(*command, env={"KUBECONFIG": path, "HOME": os.path.dirname(path.partition(":")[0])})


def by_the_package(path):
    client = kubernetes.client.AuthenticationV1Api(kubernetes.config.new_client_from_config(path))
    return client.create_self_subject_review(kubernetes.client.V1SelfSubjectReview()).status.user_info.username


def test_an_expired_oidc_token_is_refreshed_once_a_run_and_saved_for_kubectl(provider, other, tmp_path, monkeypatch):
    private, elsewhere = tmp_path / "run", tmp_path / "tmp"
    private.mkdir(), elsewhere.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(elsewhere))
    path, before = other(provider.user(-10)), provider.refreshes
    assert [whoami(Client(Access(path, run_dir=str(private)))) for _task in range(3)] == ["oidc:kim"] * 3
    assert (by_kubectl(path), provider.refreshes) == ("oidc:kim", before + 1)
    saved = Path(path).read_text()
    assert saved.startswith("# ours\n") and f"refresh-{before + 1}" in saved and os.stat(path).st_mode & 0o777 == 0o640
    assert list(elsewhere.iterdir()) == []


def test_a_token_that_expires_during_a_run_is_refreshed(provider, other, time_machine):
    client, before = Client(Access(other(provider.user(600)))), provider.refreshes
    assert (whoami(client), provider.refreshes) == ("oidc:kim", before)
    time_machine.move_to(time.time() + 590)
    assert (whoami(Client(client.access)), provider.refreshes) == ("oidc:kim", before + 1)


def test_a_provider_may_want_the_clients_secret_in_the_form(provider, other, monkeypatch):
    monkeypatch.setattr(provider, "wants_in_form", {"client_id": ["cli"], "client_secret": ["a b&c"]})
    assert whoami(Client(Access(other(provider.user(-10, **{"client-secret": "a b&c"}))))) == "oidc:kim"


def test_a_refresh_token_is_never_sent_without_tls(provider, other):
    user = provider.user(-10, **{"idp-issuer-url": provider.url.replace("https", "http")})
    with pytest.raises(SlotwiseError, match="must have https URLs"):
        whoami(Client(Access(other(user))))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [({"refresh-token": "stolen-secret"}, "invalid_grant"), ({"idp-certificate-authority-data": None}, "SSL")],
)
def test_a_refresh_that_fails_or_goes_to_an_unknown_server_is_an_error(provider, other, changes, cause):
    before = provider.refreshes
    with pytest.raises(SlotwiseError, match=f"did not refresh the OIDC token .*{cause}") as error:
        whoami(Client(Access(other(provider.user(-10, **changes)))))
    assert "secret" not in str(error.value) and provider.refreshes == before


def test_the_package_is_not_imported_even_for_a_refresh(provider, other):
    def imports(seconds):
        script = (
            f"import sys; from {Client.__module__} import Access, Client; "
            f"Client(Access({other(provider.user(seconds))!r})).get('/version'); print('kubernetes' in sys.modules)"
        )
        return subprocess.check_output([sys.executable, "-c", script], env={"PYTHONPATH": os.pathsep.join(sys.path)})

    assert (imports(3600), imports(-10)) == (b"False\n", b"False\n")


def test_an_intermediate_ca_alone_and_a_bundle_with_comments_are_accepted_as_by_kubectl(other_api, other, tmp_path):
    bundle = (
        f"# F\u0151tan\u00fas\u00edtv\u00e1ny\n{pki.issue('other').certificate_pem}\n{other_api.ca_file.read_text()}"
    )
    for content in (other_api.ca_file.read_text(), bundle):
        path = other(**{"certificate-authority": str(write(tmp_path / "ca", content))})
        assert whoami(Client(Access(path))) == by_kubectl(path) == "admin"


def test_three_readers_are_the_same_user_with_the_same_files(api, config, admin, token, tmp_path):
    for name, content in (admin | {"ca": api.ca_file.read_text(), "token": token}).items():
        write(tmp_path / name, content)
    prints = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": token}}
    login = plugin(tmp_path, f"print({json.dumps(prints)!r})")["exec"] | {"interactiveMode": "Never"}
    cases = [
        ({}, None, "admin"),
        ({"certificate-authority-data": None, "certificate-authority": "ca"}, {name: name for name in admin}, "admin"),
        ({"tls-server-name": "kubernetes"}, {"token": token}, "robot"),
        ({}, {"tokenFile": "token"}, "robot"),
        ({}, {"exec": login}, "robot"),
        ({}, {"exec": login | {"command": "false"}, "token": token}, "robot"),
    ]
    for cluster, user, name in cases:
        path = config(cluster, user)
        names = {whoami(Client(Access(path))), by_kubectl(path), by_the_package(path)}
        assert [each.rpartition(":")[2] for each in names] == [name]


def test_of_several_files_the_first_wins_as_in_kubectl(api, tmp_path):
    """The package takes the last one's current-context, and cannot impersonate."""
    first, second = (yaml.safe_load(Path(path).read_text()) for path in (api.kubeconfig, api.kubeconfig_for("bo")))
    first["users"][0]["user"]["as"] = "someone"
    second["current-context"] = "absent"
    path = ":".join(str(write(tmp_path / str(at), json.dumps(each))) for at, each in enumerate((first, second)))
    assert whoami(Client(Access(path))) == by_kubectl(path) == "someone"
