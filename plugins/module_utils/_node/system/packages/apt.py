"""Kubernetes from deb packages, and the key of their repository."""

from __future__ import annotations

import contextlib
import glob
import hashlib
import os
import re
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator, Mapping, Sequence

from ...protocol import NodeError
from .. import files
from ..commands import run
from . import openpgp
from .package_manager import COMMENT, MINOR, SLOW, PackageManager, minor, read_bytes, unpacked


@dataclass(frozen=True)
class AptEntry:
    url: str  # Of the directory that has Release.key.
    keyrings: list[str]  # The source file itself, if the key is written in it.


def apt_entries(path: str, content: bytes) -> Iterator[AptEntry]:
    """Those in force, in either format."""

    def entry(uri: str, suite: str, signed_by: str) -> AptEntry:
        flat = suite.strip("./") if suite.endswith("/") else ""
        keyrings = [path] if "-----BEGIN" in signed_by else re.findall(r"(?<![^\s,\"])/[^\s,\"]+", signed_by)
        return AptEntry(f"{uri.rstrip('/')}/{flat}".rstrip("/"), keyrings)

    text = content.decode("latin-1").replace("\r", "")
    if path.endswith(".list"):
        line = r"(?m)^[ \t]*deb[ \t]+(?:\[(.*?)\][ \t]*)?(\S+)[ \t]+(\S+)"
        for options, uri, suite in re.findall(line, COMMENT.sub("", text)):
            yield entry(uri.strip('"'), suite, " ".join(re.findall(r"(?i)signed-by=(\S+)", options)))
        return
    for stanza in re.split(r"\n\n+", re.sub(r"(?m)^#.*\n?", "", text)):
        fields = {name.lower(): value for name, value in re.findall(r"(?m)^([\w-]+):(.*(?:\n[ \t].*)*)", stanza)}
        if fields.get("enabled", "").strip().lower() not in ("no", "false", "off", "0"):
            for uri in fields.get("uris", "").split():
                for suite in fields.get("suites", "").split():
                    yield entry(uri, suite, fields.get("signed-by", ""))


class Apt(PackageManager):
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
        for path, present in read_bytes(path for path in self.keyrings(contents) if path in contents).items():
            contents[path] = openpgp.refreshed(contents[path], present)
        changed, key_advice = self._refresh_keys(contents, "", "/var/tmp")
        contents.update(changed)
        for path, content in contents.items():
            files.write(path, content, int(packed[path].partition(":")[0], 8))
        if key_advice:
            # Ansible's package task is next, and would fail without saying why.
            with tempfile.TemporaryDirectory(dir="/var/tmp", prefix="slotwise-") as scratch:
                options = _private_apt(scratch, self._copy(contents, scratch))
                update = run("apt-get", *options, "update", timeout=SLOW, check=False)
            if update.returncode:
                raise NodeError(f"apt refuses the Kubernetes repository.{_complaint(update.stderr, key_advice)}")

    def install(self, names: Sequence[str], version: str) -> None:
        with _no_service_actions():
            # An install that was interrupted blocks every later one.
            run("dpkg", "--force-confold", "--configure", "--pending", timeout=SLOW, check=False)
            run(*self._INSTALL, *self._pinned(names, version), timeout=SLOW)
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
            if not keyrings or not MINOR.search(entry.url) or url_part not in entry.url:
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
        run(*self._INSTALL, "--download-only", *pinned, timeout=SLOW)
        self._extract(next(pin for pin in pinned if pin.startswith("kubeadm=")), unpack_to)

    def _fetch(self, names: Sequence[str], version: str, scratch: str, sources: str | None, key_advice: str) -> None:
        options = _private_apt(scratch, sources)
        for pin in self._update(names, version, key_advice, options):
            self._extract(pin, scratch, options)

    def _update(self, names: Sequence[str], version: str, key_advice: str, options: Sequence[str] = ()) -> list[str]:
        # Some other source may be broken. If ours is, the version will be missing.
        update = run("apt-get", *options, "update", timeout=SLOW, check=False)
        return self._pinned(names, version, _complaint(update.stderr, key_advice), options)

    def _extract(self, pin: str, directory: str, options: Sequence[str] = ()) -> None:
        pattern = f"{glob.escape(pin.replace('=', '_'))}_*.deb"
        signed = re.findall(r"(?m)^SHA256: (\w+)", run("apt-cache", *options, "show", pin).stdout)
        package = next((path for path in glob.glob(f"{self._ARCHIVES}/{pattern}") if _sha256(path) in signed), None)
        if package is None:
            # Also after a download: apt does not cache what comes from a file: source.
            run("env", "-C", directory, "apt-get", *options, "download", pin, timeout=SLOW)
            package = glob.glob(f"{glob.escape(directory)}/{pattern}")[0]
        run("dpkg-deb", "--extract", package, directory, timeout=SLOW)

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
