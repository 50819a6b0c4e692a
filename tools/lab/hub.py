"""The lab's switch and its "internet": the download site, apt repositories, the registry and the API's balancer."""

import json
import signal
import subprocess
import sys
from collections.abc import Mapping
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from . import debian, debs, images, releases, rpms
from .shape import HUB, OBSERVER, Kind, Shape
from .shell import run, write
from .state import State


def serve(state: State) -> None:
    _wire(state.directory, state.shape)
    _start_registry(state.directory, images.storage(state.shape.coredns, state.shape.version))
    if state.shape.balanced:
        _start_balancer(state.directory, state.shape)
    # The lab's own directory comes first, so that a test can plant a corrupt download.
    sites = {"": state.directory / "mirror", "debian": debian.repository()}
    versions = [*releases.earlier_from(state.shape.version), *releases.VERSIONS]
    sites |= {releases.site_path(version): releases.binaries(version) for version in versions}
    if state.shape.flavour == "packages":
        sites[debs.SITE_PATH] = debs.repositories()
    if state.shape.flavour == "rpm":
        sites[debs.SITE_PATH] = rpms.repositories()
    if state.shape.containerd_2:
        sites["containerd"] = debian.containerd_2() / "apt"
    server = ThreadingHTTPServer((HUB, 8080), _handler(sites, state.directory / "mirror.log"))
    # As PID 1 we inherit every orphan; this has the kernel reap them.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    write(state.directory / "ready", "")
    server.serve_forever()


def _wire(directory: Path, shape: Shape) -> None:
    commands = [
        "link set lo up",
        "link add br0 address 02:77:00:00:00:01 type bridge",
        *(f"address add {address}/24 dev br0" for address in (HUB, OBSERVER)),
        "link set br0 up",
        *(f"route add {host.pod_subnet} via {host.address}" for host in shape.hosts()),
    ]
    run("ip", "-batch", "-", stdin="\n".join(commands))
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
    contacts = f"""
        table ip lab {{
            set contacted {{ type ipv4_addr; flags dynamic; }}
            chain cut {{ type filter hook output priority 0; }}
            chain closed {{ type filter hook input priority 0; }}
            chain output {{
                type filter hook output priority 0;
                ip saddr {HUB} tcp dport 22 tcp flags syn add @contacted {{ ip daddr }}
            }}
        }}"""
    run(*debian.tool("usr/sbin/nft"), "-f", write(directory / "contacts.nft", contacts + "\n"))


def _start_registry(directory: Path, storage: Path) -> None:
    settings = {
        "version": "0.1",
        "log": {"level": "error"},
        "storage": {
            "filesystem": {"rootdirectory": str(storage)},
            "maintenance": {"readonly": {"enabled": True}, "uploadpurging": {"enabled": False}},
        },
        "http": {
            "addr": f"{HUB}:443",
            "tls": {"certificate": str(directory / "registry.pem"), "key": str(directory / "registry.pem")},
        },
    }
    configuration = write(directory / "registry.json", json.dumps(settings))
    with (directory / "registry.log").open("w") as log:
        subprocess.Popen([*debian.tool("usr/bin/docker-registry"), "serve", configuration], stdout=log)


def _start_balancer(directory: Path, shape: Shape) -> None:
    candidates = shape.hosts(Kind.CONTROL_PLANE, Kind.SPARE, Kind.BARE)
    lines = [
        "global",
        "maxconn 400",
        "listen api",
        f"bind {HUB}:6443",
        "mode tcp",
        *("timeout connect 2s", "timeout client 1h", "timeout server 1h", "timeout check 5s"),
        *("retries 3", "option redispatch 1", "option httpchk GET /readyz"),
        "default-server check check-ssl verify none inter 1s fall 2 rise 1",
        *(f"server {host.name} {host.address}:6443" for host in candidates),
    ]
    configuration = write(directory / "haproxy.cfg", "\n".join(lines) + "\n")
    subprocess.Popen([*debian.tool("usr/sbin/haproxy"), "-db", "-f", configuration])


def _handler(sites: Mapping[str, Path], log: Path) -> type[SimpleHTTPRequestHandler]:
    class Handler(SimpleHTTPRequestHandler):
        def translate_path(self, path: str) -> str:
            wanted = Path(super().translate_path(path)).relative_to(self.directory)
            files = (root / wanted.relative_to(at) for at, root in sites.items() if wanted.is_relative_to(at))
            return str(next((file for file in files if file.is_file()), ""))

        def log_message(self, format: str, *args: Any) -> None:
            with log.open("a") as stream:
                print(self.client_address[0], format % args, file=stream)

    return Handler


if __name__ == "__main__":
    serve(State(sys.argv[1]))
