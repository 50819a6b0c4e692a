"""A proxy before a real API server, which spoils some requests."""

import base64
import ssl
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain
from pathlib import Path

import urllib3
import yaml

from tools.lab.apiserver import Api


class FaultyProxy(ThreadingHTTPServer):
    """Passes requests on to the real API server, unless `fault(method, path)` says "429" or "lose the reply".

    While `watches_flow` is not set, a watch stays open and tells nothing.
    """

    def __init__(
        self,
        api: Api,
        directory: Path,
        fault: Callable[[str, str], str | None] = lambda method, path: None,
        kubeconfig: str | None = None,
    ) -> None:
        super().__init__(("127.0.0.1", 0), _Forwarder)
        self.fault = fault
        self.faults: list[str | None] = []
        self.requests: list[str] = []
        self.watches_flow = threading.Event()
        self.watches_flow.set()
        config = yaml.safe_load(Path(kubeconfig or api.kubeconfig).read_text())
        user, identity = config["users"][0]["user"], directory / f"proxy{self.server_port}.pem"
        identity.touch(0o600)
        identity.write_bytes(b"".join(base64.b64decode(user[f"client-{part}-data"]) for part in ("certificate", "key")))
        tls = ssl.create_default_context(cafile=api.ca_file)
        tls.load_cert_chain(identity)
        self.upstream = urllib3.connection_from_url(api.url, ssl_context=tls, timeout=30, retries=False, maxsize=16)
        config["clusters"][0]["cluster"]["server"] = f"http://127.0.0.1:{self.server_port}"
        path = directory / f"proxy{self.server_port}.kubeconfig"
        path.touch(0o600)
        path.write_text(yaml.safe_dump(config))
        self.kubeconfig = str(path)
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.watches_flow.set()
        self.shutdown()
        self.server_close()
        self.upstream.close()


class _Forwarder(BaseHTTPRequestHandler):
    server: FaultyProxy

    def forward(self) -> None:
        proxy, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = proxy.fault(self.command, self.path)
        proxy.requests.append(self.path)
        proxy.faults.append(fault)
        if fault == "429":
            return self._answer(429, b'{"kind": "Status", "reason": "TooManyRequests"}')
        headers = {name: self.headers[name] for name in ("Accept", "Content-Type") if name in self.headers}
        response = proxy.upstream.urlopen(self.command, self.path, body, headers, preload_content=False)
        if "watch=true" in self.path and response.status == 200:
            return self._stream(response)
        answer = response.read()
        return None if fault == "lose the reply" else self._answer(response.status, answer)

    def _answer(self, status: int, answer: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def _stream(self, response: urllib3.BaseHTTPResponse) -> None:
        with closing(response), suppress(ConnectionError):
            self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nConnection: close\r\n\r\n")
            for line in chain(response, [b""]):
                self.server.watches_flow.wait()
                self.wfile.write(b"%x\r\n%s\r\n" % (len(line), line))

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = forward

    def log_message(self, *_: object) -> None:
        pass
