"""kube-proxy as the cluster has it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..._common import Version


@dataclass(frozen=True)
class KubeProxy:
    image: str = ""  # Empty if the cluster has none. One that only a pod on trial has does not count.
    config: Mapping[str, Any] | None = None
    unreadable: str = ""  # Why there is no `config`.
    has_comments: bool = False
    owned: Mapping[str, Any] | None = None
    interrupted: bool = False
    ready_pods: int = 0
    on_delete: bool = False  # Whether the operator has chosen to replace its pods.

    @property
    def version(self) -> Version | None:
        """None also for a digest, which a new tag would not move, and for a vendor's tag, whose next we cannot know."""
        release = Version.of_image(self.image)
        return release if release and self.image == self.image_of(release) else None

    def image_of(self, version: Version) -> str:
        return f"{self.image.rpartition(':')[0]}:v{version}"
