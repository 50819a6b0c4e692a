"""Questions before an upgrade. They change nothing and never fail: one that cannot be answered says `unknown`."""

from __future__ import annotations

import os
import re
from typing import Any, Mapping

from .. import paths
from ..protocol import NodeError, NodeTask, Result
from ..redaction import redact
from ..system import download, files, images, kubeconfig
from ..system.commands import proxied, run
from ..system.packages.package_managers import MANAGERS
from ..system.systemd import units
from .containerd import config_files

_TIMEOUT = 15


class PreflightQuestion(NodeTask):
    def needs_lock(self) -> bool:
        return False

    def answer(self) -> dict[str, Any]:
        raise NotImplementedError

    def run(self) -> Result:
        try:
            return Result(changed=False, values=self.answer())
        except (NodeError, OSError) as error:
            return Result(changed=False, values={"unknown": _one_line(error)})


def _one_line(error: Exception) -> str:
    return redact(" ".join(str(error).split())).rstrip(".")[:300]


class FindDownload(PreflightQuestion):
    """Its `size`, which is 0 if the server does not say; or which URL is `absent`."""

    url: str
    checksum: str
    proxies: Mapping[str, str]
    cached: str = ""

    def answer(self) -> dict[str, Any]:
        if os.path.isfile(cached := os.path.expanduser(self.cached)):
            return {"size": os.path.getsize(cached)}
        sizes = []
        for url in (each for each in (self.url, self.checksum.partition(":")[2]) if "://" in each):
            try:
                # Not HEAD, which many mirrors refuse. The body is not read.
                with proxied(self.proxies), download.opened(url, _TIMEOUT) as response:
                    sizes.append(int(response.headers.get("Content-Length") or 0))
            except download.Absent:
                return {"absent": url}
        return {"size": sizes[0]}


class FindPackages(PreflightQuestion):
    """Those of them that are `absent`."""

    package: str
    names: list[str]
    version: str
    of_kubernetes: bool
    proxies: Mapping[str, str]
    sources: list[str]  # Only so that hosts with other sources ask for themselves.

    def answer(self) -> dict[str, Any]:
        with proxied(self.proxies):
            return {"absent": MANAGERS[self.package].lacking(self.names, self.version, self.of_kubernetes)}


class FindImage(PreflightQuestion):
    """Whether it is `present` on the host, or `absent` from its registry. Only its manifest is read."""

    image: str

    def answer(self) -> dict[str, Any]:
        if self.image in images.present():
            return {"present": True}
        config = "\n".join(files.read_all(config_files(units("containerd").get("containerd"))).values())
        named = re.findall(r"""(?m)^\s*config_path\s*=\s*["']([^"':]+)""", config)
        hosts = f"--hosts-dir={(named or [paths.CONTAINERD_HOSTS])[0]}"
        done = run("ctr", "content", "fetch-object", hosts, self.image, timeout=_TIMEOUT, check=False)
        if not done.returncode:
            return {}
        complaint = done.stderr.strip().rpartition("\n")[2]
        # ctr knows nothing of the mirrors and logins in that file.
        if complaint.endswith(": not found") and not re.search(r"(?m)^[^#]*registry\.(mirrors|configs)\.", config):
            return {"absent": True}
        raise NodeError(complaint)


class ReadDeprecatedRequests(PreflightQuestion):
    """By API server, the labels of each deprecated API that it has been asked for, or why it did not say."""

    servers: Mapping[str, str]

    def answer(self) -> dict[str, Any]:
        found: dict[str, Any] = {"requested": {}, "silent": {}}
        for name, address in self.servers.items():
            try:
                lines = kubeconfig.metrics(f"https://{address}", "apiserver_requested_deprecated_apis")
                found["requested"][name] = [dict(re.findall(r'(\w+)="([^"]*)"', line)) for line in lines]
            except NodeError as error:
                found["silent"][name] = _one_line(error)
        return found
