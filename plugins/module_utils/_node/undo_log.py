"""What a transaction keeps on its host: the files as they were, and which smoke checks passed with them."""

from __future__ import annotations

import filecmp
import json
import os
import time
from contextlib import contextmanager
from typing import Iterable, Iterator
from urllib.parse import quote

from .system import files
from .system.processes import Process


class UndoLog:
    """The log is open from before the first write until the commit or the rollback.

    The kept files stay until the log is opened again.
    """

    def __init__(self, directory: str) -> None:
        self.directory = directory
        self._index = f"{directory}/index.json"
        stored = json.loads(files.read(self._index) or "{}")
        self.is_open: bool = stored.get("open", False)
        self.began: float = stored.get("began", 0.0)
        self.worked: list[str] = stored.get("worked", [])
        self._mark: str = stored.get("mark", "")
        self._existed: dict[str, bool] = stored.get("existed", {})
        self._changed_at: dict[str, float] = stored.get("changed_at", {})
        """By path: when a kept file had last changed."""
        self._put_back: dict[str, dict[str, float]] = stored.get("put_back", {})
        """By path: `at` which change time a rollback put the file back, when the change that it undid `began`, and when
        the file had `changed` before."""

    @property
    def paths(self) -> list[str]:
        return sorted(self._existed)

    def changed_paths(self) -> list[str]:
        return [path for path in self.paths if not self._is_as_kept(path)]

    def keep(self, names: Iterable[str], worked: Iterable[str] = (), mark: str = "") -> None:
        """Opens the log, or adds to it. A file that is kept already is not kept again: it may be half changed."""
        if not self.is_open:
            self.is_open = True
            self.began = time.time()
            self.worked = []
            self._existed = {}
            self._changed_at = {}
            self._store()
            files.remove(*(path for path in files.tree(self.directory) if path != self._index))
        self._mark = mark
        self.worked = sorted({*self.worked, *worked})
        for path in map(os.path.realpath, names):
            if path not in self._existed:
                self._keep_file(path)
        self._store()

    def _keep_file(self, path: str) -> None:
        self._existed[path] = os.path.exists(path)
        if not self._existed[path]:
            return
        put_back = self._as_put_back(path)
        self._changed_at[path] = put_back["changed"] if put_back else os.stat(path).st_ctime
        # Nothing writes into a binary, but kubeadm and editors do write into the other files.
        if _is_binary(path):
            files.link(path, self.kept_copy(path))
        else:
            files.copy(path, self.kept_copy(path))

    def keep_instead(self, path: str, content: str) -> None:
        """Has a rollback give an existing file this content, which it never had."""
        self.keep([path])
        files.write(self.kept_copy(os.path.realpath(path)), content)

    def restore(self) -> None:
        """Puts the kept files back and forgets them, so that no later rollback overwrites a repair made by hand."""
        for path, existed in self._existed.items():
            if existed:
                files.copy(self.kept_copy(path), path)
                changed = self._changed_at.get(path, 0.0)
                self._put_back[path] = {"at": os.stat(path).st_ctime, "began": self.began, "changed": changed}
            else:
                files.remove(path)
        self.is_open = True
        self._existed = {}
        self._store()

    def has_changed_under(self, process: Process, path: str) -> bool:
        """Whether the process may have read other content. It did not if it outlived a change and its rollback."""
        put_back = self._as_put_back(os.path.realpath(path))
        if put_back and process.started < put_back["began"]:
            return process.started < put_back["changed"]
        return process.predates(path)

    @contextmanager
    def keeping_content(self, path: str) -> Iterator[None]:
        """Within this the file's owner or mode may change, and no process then counts as having read another file."""
        path = os.path.realpath(path)
        put_back = self._as_put_back(path)
        changed = put_back["changed"] if put_back else os.stat(path).st_ctime
        began = put_back["began"] if put_back else time.time()
        yield
        self._put_back[path] = {"at": os.stat(path).st_ctime, "began": began, "changed": changed}
        self._store()

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._store()

    def _as_put_back(self, path: str) -> dict[str, float] | None:
        """The record of the file's last rollback, unless the file has changed since."""
        put_back = self._put_back.get(path)
        if put_back and os.path.exists(path) and os.stat(path).st_ctime == put_back["at"]:
            return put_back
        return None

    def _is_as_kept(self, path: str) -> bool:
        if self._existed[path] and os.path.exists(path) and os.path.exists(self.kept_copy(path)):
            return filecmp.cmp(path, self.kept_copy(path), shallow=False)
        return not self._existed[path] and not os.path.exists(path)

    def kept_copy(self, path: str) -> str:
        return f"{self.directory}/{quote(path, safe='')}"

    def _store(self) -> None:
        os.makedirs(self.directory, mode=0o700, exist_ok=True)
        index = files.record(
            open=self.is_open,
            began=self.began,
            mark=self._mark,
            worked=self.worked,
            existed=self._existed,
            changed_at=self._changed_at,
            put_back=self._put_back,
        )
        files.write(self._index, index)


def _is_binary(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(4) == b"\x7fELF"
