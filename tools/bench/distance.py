"""A kubelet setting on 6 nodes, with 50 ms of round trip between the controller and the cluster.

The controller's connections to SSH and to the API are redirected to a relay, which holds what it passes on for half of
that each way, and a new connection for a whole round trip. The baseline goes through the same relay with no delay.
"""

import queue
import socket
import struct
import threading
import time
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

from tools.lab import debian
from tools.lab.shell import run

from .by_hand import timed, up
from .figures import Figure

ROUND_TRIP, GID, PORT = 0.05, 4243, 7000
_SO_ORIGINAL_DST = 80
_REDIRECT = f"""
table ip far {{
    chain out {{ type nat hook output priority -100; meta skgid {GID} tcp dport {{ 22, 6443 }} redirect to :{PORT}; }}
}}
"""


class Relay(ThreadingTCPServer):
    daemon_threads, request_queue_size, round_trip = True, 64, 0.0


class _Connection(BaseRequestHandler):
    server: Relay

    def handle(self) -> None:
        port, address = struct.unpack("!2xH4s8x", self.request.getsockopt(socket.SOL_IP, _SO_ORIGINAL_DST, 16))
        time.sleep(self.server.round_trip)
        with suppress(OSError), socket.create_connection((socket.inet_ntoa(address), port)) as far:
            back = threading.Thread(target=self._pass_on, args=(far, self.request), daemon=True)
            back.start()
            self._pass_on(self.request, far)
            back.join()

    def _pass_on(self, source: socket.socket, target: socket.socket) -> None:
        under_way: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()

        def receive() -> None:
            with suppress(OSError):
                while data := source.recv(1 << 16):
                    under_way.put((time.monotonic() + self.server.round_trip / 2, data))
            under_way.put((0, b""))

        threading.Thread(target=receive, daemon=True).start()
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while (item := under_way.get())[1]:
                time.sleep(max(0.0, item[0] - time.monotonic()))
                target.sendall(item[1])
            target.shutdown(socket.SHUT_WR)


def measure(repeat: int) -> list[Figure]:
    near = Figure("with no delay", "s")
    far = Figure("50 ms away", "s", baseline=near, target=2)
    # Threads that start in here are on the lab's network as well.
    with up(workers=5) as lab, lab.network(), Relay(("127.0.0.1", PORT), _Connection) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        run(*debian.tool("usr/sbin/nft"), "-f", "-", stdin=_REDIRECT)
        lab.playbook("upgrade", vars={"kubelet_logfiles_max_nr": 9}, gid=GID)
        for number in range(2 * repeat):
            figure, relay.round_trip = (far, ROUND_TRIP) if number % 2 else (near, 0.0)
            variables = {"kubelet_logfiles_max_nr": 10 + number}
            figure.values.append(timed(lab.playbook, "upgrade", vars=variables, gid=GID))
        relay.shutdown()
    return [near, far]
