"""Kubernetes from deb or rpm packages: one repository per minor version, and the packages held."""

from __future__ import annotations

import base64
import contextlib
import fnmatch
import glob
import hashlib
import os
import re
import shlex
import shutil
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Iterable, Iterator, Mapping, Sequence

from . import files, openpgp, paths
from .system import NodeError, run

_MINOR = re.compile(r"v1\.\d+(?=/(?:deb|rpm)\b)")
_COMMENT = re.compile(r"#.*")
_SLOW = 900


def minor(version: str) -> str:
    return "v" + version.rpartition(".")[0]


def for_minor(source: str, version: str) -> str:
    return _MINOR.sub(minor(version), source)


def unpacked(packed: Mapping[str, str]) -> dict[str, bytes]:
    return {path: base64.b64decode(entry.partition(":")[2]) for path, entry in packed.items()}


@dataclass(frozen=True)
class AptEntry:
    url: str
    """Of the directory that has Release.key."""
    keyrings: list[str]
    """The source file itself, if the key is written in it."""


def apt_entries(path: str, content: bytes) -> Iterator[AptEntry]:
    """Those in force, in either format."""

    def entry(uri: str, suite: str, signed_by: str) -> AptEntry:
        flat = suite.strip("./") if suite.endswith("/") else ""
        keyrings = [path] if "-----BEGIN" in signed_by else re.findall(r"(?<![^\s,\"])/[^\s,\"]+", signed_by)
        return AptEntry(f"{uri.rstrip('/')}/{flat}".rstrip("/"), keyrings)

    text = content.decode("latin-1").replace("\r", "")
    if path.endswith(".list"):
        line = r"(?m)^[ \t]*deb[ \t]+(?:\[(.*?)\][ \t]*)?(\S+)[ \t]+(\S+)"
        for options, uri, suite in re.findall(line, _COMMENT.sub("", text)):
            yield entry(uri.strip('"'), suite, " ".join(re.findall(r"(?i)signed-by=(\S+)", options)))
        return
    for stanza in re.split(r"\n\n+", re.sub(r"(?m)^#.*\n?", "", text)):
        fields = {name.lower(): value for name, value in re.findall(r"(?m)^([\w-]+):(.*(?:\n[ \t].*)*)", stanza)}
        if fields.get("enabled", "").strip().lower() not in ("no", "false", "off", "0"):
            for uri in fields.get("uris", "").split():
                for suite in fields.get("suites", "").split():
                    yield entry(uri, suite, fields.get("signed-by", ""))


class Manager:
    SOURCES: tuple[str, ...]

    def repository(self) -> list[str]:
        """The source files of Kubernetes, and the keys that they name."""
        return list(self._read())

    def sources(self, contents: Mapping[str, bytes]) -> dict[str, bytes]:
        """The source files of Kubernetes among these files."""
        return {
            path: content
            for path, content in contents.items()
            if any(fnmatch.fnmatchcase(path, pattern) for pattern in self.SOURCES)
            and _MINOR.search(_live(content))
            and "cri-o" not in _live(content)
        }

    def keyrings(self, contents: Mapping[str, bytes]) -> list[str]:
        """The key files that the sources among these files name."""
        raise NotImplementedError

    def moved(self, contents: Mapping[str, bytes], version: str) -> dict[str, bytes]:
        """The sources that must change to offer that version, as they must be."""
        return {
            path: for_minor(content.decode("latin-1"), version).encode("latin-1")
            for path, content in self.sources(contents).items()
            if minor(version) not in _MINOR.findall(_live(content))
        }

    def stage(self, names: Sequence[str], version: str, bin_dir: str) -> None:
        """Download the packages, and put the kubeadm in them where a downloaded one would be."""
        self._hold(names)
        changed, key_advice = self._for_version(self._read(), version, "/var/tmp")
        for path, content in changed.items():
            files.write(path, content)
        with tempfile.TemporaryDirectory(dir="/var/tmp", prefix="slotwise-") as scratch:
            self._download(names, version, scratch, key_advice)
            files.link(f"{scratch}/usr/bin/kubeadm", paths.staged(bin_dir, "kubeadm", version))

    def fetch(self, names: Sequence[str], version: str, directory: str) -> None:
        """Put the packages' binaries, of any version, in `directory`/usr/bin. Nothing outside `directory` changes."""
        try:
            os.makedirs(f"{directory}/usr/bin", exist_ok=True)
            with tempfile.TemporaryDirectory(dir=os.path.abspath(directory)) as scratch:
                contents = self._read()
                changed, key_advice = self._for_version(contents, version, scratch)
                self._fetch(names, version, scratch, self._copy({**contents, **changed}, scratch), key_advice)
                for name in names:
                    os.replace(f"{scratch}/usr/bin/{name}", f"{directory}/usr/bin/{name}")
        except OSError as error:
            raise NodeError(f"Cannot put {' and '.join(names)} {version} in {directory}: {error}.") from None

    def install(self, names: Sequence[str], version: str) -> None:
        raise NotImplementedError

    def _hold(self, names: Sequence[str]) -> None:
        """Before the newer repository is named, so that an unattended upgrade does not take from it."""

    def _download(self, names: Sequence[str], version: str, unpack_to: str, key_advice: str) -> None:
        raise NotImplementedError

    def _fetch(self, names: Sequence[str], version: str, scratch: str, sources: str | None, key_advice: str) -> None:
        raise NotImplementedError

    def _for_version(self, contents: Mapping[str, bytes], version: str, scratch: str) -> tuple[dict[str, bytes], str]:
        """The files that must change, and what to say of the keys should the repository then be refused."""
        return self.moved(contents, version), ""

    def _read(self) -> dict[str, bytes]:
        sources = self.sources(_read_bytes(path for pattern in self.SOURCES for path in sorted(glob.glob(pattern))))
        return {**sources, **_read_bytes(self.keyrings(sources))}

    def _copy(self, contents: Mapping[str, bytes], scratch: str) -> str | None:
        """A directory of these sources, with their own keys. None if the host's sources name no minor version."""
        sources = self.sources(contents)
        keyrings = [path for path in self.keyrings(contents) if path in contents and path not in sources]
        copies = {os.fsencode(path): f"{scratch}/keys/{n}{Path(path).suffix}" for n, path in enumerate(keyrings)}
        for path, copy in zip(keyrings, copies.values()):
            files.write(copy, contents[path], 0o644)
        for path, content in sources.items():
            for keyring, copy in copies.items():
                parts = re.split(re.escape(keyring) + rb'(?![^\s,"\]])', content)
                content = os.fsencode(copy).join(parts)
            files.write(f"{scratch}/sources/{os.path.basename(path)}", content)
        return f"{scratch}/sources" if sources else None


class Apt(Manager):
    SOURCES = ("/etc/apt/sources.list.d/*.list", "/etc/apt/sources.list.d/*.sources")
    _ARCHIVES = "/var/cache/apt/archives"
    _INSTALL = (
        *("apt-get", "install", "--yes", "--reinstall", "--allow-change-held-packages"),
        *("-o", "DPkg::Lock::Timeout=300", "-o", "Dpkg::Options::=--force-confold"),
    )

    def keyrings(self, contents: Mapping[str, bytes]) -> list[str]:
        return sorted({path for entry in self._entries(contents) for path in entry.keyrings})

    def unpack(self, packed: Mapping[str, str]) -> None:
        """As `files.unpack`, with the keys of any apt source among the files refreshed: the peer's may have expired."""
        contents = unpacked(packed)
        for path, present in _read_bytes(path for path in self.keyrings(contents) if path in contents).items():
            contents[path] = openpgp.refreshed(contents[path], present)
        changed, key_advice = self._refresh_keys(contents, "", "/var/tmp")
        contents.update(changed)
        for path, content in contents.items():
            files.write(path, content, int(packed[path].partition(":")[0], 8))
        if key_advice:
            # Ansible's package task is next, and would fail without saying why.
            with tempfile.TemporaryDirectory(dir="/var/tmp", prefix="slotwise-") as scratch:
                options = _private_apt(scratch, self._copy(contents, scratch))
                update = run("apt-get", *options, "update", timeout=_SLOW, check=False)
            if update.returncode:
                raise NodeError(f"apt refuses the Kubernetes repository.{_complaint(update.stderr, key_advice)}")

    def install(self, names: Sequence[str], version: str) -> None:
        with _no_service_actions():
            # An install that was cut off blocks every later one.
            run("dpkg", "--force-confold", "--configure", "--pending", timeout=_SLOW, check=False)
            run(*self._INSTALL, *self._pinned(names, version), timeout=_SLOW)
        self._hold(names)

    def _hold(self, names: Sequence[str]) -> None:
        run("apt-mark", "hold", *names, check=False)

    def _entries(self, contents: Mapping[str, bytes]) -> list[AptEntry]:
        return [entry for path, content in self.sources(contents).items() for entry in apt_entries(path, content)]

    def _for_version(self, contents: Mapping[str, bytes], version: str, scratch: str) -> tuple[dict[str, bytes], str]:
        moved = self.moved(contents, version)
        refreshed, key_advice = self._refresh_keys({**contents, **moved}, f"{minor(version)}/", scratch)
        return {**moved, **refreshed}, key_advice

    def _refresh_keys(self, contents: Mapping[str, bytes], url_part: str, scratch: str) -> tuple[dict[str, bytes], str]:
        changed: dict[str, bytes] = {}
        advice = []
        for entry in self._entries(contents):
            keyrings = {path: changed.get(path, contents[path]) for path in entry.keyrings if path in contents}
            if not keyrings or not _MINOR.search(entry.url) or url_part not in entry.url:
                continue
            url = f"{entry.url}/Release.key"
            try:
                offered = _download_file(url, scratch)
            except NodeError as error:
                advice.append(
                    f"The key in {', '.join(keyrings)} was not refreshed, because {url} cannot be fetched: {error} "
                    "If apt refuses the key, put a current copy of it in that file, and run again."
                )
                continue
            latest = {path: openpgp.refreshed(content, offered) for path, content in keyrings.items()}
            changed.update({path: content for path, content in latest.items() if content != keyrings[path]})
            advice.append(_key_advice(latest, offered, url))
        return changed, " ".join(filter(None, dict.fromkeys(advice)))

    def _download(self, names: Sequence[str], version: str, unpack_to: str, key_advice: str) -> None:
        pinned = self._update(names, version, key_advice)
        run(*self._INSTALL, "--download-only", *pinned, timeout=_SLOW)
        self._extract(next(pin for pin in pinned if pin.startswith("kubeadm=")), unpack_to)

    def _fetch(self, names: Sequence[str], version: str, scratch: str, sources: str | None, key_advice: str) -> None:
        options = _private_apt(scratch, sources)
        for pin in self._update(names, version, key_advice, options):
            self._extract(pin, scratch, options)

    def _update(self, names: Sequence[str], version: str, key_advice: str, options: Sequence[str] = ()) -> list[str]:
        # Some other source may be broken. If ours is, the version will be missing.
        update = run("apt-get", *options, "update", timeout=_SLOW, check=False)
        return self._pinned(names, version, _complaint(update.stderr, key_advice), options)

    def _extract(self, pin: str, directory: str, options: Sequence[str] = ()) -> None:
        pattern = f"{glob.escape(pin.replace('=', '_'))}_*.deb"
        signed = re.findall(r"(?m)^SHA256: (\w+)", run("apt-cache", *options, "show", pin).stdout)
        package = next((path for path in glob.glob(f"{self._ARCHIVES}/{pattern}") if _sha256(path) in signed), None)
        if package is None:
            # Also after a download: apt does not cache what comes from a file: source.
            run("env", "-C", directory, "apt-get", *options, "download", pin, timeout=_SLOW)
            package = glob.glob(f"{glob.escape(directory)}/{pattern}")[0]
        run("dpkg-deb", "--extract", package, directory, timeout=_SLOW)

    def _pinned(
        self, names: Sequence[str], version: str, complaint: str = "", options: Sequence[str] = ()
    ) -> list[str]:
        offered = run("apt-cache", *options, "madison", *names).stdout
        pins = []
        for name in names:
            match = re.search(rf"^\s*{name} \|\s*({re.escape(version)}(?:-\S+)?) \|", offered, re.M)
            if not match:
                raise NodeError(
                    f"No apt source offers {name} {version}. Check kube_version and the sources.{complaint}"
                )
            pins.append(f"{name}={match.group(1)}")
        return pins


class Dnf(Manager):
    """The repository's own `exclude=` line is what holds these packages."""

    SOURCES = ("/etc/yum.repos.d/*.repo",)
    _DNF = ("dnf", "--assumeyes", "--setopt=disable_excludes=all")

    def keyrings(self, contents: Mapping[str, bytes]) -> list[str]:
        texts = map(_live, self.sources(contents).values())
        return sorted({path for text in texts for path in re.findall(r"gpgkey\s*=\s*file://(\S+)", text)})

    def install(self, names: Sequence[str], version: str) -> None:
        pins = [f"{name}-{version}" for name in names]
        # After a rollback the database has the new version, and the disk the old binary.
        verb = "install" if run("rpm", "--query", *pins, check=False).returncode else "reinstall"
        run(*self._DNF, verb, *pins, timeout=_SLOW)

    def _download(self, names: Sequence[str], version: str, unpack_to: str, key_advice: str) -> None:
        pins = [f"{name}-{version}" for name in names]
        run(*self._DNF, "--refresh", "install", "--downloadonly", *pins, timeout=_SLOW)
        self._extract(self._package("kubeadm", version, unpack_to), unpack_to)

    def _fetch(self, names: Sequence[str], version: str, scratch: str, sources: str | None, key_advice: str) -> None:
        options = [f"--setopt={name}={scratch}/{name}" for name in ("cachedir", "logdir", "persistdir")]
        options += [f"--setopt=reposdir={sources}"] if sources else []
        # The first two write files of their own, and the third hides every other version.
        options.append("--disableplugin=subscription-manager,product-id,versionlock")
        for name in names:
            package = self._package(name, version, scratch, options)
            # `dnf download` checks no signature, and rpm's status is 0 for a package that has none.
            checked = run("rpm", "--checksig", package, check=False)
            if checked.returncode or "signatures OK" not in checked.stdout:
                raise NodeError(
                    f"{name} {version} is not signed by a key that rpm has: {checked.stdout.strip()}. "
                    "Import the repository's key with `rpm --import`."
                )
            self._extract(package, scratch)

    def _package(self, name: str, version: str, directory: str, options: Sequence[str] = ()) -> str:
        arch = os.uname().machine
        download = ("download", f"--arch={arch}", f"--destdir={directory}", f"{name}-{version}")
        run(*self._DNF, *options, *download, timeout=_SLOW)
        found = glob.glob(f"{glob.escape(directory)}/{name}-{version}-*.{arch}.rpm")
        if not found:
            raise NodeError(f"No dnf repository offers {name} {version} for {arch}. Check kube_version.")
        return max(found)

    def _extract(self, package: str, directory: str) -> None:
        run("sh", "-c", f"rpm2archive - <{shlex.quote(package)} | tar -xzC {shlex.quote(directory)}")


APT = Apt()
MANAGERS: dict[str, Manager] = {"deb": APT, "rpm": Dnf()}


def owner(binary: str) -> str | None:
    if binary in (files.read("/var/lib/dpkg/info/kubelet.list") or "").splitlines():
        return "deb"
    if shutil.which("rpm") and not run("rpm", "--query", "--file", binary, check=False).returncode:
        return "rpm"
    return None


def _live(source: bytes) -> str:
    return _COMMENT.sub("", source.decode("latin-1"))


def _read_bytes(names: Iterable[str]) -> dict[str, bytes]:
    return {path: Path(path).read_bytes() for path in names if os.path.isfile(path)}


def _sha256(path: str) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def _download_file(url: str, scratch: str) -> bytes:
    """By apt's own means, so with its proxies, credentials and CAs."""
    with tempfile.TemporaryDirectory(dir=scratch, prefix="slotwise-") as directory:
        helper = ("/usr/lib/apt/apt-helper", "-o", "Acquire::Retries=1", "download-file")
        done = run(*helper, url, f"{directory}/file", timeout=60, check=False)
        if done.returncode:
            causes = re.findall(r"(?m)^E: Failed to fetch \S+\s+(.*)", done.stderr)
            raise NodeError(f"{' '.join((causes[0] if causes else done.stderr).split()).rstrip('.:')}.")
        return Path(directory, "file").read_bytes()


def _key_advice(keyrings: Mapping[str, bytes], offered: bytes, url: str) -> str:
    names, theirs = ", ".join(keyrings), [key.fingerprint for key in openpgp.keys(offered) if key.fingerprint]
    ours = [key for content in keyrings.values() for key in openpgp.keys(content) if key.fingerprint]
    shared = [key for key in ours if key.fingerprint in theirs]
    if not theirs or not ours:
        return (
            f"The key in {names} was not refreshed, because no OpenPGP key can be read from {names if theirs else url}."
            " If apt refuses the key, put a current copy of it in that file, and run again."
        )
    if not shared:
        return (
            f"{url} is the key {', '.join(theirs)}, and {names} has {', '.join(key.fingerprint for key in ours)}, so "
            "it was not taken. If the repository's owner confirms the new key, add it to that file, and run again."
        )
    last = max(shared, key=lambda key: key.expires)
    if last.expires <= time.time():
        return (
            f"The key in {names} expired on {last.expiry_date}, and {url} is no later copy. Check this host's clock. "
            "Then update the mirror if that is one, or put a current copy of the key in that file, and run again."
        )
    return ""


def _complaint(stderr: str, key_advice: str) -> str:
    """Many a mirror has no Release.key, which is worth a word only if apt has trouble too."""
    lines = [line for line in stderr.splitlines() if line.strip() and "unsandboxed" not in line]
    return re.sub(r"(?<=://)[^/\s]+@", "", "\n".join(["", *lines, key_advice]).rstrip()) if lines else ""


def _private_apt(scratch: str, sources: str | None) -> list[str]:
    """Options with which apt writes only in `scratch`. It keeps the host's proxies and credentials."""
    settings = {
        "Dir::State::lists": f"{scratch}/lists",
        "Dir::State::status": "/dev/null",
        "Dir::Cache": scratch,
        "Dir::Cache::archives": f"{scratch}/archives",
        "Dir::Cache::pkgcache": "",
        "Dir::Cache::srcpkgcache": "",
        "Dir::Log": scratch,
        "Debug::NoLocking": "true",
        **({"Dir::Etc::sourcelist": "/dev/null", "Dir::Etc::sourceparts": sources} if sources else {}),
    }
    for name in ("lists", "archives"):
        os.makedirs(f"{scratch}/{name}/partial")
    # The hooks of an update write stamps and databases all over /var.
    lines = ["#clear APT::Update;", *(f'{name} "{value}";' for name, value in settings.items())]
    files.write(f"{scratch}/apt.conf", "\n".join([*lines, ""]))
    return ["-c", f"{scratch}/apt.conf"]


@contextlib.contextmanager
def _no_service_actions() -> Iterator[None]:
    """Keep package scripts from starting the kubelet before its settings are in place."""
    policy, aside, deny = "/usr/sbin/policy-rc.d", "/usr/sbin/policy-rc.d.slotwise", "#!/bin/sh\n# slotwise\nexit 101\n"
    if os.path.lexists(policy) and files.read(policy) != deny:
        os.replace(policy, aside)
    files.write(policy, deny, 0o755)
    try:
        yield
    finally:
        files.remove(policy)
        if os.path.lexists(aside):
            os.replace(aside, policy)
