"""Who owns the directories that Kubespray gives to kube_owner, and the file that it gives to kube_cert_group."""

from __future__ import annotations

import grp
import os
import pwd
import shutil
import stat
from dataclasses import dataclass

from .. import paths
from ..protocol import NodeTask, Probe
from ..undo_log import UndoLog


@dataclass(frozen=True)
class FileOwners:
    owners: dict[str, str]  # By path, of those that exist.
    groups: dict[str, str]
    known_users: list[str]  # Those of the wanted names that the host has.
    known_groups: list[str]


class FindFileOwners(Probe):
    directories: list[str]
    key_files: list[str]
    names: list[str]

    def observe(self) -> FileOwners:
        users = {user.pw_uid: user.pw_name for user in reversed(pwd.getpwall())}
        groups = {group.gr_gid: group.gr_name for group in reversed(grp.getgrall())}
        uids = {path: os.stat(path).st_uid for path in self.directories if os.path.isdir(path)}
        gids = {path: os.stat(path).st_gid for path in self.key_files if _group_may_read(path)}
        return FileOwners(
            owners={path: users.get(uid, str(uid)) for path, uid in uids.items()},
            groups={path: groups.get(gid, str(gid)) for path, gid in gids.items()},
            known_users=[name for name in self.names if name in users.values()],
            known_groups=[name for name in self.names if name in groups.values()],
        )


def _group_may_read(path: str) -> bool:
    """Otherwise its group makes no difference."""
    return os.path.isfile(path) and bool(os.stat(path).st_mode & stat.S_IRGRP)


class SetFileOwners(NodeTask):
    """Each is one system call, on the path alone and not on what lies below it."""

    owners: dict[str, str]
    groups: dict[str, str]

    def run(self) -> None:
        for path, owner in self.owners.items():
            shutil.chown(path, user=owner)
        for path, group in self.groups.items():
            with UndoLog(paths.PREVIOUS_COMPONENTS).keeping_content(path):
                shutil.chown(path, group=group)
