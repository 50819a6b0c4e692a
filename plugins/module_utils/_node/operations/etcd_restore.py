"""Gives an etcd member the data of a snapshot. A bad snapshot shows before anything stops."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
from typing import Iterator, Mapping

from ..protocol import NodeError, NodeTask, Result
from ..subjects.version import install_release, unstage
from ..system import etcd, files, images
from ..system.commands import SEARCH_PATH, run
from ..system.packages.package_manager import private_directory
from ..system.processes import stop_server
from ..system.programs import Release
from ..system.systemd import units

_PREPARED = ".slotwise-restored"  # Inside the data directory, which may be a mount point.
_TOOLS = ("etcdutl", "etcdctl")  # Up to 3.5, etcdctl can restore too.
RESTORE_TIMEOUT = 3600


class FindEtcdTool(NodeTask):
    """Its value is the `directory` with a tool that can restore a snapshot, if the host has one."""

    beside: str

    def needs_lock(self) -> bool:
        return False

    def run(self) -> Result:
        found = _tool_in([self.beside, *SEARCH_PATH.split(":")])
        return Result(changed=False, values={"directory": found and os.path.dirname(found)})


def _tool_in(directories: list[str]) -> str | None:
    candidates = (f"{directory}/{name}" for name in _TOOLS for directory in directories if directory)
    for path in (path for path in candidates if os.access(path, os.X_OK)):
        with contextlib.suppress(NodeError):
            if "--bump-revision" in run(path, "snapshot", "restore", "--help").stdout:
                return path
    return None


class PrepareEtcdData(NodeTask):
    snapshot: str
    name: str
    peers: Mapping[str, str]  # Each member's peer URLs, by its name.
    token: str
    revision: int  # Above any that a client has seen, so that each of them drops its cache.
    data_dir: str
    image: str  # etcd's, which may have etcdutl.
    tool_dir: str  # Where the host has it, in case the image does not.
    has_checksum: bool
    spare_room: int  # In bytes, for a defragmentation afterwards.

    def run(self) -> None:
        prepared = f"{self.data_dir}/{_PREPARED}"
        os.makedirs(self.data_dir, mode=0o700, exist_ok=True)
        shutil.rmtree(prepared, ignore_errors=True)
        cluster = ",".join(f"{name}={url}" for name, urls in self.peers.items() for url in urls.split(","))
        unchecked = [] if self.has_checksum else ["--skip-hash-check"]
        try:
            with directories_of(self.image) as of_image:
                tool = restoring_tool(self.image, of_image, self.tool_dir)
                status = json.loads(
                    run(tool, "snapshot", "status", "--write-out=json", self.snapshot, timeout=RESTORE_TIMEOUT).stdout
                )
                run(
                    tool,
                    "snapshot",
                    "restore",
                    self.snapshot,
                    f"--data-dir={prepared}",
                    f"--name={self.name}",
                    f"--initial-cluster={cluster}",
                    f"--initial-advertise-peer-urls={self.peers[self.name]}",
                    f"--initial-cluster-token={self.token}",
                    f"--bump-revision={max(self.revision - status['revision'], 10**9)}",
                    "--mark-compacted",
                    *unchecked,
                    timeout=RESTORE_TIMEOUT,
                )
            files.remove(self.snapshot)
            etcd.require_room(self.data_dir, self.spare_room)
        except (NodeError, ValueError, KeyError) as error:
            shutil.rmtree(prepared, ignore_errors=True)
            raise NodeError(f"This host's etcd cannot restore the snapshot, and nothing was stopped. {error}") from None
        finally:
            files.remove(self.snapshot)
        owner = os.stat(self.data_dir)
        run("chown", "-R", f"{owner.st_uid}:{owner.st_gid}", prepared)


@contextlib.contextmanager
def directories_of(image: str) -> Iterator[list[str]]:
    """Yields where the programs of etcd's image lie meanwhile. That is nowhere if the image cannot be had."""
    with contextlib.ExitStack() as stack:
        directories = []
        if image and (image in images.present() or images.pull(image)):
            with contextlib.suppress(NodeError):
                root = stack.enter_context(images.mounted(image, stack.enter_context(private_directory())))
                directories = [root + directory for directory in SEARCH_PATH.split(":")]
        yield directories


def restoring_tool(image: str, of_image: list[str], tool_dir: str) -> str:
    """The image's own comes first, as that is the release which is to open the data."""
    tool = _tool_in(of_image) or _tool_in([tool_dir])
    if tool is None:
        where = f"the image {image} nor " if image else ""
        raise NodeError(f"Neither {where}the host has an etcdutl of 3.5.10 or later. Put one in /usr/local/bin.")
    return tool


class StopControlPlane(NodeTask):
    static_pods: dict[str, str]  # In the order in which they are stopped, each with a URL that it listens at.
    etcd_service: bool

    def run(self) -> None:
        installed = units("kubelet", "etcd")
        if self.static_pods and "kubelet" in installed:
            run("systemctl", "stop", "kubelet")
        for name, url in self.static_pods.items():
            stop_server(name, url)
        if self.etcd_service and "etcd" in installed:
            run("systemctl", "stop", "etcd")


class SwapEtcdData(NodeTask):
    data_dir: str
    aside: str  # The old data's new name, in that directory.

    def run(self) -> None:
        member = f"{self.data_dir}/member"
        prepared = f"{self.data_dir}/{_PREPARED}"
        if not os.path.isdir(f"{prepared}/member"):
            raise NodeError(f"{prepared} has gone, so etcd's data was left as it is. Run again.")
        if os.path.lexists(member):
            os.rename(member, f"{self.data_dir}/{self.aside}")
        os.rename(f"{prepared}/member", member)
        os.rmdir(prepared)
        run("sync", "--file-system", self.data_dir)


class InstallKubernetes(NodeTask):
    version: str
    bin_dir: str
    package: str | None
    binaries: list[str]
    proxies: Mapping[str, str]

    def run(self) -> None:
        install_release(self.binaries, self.version, self.bin_dir, self.package, self.proxies)
        unstage(self.bin_dir, self.version)


class InstallEtcd(NodeTask):
    release: Release
    installs: bool  # Or it was only fetched for its tool.

    def run(self) -> None:
        if self.installs:
            self.release.install()
        self.release.unstage()


class EnableKubelet(NodeTask):
    def run(self) -> None:
        run("systemctl", "daemon-reload")
        run("systemctl", "enable", "kubelet")
