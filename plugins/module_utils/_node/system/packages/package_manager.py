"""What deb and rpm have in common: one repository per minor version, and the packages held."""

from __future__ import annotations

import base64
import fnmatch
import glob
import os
import re
import tempfile
from pathlib import Path
from typing import Iterable, Mapping, Sequence

from ... import paths
from ...protocol import NodeError
from .. import files

MINOR = re.compile(r"v1\.\d+(?=/(?:deb|rpm)\b)")
COMMENT = re.compile(r"#.*")
SLOW = 900


def minor(version: str) -> str:
    return "v" + version.rpartition(".")[0]


def for_minor(source: str, version: str) -> str:
    return MINOR.sub(minor(version), source)


def unpacked(packed: Mapping[str, str]) -> dict[str, bytes]:
    return {path: base64.b64decode(entry.partition(":")[2]) for path, entry in packed.items()}


class PackageManager:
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
            and MINOR.search(live(content))
            and "cri-o" not in live(content)
        }

    def keyrings(self, contents: Mapping[str, bytes]) -> list[str]:
        """The key files that the sources among these files name."""
        raise NotImplementedError

    def moved(self, contents: Mapping[str, bytes], version: str) -> dict[str, bytes]:
        """The sources that must change to offer that version, as they must be."""
        return {
            path: for_minor(content.decode("latin-1"), version).encode("latin-1")
            for path, content in self.sources(contents).items()
            if minor(version) not in MINOR.findall(live(content))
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
        sources = self.sources(read_bytes(path for pattern in self.SOURCES for path in sorted(glob.glob(pattern))))
        return {**sources, **read_bytes(self.keyrings(sources))}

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


def live(source: bytes) -> str:
    return COMMENT.sub("", source.decode("latin-1"))


def read_bytes(names: Iterable[str]) -> dict[str, bytes]:
    return {path: Path(path).read_bytes() for path in names if os.path.isfile(path)}
