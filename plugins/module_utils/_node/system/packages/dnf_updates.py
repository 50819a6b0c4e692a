"""Updates of the operating system, with dnf 4 or dnf5. A package's name ends in its architecture."""

from __future__ import annotations

import glob
import re
from typing import Mapping

from ... import paths
from ...protocol import NodeError
from ...redaction import redact
from ..commands import run
from .package_manager import SLOW, private_directory
from .updates import INSTALL_SECONDS, SPARED, Offer, Updater, await_locks, require_no_more

_LOCKS = ("/var/lib/rpm/.rpm.lock", "/usr/lib/sysimage/rpm/.rpm.lock")
_SPARING = f"--exclude={','.join(SPARED)}"
_SECTION = re.compile(r"(?m)^(?:Installing|Upgrading|Downgrading)[a-z /]*:\n((?: .*\n)+)")
# dnf 4 goes on in the next line after a long name.
_ROW = re.compile(r"(?m)^ (\S+)\s+(\w+)\s+(\S+-\S+)\s+\S+\s+[\d.]+ +\w*$")


class DnfUpdater(Updater):
    def offer(self, *, security_only: bool) -> Offer:
        scope = ["--security"] if security_only else []
        with private_directory() as scratch:
            complaint = self._refresh(scratch)
            upgradable = _resolved(scratch, "upgrade", *scope)
            versions = _resolved(scratch, "upgrade", *scope, _SPARING)
            has_advisories = bool(glob.glob(f"{scratch}/*/repodata/*updateinfo*"))
        return Offer(versions, sorted(set(upgradable) - set(versions)), complaint, has_advisories)

    def is_interrupted(self) -> bool:
        """dnf cannot finish a transaction. One that was cut short leaves two versions of a package."""
        await_locks(_LOCKS)
        with private_directory() as scratch:
            query = ("--disablerepo=*", "--quiet", "repoquery", "--duplicates")
            duplicates = run(*_dnf(scratch), *query, timeout=SLOW).stdout.split()
        if duplicates:
            raise NodeError(
                f"An interrupted dnf has left two versions of a package: {', '.join(duplicates[:6])}. Remove the older "
                "ones, as `dnf remove --duplicates` does, and run again."
            )
        return False

    def _bare(self, name: str) -> str:
        return name.rpartition(".")[0]

    def _installed(self) -> dict[str, str]:
        listed = run("rpm", "--query", "--all", "--queryformat=%{name}.%{arch} %{evr}\n").stdout
        newest: dict[str, str] = {}
        for name, version in re.findall(r"(?m)^(\S+)(?<!\(none\)) (?:0:)?(\S+)$", listed):
            if name not in newest or self._is_newer(version, newest[name]):
                newest[name] = version
        return newest

    def _is_newer(self, version: str, than: str) -> bool:
        """An old rpm compares no whole versions, so their epochs, versions and releases are compared in turn."""
        for ours, theirs in zip(_parts(version), _parts(than)):
            if ours != theirs:
                order = run("rpm", "--eval", f"%{{lua:print(rpm.vercmp('{ours}', '{theirs}'))}}").stdout
                return int(order) > 0
        return False

    def _refresh(self, directory: str) -> str:
        strict = "--setopt=*.skip_if_unavailable=false"
        done = run(*_dnf(directory), strict, "--assumeyes", "makecache", timeout=SLOW, check=False)
        return redact(" ".join(done.stderr.splitlines()[-3:])) if done.returncode else ""

    def _download(self, versions: Mapping[str, str]) -> None:
        pins = _pins(versions)
        require_no_more(_resolved(paths.OS_UPDATES, "install", _SPARING, *pins), versions)
        download = ("--assumeyes", "install", "--downloadonly", _SPARING)
        run(*_dnf(paths.OS_UPDATES), *download, *pins, timeout=INSTALL_SECONDS)

    def _install(self, versions: Mapping[str, str]) -> None:
        command = _dnf(paths.OS_UPDATES, logs="/var/log")
        run(*command, "--assumeyes", "install", _SPARING, *_pins(versions), timeout=INSTALL_SECONDS)


def _dnf(directory: str, logs: str = "") -> list[str]:
    settings = {
        "cachedir": directory,
        "system_cachedir": directory,
        "logdir": logs or directory,
        "*.metadata_expire": "-1",
        "*.skip_if_unavailable": "true",
        "best": "false",
        "install_weak_deps": "false",
        "optional_metadata_types": "updateinfo",
    }
    return ["dnf", *(f"--setopt={name}={value}" for name, value in settings.items())]


def _pins(versions: Mapping[str, str]) -> list[str]:
    pins = []
    for name, version in sorted(versions.items()):
        package, _dot, arch = name.rpartition(".")
        pins.append(f"{package}-{version}.{arch}")
    return pins


def _parts(version: str) -> tuple[str, str, str]:
    epoch, _colon, rest = version.rpartition(":")
    upstream, _dash, release = rest.partition("-")
    return epoch or "0", upstream, release


def _resolved(directory: str, *arguments: str) -> dict[str, str]:
    """Returns the version of each package that this command would install. A list of updates would ignore locks."""
    done = run("env", "FORCE_COLUMNS=400", *_dnf(directory), "--assumeno", *arguments, timeout=SLOW, check=False)
    versions = in_transaction(done.stdout)
    if done.returncode and not versions:
        raise NodeError(f"`dnf {arguments[0]}` fails: {' '.join(done.stderr.splitlines()[-6:])}")
    return versions


def in_transaction(table: str) -> dict[str, str]:
    rows = [row for section in _SECTION.findall(table) for row in _ROW.findall(section)]
    return {f"{name}.{arch}": re.sub(r"^0:", "", version) for name, arch, version in rows}
