"""YAML as Kubernetes reads it: a date or a blob is text, as in JSON."""

import re
from typing import Any

import yaml

from ...module_utils._node.system import files


class FastLoader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    pass


class LenientLoader(yaml.SafeLoader):
    """libyaml refuses some of what people type, such as `{a:}`."""


for _loader in (FastLoader, LenientLoader):
    for _tag in ("timestamp", "binary"):
        _loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _loader, node: node.value)


def load(text: str | bytes) -> Any:
    return yaml.load(files.readable(text) if isinstance(text, str) else text, FastLoader)


def dump(document: Any) -> str:
    return yaml.safe_dump(document, sort_keys=False, width=1 << 30)


def has_comments(text: str) -> bool:
    return re.search(r"(?m)^\s*#|\s#\s", text) is not None
