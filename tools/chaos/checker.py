"""Judges a campaign from the audit log and the lab's snapshots. It imports nothing of the collection, on purpose."""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter

from tools.lab import audit
from tools.lab.audit import Json

Limits = dict[str, tuple[Collection[str], int]]
"""By name, some nodes and how many of them may be worked on at once."""
Turns = Counter[tuple[str, str]]
"""By node and user."""
OPEN = "9999"
_KIND = itemgetter("kind")


@dataclass
class Span:
    node: str
    user: str
    start: str
    end: str = OPEN


def _writes(events: Sequence[Json], resource: str) -> Iterator[Json]:
    for event in events:
        done = event["responseStatus"]["code"] < 300 and event["verb"] in ("create", "update", "patch", "delete")
        if done and event.get("objectRef", {}).get("resource") == resource and "subresource" not in event["objectRef"]:
            yield event


def cordons(events: Sequence[Json]) -> list[Span]:
    """From the answer to each cordon until the request to lift it: the time for which it certainly held."""
    spans, current = [], {}
    for event, cordon in ((event, cordon) for event in events if (cordon := audit.cordon_of(event))):
        key = (event["objectRef"]["name"], event["user"]["username"])
        if cordon[1]:
            current[key] = Span(*key, event["stageTimestamp"])
            spans.append(current[key])
        elif key in current:
            current.pop(key).end = event["requestReceivedTimestamp"]
    return spans


def leases(events: Sequence[Json]) -> tuple[list[Span], list[Span]]:
    """Each Lease from creation to deletion, and the part of that in which its holder had confirmed a slot."""
    whole, confirmed = dict[str, Span](), dict[str, Span]()
    writes = [event for event in _writes(events, "leases") if event["objectRef"].get("name", "").startswith("slotwise")]
    for event in (event for event in writes if event["verb"] != "delete"):
        metadata, user = event["responseObject"]["metadata"], event["user"]["username"]
        record = json.loads(metadata["annotations"]["slotwise.kube/slot"])
        whole.setdefault(metadata["uid"], Span(record.get("node", "the queue"), user, event["stageTimestamp"]))
        if record.get("step", "claiming") != "claiming":
            confirmed.setdefault(metadata["uid"], Span(record["node"], user, event["stageTimestamp"]))
    for event in (event for event in writes if event["verb"] == "delete"):
        uid = event["requestObject"]["preconditions"]["uid"]
        for spans in (whole, confirmed):
            if uid in spans:
                spans[uid].end = event["requestReceivedTimestamp"]
    return list(whole.values()), list(confirmed.values())


def peak(spans: Iterable[Span], nodes: Collection[str]) -> int:
    edges = sorted(edge for span in spans if span.node in nodes for edge in ((span.start, 1), (span.end, -1)))
    level = most = 0
    for _moment, change in edges:
        level += change
        most = max(most, level)
    return most


def violations(events: Sequence[Json], limits: Limits, expected: Turns) -> list[str]:
    work, (held, slots) = cordons(events), leases(events)
    found = [f"{span.user} left {span.node} cordoned" for span in work if span.end == OPEN]
    found += [f"{span.user} left a Lease for {span.node}" for span in held if span.end == OPEN]
    exclusion = {node: ({node}, 1) for node, _user in expected}
    for name, (nodes, most) in (limits | exclusion).items():
        for what, spans in (("cordons", work), ("confirmed slots", slots)):
            if peak(spans, nodes) > most:
                found.append(f"{name} had {peak(spans, nodes)} {what} at once, and its limit is {most}")
    for span in work:
        own = (lease for lease in held if (lease.node, lease.user) == (span.node, span.user))
        if not any(lease.start <= span.start and span.end <= lease.end for lease in own):
            found.append(f"{span.user} worked on {span.node} at {span.start} without its Lease")
    done = Counter((span.node, span.user) for span in work)
    found += [f"{user} never came to {node}" for node, user in expected - done]
    return found + [f"{user} worked on {node} too often" for node, user in done - expected]


def beyond_a_window_of_one(events: Sequence[Json]) -> list[str]:
    """Two cordons at once, two confirmed slots at once, or a cordon or an eviction for which no run has a slot."""
    cordoned, slots, excused, found = set[str](), set[str](), set[str](), []
    for event in filter(audit.is_write, events):
        kind, name = audit.resource(event), event.get("objectRef", {}).get("name", "")
        stored, by_a_run = event.get("responseObject", {}), audit.is_foreign(event)
        if kind == "leases" and name.startswith("slotwise-"):
            node, annotations = name.removeprefix("slotwise-"), stored.get("metadata", {}).get("annotations", {})
            step = json.loads(annotations.get("slotwise.kube/slot", "{}")).get("step", "claiming")
            (slots.add if event["verb"] != "delete" and step != "claiming" else slots.discard)(node)
            # A run learns only at its next renewal that somebody has tampered with its Lease.
            (excused.discard if by_a_run else excused.add)(node)
        elif kind == "nodes":
            if by_a_run and (cordon := audit.cordon_of(event)) and name not in slots | excused:
                found.append(f"{name} was {'cordoned' if cordon[1] else 'uncordoned'} without a slot")
            held = event["verb"] != "delete" and stored["spec"].get("unschedulable")
            (cordoned.add if held else cordoned.discard)(name)
        # kube-proxy's pods are replaced as in a DaemonSet's own rollout, which takes no node out.
        elif kind == "pods/eviction" and not slots | excused and not name.startswith("kube-proxy-"):
            found.append(f"{name} was evicted without a slot")
        found += [f"{sorted(held)} at once" for held in (cordoned, slots) if len(held) > 1]
    return list(dict.fromkeys(found))


def ended_without_eviction(before: Json, after: Json, events: Sequence[Json], plans: Iterable[Json]) -> list[str]:
    """The pods, by the snapshots' keys, that ended or lost a container with no eviction, and that no plan spoke of."""
    evictions = (event["objectRef"] for event in events if audit.resource(event) == "pods/eviction")
    evicted = {f"{target['namespace']}/{target['name']}" for target in evictions}
    entries = [entry for plan in plans for entry in plan["hosts"].values()]
    whole = [entry for entry in entries if entry["level"] == "reboot" or "remove" in map(_KIND, entry["actions"])]
    told = " ".join(note for entry in entries for note in entry["notes"])
    # A ReplicaSet ends a pod of its choice when a surged one is given back.
    given_back = "replacements start first" in told and any(map(_gives_back, events))
    found = []
    for key, was in before.items():
        host, kind, name = [*key.split(" ", 2), ""][:3]
        # What happens to the cluster's own pods is for the plan's verdict. One that has not started has no container.
        if kind != "pod" or name.startswith("kube-system/") or len(was) < 2 or None in was:
            continue
        if after.get(key) != was and not (name in evicted or name in told or given_back):
            found += [key] * all(entry["node"] != host for entry in whole)
    return found


def _gives_back(event: Json) -> bool:
    if audit.resource(event) != "pods" or event["verb"] != "patch":
        return False
    return bool((event["requestObject"].get("metadata", {}).get("labels") or {}).get("pod-template-hash"))
