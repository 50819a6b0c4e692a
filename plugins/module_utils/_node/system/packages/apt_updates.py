"""Updates of the operating system, with apt."""

from __future__ import annotations

import glob
import re
from typing import Mapping, NamedTuple, Sequence

from ... import paths
from ...protocol import NodeError
from ...redaction import redact
from .. import files
from ..commands import run
from . import apt
from .package_manager import SLOW, private_directory
from .updates import INSTALL_SECONDS, SPARED, Offer, Updater, await_locks, require_no_more

_LOCKS = ("/var/lib/dpkg/lock-frontend", "/var/lib/dpkg/lock")
_JOURNAL = "/var/lib/dpkg/updates/[0-9]*"
_SETTLED = ("installed", "config-files", "not-installed")
_RESOLVING = ("--yes", "--fix-broken", "--no-remove", "--no-install-recommends")
_NO_LOCK = ("-o", "Debug::NoLocking=true")


class _Package(NamedTuple):
    status: str
    version: str


class AptUpdater(Updater):
    def offer(self, *, security_only: bool) -> Offer:
        with private_directory() as scratch:
            complaint = self._refresh(scratch)
            options = _options(scratch, spares=False)
            upgradable = _simulated(options, "upgrade", "--with-new-pkgs")
            security_sources = security_sources_in(run("apt-cache", *options, "policy").stdout)
            chosen = set(upgradable).intersection(self._installed())
            if security_only and chosen:
                chosen = with_security_fixes(run("apt-cache", *options, "policy", *chosen).stdout, security_sources)

            options = _options(scratch)
            allowed = _simulated(options, "upgrade", "--with-new-pkgs")
            versions = _simulated(options, "install", *_pins({name: allowed[name] for name in chosen & set(allowed)}))
        return Offer(versions, sorted(chosen - set(versions)), complaint, bool(security_sources))

    def is_interrupted(self) -> bool:
        await_locks(_LOCKS)
        return bool(glob.glob(_JOURNAL) or _unfinished())

    def _bare(self, name: str) -> str:
        return name.partition(":")[0]

    def _installed(self) -> dict[str, str]:
        absent = ("config-files", "not-installed", "half-installed")
        return {name: package.version for name, package in _packages().items() if package.status not in absent}

    def _is_newer(self, version: str, than: str) -> bool:
        return run("dpkg", "--compare-versions", version, "gt", than, check=False).returncode == 0

    def _refresh(self, directory: str) -> str:
        # By default, a repository that does not answer is only a warning.
        strict = ("-o", "APT::Update::Error-Mode=any")
        update = run("apt-get", *_options(directory), *strict, "update", timeout=SLOW, check=False)
        errors = re.findall(r"(?m)^(?:E: .*|W: Failed to fetch .*)", update.stderr)
        return redact(" ".join(errors[:3]))

    def _download(self, versions: Mapping[str, str]) -> None:
        options = _options(paths.OS_UPDATES)
        pins = _pins(versions)
        require_no_more(_simulated(options, "install", *pins), versions, _unfinished())
        run("apt-get", "install", "--download-only", *_RESOLVING, *options, *_NO_LOCK, *pins, timeout=INSTALL_SECONDS)

    def _install(self, versions: Mapping[str, str]) -> None:
        await_locks(_LOCKS)
        apt.finish_interrupted(INSTALL_SECONDS)
        # A new kernel that counted as installed by hand would never be removed, and /boot would fill up.
        arguments = ("--mark-auto", *_RESOLVING, *apt.Apt.UNATTENDED, *_options(paths.OS_UPDATES))
        # Naming a package that is there already would mark it as installed by hand.
        to_install = {update.name: update.version for update in self.pending(versions)}
        done = run("apt-get", "install", *arguments, *_pins(to_install), timeout=INSTALL_SECONDS, check=False)
        if done.returncode:
            raise NodeError("\n  ".join(["apt says:", *_errors_of_dpkg(done.stdout), *done.stderr.splitlines()[-5:]]))


def _errors_of_dpkg(output: str) -> list[str]:
    """dpkg's words come on apt's standard output. A script's own error is just before the first of them."""
    lines = output.splitlines()
    first = next((number for number, line in enumerate(lines) if line.startswith("dpkg: error")), len(lines))
    return lines[max(0, first - 4) : first + 3]


def _options(directory: str, *, spares: bool = True) -> list[str]:
    """The first preference that matches a package counts, so ours come before the host's."""
    ours = f"Package: {' '.join(SPARED)}\nPin: version *\nPin-Priority: -1\n\n" if spares else ""
    files.write(f"{directory}/preferences", ours + (files.read("/etc/apt/preferences") or ""))
    return apt.with_own_cache(directory, {"Dir::Etc::preferences": f"{directory}/preferences"})


def _pins(versions: Mapping[str, str]) -> list[str]:
    return [f"{name}={version}" for name, version in sorted(versions.items())]


def _simulated(options: Sequence[str], verb: str, *arguments: str) -> dict[str, str]:
    """Returns the version of each package that this command of apt-get would install."""
    no_log = ("-o", "Dir::Log::Planner=")
    simulation = run("apt-get", verb, "--simulate", *_RESOLVING, *options, *no_log, *arguments, timeout=SLOW)
    return dict(re.findall(r"(?m)^Inst (\S+) (?:\[\S+\] )?\((\S+)", simulation.stdout))


def security_sources_in(policy: str) -> set[str]:
    """Returns the sources whose label or suite says that they are for security. `policy` is `apt-cache policy`'s."""
    releases = re.findall(r"(?m)^ *-?\d+ (.+)\n +release (.*)", policy)
    return {source for source, release in releases if re.search(r"(?i)(?:^|,)[anl]=[^,]*security", release)}


def with_security_fixes(policy: str, security_sources: set[str]) -> set[str]:
    """Returns the packages of which such a source has a version that is newer than the installed one.

    The candidate may be a still later version from another source, and then has the fix too.
    """
    names = set()
    for name, table in re.findall(r"(?m)^(\S+):\n((?: .*\n)+)", policy):
        newer_versions = table.partition("\n *** ")[0]
        if security_sources.intersection(re.findall(r"(?m)^ {7,}-?\d+ (.+)", newer_versions)):
            names.add(name)
    return names


def _packages() -> dict[str, _Package]:
    """Returns all that dpkg knows, by the names that apt prints: only a foreign architecture is part of those."""
    native = run("dpkg", "--print-architecture").stdout.strip()
    listed = run("dpkg-query", "--show", "--showformat=${binary:Package}\t${db:Status-Status}\t${Version}\n").stdout
    packages = {}
    for line in listed.splitlines():
        name, status, version = line.split("\t")
        packages[re.sub(f":{native}$", "", name)] = _Package(status, version)
    return packages


def _unfinished() -> list[str]:
    return [name for name, package in _packages().items() if package.status not in _SETTLED]
