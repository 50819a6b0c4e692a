"""Questions before an upgrade. They change nothing and never fail: one that cannot be answered says `unknown`."""

from __future__ import annotations

import os
import re
from typing import Any, Mapping

from . import paths
from .protocol import NodeError, NodeTask, Result
from .redaction import one_line
from .subjects.containerd.containerd import config_files
from .system import download, files, images, kubeconfig
from .system.commands import proxied, run
from .system.packages.package_managers import MANAGERS
from .system.systemd import units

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
            return Result(changed=False, values={"unknown": one_line(error)})


class FindDownload(PreflightQuestion):
    """Answers with the download's `size`, which is 0 if the server does not say; or with the URL that is `absent`."""

    url: str
    checksum: str
    proxies: Mapping[str, str]
    cached: str = ""

    def answer(self) -> dict[str, Any]:
        cached = os.path.expanduser(self.cached)
        if os.path.isfile(cached):
            return {"size": os.path.getsize(cached)}

        digest_or_url = self.checksum.partition(":")[2]
        urls = [url for url in (self.url, digest_or_url) if "://" in url]
        sizes = []
        for url in urls:
            try:
                # Not HEAD, which many mirrors refuse. The body is not read.
                with proxied(self.proxies), download.opened(url, _TIMEOUT) as response:
                    sizes.append(int(response.headers.get("Content-Length") or 0))
            except download.Absent:
                return {"absent": url}
        return {"size": sizes[0]}


class FindPackages(PreflightQuestion):
    """Answers with the packages that are `absent` from the repository."""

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
    """Answers whether the image is `present` on the host, or `absent` from its registry. Only its manifest is read."""

    image: str

    def answer(self) -> dict[str, Any]:
        if self.image in images.present():
            return {"present": True}
        unit = units("containerd").get("containerd")
        config = "\n".join(files.read_all(config_files(unit)).values())
        config_path = re.search(r"""(?m)^\s*config_path\s*=\s*["']([^"':]+)""", config)
        hosts_dir = config_path[1] if config_path else paths.CONTAINERD_HOSTS

        hosts = f"--hosts-dir={hosts_dir}"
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
        requested = {}
        silent = {}
        for name, address in self.servers.items():
            try:
                lines = kubeconfig.metrics(f"https://{address}", "apiserver_requested_deprecated_apis")
                requested[name] = [dict(re.findall(r'(\w+)="([^"]*)"', line)) for line in lines]
            except NodeError as error:
                silent[name] = one_line(error)
        return {"requested": requested, "silent": silent}
