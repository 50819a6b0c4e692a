"""Starts a throw-away etcd on a snapshot. It listens only on sockets in a directory of root's, and has no peer."""

from __future__ import annotations

import contextlib
import os
import subprocess
from collections import Counter
from typing import Iterator

from ..protocol import NodeError, NodeTask, Result
from ..system import files
from ..system.commands import run, wait
from ..system.etcd_gateway import Gateway
from . import etcd_restore

# etcd takes the host and the port of such a URL for the name of a file in its working directory.
_CLIENT_SOCKET = "client:0"
_PEER_URL = "unix://peer:0"
_MEMBER = ("--name=trial", f"--initial-advertise-peer-urls={_PEER_URL}", f"--initial-cluster=trial={_PEER_URL}")
_START_SECONDS = 300


class TrySnapshot(NodeTask):
    """Its value is `counts`: how many objects of each resource that etcd has. The snapshot is gone afterwards."""

    snapshot: str
    has_checksum: bool
    image: str  # etcd's, if that is a static pod.
    binary: str  # etcd's, if that is a service.
    tool_dir: str

    def needs_lock(self) -> bool:
        return False

    def run(self) -> Result:
        directory = f"{self.snapshot}.trial"
        unchecked = [] if self.has_checksum else ["--skip-hash-check"]
        try:
            os.mkdir(directory, 0o700)
            with etcd_restore.directories_of(self.image) as of_image:
                tool = etcd_restore.restoring_tool(self.image, of_image, self.tool_dir)
                restore = ("snapshot", "restore", self.snapshot, f"--data-dir={directory}/data", *_MEMBER, *unchecked)
                run(tool, *restore, timeout=etcd_restore.RESTORE_TIMEOUT)
                with _running(self._etcd(of_image), directory) as gateway:
                    counts = Counter(_resource_of(key) for key, _value in gateway.entries("/", keys_only=True))
        finally:
            files.erase(directory)
            files.remove(self.snapshot)
        del counts[""]
        return Result(changed=False, values={"counts": dict(counts)})

    def _etcd(self, of_image: list[str]) -> str:
        for path in (*(f"{directory}/etcd" for directory in of_image), self.binary):
            if os.access(path, os.X_OK):
                return path
        raise NodeError(f"This host cannot run the etcd of {self.image or self.binary}.")


def _resource_of(key: str) -> str:
    """A key is /registry/RESOURCE/..., or has its API group before the resource. It is empty for any other key."""
    parts = key.split("/")[2:]
    if len(parts) < 2:
        return ""
    if "." in parts[0]:
        return f"{parts[1]}.{parts[0]}"
    if parts[:2] == ["services", "endpoints"]:
        return "endpoints"
    return "nodes" if parts[0] == "minions" else parts[0]


@contextlib.contextmanager
def _running(etcd: str, directory: str) -> Iterator[Gateway]:
    command = [
        *(etcd, "--data-dir=data", *_MEMBER, f"--listen-peer-urls={_PEER_URL}"),
        *(f"--listen-client-urls=unix://{_CLIENT_SOCKET}", f"--advertise-client-urls=unix://{_CLIENT_SOCKET}"),
        # The cluster's own member needs the disk more.
        *("--unsafe-no-fsync", "--log-level=error"),
    ]
    gateway = Gateway([f"unix://{directory}/{_CLIENT_SOCKET}"], None, None, None)
    log = f"{directory}/log"
    with open(log, "wb") as output:
        process = subprocess.Popen(  # pylint: disable=ansible-bad-function
            command, cwd=directory, env={}, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )

    def obstacle() -> str | None:
        if process.poll() is not None:
            lines = (files.read(log) or "").splitlines()[:5]
            raise NodeError("\n  ".join(["etcd exits with that data:", *(line[:400] for line in lines)]))
        return None if gateway.status(gateway.endpoints[0]).get("leader") else "etcd has not started with that data"

    try:
        wait(obstacle, _START_SECONDS, interval=0.2)
        yield gateway
    finally:
        process.kill()
        process.wait()
