"""The template of kube-proxy's pods, for all nodes or for a trial on one. Pure.

Any kube-proxy that starts reads the ConfigMap, also after a reboot. So settings on trial are not written there. They
are in an annotation of the one pod, which mounts that in place of the ConfigMap's file.
"""

import hashlib
from typing import NamedTuple

from ..._kube import records
from ..._kube.client import Json
from ..._kube.objects.pods import own_container

NAME = "kube-proxy"  # Of its DaemonSet, its container and its ConfigMap.
CONFIG = "config.conf"
_CHECKSUM = records.PREFIX + "config"
_TRIAL = records.PREFIX + "trial-config"


class Revision(NamedTuple):
    """What tells an old pod from a new one. The journal stores it as `mark`."""

    image: str
    checksum: str | None  # Of the settings, if we have ever changed them.

    @classmethod
    def of(cls, pod: Json) -> "Revision":
        """Returns the revision of a pod or of a pod template."""
        return cls(own_container(NAME, pod)["image"], (pod["metadata"].get("annotations") or {}).get(_CHECKSUM))


def checksum(config: str) -> str:
    return hashlib.sha256(config.encode()).hexdigest()[:16]


def config_volume(template: Json) -> Json | None:
    volumes = template["spec"].get("volumes") or ()
    return next((volume for volume in volumes if volume.get("configMap", {}).get("name") == NAME), None)


def patch(template: Json, revision: Revision, volume: Json | None, trial_config: str | None = None) -> Json:
    """The merge patch that gives the template that revision. `volume` is the ConfigMap's, as it is with no trial."""
    proxy = own_container(NAME, template)
    containers = [
        {**container, "image": revision.image} if container is proxy else container
        for container in template["spec"]["containers"]
    ]
    spec = {"containers": containers}
    if volume:
        mounted = volume if trial_config is None else _with_trial_config(volume)
        spec["volumes"] = [mounted if old["name"] == volume["name"] else old for old in template["spec"]["volumes"]]
    return {"metadata": {"annotations": {_CHECKSUM: revision.checksum, _TRIAL: trial_config}}, "spec": spec}


def _with_trial_config(volume: Json) -> Json:
    """Of two sources with the same file, the later one counts. But the API refuses two that both list it."""
    stored = dict(volume["configMap"])
    mode = stored.pop("defaultMode", None)
    items = stored.pop("items", None)
    path = next((item["path"] for item in items or () if item["key"] == CONFIG), CONFIG)
    sources: list[Json] = []
    if not items:
        sources.append({"configMap": stored})
    elif others := [item for item in items if item["key"] != CONFIG]:
        sources.append({"configMap": {**stored, "items": others}})
    annotation = {"path": path, "fieldRef": {"fieldPath": f"metadata.annotations['{_TRIAL}']"}}
    sources.append({"downwardAPI": {"items": [annotation]}})
    return {"name": volume["name"], "projected": {"defaultMode": mode, "sources": sources}}
