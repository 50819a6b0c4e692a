"""The history's limits, and entries that cannot be read."""

import base64
import gzip
import random

import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils._common import SlotwiseError
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube import history


def test_the_oldest_entries_make_room_by_count_and_by_size():
    small = {f"{number:04}": "x" for number in range(history.MOST_RUNS + 1)}
    assert history.to_drop(small, 1) == ["0001", "0000"]
    large = dict.fromkeys("abcd", "x" * history.LARGEST_ENTRY)
    assert history.to_drop(large, history.LARGEST_ENTRY) == ["a"]


def test_an_entry_that_is_too_large_keeps_every_node_and_counts_what_it_drops():
    chance = random.Random(1)
    nodes = {f"w{number}": {"changes": [chance.randbytes(16).hex() for _ in range(100)]} for number in range(300)}
    packed = history.pack({"nodes": nodes})
    stored = history.unpack(packed)["nodes"]

    assert len(packed) <= history.LARGEST_ENTRY and stored.keys() == nodes.keys()
    assert {len(node["changes"]) + node["more_changes"] for node in stored.values()} == {100}
    assert stored["w7"]["changes"][0] == nodes["w7"]["changes"][0]


@pytest.mark.parametrize(
    ("content", "why"),
    [(b"plain", "damaged"), (gzip.compress(b"[1]"), "damaged"), (gzip.compress(b'{"version": 2}'), "a newer")],
    ids=["not gzip", "no object", "newer"],
)
def test_an_entry_that_cannot_be_read_says_why(content, why):
    with pytest.raises(SlotwiseError, match=why):
        history.unpack(base64.b64encode(content).decode())
