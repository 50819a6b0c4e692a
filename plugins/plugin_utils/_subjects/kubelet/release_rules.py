"""What is known of each release's demands on a host. After the drain is too late to find out."""

import re

from ..._common import Version
from ..._plan import Check, Draft, Host
from ..._plan.components.kubelet_settings import Settings

NEWEST_KNOWN = 36
_NEEDS_CONTAINERD_2 = 38  # It has been put off twice.
_CONTAINERD = {
    34: (Version(1, 7, 28), Version(2, 0, 6), Version(2, 1, 3)),
    35: (Version(1, 7, 28), Version(2, 1, 5), Version(2, 2, 0)),
    36: (Version(2, 2, 0),),
}
"""What containerd's maintainers list for each Kubernetes release: that patch or a later one, and all after the last."""
_PREFLIGHT_CHECK = "SystemVerification"


def check_cgroups(host: Host, settings: Settings, version: Version, runs_preflight: bool, draft: Draft) -> None:
    if version.minor >= 35 and not host.seen.cgroup_v2:
        ignored = {name.lower() for name in host.wanted.ignore_preflight} & {_PREFLIGHT_CHECK.lower(), "all"}
        kubelet_refuses = str(settings.get(("failCgroupV1",))).lower() != "false"
        if kubelet_refuses or (runs_preflight and not ignored):
            draft.refuse(
                Check.CGROUPS,
                f"Kubernetes {version} refuses this host's cgroup v1. Move it to v2, or both set "
                f"kubelet_fail_cgroup_v1: false and add {_PREFLIGHT_CHECK} to kubeadm_ignore_preflight_errors.",
            )


def check_support(version: Version, runtime: str, draft: Draft) -> None:
    """`runtime` is as a Node reports it."""
    if match := re.match(r"(containerd|cri-o)://v?(\d+)\.(\d+)\.(\d+)", runtime):
        installed = Version(*map(int, match.groups()[1:]))
        problem = _containerd(version, installed) if match[1] == "containerd" else _crio(version, installed)
        if problem:
            draft.warn(Check.RUNTIME, problem)
    if version.minor > NEWEST_KNOWN:
        message = f"{version} is newer than the releases whose demands are checked (1.{NEWEST_KNOWN}). Read its notes."
        draft.warn(Check.UNKNOWN_RELEASE, message)


def _containerd(version: Version, installed: Version) -> str | None:
    listed = _CONTAINERD.get(min(version.minor, max(_CONTAINERD)), ())
    if not listed or installed >= listed[-1]:
        return None
    if any(installed[:2] == least[:2] and installed >= least for least in listed):
        return None
    if version.minor >= _NEEDS_CONTAINERD_2 and installed.major == 1:
        return (
            f"Kubernetes {version} is planned not to run on containerd 1, and this is {installed}. "
            "Set containerd_version."
        )
    supported = f"supports Kubernetes 1.{version.minor} from {' or '.join(map(str, listed))} on"
    return f"containerd {supported}, and this is {installed}. Set containerd_version."


def _crio(version: Version, installed: Version) -> str | None:
    if installed.minor == version.minor:
        return None
    return (
        f"CRI-O {installed} is made for Kubernetes 1.{installed.minor}. "
        f"Move it to 1.{version.minor}, in slotwise_before_tasks."
    )
