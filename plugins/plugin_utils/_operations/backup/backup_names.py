"""The names of the backups in a directory, and which of them are no longer needed. Pure.

An encrypted backup cannot be looked into, so its name has to say whose it is, and whether it is one to rely on.
"""

import re
from collections.abc import Iterable

from .. import offline

_INCOMPLETE = "-incomplete"
_NAME = re.compile(
    rf"(?P<cluster>backup-.+-[0-9a-f]{{8}})-(?P<time>\d{{8}}T\d{{6}}Z)(?P<incomplete>{_INCOMPLETE})?\.tar(\.age)?"
)
_LONGEST = 80


def stem(cluster_name: str) -> str:
    return f"backup-{re.sub(r'[^A-Za-z0-9._]+', '-', cluster_name).strip('-')[:_LONGEST] or 'cluster'}"


def suffix(*, is_encrypted: bool) -> str:
    return ".tar.age" if is_encrypted else ".tar"


def name(cluster_name: str, cluster_id: str, created: float, *, is_good: bool, is_encrypted: bool) -> str:
    """Many clusters have the same name, so it comes with the first eight digits of an ID."""
    mark = "" if is_good else _INCOMPLETE
    return f"{stem(cluster_name)}-{cluster_id[:8]}-{offline.stamp(created)}{mark}{suffix(is_encrypted=is_encrypted)}"


def to_prune(names: Iterable[str], new: str, keep: int) -> list[str]:
    """Returns the cluster's backups that are older than its `keep` newest good ones. `new` has just been written."""
    newest = _NAME.fullmatch(new)
    if newest is None or newest["incomplete"]:
        return []
    parsed = filter(None, map(_NAME.fullmatch, {*names, new}))
    # One from the future says that a clock is wrong, and must not push out the others.
    own = [backup for backup in parsed if backup["cluster"] == newest["cluster"] and backup["time"] <= newest["time"]]
    good_times = sorted(backup["time"] for backup in own if not backup["incomplete"])
    if len(good_times) < keep:
        return []
    return sorted(backup.string for backup in own if backup["time"] < good_times[-keep])
