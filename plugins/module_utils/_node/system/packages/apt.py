"""Kubernetes from deb packages, and the key of their repository."""

from __future__ import annotations

import contextlib
import glob
import os
import re
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Iterator, Mapping, Sequence

from ...protocol import NodeError
from ...redaction import redact
from .. import files
from ..commands import run, wait
from ..download import sha256, split_login
from . import apt_sources, openpgp
from .package_manager import LOCK_SECONDS, SLOW, PackageManager, Source, private_copy, private_directory, read_latin1

_TRUSTED = ("/etc/apt/trusted.gpg", "/etc/apt/trusted.gpg.d/*.gpg", "/etc/apt/trusted.gpg.d/*.asc")
ADOPTED_KEY = "/etc/apt/trusted.gpg.d/kubernetes.gpg"
_SIGNATURES = ("InRelease", "Release.gpg")
_BUILD = r"(?:(?:-|\+|~ds)\S+)?"  # What a distribution puts after a release's number.
_SMALL_INDEX = 1 << 21  # A distribution's has no kubelet, and would take long to read.


class Apt(PackageManager):
    DIRECTORY = "/etc/apt/sources.list.d"
    FILES = ("/etc/apt/sources.list", f"{DIRECTORY}/*.list", f"{DIRECTORY}/*.sources")
    _ARCHIVES = "/var/cache/apt/archives"
    UNATTENDED = ("-o", f"DPkg::Lock::Timeout={LOCK_SECONDS}", "-o", "Dpkg::Options::=--force-confold")
    _INSTALL = (
        "apt-get",
        "install",
        "--yes",
        "--reinstall",
        "--allow-change-held-packages",
        "--allow-downgrades",
        *UNATTENDED,
    )
    _OTHER = ("--no-remove", "--no-install-recommends")

    def install(self, names: Sequence[str], version: str) -> None:
        self._install(*self._pinned(names, version))
        self._hold(names)

    def install_missing(self, names: Sequence[str]) -> bool:
        missing = [name for name in names if not _is_installed(name)]
        if not missing:
            return False
        update = run("apt-get", "update", timeout=SLOW, check=False)
        try:
            run("apt-get", "install", "--yes", *self.UNATTENDED, "--", *missing, timeout=SLOW)
        except NodeError as error:
            raise NodeError(f"{error}{_complaint(update.stderr, '')}") from None
        return True

    def download_other(self, name: str, version: str) -> None:
        run(*self._INSTALL, *self._OTHER, "--download-only", *self._update([name], version, ""), timeout=SLOW)

    def install_other(self, name: str, version: str) -> None:
        held = name in run("apt-mark", "showhold").stdout.split()
        self._install(*self._OTHER, *self._pinned([name], version))
        if held:
            self._hold([name])

    def owner_of(self, path: str) -> str | None:
        search = run("dpkg-query", "--search", path, check=False)
        if search.returncode:
            return None
        return search.stdout.splitlines()[-1].partition(":")[0]

    def files_of(self, name: str) -> list[str]:
        return run("dpkg-query", "--listfiles", name).stdout.splitlines()

    def _install(self, *arguments: str) -> None:
        with _no_service_actions():
            finish_interrupted(SLOW)
            run(*self._INSTALL, *arguments, timeout=SLOW)

    def offered(self, name: str) -> str | None:
        with private_directory() as scratch:
            options = _private_apt(scratch, None)
            run("apt-get", *options, "update", timeout=SLOW, check=False)
            match = re.search(r"Candidate: (?:\d+:)?(\d\S*)", run("apt-cache", *options, "policy", name).stdout)
        return match[1] if match else None

    def _hold(self, names: Sequence[str]) -> None:
        installed = [name for name in names if _is_installed(name)]

        def obstacle() -> str | None:
            done = run("apt-mark", "hold", *installed, check=False)
            if done.returncode == 0:
                return None
            failure = f"{', '.join(installed)} cannot be held: {' '.join(done.stderr.split()).rstrip('.')}"
            if re.search(r"\block", done.stderr):
                return failure
            raise NodeError(f"{failure}.")

        if installed:
            # Unlike apt-get, apt-mark cannot be told to wait for dpkg's lock.
            wait(obstacle, LOCK_SECONDS, interval=1)

    def _entries(self, path: str, text: str) -> Iterator[Source]:
        return apt_sources.entries(path, text)

    def _offers_kubelet(self, source: Source) -> bool | None:
        indexes = apt_sources.downloaded(source, "Packages")
        small_indexes = read_latin1(path for path in indexes if os.path.getsize(path) < _SMALL_INDEX)
        if not small_indexes:
            return None
        return any("Package: kubelet\n" in text for text in small_indexes.values())

    def _with_host_state(self, source: Source) -> Source:
        if source.names_keys:
            return super()._with_host_state(source)
        trusted = read_latin1(path for pattern in _TRUSTED for path in sorted(glob.glob(pattern)))
        signed = read_latin1(path for name in _SIGNATURES for path in apt_sources.downloaded(source, name))
        signature = next(iter(signed.values()), "").encode("latin-1")
        if signature:
            signing = [path for path, key in trusted.items() if openpgp.signers(signature, key.encode("latin-1"))]
        else:
            signing = [path for path in trusted if not os.path.basename(path).startswith(("debian-", "ubuntu-"))]
        return replace(source, keys={path: trusted[path] for path in signing})

    def _from_peer(self, source: Source, scratch: str) -> Source:
        if source.names_keys:
            return source
        signers = []
        for name in _SIGNATURES:
            with contextlib.suppress(NodeError):
                signature = _download_file(f"{source.url}/{name}", scratch)
                for keyring in keyrings(source).values():
                    signers += openpgp.signers(signature, keyring)
        if not signers:
            return replace(source, keys={})
        return replace(source, keys={ADOPTED_KEY: signers[0].packets.decode("latin-1")})

    def _prepared(self, source: Source, scratch: str) -> tuple[Source, str]:
        """Returns the source with the repository's later copy of its key, as the host's copy may have expired."""
        ours = keyrings(source)
        url = f"{source.url}/Release.key"
        if not ours or source.minor is None:
            return source, ""
        try:
            offered = _download_file(url, scratch)
        except NodeError as error:
            return source, (
                f"The key in {', '.join(ours)} was not refreshed, because {url} cannot be fetched: {error} "
                "If apt refuses the key, put a current copy of it in that file, and run again."
            )
        latest = {path: openpgp.refreshed(content, offered) for path, content in ours.items()}
        texts = {path: content.decode("latin-1") for path, content in latest.items()}
        entry_text = texts.pop(source.path, source.text)
        return replace(source, text=entry_text, keys=texts), _key_advice(latest, offered, url)

    def _require_version(self, source: Source, version: str, scratch: str, key_advice: str) -> None:
        self._update(["kubeadm"], version, key_advice, _private_apt(scratch, source))

    def _lacking(
        self, names: Sequence[str], version: str, scratch: str, source: Source | None
    ) -> tuple[list[str], str]:
        options = _private_apt(scratch, source)
        update = run("apt-get", *options, "update", timeout=SLOW, check=False)
        offered = run("apt-cache", *options, "madison", *names).stdout
        lacking = [name for name in names if not _build(offered, name, version)]
        return lacking, _complaint(update.stderr, "")

    def _download(self, names: Sequence[str], version: str, unpack_to: str, key_advice: str) -> None:
        pinned = self._update(names, version, key_advice)
        run(*self._INSTALL, "--download-only", *pinned, timeout=SLOW)
        self._extract(next(pin for pin in pinned if pin.startswith("kubeadm=")), unpack_to)

    def _fetch(self, names: Sequence[str], version: str, scratch: str, source: Source | None, key_advice: str) -> None:
        options = _private_apt(scratch, source)
        for pin in self._update(names, version, key_advice, options):
            self._extract(pin, scratch, options)

    def _update(self, names: Sequence[str], version: str, key_advice: str, options: Sequence[str] = ()) -> list[str]:
        # Some other source may be broken. If ours is, the version will be missing.
        update = run("apt-get", *options, "update", timeout=SLOW, check=False)
        return self._pinned(names, version, _complaint(update.stderr, key_advice), options)

    def _extract(self, pin: str, directory: str, options: Sequence[str] = ()) -> None:
        pattern = f"{glob.escape(pin.replace('=', '_'))}_*.deb"
        signed_digests = re.findall(r"(?m)^SHA256: (\w+)", run("apt-cache", *options, "show", pin).stdout)
        cached = glob.glob(f"{self._ARCHIVES}/{pattern}")
        package = next((path for path in cached if sha256(path) in signed_digests), None)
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
            build = _build(offered, name, version)
            if not build:
                raise NodeError(f"No apt source offers {name} {version}. Check the version and the sources.{complaint}")
            pins.append(f"{name}={build}")
        return pins


def _is_installed(name: str) -> bool:
    """Whether dpkg has the package. It is False for a name with a version, which is left to apt to compare."""
    status = run("dpkg-query", "--show", "--showformat=${db:Status-Status}", "--", name, check=False)
    return status.stdout == "installed"


def _build(offered: str, name: str, version: str) -> str | None:
    """The package's full version, from what `apt-cache madison` has printed."""
    match = re.search(rf"(?m)^\s*{re.escape(name)} \|\s*((?:\d+:)?{re.escape(version)}{_BUILD}) \|", offered)
    return match[1] if match else None


def keyrings(source: Source) -> dict[str, bytes]:
    """Returns the source's keyrings by their files. A key may be written in the entry itself."""
    texts = dict(source.keys)
    if "-----BEGIN" in source.text:
        texts[source.path] = source.text
    return {path: text.encode("latin-1") for path, text in texts.items()}


def _download_file(url: str, scratch: str) -> bytes:
    """Downloads a file by apt's own means, so that apt's proxies, credentials and CAs count."""
    with tempfile.TemporaryDirectory(dir=scratch, prefix="slotwise-") as directory:
        helper = ("/usr/lib/apt/apt-helper", "-o", "Acquire::Retries=1")
        url, login_options = _with_login_in_file(url, directory)
        done = run(*helper, *login_options, "download-file", url, f"{directory}/file", timeout=60, check=False)
        if done.returncode:
            causes = re.findall(r"(?m)^E: Failed to fetch \S+\s+(.*)", done.stderr)
            cause = causes[0] if causes else done.stderr
            raise NodeError(f"{' '.join(cause.split()).rstrip('.:')}.")
        return Path(directory, "file").read_bytes()


def _with_login_in_file(url: str, directory: str) -> tuple[str, list[str]]:
    """Returns the URL without its login, which is not for a command line, and the options that give it to apt."""
    bare, user, password = split_login(url)
    if bare == url:
        return url, []
    scheme, _separator, address = bare.partition("://")
    machine = f"{scheme}://{address.partition('/')[0]}"
    files.write(f"{directory}/auth.conf", f"machine {machine}\nlogin {user}\npassword {password}\n")
    return bare, ["-o", f"Dir::Etc::netrc={directory}/auth.conf"]


def _key_advice(by_path: Mapping[str, bytes], offered: bytes, url: str) -> str:
    """Returns what to tell the operator about the host's key, should apt refuse the repository."""
    names = ", ".join(by_path)
    theirs = [key.fingerprint for key in openpgp.keys(offered) if key.fingerprint]
    ours = [key for content in by_path.values() for key in openpgp.keys(content) if key.fingerprint]
    shared = [key for key in ours if key.fingerprint in theirs]
    if not theirs or not ours:
        unreadable = names if theirs else url
        return (
            f"The key in {names} was not refreshed, because no OpenPGP key can be read from {unreadable}."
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
    """Returns apt's errors, and the advice only with those: many a mirror has no Release.key, and works."""
    lines = [line for line in stderr.splitlines() if line.strip() and "unsandboxed" not in line]
    return redact("\n".join(["", *lines, key_advice]).rstrip()) if lines else ""


def _private_apt(scratch: str, source: Source | None) -> list[str]:
    """Options with which apt writes only in `scratch`. It keeps the host's proxies and credentials."""
    settings = {"Dir::State::status": "/dev/null", "Dir::Log": scratch, "Debug::NoLocking": "true"}
    if source:
        settings.update({"Dir::Etc::sourcelist": "/dev/null", "Dir::Etc::sourceparts": private_copy(source, scratch)})
    if source and source.keys and not source.names_keys:
        settings.update({"Dir::Etc::trusted": f"{scratch}/none", "Dir::Etc::trustedparts": f"{scratch}/keys"})
    return with_own_cache(scratch, settings)


def with_own_cache(directory: str, settings: Mapping[str, str]) -> list[str]:
    """Returns the options with which apt keeps its lists and downloads in that directory, and has those settings."""
    cache = {
        "Dir::State::lists": f"{directory}/lists",
        "Dir::Cache": directory,
        "Dir::Cache::archives": f"{directory}/archives",
        "Dir::Cache::pkgcache": "",
        "Dir::Cache::srcpkgcache": "",
    }
    for name in ("lists", "archives"):
        os.makedirs(f"{directory}/{name}/partial", exist_ok=True)
    # The hooks of an update write stamps and databases all over /var.
    lines = ["#clear APT::Update;", *(f'{name} "{value}";' for name, value in {**cache, **settings}.items())]
    files.write(f"{directory}/apt.conf", "\n".join([*lines, ""]))
    return ["-c", f"{directory}/apt.conf"]


def finish_interrupted(timeout: float) -> None:
    """An install that was interrupted blocks every later one. What dpkg cannot finish is left to the next install."""
    run("dpkg", "--force-confold", "--configure", "--pending", timeout=timeout, check=False)


@contextlib.contextmanager
def _no_service_actions() -> Iterator[None]:
    """Keep package scripts from starting the kubelet before its settings are in place."""
    policy = "/usr/sbin/policy-rc.d"
    aside = "/usr/sbin/policy-rc.d.slotwise"
    deny = "#!/bin/sh\n# slotwise\nexit 101\n"
    if os.path.lexists(policy) and files.read(policy) != deny:
        os.replace(policy, aside)
    files.write(policy, deny, 0o755)
    try:
        yield
    finally:
        files.remove(policy)
        if os.path.lexists(aside):
            os.replace(aside, policy)
