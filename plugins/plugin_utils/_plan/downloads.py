"""Where a release's binaries come from."""

import re
from collections.abc import Iterable

from ...module_utils._node import paths
from ...module_utils._node.subjects.kubelet import Kubelet
from .._common import Version
from . import Download, Host, Refusal
from .inventory.wanted import ARCH_MARK, BINARIES, VERSION_MARK, Wanted


def binaries(kubelet: Kubelet) -> list[str]:
    return [name for name in BINARIES if name != "kubectl" or name in kubelet.tools]


def of_release(wanted: Wanted, names: Iterable[str], version: Version, arch: str, bin_dir: str) -> tuple[Download, ...]:
    found = []
    for name in names:
        pattern = wanted.urls.get(name, f"{wanted.mirror}/release/v{VERSION_MARK}/bin/linux/{ARCH_MARK}/{name}")
        url = pattern.replace(VERSION_MARK, str(version)).replace(ARCH_MARK, arch)
        checksum = _pinned(wanted, name, version, arch) if name in wanted.checksums else f"sha256:{url}.sha256"
        cache = f"{wanted.download_cache}/{name}-{version}-{arch}"
        found.append(Download(url, paths.staged(bin_dir, name, str(version)), checksum, cache))
    return tuple(found)


def for_dry_run(host: Host, program: str, version: str) -> list[str] | None:
    """Its URL and checksum; None if the inventory does not say that this host may fetch it from there."""
    wanted = host.wanted
    if wanted.download_here or host.kubelet.package or program == "etcd":
        return None
    if program not in BINARIES and (wanted.checksums or (wanted.urls and wanted.mirror == Wanted().mirror)):
        return None
    try:
        (found,) = of_release(wanted, [program], Version.parse(version), host.seen.arch, "")
    except Refusal:
        return None
    return [found.url, found.checksum]


def _pinned(wanted: Wanted, name: str, version: Version, arch: str) -> str:
    by_version = wanted.checksums[name].get(arch)
    pins = (
        {str(key).removeprefix("v"): str(pin) for key, pin in by_version.items()}
        if isinstance(by_version, dict)
        else {}
    )
    match = re.fullmatch(r"(?:sha256:)?([0-9a-fA-F]{64})", pins.get(str(version), "").strip())
    if not match:
        raise Refusal(f"{name}_checksums has no SHA-256 for {arch} and {version}. Add it, or unset the variable.")
    return f"sha256:{match.group(1)}"
