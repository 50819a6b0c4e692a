"""What deb and rpm have in common: one repository per minor version, and the packages held."""

from __future__ import annotations

import glob
import os
import re
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Iterable, Iterator, Sequence

from ... import paths
from ...protocol import NodeError
from .. import files

MINOR = re.compile(r"v1\.(\d+)(?=/(?:deb|rpm)\b)")
SLOW = 900
LOCK_SECONDS = 300
_FIRST_MINOR = 24  # The first minor release with a repository of its own.


@dataclass(frozen=True)
class Source:
    """One entry of a source file, in force. Its texts are bytes read as Latin-1, which writes back the same."""

    package: str  # `deb` or `rpm`.
    path: str
    start: int
    text: str
    url: str
    name: str = ""  # dnf's id for it.
    keys: dict[str, str] = field(default_factory=dict)  # The files that its signing key may be in.
    names_keys: bool = True  # Whether it names those, or they are trusted for every source.
    held: bool = True  # Whether dnf would leave the packages alone. apt's hold is not a matter of the source.
    lock_file: str = ""  # versionlock's, if that is what holds them.

    @property
    def minor(self) -> int | None:
        match = MINOR.search(self.url)
        return int(match[1]) if match else None

    def for_version(self, version: str) -> Source:
        def moved(word: re.Match[str]) -> str:
            return word[0] if "cri-o" in word[0] else MINOR.sub(f"v1.{_minor(version)}", word[0])

        return replace(self, text=re.sub(r"\S+", moved, self.text), url=re.sub(r"\S+", moved, self.url))


def source_for(sources: Sequence[Source], version: str) -> Source | None:
    """Returns the source that offers that version, or else the source to move to that version."""

    def preference(source: Source) -> tuple[bool, int]:
        may_offer_version = source.minor in (None, _minor(version))
        return may_offer_version, source.minor or 0

    return max(sources, key=preference, default=None)


def _may_be_kubernetes(source: Source) -> bool:
    """Whether the URL has a minor release of Kubernetes in it. CRI-O's repositories are numbered alike."""
    return (source.minor or 0) >= _FIRST_MINOR and "cri-o" not in f"{source.url} {source.name}"


def _is_named_kubernetes(source: Source) -> bool:
    return bool(re.search(r"(?i)core:?/stable|kube|k8s", f"{source.url} {source.name}"))


def _minor(version: str) -> int:
    return int(version.split(".")[1])


class PackageManager:
    FILES: tuple[str, ...]
    DIRECTORY: str  # Where a new source goes.

    def sources(self) -> list[Source]:
        """The entries that Kubernetes comes from. Other vendors have repositories with a version in the URL too."""
        texts = read_latin1(path for pattern in self.FILES for path in sorted(glob.glob(pattern)))
        entries = [entry for path, text in texts.items() for entry in self._entries(path, text)]

        certain = []
        possible = []
        for entry in entries:
            offers_kubelet = self._offers_kubelet(entry)
            if offers_kubelet:
                certain.append(entry)
            elif offers_kubelet is None and _may_be_kubernetes(entry):
                possible.append(entry)

        chosen = certain + [entry for entry in possible if _is_named_kubernetes(entry)]
        if not chosen:
            chosen = possible
        return [self._with_host_state(entry) for entry in chosen]

    def new_path(self, source: Source) -> str:
        """Returns where a host keeps a source that it gets from a peer, whose file may hold other entries too."""
        return f"{self.DIRECTORY}/kubernetes{Path(source.path).suffix}"

    def add(self, source: Source, version: str) -> None:
        """Adds a peer's source to this host. Nothing is written unless the source works from here."""
        with private_directory() as scratch:
            source, key_advice = self._prepared(self._from_peer(source.for_version(version), scratch), scratch)
            self._require_version(source, version, scratch, key_advice)
        _write(source.keys)
        _write({self.new_path(source): source.text})

    def stage(self, names: Sequence[str], version: str, bin_dir: str) -> None:
        """Download the packages, and put the kubeadm in them where a downloaded one would be."""
        old = source_for(self.sources(), version)
        key_advice = ""
        self._hold(names)
        with private_directory() as scratch:
            if old:
                new, key_advice = self._prepared(old.for_version(version), scratch)
                if new != old:
                    self._require_version(new, version, scratch, key_advice)
                    text = read_latin1([old.path])[old.path]
                    edited = text[: old.start] + new.text + text[old.start + len(old.text) :]
                    _write({**new.keys, old.path: edited})
            self._download(names, version, scratch, key_advice)
            files.link(f"{scratch}/usr/bin/kubeadm", paths.staged(bin_dir, "kubeadm", version))

    def fetch(self, names: Sequence[str], version: str, directory: str) -> None:
        """Put the packages' binaries, of any version, in `directory`/usr/bin. Nothing outside `directory` changes."""
        try:
            os.makedirs(f"{directory}/usr/bin", exist_ok=True)
            with private_directory(os.path.abspath(directory)) as scratch:
                source = source_for(self.sources(), version)
                key_advice = ""
                if source:
                    source, key_advice = self._prepared(source.for_version(version), scratch)
                self._fetch(names, version, scratch, source, key_advice)
                for name in names:
                    os.replace(f"{scratch}/usr/bin/{name}", f"{directory}/usr/bin/{name}")
        except OSError as error:
            raise NodeError(f"Cannot put {' and '.join(names)} {version} in {directory}: {error}.") from None

    def lacking(self, names: Sequence[str], version: str, of_kubernetes: bool) -> list[str]:
        """Returns the packages that the repository is known not to have. Nothing on the host changes."""
        with private_directory() as scratch:
            source = source_for(self.sources(), version) if of_kubernetes else None
            if source:
                source, _key_advice = self._prepared(source.for_version(version), scratch)
            lacking, complaint = self._lacking(names, version, scratch, source)

        # A minor release that does not exist has no repository.
        has_no_repository = source and re.search(r"\b404\b", complaint)
        if lacking and complaint.strip() and not has_no_repository:
            raise NodeError(complaint)
        return lacking

    def install(self, names: Sequence[str], version: str) -> None:
        raise NotImplementedError

    def install_missing(self, names: Sequence[str]) -> bool:
        """Installs those of the OS's packages that the host lacks, and upgrades none. Returns whether it did."""
        raise NotImplementedError

    def download_other(self, name: str, version: str) -> None:
        """Downloads a package that is not Kubernetes', from the sources that the host has."""
        raise NotImplementedError

    def install_other(self, name: str, version: str) -> None:
        """Installs a package that is not Kubernetes'. The package is held afterwards if it was before."""
        self.install([name], version)

    def owner_of(self, path: str) -> str | None:
        raise NotImplementedError

    def files_of(self, name: str) -> list[str]:
        raise NotImplementedError

    def offered(self, name: str) -> str | None:
        """The version of a package that would be installed. Nothing on the host changes."""
        raise NotImplementedError

    def _entries(self, path: str, text: str) -> Iterator[Source]:
        """Yields a source file's enabled entries, with the names of their keys."""
        raise NotImplementedError

    def _offers_kubelet(self, source: Source) -> bool | None:
        """Whether the source has a kubelet package; None if that cannot be told at once."""
        return None

    def _with_host_state(self, source: Source) -> Source:
        """Adds what the entry does not say: the texts of its keys, and for dnf how the packages are held."""
        return replace(source, keys=read_latin1(source.keys))

    def _from_peer(self, source: Source, scratch: str) -> Source:
        """A peer's source, without what holds only on the peer: its other keys, or its locks."""
        raise NotImplementedError

    def _prepared(self, source: Source, scratch: str) -> tuple[Source, str]:
        """Returns the source as it is to be written, and what to say of its keys should the repository be refused."""
        raise NotImplementedError

    def _hold(self, names: Sequence[str]) -> None:
        """Holds the packages before a newer repository is named, so that no unattended upgrade takes from it."""

    def _require_version(self, source: Source, version: str, scratch: str, key_advice: str) -> None:
        """Raises NodeError unless the source offers the version. Only `scratch` is written to."""
        raise NotImplementedError

    def _lacking(
        self, names: Sequence[str], version: str, scratch: str, source: Source | None
    ) -> tuple[list[str], str]:
        """Returns the packages that are not offered, and what went wrong in asking. Only `scratch` is written to."""
        raise NotImplementedError

    def _download(self, names: Sequence[str], version: str, unpack_to: str, key_advice: str) -> None:
        raise NotImplementedError

    def _fetch(self, names: Sequence[str], version: str, scratch: str, source: Source | None, key_advice: str) -> None:
        raise NotImplementedError


def private_copy(source: Source, scratch: str) -> str:
    """Returns a new directory with that source alone. The source's keys are in `keys` beside the directory."""
    text = source.text
    for number, (path, key) in enumerate(source.keys.items()):
        copy = f"{scratch}/keys/{number}{Path(path).suffix}"
        _write({copy: key})
        text = copy.join(re.split(re.escape(path) + r'(?![^\s,"\]])', text))
    _write({f"{scratch}/sources/{os.path.basename(source.path)}": text})
    return f"{scratch}/sources"


def read_latin1(names: Iterable[str]) -> dict[str, str]:
    return {path: Path(path).read_bytes().decode("latin-1") for path in names if os.path.isfile(path)}


def _write(texts: dict[str, str]) -> None:
    for path, text in texts.items():
        files.write(path, text.encode("latin-1"), 0o644)


def private_directory(parent: str = "/var/tmp") -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(dir=parent, prefix="slotwise-")
