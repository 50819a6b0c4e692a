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
from typing import Any, NamedTuple, TypeVar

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
        metadata = deployment["metadata"]
        spec = deployment["spec"]
        return cls(
            key=f"{metadata['namespace']}/{metadata['name']}",
            replicas=spec["replicas"],
            pods=[pod for pod in pods if pod.active],
            forbids=_forbidding_setting(spec.get("strategy") or {}),
            failure=_replica_failure(deployment["status"]),
        )

    @property
    def spare(self) -> int:
        return sum(pod.ready for pod in self.pods) - self.replicas

    def is_replaced(self, pod: Pod) -> bool:
        """Whether a surged pod has a Ready replacement.

        The Ready pods to spare go to the surged ones in turn, so that no two drains count on the same replacement.
        """
        turns = sorted((other.surge.since, other.uid) for other in self.pods if other.surge and other.ready)
        uids = [uid for _since, uid in turns]
        return pod.uid not in uids or uids.index(pod.uid) < self.spare


def _forbidding_setting(strategy: Mapping[str, Any]) -> str:
    if strategy.get("type") == "Recreate":
        return "the strategy Recreate"
    max_surge = (strategy.get("rollingUpdate") or {}).get("maxSurge")
    if str(max_surge) in ("0", "0%"):
        return "maxSurge 0"
    return ""


def _replica_failure(status: Mapping[str, Any]) -> str:
    for condition in status.get("conditions") or ():
        if condition["type"] == "ReplicaFailure" and condition["status"] == "True":
            return str(condition.get("message", ""))
    return ""


def obstacle(
    pod: Pod, deployment: Deployment, volumes: Iterable[Volume], quotas: Iterable[Json], services: Iterable[Json] = ()
) -> str | None:
    """Returns why one pod more would be unsafe, or cannot work."""
    if deployment.forbids:
        return f"it has {deployment.forbids}"
    for volume in volumes:
        if not volume.shareable:
            return f"its volume {volume.claim} is ReadWriteOnce"
    for service in services:
        selector = service["spec"].get("selector") or {}
        if TEMPLATE_HASH in selector and selector.items() <= pod.labels.items():
            return f"the Service {service['metadata']['name']} selects by {TEMPLATE_HASH}, and would lose the pod"
    if pod.tolerates_cordon:
        return "its pods tolerate a cordon, so the replacement may start on the same node"
    if deployment.spare < 0:
        return f"only {deployment.replicas + deployment.spare} of its {deployment.replicas} replicas are Ready"
    return _quota_obstacle(pod, quotas)


def _quota_obstacle(pod: Pod, quotas: Iterable[Json]) -> str | None:
    asks = {"pods": Decimal(1), "count/pods": Decimal(1), **pod.needs.requests}
    asks |= {f"requests.{name}": size for name, size in pod.needs.requests.items()}
    asks |= {f"limits.{name}": size for name, size in pod.needs.limits.items()}

    for quota in quotas:
        if "scopes" in quota["spec"] or "scopeSelector" in quota["spec"]:
            continue
        hard = quota["status"].get("hard") or {}
        used = quota["status"].get("used") or {}
        for name, limit in hard.items():
            if asks.get(name) and amount(used.get(name)) + asks[name] > amount(limit):
                return f"the ResourceQuota {quota['metadata']['name']} has no more {name}"
    return None


def failure(deployment: Deployment, waited: float, timeout: float) -> str | None:
    """Returns why a replacement that was asked for `waited` seconds ago will not come, or None if it still may."""
    if deployment.failure:
        return f"no more pods can be created ({deployment.failure[:300]})"

    unschedulable = next((pod.unschedulable for pod in deployment.pods if pod.unschedulable), "")
    if unschedulable and waited > _UNSCHEDULABLE_SECONDS:
        cause = unschedulable.partition(" preemption:")[0]
        return f"there is no room for one more pod ({cause[:300]})"
    if waited > timeout:
        return f"its replacement was not Ready after {timeout:g}s (drain_timeout)"
    return None


class _CachedRead(NamedTuple):
    read_at: float
    value: Any


class Surges:
    """The surges of one drain, or of one play."""

    def __init__(self, client: Client, by: str = "", volumes: Volumes | None = None) -> None:
        self._client = client
        self._by = by
        self._volumes = volumes or Volumes(client)
        self._cache: dict[str, _CachedRead] = {}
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
        deployment = self._deployment(pod, age)
        if deployment is None:
            return False
        if pod.surge:
            return True

        quotas = self._list_in_namespace(pod, "resourcequotas", age)
        services = self._list_in_namespace(pod, "services", age)
        why = self._given_up.get(pod.application)
        if not why:
            why = obstacle(pod, deployment, self._volumes.of(pod), quotas, services)
        if why:
            self.declined[pod.application] = why
        return not why

    def declines(self) -> list[str]:
        return [f"no surge for the Deployment {key}: {why}" for key, why in self.declined.items()]

    def start(self, pod: Pod) -> None:
        argo_annotations = _with_argo_options(pod)
        record = SurgeRecord(str(pod.owner), pod.labels[TEMPLATE_HASH], self._by, time.time(), tuple(argo_annotations))
        stored = json.dumps({**asdict(record), "version": records.VERSION}, sort_keys=True)
        _relabel(self._client, pod, {TEMPLATE_HASH: None, SURGE: "true"}, {SURGE: stored, **argo_annotations})
        self._cache.pop(_deployment_path(pod), None)

        self._starts[pod.uid] += 1
        if self._starts[pod.uid] > _MOST_STARTS:
            self._given_up[pod.application] = f"something keeps putting {TEMPLATE_HASH} back"

    def is_pending(self, pod: Pod, options: DrainOptions) -> bool:
        """Whether a surged pod's replacement is still to come. If it will not, the pod is given back."""
        deployment = self._deployment(pod, _FRESH_SECONDS)
        if deployment is None or deployment.is_replaced(pod):
            return False

        since = self._since.setdefault(pod.uid, time.monotonic())
        why = failure(deployment, time.monotonic() - since, options.eviction.timeout)
        if not why:
            return True

        self.declined[deployment.key] = why
        self._given_up[deployment.key] = why
        give_back(self._client, [pod])
        return False

    def _deployment(self, pod: Pod, age: float) -> Deployment | None:
        def read() -> Deployment | None:
            stored = self._client.find(_deployment_path(pod))
            if not stored:
                return None
            selector = Selector.from_spec(stored["spec"]["selector"])
            path = f"/api/v1/namespaces/{pod.namespace}/pods"
            listed = map(Pod.parse, self._client.list(path, labelSelector=str(selector), limit=0))
            return Deployment.parse(stored, [other for other in listed if other.deployment == pod.deployment])

        return self._cached(_deployment_path(pod), read, age)

    def _list_in_namespace(self, pod: Pod, kind: str, age: float) -> list[Json]:
        path = f"/api/v1/namespaces/{pod.namespace}/{kind}"
        return self._cached(path, lambda: list(self._client.list(path)), age)

    def _cached(self, key: str, read: Callable[[], T], age: float) -> T:
        now = time.monotonic()
        if key not in self._cache or now - self._cache[key].read_at > age:
            self._cache[key] = _CachedRead(now, read())
        value: T = self._cache[key].value
        return value


def surged(client: Client) -> list[Pod]:
    """Returns the surged pods of the whole cluster."""
    return [pod for pod in map(Pod.parse, client.list(PODS, labelSelector=SURGE)) if pod.surge and not pod.terminating]


def abandoned(pods: Iterable[Pod], live_runs: Collection[str], claimed: Collection[str]) -> list[Pod]:
    return [pod for pod in pods if pod.surge and pod.surge.by not in live_runs and pod.node not in claimed]


def give_back(client: Client, pods: Iterable[Pod]) -> None:
    """Gives surged pods their label back. The ReplicaSet then adopts each, and ends one pod, an unready one first."""
    for pod in pods:
        record = pod.surge
        if record is None or pod.terminating:
            continue

        annotations = {SURGE: None, **_without_argo_options(pod, record)}
        _relabel(client, pod, {TEMPLATE_HASH: record.template_hash, SURGE: None}, annotations)
        if not client.find(_deployment_path(pod)):
            # The pod would have gone with its Deployment.
            with suppress(NotFound):
                client.post(f"{pod.path}/eviction", pod.eviction())


def _deployment_path(pod: Pod) -> str:
    return f"/apis/apps/v1/namespaces/{pod.namespace}/deployments/{segment(pod.deployment)}"


def _with_argo_options(pod: Pod) -> dict[str, str]:
    """Returns the pod's Argo CD annotations that lack our option, each with that option added."""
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
    annotation = dict(pod.argo_options).get(key, "")
    return [option for option in annotation.split(",") if option]


def _relabel(client: Client, pod: Pod, labels: Mapping[str, str | None], annotations: Mapping[str, str | None]) -> None:
    with suppress(NotFound, Conflict):
        client.patch(pod.path, {"metadata": {"labels": dict(labels), "annotations": dict(annotations)}})
