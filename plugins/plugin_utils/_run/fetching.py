"""Installs the OS packages that a host's plan names, and downloads its files: on the host, or on the controller."""

import fcntl
import os
from pathlib import Path

from ...module_utils._node.operations.join import InstallPackages
from ...module_utils._node.protocol import NodeError, NodeTask
from ...module_utils._node.system.commands import proxied
from ...module_utils._node.system.download import FetchFiles, RemoteFile
from ...module_utils._node.system.packages.package_managers import FORMATS
from .._common import SlotwiseError
from .._common.node_calls import OnNode, succeeded
from .._plan import Host, HostPlan


def fetch(host: Host, plan: HostPlan, on_node: OnNode) -> bool:
    """Returns whether anything has changed. What is downloaded on the controller is still to be copied."""
    tasks: list[NodeTask] = []
    if plan.packages:
        tasks.append(InstallPackages(FORMATS[str(host.seen.system.package_manager)], list(plan.packages)))
    if plan.downloads and not host.wanted.download_here:
        files = [RemoteFile(file.url, file.checksum, file.dest) for file in plan.downloads]
        tasks.append(FetchFiles(files, 0o755))

    results = list(map(succeeded, on_node(tasks))) if tasks else []
    changed = any(result.changed for result in results)
    if plan.downloads and host.wanted.download_here:
        changed |= _fetch_into_cache(host, plan)
    return changed


def _fetch_into_cache(host: Host, plan: HostPlan) -> bool:
    cache = Path(host.wanted.download_cache).expanduser()
    wanted = [RemoteFile(file.url, file.checksum, os.path.expanduser(file.cache)) for file in plan.downloads]
    try:
        cache.mkdir(mode=0o755, parents=True, exist_ok=True)
        lock = os.open(cache, os.O_RDONLY)
    except OSError as error:
        raise SlotwiseError(f"download_cache_dir cannot be used: {error}. Name another directory.") from None
    try:
        # The first host downloads, and the others find the files with the right checksums.
        fcntl.flock(lock, fcntl.LOCK_EX)
        with proxied(host.wanted.proxies):
            return FetchFiles(wanted, 0o644).run().changed
    except NodeError as error:
        raise SlotwiseError(str(error)) from None
    finally:
        os.close(lock)
