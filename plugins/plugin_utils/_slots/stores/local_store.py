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
            presence = self._presence_path(holder).open("wb")
            fcntl.flock(presence, fcntl.LOCK_EX)
            return presence

    def leave(self, holder: str) -> None:
        """End the holder's claims now. A worker that has reported its last result may have the file open for longer."""
        with self._locked():
            self._presence_path(holder).unlink(missing_ok=True)

    def claims(self) -> list[Claim]:
        """Return the live claims, and remove the files of runs that have gone."""
        with self._locked():
            entries = os.listdir(self._directory)
            live_runs = {entry for entry in entries if entry.endswith(".run") and self._attended(entry)}
            claim_names = [entry.removesuffix(".json") for entry in entries if entry.endswith(".json")]

            claims = []
            for name in claim_names:
                claim = self._read(name)
                if claim and (claim.newer or self._presence_path(claim.holder).name in live_runs):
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

    def _presence_path(self, holder: str) -> Path:
        digest = hashlib.sha256(holder.encode()).hexdigest()[:16]
        return self._directory / f"{digest}.run"

    def _attended(self, entry: str) -> bool:
        """Whether some process still has this presence file locked. If none has, the file is removed."""
        with (self._directory / entry).open("rb") as presence:
            try:
                fcntl.flock(presence, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        (self._directory / entry).unlink()
        return False

    def _read(self, name: str) -> Claim | None:
        """Return the claim, or None if its file is missing or a power cut left it incomplete, which no run survives."""
        try:
            stored = json.loads(self._path(name).read_bytes())
            claim = Claim(name, holder="another run", seconds=0).described_by(stored)
            if claim.newer:
                return claim
            holder = str(stored["holder"])
            seconds = int(stored["seconds"])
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
