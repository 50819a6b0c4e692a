"""Our own records in etcd, which need neither an API server nor a quorum to be read."""

from __future__ import annotations

import base64
import json
from typing import Any

from ..protocol import NodeError
from .etcd_gateway import Gateway, encoded

LAST_BACKUP = "/slotwise/backup"
_PATIENCE = 2  # Seconds.


def read(gateway: Gateway, url: str, key: str) -> tuple[dict[str, Any], str]:
    """Returns the record that the member at that URL has, and its cluster's ID. Both are empty if it has none."""
    request = {"key": encoded(key.encode()), "serializable": True}
    try:
        answer = next(gateway.call(url, "/v3/kv/range", request, _PATIENCE))
        return dict(json.loads(base64.b64decode(answer["kvs"][0]["value"]))), answer["header"]["cluster_id"]
    except (NodeError, KeyError, TypeError, ValueError):
        return {}, ""
