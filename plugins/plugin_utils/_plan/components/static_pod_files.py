"""The manifests of static pods."""

from typing import Any

import yaml

from ..._common import yaml_text


def static_pod(text: str) -> dict[str, Any] | None:
    """Returns the pod in a manifest, or None for a file that holds no pod, which the kubelet passes over."""
    try:
        pod = yaml_text.load(text)
    except yaml.YAMLError:
        return None
    has_sections = isinstance(pod, dict) and all(isinstance(pod.get(part), dict) for part in ("metadata", "spec"))
    return pod if has_sections and pod.get("kind") == "Pod" else None
