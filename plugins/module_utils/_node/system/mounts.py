"""From a path in a container to the host's name for it."""

from __future__ import annotations

import os
from pathlib import PurePosixPath
from typing import Iterable, Mapping


def innermost(path: str, mount_points: Iterable[str]) -> str | None:
    """Returns the mount point whose volume holds the path."""
    inside = PurePosixPath(path)
    holding = [point for point in mount_points if PurePosixPath(point) in (inside, *inside.parents)]
    return max(holding, key=lambda point: len(PurePosixPath(point).parts), default=None)


def host_path(path: str, mounts: Mapping[str, str]) -> str | None:
    """`mounts` has the host's path for each mount point. Returns None if no volume holds the path."""
    point = innermost(path, mounts)
    if point is None:
        return None
    return os.path.normpath(os.path.join(mounts[point], os.path.relpath(path, point)))
