"""What runs have changed, as the cluster keeps it: one ConfigMap, with a compressed JSON entry for each run."""

import base64
import gzip
import io
import json
import zlib
from collections.abc import Mapping
from typing import NamedTuple

from .._common import SlotwiseError
from .client import ApiError, Client, Json, segment

NAME = "slotwise-history"
VERSION = 1
MOST_RUNS = 200
MOST_BYTES = 600 << 10  # Of all entries. Runs that end at the same moment must still fit in a ConfigMap's 1 MiB.
LARGEST_ENTRY = 150 << 10
_LARGEST_UNPACKED = 128 << 20


class History(NamedTuple):
    runs: list[Json]  # The newest first.
    notes: list[str]


def record(client: Client, namespace: str, key: str, entry: Json) -> None:
    """Adds the entry or replaces it, and drops the oldest beyond the limits. Keys sort by time."""
    path = _path(namespace)
    stored = client.find(path)
    if stored is None:
        stored = client.apply(path, {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": NAME}})

    packed = pack(entry)
    others = {name: value for name, value in (stored.get("binaryData") or {}).items() if name != key}
    deletions = dict.fromkeys(to_drop(others, len(packed)))  # A merge patch deletes a key that is null.
    client.patch(path, {"binaryData": deletions | {key: packed}})


def to_drop(entries: Mapping[str, str], new_size: int) -> list[str]:
    newest_first = sorted(entries, reverse=True)
    size = new_size
    for position, key in enumerate(newest_first):
        size += len(entries[key])
        if size > MOST_BYTES or position + 1 >= MOST_RUNS:
            return newest_first[position:]
    return []


def pack(entry: Json) -> str:
    """An entry that is too large keeps fewer of each node's changes, and counts the others."""
    most = max((len(node["changes"]) for node in entry["nodes"].values()), default=0)
    while True:
        nodes = {name: _cut(node, most) for name, node in entry["nodes"].items()}
        packed = base64.b64encode(gzip.compress(json.dumps(entry | {"version": VERSION, "nodes": nodes}).encode()))
        if len(packed) <= LARGEST_ENTRY or not most:
            return packed.decode()
        most //= 2


def _cut(node: Json, most: int) -> Json:
    return node | {"changes": node["changes"][:most], "more_changes": len(node["changes"][most:])}


def read(client: Client, namespace: str) -> History:
    stored = (client.find(_path(namespace)) or {}).get("binaryData") or {}
    history = History([], [])
    for key in sorted(stored, reverse=True):
        try:
            history.runs.append(unpack(stored[key]))
        except SlotwiseError as error:
            history.notes.append(f"The entry {key} is left out: {error}.")
    return history


def unpack(packed: str) -> Json:
    try:
        with gzip.open(io.BytesIO(base64.b64decode(packed))) as file:
            entry = dict(json.loads(file.read(_LARGEST_UNPACKED)))
        is_newer = entry["version"] > VERSION
    except (OSError, EOFError, zlib.error, ValueError, TypeError, KeyError):
        raise SlotwiseError("it is damaged") from None
    if is_newer:
        raise SlotwiseError("a newer slotwise.kube wrote it")
    return entry


def user_of(client: Client) -> str:
    """Returns who the API server takes this client for. Before Kubernetes 1.28 it does not say."""
    try:
        review = client.post("/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
    except ApiError:
        return ""
    return str(review["status"]["userInfo"].get("username", ""))


def _path(namespace: str) -> str:
    return f"/api/v1/namespaces/{segment(namespace)}/configmaps/{NAME}"
