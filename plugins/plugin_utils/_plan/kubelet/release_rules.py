"""What is known of each release's demands on a host. After the drain is too late to find out."""

import re
from collections.abc import Iterator

from ..._common import Version
from .. import Host
from .kubelet_settings import Settings

NEWEST_KNOWN = 36
_NEEDS_CONTAINERD_2 = 38
_TESTED_CONTAINERD = {36: (2, 2)}  # The oldest that containerd's maintainers list for that release, and later ones.
_CHECK = "SystemVerification"


def obstacles(
    host: Host, settings: Settings, version: Version, runs_preflight: bool, runtime: str = ""
) -> Iterator[str]:
    """`runtime` is as a Node reports it."""
    if version.minor >= 35 and not host.seen.cgroup_v2:
        ignored = {name.lower() for name in host.wanted.ignore_preflight} & {_CHECK.lower(), "all"}
        if str(settings.get(("failCgroupV1",))).lower() != "false" or (runs_preflight and not ignored):
            yield (
                f"Kubernetes {version} refuses this host's cgroup v1. Move it to v2, or both set failCgroupV1: false "
                f"in kubelet_config_extra_args and add {_CHECK} to kubeadm_ignore_preflight_errors."
            )
    if version.minor >= _NEEDS_CONTAINERD_2 and _containerd(runtime)[:1] == (1,):
        yield f"Kubernetes {version} does not run on containerd 1, and this host has {runtime}. Upgrade that first."


def warnings(version: Version, runtime: str) -> Iterator[str]:
    least = max((least for minor, least in _TESTED_CONTAINERD.items() if version.minor >= minor), default=(0, 0))
    if () < _containerd(runtime) < least:
        yield f"containerd supports Kubernetes {version} from {least[0]}.{least[1]} on, and this host has {runtime}"
    if version.minor > NEWEST_KNOWN:
        yield f"{version} is newer than the releases whose demands are checked (up to 1.{NEWEST_KNOWN}); read its notes"


def _containerd(runtime: str) -> tuple[int, ...]:
    match = re.match(r"containerd://v?(\d+)\.(\d+)", runtime)
    return tuple(map(int, match.groups())) if match else ()
