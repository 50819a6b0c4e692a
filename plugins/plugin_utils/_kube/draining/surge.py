"""Surge: a pod's replacement is started first, and the pod is evicted when that is Ready.

The pod loses its label `pod-template-hash`. Its ReplicaSet then lets go of it and starts another, while Services and
PodDisruptionBudgets still select it. The Deployment is not written to, so no HPA or GitOps tool has anything to undo.
The same write tells Argo CD not to prune the pod, and records all that on it, so that any run can give it back.
"""

import json
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from decimal import Decimal
from typing import Any, TypeVar

from ..._common.quantities import amount
from .. import records
from ..client import Client, Conflict, Json, NotFound, segment
from ..objects.label_selectors import Selector
from ..objects.pods import ARGO_OPTIONS, PODS, SURGE, TEMPLATE_HASH, Pod, SurgeRecord
from ..objects.volumes import Volume, Volumes
from .drain_options import DrainOptions

T = TypeVar("T")
_FRESH_SECONDS = 0.5
_READS_PER_SECOND = 10
_MOST_STARTS = 3
_UNSCHEDULABLE_SECONDS = 15  # Pods that were just evicted may still be making room.


@dataclass(frozen=True)
class Deployment:
    key: str
    replicas: int
    pods: Sequence[Pod]  # Of all its ReplicaSets, and those that we took from them. None has ended, or is ending.
    forbids: str = ""  # Its setting that allows no pod more.
    failure: str = ""  # Why its ReplicaSet cannot create a pod.

    @classmethod
    def parse(cls, deployment: Mapping[str, Any], pods: Iterable[Pod]) -> "Deployment":
        metadata, spec = deployment["metadata"], deployment["spec"]
        strategy = spec.get("strategy") or {}
        no_surge = str((strategy.get("rollingUpdate") or {}).get("maxSurge")) in ("0", "0%")
        forbids = "the strategy Recreate" if strategy.get("type") == "Recreate" else "maxSurge 0" * no_surge
        failures = (c for c in deployment["status"].get("conditions") or () if c["type"] == "ReplicaFailure")
        failure = next((each.get("message", "") for each in failures if each["status"] == "True"), "")
        active = [pod for pod in pods if pod.active]
        return cls(f"{metadata['namespace']}/{metadata['name']}", spec["replicas"], active, forbids, failure)

    @property
    def spare(self) -> int:
        return sum(pod.ready for pod in self.pods) - self.replicas

    def is_replaced(self, pod: Pod) -> bool:
        """The Ready pods to spare go to the surged ones in turn, so that no two drains count on the same."""
        turns = sorted((each.surge.since, each.uid) for each in self.pods if each.surge and each.ready)
        uids = [uid for _since, uid in turns]
        return pod.uid not in uids or uids.index(pod.uid) < self.spare


def obstacle(
    pod: Pod, deployment: Deployment, volumes: Iterable[Volume], quotas: Iterable[Json], services: Iterable[Json] = ()
) -> str | None:
    """Why one pod more would be unsafe, or cannot work."""
    if deployment.forbids:
        return f"it has {deployment.forbids}"
    for volume in (volume for volume in volumes if not volume.shareable):
        return f"its volume {volume.claim} is ReadWriteOnce"
    for service in services:
        selector = service["spec"].get("selector") or {}
        if TEMPLATE_HASH in selector and selector.items() <= pod.labels.items():
            return f"the Service {service['metadata']['name']} selects by {TEMPLATE_HASH}, and would lose the pod"
    if pod.tolerates_cordon:
        return "its pods tolerate a cordon, so the replacement may start on the same node"
    if deployment.spare < 0:
        return f"only {deployment.replicas + deployment.spare} of its {deployment.replicas} replicas are Ready"
    asks = {"pods": Decimal(1), "count/pods": Decimal(1), **pod.needs.requests}
    asks |= {f"requests.{name}": size for name, size in pod.needs.requests.items()}
    asks |= {f"limits.{name}": size for name, size in pod.needs.limits.items()}
    for quota in (each for each in quotas if not each["spec"].keys() & {"scopes", "scopeSelector"}):
        hard, used = (quota["status"].get(part) or {} for part in ("hard", "used"))
        for name in (
            name for name in hard if asks.get(name) and amount(used.get(name)) + asks[name] > amount(hard[name])
        ):
            return f"the ResourceQuota {quota['metadata']['name']} has no more {name}"
    return None


def failure(deployment: Deployment, waited: float, timeout: float) -> str | None:
    """Why a replacement that was asked for that many seconds ago will not come."""
    unplaced = next((pod.unschedulable for pod in deployment.pods if pod.unschedulable), "")
    if deployment.failure:
        return f"no more pods can be created ({deployment.failure[:300]})"
    if unplaced and waited > _UNSCHEDULABLE_SECONDS:
        return f"there is no room for one more pod ({unplaced.partition(' preemption:')[0][:300]})"
    return f"its replacement was not Ready after {timeout:g}s (drain_timeout)" if waited > timeout else None


class Surges:
    """The surges of one drain, or of one play."""

    def __init__(self, client: Client, by: str = "", volumes: Volumes | None = None) -> None:
        self._client, self._by, self._volumes = client, by, volumes or Volumes(client)
        self._cache: dict[str, tuple[float, Any]] = {}
        self._since: dict[str, float] = {}
        self._starts: Counter[str] = Counter()
        self._given_up: dict[str, str] = {}
        self.declined: dict[str, str] = {}  # By Deployment, the last reason.

    def applies(self, pod: Pod, options: DrainOptions) -> bool:
        """Whether the pod is surged, or can be."""
        if not options.asks_surge(pod):
            return False
        # This is asked of many pods, so the answers age more the more there are.
        age = max(_FRESH_SECONDS, len(self._cache) / _READS_PER_SECOND)
        key, deployment = pod.application, self._deployment(pod, age)
        if deployment is None or pod.surge:
            return deployment is not None
        quotas, services = (self._list_in_namespace(pod, kind, age) for kind in ("resourcequotas", "services"))
        if why := self._given_up.get(key) or obstacle(pod, deployment, self._volumes.of(pod), quotas, services):
            self.declined[key] = why
        return not why

    def declines(self) -> list[str]:
        return [f"no surge for the Deployment {key}: {why}" for key, why in self.declined.items()]

    def start(self, pod: Pod) -> None:
        shield = _with_argo_options(pod)
        record = SurgeRecord(str(pod.owner), pod.labels[TEMPLATE_HASH], self._by, time.time(), tuple(shield))
        stored = json.dumps({**asdict(record), "version": records.VERSION}, sort_keys=True)
        _relabel(self._client, pod, {TEMPLATE_HASH: None, SURGE: "true"}, {SURGE: stored, **shield})
        self._cache.pop(_deployment_path(pod), None)
        self._starts[pod.uid] += 1
        if self._starts[pod.uid] > _MOST_STARTS:
            self._given_up[pod.application] = f"something keeps putting {TEMPLATE_HASH} back"

    def is_pending(self, pod: Pod, options: DrainOptions) -> bool:
        """Whether a surged pod's replacement is still to come. If it will not, the pod is given back."""
        deployment = self._deployment(pod, _FRESH_SECONDS)
        if deployment is None or deployment.is_replaced(pod):
            return False
        waited = time.monotonic() - self._since.setdefault(pod.uid, time.monotonic())
        if why := failure(deployment, waited, options.eviction.timeout):
            self.declined[deployment.key] = self._given_up[deployment.key] = why
            give_back(self._client, [pod])
        return not why

    def _deployment(self, pod: Pod, age: float) -> Deployment | None:
        def read() -> Deployment | None:
            if not (found := self._client.find(_deployment_path(pod))):
                return None
            selector, pods = Selector.from_spec(found["spec"]["selector"]), f"/api/v1/namespaces/{pod.namespace}/pods"
            listed = map(Pod.parse, self._client.list(pods, labelSelector=str(selector), limit=0))
            return Deployment.parse(found, (each for each in listed if each.deployment == pod.deployment))

        return self._cached(_deployment_path(pod), read, age)

    def _list_in_namespace(self, pod: Pod, kind: str, age: float) -> list[Json]:
        path = f"/api/v1/namespaces/{pod.namespace}/{kind}"
        return self._cached(path, lambda: list(self._client.list(path)), age)

    def _cached(self, key: str, read: Callable[[], T], age: float) -> T:
        if key not in self._cache or time.monotonic() - self._cache[key][0] > age:
            self._cache[key] = (time.monotonic(), read())
        value: T = self._cache[key][1]
        return value


def surged(client: Client) -> list[Pod]:
    """In the whole cluster."""
    return [pod for pod in map(Pod.parse, client.list(PODS, labelSelector=SURGE)) if pod.surge and not pod.terminating]


def abandoned(pods: Iterable[Pod], live_runs: Collection[str], claimed: Collection[str]) -> list[Pod]:
    return [pod for pod in pods if pod.surge and pod.surge.by not in live_runs and pod.node not in claimed]


def give_back(client: Client, pods: Iterable[Pod]) -> None:
    """Its ReplicaSet adopts each again, and ends one pod, an unready one first."""
    for pod, record in ((pod, pod.surge) for pod in pods if pod.surge and not pod.terminating):
        annotations = {SURGE: None, **_without_argo_options(pod, record)}
        _relabel(client, pod, {TEMPLATE_HASH: record.template_hash, SURGE: None}, annotations)
        if not client.find(_deployment_path(pod)):
            # It would have gone with its Deployment.
            with suppress(NotFound):
                client.post(f"{pod.path}/eviction", pod.eviction())


def _deployment_path(pod: Pod) -> str:
    return f"/apis/apps/v1/namespaces/{pod.namespace}/deployments/{segment(pod.deployment)}"


def _with_argo_options(pod: Pod) -> dict[str, str]:
    """The annotations that lack our option, each with that option added."""
    changed = {}
    for key, option in ARGO_OPTIONS.items():
        present = _argo_options(pod, key)
        if option not in map(str.strip, present):
            changed[key] = ",".join([*present, option])
    return changed


def _without_argo_options(pod: Pod, record: SurgeRecord) -> dict[str, str | None]:
    changed = {}
    for key in record.argo_options:
        others = [option for option in _argo_options(pod, key) if option != ARGO_OPTIONS[key]]
        changed[key] = ",".join(others) or None
    return changed


def _argo_options(pod: Pod, key: str) -> list[str]:
    return [option for option in dict(pod.argo_options).get(key, "").split(",") if option]


def _relabel(client: Client, pod: Pod, labels: Mapping[str, str | None], annotations: Mapping[str, str | None]) -> None:
    with suppress(NotFound, Conflict):
        client.patch(pod.path, {"metadata": {"labels": dict(labels), "annotations": dict(annotations)}})
