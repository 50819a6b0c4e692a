"""Where a release's binaries come from."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ...module_utils._node import paths
from ...module_utils._node.redaction import UrlParts
from ...module_utils._node.subjects.kubelet.kubelet import Kubelet
from ...module_utils._node.system.programs import Release, StageProgram
from .._common import Version
from . import Download, Draft, Host, Phase, Refusal
from .inventory.wanted import ARCH_MARK, BINARIES, PINS, VERSION_MARK, Wanted


class _ReleasePage(NamedTuple):
    project: str  # On GitHub.
    file: str
    checksum_file: str  # `{}` stands for the download's own name.


_RELEASE_PAGES = {
    "containerd": _ReleasePage(
        "containerd/containerd", f"@KIND@-{VERSION_MARK}-linux-{ARCH_MARK}.tar.gz", "{}.sha256sum"
    ),
    "runc": _ReleasePage("opencontainers/runc", f"runc.{ARCH_MARK}", "runc.sha256sum"),
    "etcd": _ReleasePage("etcd-io/etcd", f"etcd-v{VERSION_MARK}-linux-{ARCH_MARK}.tar.gz", "SHA256SUMS"),
}


def binaries(kubelet: Kubelet) -> list[str]:
    return [name for name in BINARIES if name != "kubectl" or name in kubelet.tools]


def of_release(wanted: Wanted, names: Iterable[str], version: Version, arch: str, bin_dir: str) -> tuple[Download, ...]:
    downloads = []
    for name in names:
        pattern = wanted.urls.get(name, f"{wanted.mirror}/release/v{VERSION_MARK}/bin/linux/{ARCH_MARK}/{name}")
        url = pattern.replace(VERSION_MARK, str(version)).replace(ARCH_MARK, arch)
        pins = wanted.checksums.get(name)
        checksum = _pinned(f"{name}_checksums", pins, str(version), arch) if pins else _published(url, "{}.sha256")
        cache = f"{wanted.download_cache}/{name}-{version}-{arch}"
        downloads.append(Download(url, paths.staged(bin_dir, name, str(version)), checksum, cache))
    return tuple(downloads)


def of_program(host: Host, release: Release) -> Download:
    """Returns a program's download from its project's release page, with the checksum that is published beside it."""
    name = release.name
    version = release.version
    arch = host.seen.arch
    given = host.wanted.sources
    kind = "containerd-static" if name == "containerd" and given.get("containerd_static_binary") else name
    page = _RELEASE_PAGES[name]
    github = given.get("github_url", "https://github.com")
    usual = f"{github}/{page.project}/releases/download/v{VERSION_MARK}/{page.file}"
    pattern = given.get(f"{name}_download_url") or usual.replace("@KIND@", kind)
    url = pattern.replace(VERSION_MARK, version).replace(ARCH_MARK, arch)

    pin_variable, table_variable = PINS[kind]
    checksum = _published(url, page.checksum_file)
    if pin_variable in given:
        checksum = _pinned(pin_variable, {arch: {version: given[pin_variable]}}, version, arch)
    elif table_variable in given:
        checksum = _pinned(table_variable, given[table_variable], version, arch)
    return Download(url, release.download, checksum, f"{host.wanted.download_cache}/{kind}-{version}-{arch}")


def names_a_download(host: Host, program: str) -> bool:
    return any(name.startswith(f"{program}_") and value for name, value in host.wanted.sources.items())


def stage(host: Host, release: Release, draft: Draft) -> None:
    if not release.package:
        draft.add(downloads=(of_program(host, release),))
    draft.step(Phase.STAGE, StageProgram(release))
    draft.share(release)


def for_dry_run(host: Host, program: str, version: str) -> list[str] | None:
    """Returns the program's URL and checksum, or None if the inventory does not let this host fetch it from there."""
    wanted = host.wanted
    if wanted.download_here or host.kubelet.package or program == "etcd":
        return None
    if program not in BINARIES and (wanted.checksums or (wanted.urls and wanted.mirror == Wanted().mirror)):
        return None
    try:
        (download,) = of_release(wanted, [program], Version.parse(version), host.seen.arch, "")
    except Refusal:
        return None
    return [download.url, download.checksum]


def _published(url: str, name: str) -> str:
    """The checksum in the file of that name beside the download. `{}` stands for the download's own name."""
    query = UrlParts.of(url.partition("://")[2]).query
    suffix = f"?{query}" if query else ""
    directory, _slash, file = url.removesuffix(suffix).rpartition("/")
    return f"sha256:{directory}/{name.format(file)}{suffix}"


def _pinned(variable: str, table: Mapping[str, Any], version: str, arch: str) -> str:
    by_version = table.get(arch)
    pins = {}
    if isinstance(by_version, dict):
        pins = {str(key).removeprefix("v"): str(pin) for key, pin in by_version.items()}
    match = re.fullmatch(r"(?:sha256:)?([0-9a-fA-F]{64})", pins.get(version, "").strip())
    if not match:
        raise Refusal(f"{variable} has no SHA-256 for {arch} and {version}. Add it, or unset the variable.")
    return f"sha256:{match.group(1)}"
