"""Claims as files, for plays with no cluster. The runs of one inventory on one controller share a directory."""

import fcntl
import hashlib
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from ..._common import SlotwiseError
from ..model import Claim
from .store import ClaimConflict


class LocalStore:
    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def attend(self, holder: str) -> BinaryIO:
        """Keep the holder's claims alive while any process has the returned file open.

        The kernel drops the lock with the last of them, so the slots of a killed run need not wait to expire.
        """
        with self._locked():
            presence = self._presence(holder).open("wb")
            fcntl.flock(presence, fcntl.LOCK_EX)
            return presence

    def claims(self) -> list[Claim]:
        with self._locked():
            entries = os.listdir(self._directory)
            present = {entry for entry in entries if entry.endswith(".run") and self._attended(entry)}
            claims = []
            for name in (entry.removesuffix(".json") for entry in entries if entry.endswith(".json")):
                claim = self._read(name)
                if claim and (claim.newer or self._presence(claim.holder).name in present):
                    claims.append(claim)
                else:
                    self._path(name).unlink()
            return claims

    def create(self, claim: Claim) -> Claim:
        with self._locked():
            if self._path(claim.name).exists():
                raise ClaimConflict(claim.name)
            return self._write(replace(claim, uid=secrets.token_hex(8)))

    def update(self, claim: Claim) -> Claim:
        with self._locked():
            self._require_current(claim)
            return self._write(claim)

    def delete(self, claim: Claim) -> None:
        with self._locked():
            self._require_current(claim)
            self._path(claim.name).unlink()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            with (self._directory / "lock").open("wb") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                yield
        except OSError as error:
            raise SlotwiseError(
                f"Slots cannot be kept in {self._directory}: {error.strerror}. Fix that, or move ANSIBLE_HOME."
            ) from None

    def _path(self, name: str) -> Path:
        return self._directory / f"{name}.json"

    def _presence(self, holder: str) -> Path:
        return self._directory / f"{hashlib.sha256(holder.encode()).hexdigest()[:16]}.run"

    def _attended(self, entry: str) -> bool:
        with (self._directory / entry).open("rb") as presence:
            try:
                fcntl.flock(presence, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        (self._directory / entry).unlink()
        return False

    def _read(self, name: str) -> Claim | None:
        """None also for a file that a power cut left incomplete: its run has not survived either."""
        try:
            stored = json.loads(self._path(name).read_bytes())
            claim = Claim(name, "another run", 0).described_by(stored)
            if claim.newer:
                return claim
            holder, seconds = str(stored["holder"]), int(stored["seconds"])
            return replace(claim, holder=holder, seconds=seconds, uid=stored["uid"], revision=stored["revision"])
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None

    def _require_current(self, claim: Claim) -> None:
        stored = self._read(claim.name)
        if stored is None or stored.revision != claim.revision:
            raise ClaimConflict(claim.name)

    def _write(self, claim: Claim) -> Claim:
        claim = replace(claim, revision=secrets.token_hex(8))
        identity = {"holder": claim.holder, "seconds": claim.seconds, "uid": claim.uid, "revision": claim.revision}
        partial = self._directory / "partial"
        partial.write_text(json.dumps(claim.record() | identity))
        partial.replace(self._path(claim.name))
        return claim
