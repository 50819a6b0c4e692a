"""An incoming webhook on loopback, which keeps what it is sent."""

import json
import secrets
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self


class Chat:
    def __init__(self, status: int | None = 200) -> None:
        """With no `status`, it never answers."""
        self.texts: list[str] = []
        self.secret = secrets.token_hex(12)
        self._closed = threading.Event()
        chat = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                chat.texts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["text"])
                if status is None:
                    chat._closed.wait(120)
                else:
                    self.send_response(status)
                    self.end_headers()

            def log_message(self, *_arguments: object) -> None:
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/hooks/{self.secret}"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()
