"""A small client of the Kubernetes API, in plain dicts. One attempt a call, always with a time-out."""

from __future__ import annotations

import copy
import json
import os
import random
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import quote, unquote, urlencode, urlsplit

from .._common import SlotwiseError
from .kubeconfig import Context, Credentials, server_url
from .logins import Login
from .managed_fields import without_managed_fields

Json = dict[str, Any]

CONNECT_TIMEOUT = 5.0
READ_TIMEOUT = 30.0
PAGE = 500
JSON = "application/json"
METADATA = "application/json;as=PartialObjectMetadataList;v=v1;g=meta.k8s.io"
TEXT = "text/plain, */*"
USER_AGENT = "slotwise.kube"


@dataclass(frozen=True)
class Access:
    kubeconfig: str
    context: str | None = None
    servers: tuple[str, ...] = ()  # API servers to fail over to when the kubeconfig's does not answer.
    run_dir: str | None = None  # Where credentials that had to be obtained are kept.


@dataclass(frozen=True)
class _Request:
    method: str
    path: str
    query: Mapping[str, object] = field(default_factory=dict)
    body: Mapping[str, Any] | None = None
    accept: str = JSON
    content_type: str = JSON
    on_line: Callable[[bytes], None] | None = None  # Given the lines of a successful answer, as they come.
    lean: bool = False  # Whether the objects may come without their `managedFields`.


class ApiError(SlotwiseError):
    """`status` is the HTTP status, or 0 if there was no answer; `body` is the server's Status object."""

    def __init__(self, status: int, reason: str, body: Json | None = None, request: str = "") -> None:
        super().__init__(status, reason, body, request)
        self.status = status
        self.reason = reason
        self.body = body or {}
        self.request = request

    @property
    def message(self) -> str:
        return str(self.body.get("message") or self.reason)

    @property
    def causes(self) -> dict[str, str]:
        causes = (self.body.get("details") or {}).get("causes") or ()
        return {cause.get("reason", ""): cause.get("message", "") for cause in causes}

    def __str__(self) -> str:
        text = f"{self.message.rstrip('.')}."
        if self.request:
            text = f"{self.request}: {text}"
        if self.status == 401:
            text += " The credentials in the kubeconfig are wrong or have expired; try them with kubectl."
        if self.status == 403 and " cannot " in self.message:
            text += " See docs/rbac.md for the RBAC permissions that are needed."
        return text


class NotFound(ApiError):
    pass


class Conflict(ApiError):
    pass


class Forbidden(ApiError):
    pass


class Unavailable(ApiError):
    """The request is worth another try. It may or may not have taken effect."""


def segment(name: str) -> str:
    """Quotes a name as one segment of a URL's path."""
    return quote(name, safe="")


def field_selector(key: str, value: str) -> str:
    return key + "=" + value.replace("\\", "\\\\").replace(",", "\\,").replace("=", "\\=")


class Client:
    """A client is safe to share between threads, and to use on both sides of a fork."""

    def __init__(
        self, access: Access, timeout: float = READ_TIMEOUT, before_write: Callable[[], None] = lambda: None
    ) -> None:
        """`before_write` may raise ApiError, which then stands for the server's answer."""
        self.access = access
        self._before_write = before_write
        self._transport = _Transport(access)
        self._timeout = timeout
        self._patience = 0.0

    @property
    def ca_pem(self) -> str:
        """The cluster's CA, which is empty if the kubeconfig names none."""
        return self._transport.context.ca_pem

    @property
    def server(self) -> str:
        """The URL of the API server that the next call goes to."""
        return self._transport.server

    def server_time(self) -> datetime:
        """Returns the API server's clock at its last answer. Ours may be far off from the times that it stamps."""
        if not self._transport.date:
            return datetime.now(UTC)
        return parsedate_to_datetime(self._transport.date)

    def patient(self, seconds: float) -> Client:
        """Returns a view of this client that repeats each call while the API is Unavailable, for up to `seconds`."""
        view = copy.copy(self)
        view._patience = seconds
        return view

    def get(self, path: str, *, accept: str = JSON, lean: bool = False, **query: object) -> Json:
        return self._call(_Request("GET", path, query, accept=accept, lean=lean))

    def text(self, path: str, **query: Any) -> str:
        return str(self.get(path, accept=TEXT, **query)["text"])

    def find(self, path: str) -> Json | None:
        try:
            return self.get(path)
        except NotFound:
            return None

    def list(self, path: str, **query: Any) -> Iterator[Json]:
        """Yields the items of one consistent list, fetched a page at a time. `limit=0` asks for a single page."""
        for page in self.pages(path, **query):
            yield from page.get("items") or ()

    def pages(self, path: str, **query: Any) -> Iterator[Json]:
        query.setdefault("limit", PAGE)
        while True:
            page = self.get(path, **query)
            yield page
            query["continue"] = page["metadata"].get("continue")
            if not query["continue"]:
                return

    def watch(self, path: str, since: str, seconds: int, on_event: Callable[[str, Json], None]) -> None:
        """Returns when the server ends the watch. ApiError with the status 410 means that `since` is too old."""

        def on_line(line: bytes) -> None:
            event = json.loads(line)
            if event["type"] == "ERROR":
                status = event["object"]
                raise ApiError(status["code"], status["reason"], status, f"watch {path}")
            on_event(event["type"], event["object"])

        query = {"watch": "true", "resourceVersion": since, "timeoutSeconds": seconds}
        self._transport.call(_Request("GET", path, query, on_line=on_line), seconds + self._timeout)

    def post(self, path: str, body: Mapping[str, Any]) -> Json:
        return self._call(_Request("POST", path, body=body))

    def put(self, path: str, body: Mapping[str, Any]) -> Json:
        return self._call(_Request("PUT", path, body=body))

    def patch(self, path: str, body: Mapping[str, Any]) -> Json:
        """Sends a JSON merge patch. A patch without `metadata.resourceVersion` overwrites blindly."""
        return self._call(_Request("PATCH", path, body=body, content_type="application/merge-patch+json"))

    def apply(self, path: str, body: Mapping[str, Any]) -> Json:
        """A server-side apply. Unlike a POST, it can create an object with a role that names only that object."""
        query = {"fieldManager": USER_AGENT}
        return self._call(_Request("PATCH", path, query, body, content_type="application/apply-patch+yaml"))

    def delete(self, path: str, body: Mapping[str, Any] | None = None, **query: object) -> Json:
        return self._call(_Request("DELETE", path, query, body))

    def _call(self, request: _Request) -> Json:
        deadline = time.monotonic() + self._patience
        pause = 0.05
        while True:
            try:
                if request.method != "GET":
                    self._before_write()
                return self._transport.call(request, self._timeout)
            except Unavailable:
                if time.monotonic() + pause >= deadline:
                    raise
            time.sleep(pause * random.uniform(0.5, 1))
            pause = min(pause * 2, 2.0)


class _Transport:
    """Keeps the connections and the credentials, and chooses the server."""

    def __init__(self, access: Access) -> None:
        try:
            import urllib3
        except ImportError:
            raise SlotwiseError(
                "The controller lacks the Python library urllib3. Install it for the Python that runs Ansible: "
                "`python3 -m pip install urllib3`, or `pipx inject ansible-core urllib3`."
            ) from None
        self._urllib3 = urllib3
        self.context = Context(access.kubeconfig, access.context)
        others = (server_url(server, "An entry of rolling_slots_api_servers") for server in access.servers)
        self._servers = tuple(dict.fromkeys((self.context.server, *others)))
        self.server = self._servers[0]
        self.date = ""
        self._run_dir = access.run_dir
        self._credentials: Credentials | None = None
        self._rejected: Login | None = None
        self._forget_connections()

    def call(self, request: _Request, timeout: float) -> Json:
        server = self.server
        request_line = f"{request.method} {server}{request.path}"
        try:
            status, answer = self._send_renewing_login(server, request, timeout)
            # A server that has just started refuses everyone until it has read the RBAC rules.
            starting = status == 403 and not self._is_ready(server, timeout)
        except (self._urllib3.exceptions.HTTPError, OSError) as error:
            self._fail_over(server)
            raise self._connection_error(error, request_line) from None

        if request.accept == TEXT and status == 200:
            return {"text": answer.decode(errors="replace")}
        if request.lean:
            answer = without_managed_fields(answer)
        try:
            document = dict(json.loads(answer))
        except (ValueError, TypeError):
            document = {"message": f"HTTP {status}, and not an answer of the Kubernetes API"}
        else:
            if 200 <= status < 300:
                return document

        failure = ApiError(status, str(document.get("reason") or f"HTTP {status}"), document, request_line)
        error_class = Unavailable if starting else _error_class(failure)
        if status == 401:
            self._credentials = None
        if error_class is Unavailable and status != 429:
            self._fail_over(server)
        raise error_class(*failure.args)

    def _send_renewing_login(self, server: str, request: _Request, timeout: float) -> tuple[int, bytes]:
        """Sends the request, and once more with a new login if the server has rejected the last login."""
        status, answer = self._send(server, request, timeout)
        credentials = self._credentials
        if status == 401 and credentials and credentials.login:
            self._rejected = credentials.login
            self._credentials = None
            return self._send(server, request, timeout)
        return status, answer

    def _is_ready(self, server: str, timeout: float) -> bool:
        status, _answer = self._send(server, _Request("GET", "/readyz"), timeout)
        return status == 200

    def _connection_error(self, error: BaseException, request_line: str) -> ApiError:
        cause = _root_cause(error)
        # Of the errors of TLS, only those about the certificate's signer or name are ValueErrors.
        distrusted = isinstance(error, self._urllib3.exceptions.SSLError) and isinstance(cause, ValueError)
        if distrusted and len(self._servers) == 1:
            detail = getattr(cause, "verify_message", cause)
            return ApiError(0, f"the server's certificate does not fit the kubeconfig ({detail})", None, request_line)

        detail = getattr(cause, "strerror", None) or cause
        return Unavailable(0, f"no answer from the API server ({detail})", None, request_line)

    def _fail_over(self, server: str) -> None:
        """Moves on from `server` to the next one, unless another thread has done so."""
        if self.server == server:
            following = (self._servers.index(server) + 1) % len(self._servers)
            self.server = self._servers[following]

    def _send(self, server: str, request: _Request, timeout: float) -> tuple[int, bytes]:
        method = request.method
        body = request.body
        parameters = urlencode({key: value for key, value in request.query.items() if value is not None})
        url = server + request.path
        if parameters:
            url += f"?{parameters}"

        pool, credentials = self._pool(server)
        headers = {"Accept": request.accept, "Accept-Encoding": "gzip", "User-Agent": USER_AGENT}
        if body is not None:
            headers["Content-Type"] = request.content_type
        if server.startswith("https:"):
            headers.update(credentials.headers)

        response = pool.request(
            method,
            url,
            body=None if body is None else json.dumps(body).encode(),
            headers=headers,
            timeout=self._urllib3.Timeout(connect=min(CONNECT_TIMEOUT, timeout), read=timeout),
            retries=False,
            redirect=False,
            preload_content=request.on_line is None,
        )
        self.date = response.headers.get("Date", self.date)

        if request.on_line and response.status == 200:
            with closing(response):
                for line in response:
                    request.on_line(line)
            return response.status, b"{}"
        return response.status, response.data

    def _forget_connections(self) -> None:
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._pools: dict[str, Any] = {}

    def _pool(self, server: str) -> tuple[Any, Credentials]:
        if self._pid != os.getpid():
            self._forget_connections()
        with self._lock:
            credentials = self._credentials
            if credentials is None or time.monotonic() >= credentials.good_until:
                credentials = self.context.credentials(self._run_dir, self._rejected)
                self._credentials = credentials
                self._pools = {}
                self._rejected = None
            if server not in self._pools:
                self._pools[server] = self._connect(server, credentials)
            return self._pools[server], credentials

    def _connect(self, server: str, credentials: Credentials) -> Any:
        options: dict[str, Any] = {"maxsize": 16}
        if server.startswith("https:"):
            options["ssl_context"] = self.context.tls(credentials)
            options["cert_reqs"] = "CERT_REQUIRED" if self.context.verify else "CERT_NONE"
            # Every API server's certificate has the name `kubernetes`, but not every address that reaches it.
            options["server_hostname"] = self.context.server_name if server == self.context.server else "kubernetes"
        if not self.context.verify:
            self._urllib3.disable_warnings(self._urllib3.exceptions.InsecureRequestWarning)

        proxy = self.context.proxy(server)
        if proxy is None:
            return self._urllib3.PoolManager(**options)
        return self._connect_through(proxy, options)

    def _connect_through(self, proxy: str, options: dict[str, Any]) -> Any:
        parts = urlsplit(proxy)
        if parts.scheme == "socks5":
            try:
                from urllib3.contrib.socks import SOCKSProxyManager
            except ImportError:
                raise SlotwiseError("A SOCKS proxy needs the Python library PySocks on the controller.") from None
            # As in kubectl, the proxy resolves the name.
            return SOCKSProxyManager(parts._replace(scheme="socks5h").geturl(), **options)
        if parts.username:
            pair = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
            options["proxy_headers"] = self._urllib3.make_headers(proxy_basic_auth=pair)
        host_and_port = parts.netloc.rpartition("@")[2]
        return self._urllib3.ProxyManager(f"{parts.scheme}://{host_and_port}", **options)


def _error_class(error: ApiError) -> type[ApiError]:
    if error.status == 429:
        return ApiError if "DisruptionBudget" in error.causes else Unavailable
    if error.status == 500:
        # An election in etcd, or a webhook that is restarting, is a 500 as well.
        return ApiError if "more than one PodDisruptionBudget" in error.message else Unavailable
    kinds = {403: Forbidden, 404: NotFound, 409: Conflict, 502: Unavailable, 503: Unavailable, 504: Unavailable}
    return kinds.get(error.status, ApiError)


def _root_cause(error: BaseException) -> BaseException:
    if error.__cause__:
        return _root_cause(error.__cause__)
    for argument in error.args:
        if isinstance(argument, BaseException):
            return _root_cause(argument)
    return error
