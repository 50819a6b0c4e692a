"""Kubernetes from rpm packages, with dnf 4 or dnf5."""

from __future__ import annotations

import glob
import os
import re
import shutil
import tarfile
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Iterator, Sequence

from ...protocol import NodeError
from ...redaction import redact
from ..commands import run
from .package_manager import SLOW, PackageManager, Source, private_copy, private_directory, read_latin1

HELD = ("kubelet", "kubeadm", "kubectl")
_MUST_BE_HELD = ("kubelet", "kubeadm")
_DEPENDENCIES = ("cri-tools", "kubernetes-cni")  # They come from the same repository.
_LOCK_FILES = ("/etc/dnf/plugins/versionlock.list", "/etc/dnf/versionlock.toml")
_SECTION = re.compile(r"(?m)^\[(.+?)\].*(?:\n(?!\[).*)*\n?")
_EXCLUDE = re.compile(r"(?m)^exclude(?:pkgs)?[ \t]*=[^\r\n]*")


class Dnf(PackageManager):
    """The packages are held by an `exclude=` line, or by versionlock."""

    DIRECTORY = "/etc/yum.repos.d"
    FILES = (f"{DIRECTORY}/*.repo",)

    def install(self, names: Sequence[str], version: str) -> None:
        pins = [f"{name}-{version}" for name in names]
        dependencies_before = {name: _installed(name) for name in _locked(_DEPENDENCIES)}

        # After a rollback the database has the new version, and the disk the old binary.
        present = [pin for pin in pins if _installed(pin)]
        absent = [pin for pin in pins if pin not in present]
        if present:
            run(*self._dnf(names), "reinstall", *present, timeout=SLOW)
        if absent:
            run(*self._dnf(names), "install", *absent, timeout=SLOW)

        to_lock_again = _locked(names)
        to_lock_again += [name for name, before in dependencies_before.items() if before != _installed(name)]
        if to_lock_again:
            for verb in ("delete", "add"):
                run("dnf", "--assumeyes", "versionlock", verb, *to_lock_again, timeout=SLOW)

    def install_missing(self, names: Sequence[str]) -> bool:
        missing = [name for name in names if not _installed(name)]
        if missing:
            run("dnf", "--assumeyes", "--refresh", "install", *missing, timeout=SLOW)
        return bool(missing)

    def download_other(self, name: str, version: str) -> None:
        run(*self._dnf([name]), "--refresh", "install", "--downloadonly", f"{name}-{version}", timeout=SLOW)

    def owner_of(self, path: str) -> str | None:
        query = run("rpm", "--query", "--queryformat=%{name}", "--file", path, check=False)
        return None if query.returncode else query.stdout

    def files_of(self, name: str) -> list[str]:
        return run("rpm", "--query", "--list", name).stdout.splitlines()

    def offered(self, name: str) -> str | None:
        with private_directory() as scratch:
            query = ("repoquery", "--quiet", "--latest-limit=1", "--queryformat=%{version}\n", f"--whatprovides={name}")
            versions = run("dnf", *_private_dnf(scratch, None), *query, timeout=SLOW, check=False).stdout.split()
        return versions[-1] if versions else None

    def _dnf(self, names: Sequence[str] = ()) -> list[str]:
        """Returns the dnf command that gets past the holds on the packages.

        dnf 4 says `all` where dnf5 says `*`, and in dnf5 only that gets past a lock.
        """
        if _locked((*HELD, *_DEPENDENCIES, *names)):
            return ["dnf", "--assumeyes", "--disableplugin=versionlock", "--setopt=disable_excludes=*,all"]
        repositories = [source.name for source in self.sources()]
        lifted = ",".join(["main", *repositories]) if repositories else "*,all"
        return ["dnf", "--assumeyes", f"--setopt=disable_excludes={lifted}"]

    def _entries(self, path: str, text: str) -> Iterator[Source]:
        for section in _SECTION.finditer(text):
            options = _options(section[0])
            if options.get("enabled", "1").lower() in ("1", "yes", "true", "on") and options.get("baseurl"):
                keys = dict.fromkeys(re.findall(r"file://([^\s,]+)", options.get("gpgkey", "")), "")
                yield Source("rpm", path, section.start(), section[0], options["baseurl"].split()[0], section[1], keys)

    def _with_host_state(self, source: Source) -> Source:
        texts = [source.text, *read_latin1(["/etc/dnf/dnf.conf"]).values()]

        def is_held(name: str) -> bool:
            return any(_excludes(text, name) for text in texts) or bool(_locked([name]))

        held = all(is_held(name) for name in _MUST_BE_HELD)
        lock_file = next((path for path in _LOCK_FILES if _locked((*HELD, *_DEPENDENCIES), [path])), "")
        return replace(super()._with_host_state(source), held=held, lock_file=lock_file)

    def _from_peer(self, source: Source, scratch: str) -> Source:
        """Counts only the source's own `exclude=` as a hold, since the peer's locks and its dnf.conf stay there."""
        return replace(source, held=all(_excludes(source.text, name) for name in _MUST_BE_HELD))

    def _prepared(self, source: Source, scratch: str) -> tuple[Source, str]:
        if source.held:
            return source, ""
        names = " ".join(HELD)
        newline = "\r\n" if "\r\n" in source.text else "\n"
        text, extended = _EXCLUDE.subn(rf"\g<0> {names}", source.text, count=1)
        if not extended:
            text = re.sub(r"^[^\r\n]*", rf"\g<0>{newline}exclude={names}", text, count=1)
        return replace(source, text=text, held=True), ""

    def _require_version(self, source: Source, version: str, scratch: str, key_advice: str) -> None:
        lacking, complaint = self._lacking(["kubeadm"], version, scratch, source)
        if lacking:
            raise NodeError(f"{_not_offered('kubeadm', version)} The repository {source.name} was tried.\n{complaint}")

    def _lacking(
        self, names: Sequence[str], version: str, scratch: str, source: Source | None
    ) -> tuple[list[str], str]:
        query = ("repoquery", f"--arch={os.uname().machine}", *(f"{name}-{version}" for name in names))
        # Then its status tells a repository that did not answer from mere warnings.
        strict = "--setopt=*.skip_if_unavailable=false"
        done = run("dnf", *_private_dnf(scratch, source), strict, *query, timeout=SLOW, check=False)
        lacking = [
            name for name in names if not re.search(rf"{re.escape(name)}-\d+:{re.escape(version)}-", done.stdout)
        ]
        complaint = re.sub(r"\A(?s:.*?)^(?=Error)", "", done.stderr, flags=re.MULTILINE) if done.returncode else ""
        return lacking, redact(complaint)

    def _download(self, names: Sequence[str], version: str, unpack_to: str, key_advice: str) -> None:
        dnf = self._dnf()
        run(*dnf, "--refresh", "install", "--downloadonly", *(f"{name}-{version}" for name in names), timeout=SLOW)
        _extract(_package("kubeadm", version, unpack_to, dnf), "kubeadm", unpack_to)

    def _fetch(self, names: Sequence[str], version: str, scratch: str, source: Source | None, key_advice: str) -> None:
        for name in names:
            package = _package(name, version, scratch, ["dnf", *_private_dnf(scratch, source)])
            # `dnf download` checks no signature, and rpm's status is 0 for a package that has none.
            checked = run("rpm", "--checksig", package, check=False)
            if checked.returncode or "signatures OK" not in checked.stdout:
                raise NodeError(
                    f"{name} {version} is not signed by a key that rpm has: {checked.stdout.strip()}. "
                    "Import the repository's key with `rpm --import`."
                )
            _extract(package, name, scratch)


def _options(section: str) -> dict[str, str]:
    live = re.sub(r"(?m)^[ \t]*[#;].*\n?", "", section)
    return {name: value.strip() for name, value in re.findall(r"(?m)^(\w+)[ \t]*=(.*(?:\n[ \t].*)*)", live)}


def _excludes(section: str, name: str) -> bool:
    patterns = " ".join(_options(section).get(key, "") for key in ("exclude", "excludepkgs")).replace(",", " ")
    return any(fnmatchcase(name, pattern) for pattern in patterns.split())


def _locked(names: Sequence[str], lock_files: Sequence[str] = _LOCK_FILES) -> list[str]:
    locks = "\n".join(read_latin1(lock_files).values())
    return [name for name in names if re.search(rf"""(?m)^(?:\d+:)?{name}-\d|^name *= *["']{name}["']""", locks)]


def _installed(name: str) -> str | None:
    """Returns the installed package's name with its version, or None."""
    query = run("rpm", "--query", name, check=False)
    if query.returncode:
        return None
    return query.stdout or name


def _private_dnf(scratch: str, source: Source | None) -> list[str]:
    options = [f"--setopt={name}={scratch}/{name}" for name in ("cachedir", "system_cachedir", "logdir", "persistdir")]
    if source:
        options.append(f"--setopt=reposdir={private_copy(source, scratch)}")
    # The last hides every other version, and the others write files of their own.
    plugins = "--disableplugin=subscription-manager,product-id,generate_completion_cache,versionlock"
    return ["--assumeyes", "--setopt=disable_excludes=*,all", plugins, *options]


def _package(name: str, version: str, directory: str, dnf: Sequence[str]) -> str:
    arch = os.uname().machine
    run(*dnf, "download", f"--arch={arch}", f"--destdir={directory}", f"{name}-{version}", timeout=SLOW)
    downloaded = glob.glob(f"{glob.escape(directory)}/{name}-{version}-*.{arch}.rpm")
    if not downloaded:
        raise NodeError(_not_offered(name, version))
    return max(downloaded)


def _not_offered(name: str, version: str) -> str:
    return f"No dnf repository offers {name} {version} for {os.uname().machine}. Check kube_version."


def _extract(package: str, name: str, directory: str) -> None:
    """Puts the package's binary in `directory`/usr/bin. Python unpacks it, as a minimal host has no tar."""
    run("sh", "-c", 'rpm2archive - <"$0" >"$0.tgz"', package, timeout=SLOW)
    os.makedirs(f"{directory}/usr/bin", exist_ok=True)
    with tarfile.open(f"{package}.tgz") as archive, open(f"{directory}/usr/bin/{name}", "wb") as binary:
        content = archive.extractfile(f"./usr/bin/{name}") if f"./usr/bin/{name}" in archive.getnames() else None
        if content is None:
            raise NodeError(f"{os.path.basename(package)} has no /usr/bin/{name}.")
        shutil.copyfileobj(content, binary)
        os.fchmod(binary.fileno(), 0o755)
