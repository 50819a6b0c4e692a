import base64
import hashlib
import http.server
import ssl
import threading

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node.protocol import NodeError
from ansible_collections.slotwise.kube.plugins.module_utils._node.system import download, web
from ansible_collections.slotwise.kube.plugins.module_utils._node.system.commands import run
from ansible_collections.slotwise.kube.plugins.module_utils._node.system.download import FetchFiles, RemoteFile
from ansible_collections.slotwise.kube.plugins.module_utils._node.system.packages import apt
from tools.lab import pki
from tools.lab.shell import write

PASSWORD = "sw@rd/fish"
CONTENT = b"a program"
DIGEST = hashlib.sha256(CONTENT).hexdigest()
FILES = {
    "/runc.amd64": CONTENT,
    "/alone": DIGEST.encode(),
    "/list": f"-----BEGIN\n{'0' * 64}  runc.amd64.asc\n{DIGEST} *runc.amd64\n".encode(),
    "/others": f"{'0' * 64}  a\n{'1' * 64}  b\n".encode(),
}


class Mirror(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        content = FILES.get(self.path.partition("?")[0])
        login = base64.b64encode(f"me:{PASSWORD}".encode()).decode()
        if self.headers["Authorization"] != f"Basic {login}":
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="mirror"')
            self.end_headers()
        elif content is None:
            self.send_error(404)
        else:
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download.time, "sleep", lambda _seconds: None)
    with http.server.HTTPServer(("127.0.0.1", 0), Mirror) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://me:{PASSWORD}@127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("checksum", [DIGEST.upper(), "{}/alone", "{}/list"])
def test_a_file_is_fetched_once_with_a_password_of_any_characters(site, tmp_path, checksum):
    file = RemoteFile(f"{site}/runc.amd64?key=a/b", f"sha256:{checksum.format(site)}", str(tmp_path / "runc"))
    assert [FetchFiles([file], 0o755).run().changed for _run in range(2)] == [True, False]
    assert ((tmp_path / "runc").read_bytes(), (tmp_path / "runc").stat().st_mode & 0o777) == (CONTENT, 0o755)


@pytest.mark.parametrize(
    ("name", "checksum", "cause"),
    [
        ("runc.amd64", "0" * 64, "does not match its checksum"),
        ("runc.amd64", "{}/others", "has no checksum for it"),
        ("gone", DIGEST, "404"),
    ],
)
def test_a_bad_download_leaves_nothing_and_shows_no_secret(site, tmp_path, name, checksum, cause):
    (directory := tmp_path / "bin").mkdir()
    file = RemoteFile(f"{site}/{name}?key=swordfish", f"sha256:{checksum.format(site)}", str(directory / "runc"))
    with pytest.raises(NodeError, match=cause) as error:
        FetchFiles([file], 0o755).run()
    assert "fish" not in str(error.value)
    assert list(directory.iterdir()) == []


def test_a_login_comes_from_netrc_if_the_url_has_none(site, tmp_path, monkeypatch):
    monkeypatch.setenv("NETRC", str(write(tmp_path / "netrc", f"machine 127.0.0.1 login me password {PASSWORD}\n")))
    with download.opened(f"{download.split_login(site)[0]}/runc.amd64", 10) as response:
        assert response.read() == CONTENT


def test_a_servers_certificate_is_verified_also_by_the_cas_that_ansible_knows(tmp_path, monkeypatch):
    ca = pki.issue("mirror's CA")
    own = pki.issue("mirror", ca, hosts=["127.0.0.1"])
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(write(tmp_path / "server", own.certificate_pem + own.key_pem))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(web, "_MORE_CA_DIRECTORIES", [tmp_path])
    with http.server.HTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"https://me:{PASSWORD}@127.0.0.1:{server.server_port}/runc.amd64"
        with pytest.raises(NodeError, match="certificate verify failed"), download.opened(url, 10):
            pass
        write(tmp_path / "no-certificate.pem", "something else")
        write(tmp_path / "mirror.crt", ca.certificate_pem)
        with download.opened(url, 10) as response:
            assert response.read() == CONTENT
        server.shutdown()


def test_apt_gets_a_sources_login_from_a_file(site, tmp_path, monkeypatch):
    commands = []

    def noting(*command, **options):
        commands.append(command)
        return run(*command, **options)

    monkeypatch.setattr(apt, "run", noting)
    assert apt._download_file(f"{site}/runc.amd64", str(tmp_path)) == CONTENT
    assert "fish" not in str(commands)
