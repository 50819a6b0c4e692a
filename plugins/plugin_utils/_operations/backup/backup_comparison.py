"""What is wrong with a backup, and in what it is worse than the one that it would replace. Pure."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import PurePath
from urllib.parse import urlsplit

from ....module_utils._node import paths
from ....module_utils._node.system.etcd import Member
from ....module_utils._node.system.etcd_snapshots import CORRUPT
from ....module_utils._node.system.snapshot_data import Data
from ..._common import names
from .backup import BackupFile, SavedHost

_ESSENTIAL = re.compile(
    rf"{paths.MANIFESTS}/(etcd|kube-(apiserver|controller-manager|scheduler))\.yaml"
    rf"|{paths.KUBERNETES}/(admin|kubelet|controller-manager|scheduler)\.conf"
    rf"|{paths.KUBERNETES}/(pki|ssl)/(etcd/ca|ca|front-proxy-ca|sa)\.(crt|key|pub)"
    r"|/etc/ssl/etcd/ssl/ca(-key)?\.pem"
    rf"|{paths.KUBELET_ROOT}/(config\.yaml|instance-config\.yaml|kubeadm-flags\.env|pki/kubelet-client-current\.pem)"
)
"""Any other file that has gone from a host is taken to have been removed on purpose."""


@dataclass(frozen=True)
class Backup:
    file: BackupFile
    data: Data | None  # None if the snapshot cannot be opened.


def faults(backup: Backup) -> list[str]:
    """Why its snapshot is not one to rely on."""
    found = []
    if backup.file.quorum is False:
        found.append("etcd had no quorum: the snapshot is the newest that a member in reach has, and may lack writes")
    if CORRUPT in backup.file.alarms:
        found.append(f"etcd has the alarm {CORRUPT} for every member in reach")
    if backup.data is None:
        found.append("the snapshot cannot be opened as an etcd database")
    elif backup.data.is_empty:
        found.append("etcd has no ConfigMap kube-system/kubeadm-config, so it seems to have lost its data")
    return found


def losses(new: Backup, earlier: Backup | None, inventory: Collection[str], members: Collection[Member]) -> list[str]:
    """What would be lost if `new` replaced `earlier`, which is None if it is damaged.

    `inventory` has the control planes and etcd hosts, and `members` are etcd's, both as they are now.
    """
    if earlier is None:
        return faults(new)
    found = [*_of_data(new.data, earlier.data)]
    found += [fault for fault in faults(new) if fault not in faults(earlier)]
    for name, before in earlier.file.hosts.items():
        name_now = _name_in(new.file, name, before)
        if name_now is None:
            if _is_still_needed(before, name in inventory, members):
                found.append(f"the new backup has none of the files of {name}")
        elif lost := _lost_files(before, new.file.hosts[name_now], new.file.missing.get(name_now, ())):
            found.append(f"the new backup lacks {names(lost)} of {name_now}")
    return found


def members_without_files(hosts: Collection[SavedHost], members: Iterable[Member]) -> list[str]:
    """The names of the voting members that are none of these hosts."""
    voters = [member for member in members if not member.learner]
    return [member.name or member.id for member in voters if not any(_is_member(host, member) for host in hosts)]


def _of_data(new: Data | None, earlier: Data | None) -> Iterator[str]:
    if new is None or earlier is None or earlier.is_empty:
        return
    if new.revision < earlier.revision:
        yield f"etcd's revision went back, from {earlier.revision} to {new.revision}"
    if new.uid and earlier.uid and new.uid != earlier.uid:
        yield f"etcd has other data: the UID of the Namespace kube-system was {earlier.uid}, and is {new.uid}"


def _name_in(backup: BackupFile, name: str, host: SavedHost) -> str | None:
    """The inventory may have given the host another name."""
    if name in backup.hosts:
        return name
    return next((other for other, saved in backup.hosts.items() if set(saved.addresses) & set(host.addresses)), None)


def _is_still_needed(host: SavedHost, in_inventory: bool, members: Iterable[Member]) -> bool:
    """A removal, or a restore that leaves a host out, takes it out of etcd. It may still be in the inventory."""
    if any(_is_member(host, member) for member in members):
        return True
    is_stacked = host.member is not None and bool(host.member.image)
    return in_inventory and host.api_server is not None and not is_stacked


def _is_member(host: SavedHost, member: Member) -> bool:
    peer_urls = host.member.peer_urls.split(",") if host.member else []
    known_as = {*host.addresses, *(urlsplit(url).hostname for url in peer_urls)}
    return not known_as.isdisjoint(member.peer_hosts)


def _lost_files(before: SavedHost, now: SavedHost, missing: Collection[str]) -> list[str]:
    lost = []
    for path, entry in before.files.items():
        is_there = path in now.files and now.files[path].get("content") != ""
        if is_there or not (entry.get("content") or entry.get("link")):
            continue
        if _ESSENTIAL.fullmatch(path) or any(map(PurePath(path).is_relative_to, missing)):
            lost.append(path)
    return lost
