"""What a pod's owner has said about evicting it, in the annotations of the cluster autoscaler and of Karpenter."""

import time
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from ..._common import duration

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
SAFE_VOLUMES = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
_DO_NOT_EVICT = "karpenter.sh/do-not-evict"  # Its name in Karpenter's first releases.


def is_safe_to_evict(annotations: Mapping[str, str]) -> bool:
    return annotations.get(SAFE_TO_EVICT) == "true"


def scratch_data(spec: Mapping[str, Any], annotations: Mapping[str, str]) -> tuple[str, ...]:
    """Returns the names of the emptyDir volumes that are on disk, and that no annotation gives up."""
    if is_safe_to_evict(annotations):
        return ()
    given_up = {name.strip() for name in annotations.get(SAFE_VOLUMES, "").split(",")}
    on_disk = []
    for volume in spec.get("volumes") or ():
        if "emptyDir" not in volume or volume["name"] in given_up:
            continue
        medium = volume["emptyDir"].get("medium", "")
        if not medium.startswith(("Memory", "HugePages")):
            on_disk.append(volume["name"])
    return tuple(on_disk)


def protection(annotations: Mapping[str, str], start_time: str | None) -> str:
    """Returns the annotation that asks for the pod not to be evicted, with its value, or "" if there is none."""
    if annotations.get(SAFE_TO_EVICT) == "false":
        return f"{SAFE_TO_EVICT}=false"
    for key in (DO_NOT_DISRUPT, _DO_NOT_EVICT):
        if key in annotations and _karpenter_protects(annotations[key], start_time):
            return f"{key}={annotations[key]}"
    return ""


def _karpenter_protects(value: str, start_time: str | None) -> bool:
    """The value is `true`, or a duration that counts from the pod's start. Karpenter ignores any other."""
    if value == "true":
        return True
    try:
        seconds = duration(value)
    except ValueError:
        return False
    if start_time is None:
        return True
    return time.time() < datetime.fromisoformat(start_time).timestamp() + seconds
