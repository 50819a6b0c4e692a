"""Pods, cut down to what a drain needs to know. 30,000 of these take a few megabytes."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple

from .. import records
from ..client import Client, field_selector
from . import eviction_hints
from .pod_needs import Needs, needs

PODS = "/api/v1/pods"
TEMPLATE_HASH = "pod-template-hash"
SURGE = "slotwise.kube/surge"  # An annotation, and a label to find it by.
ARGO_OPTIONS = {
    "argocd.argoproj.io/sync-options": "Prune=false",
    "argocd.argoproj.io/compare-options": "IgnoreExtraneous",
}
"""Argo CD takes a pod that has its application's label and no owner for one that is no longer in Git, and prunes it."""
_OF_CRON_JOB = re.compile(r"(.+)-\d{8}")  # A CronJob names each Job by the minute for which it was scheduled.


@dataclass(frozen=True, slots=True)
class SurgeRecord:
    """The record on a pod that we have taken from its ReplicaSet, so that the ReplicaSet starts another."""

    replica_set: str
    template_hash: str
    by: str
    since: float
    argo_options: tuple[str, ...] = ()  # The annotations among ARGO_OPTIONS to which we added our option.

    @classmethod
    def read(cls, pod: Mapping[str, Any]) -> SurgeRecord | None:
        """Returns None if the pod has no record, or if someone has given the pod its label back."""
        if TEMPLATE_HASH in (pod["metadata"].get("labels") or {}):
            return None
        record = records.read(pod, "surge")
        if record is None:
            return None

        try:
            return cls(
                replica_set=str(record["replica_set"]),
                template_hash=str(record["template_hash"]),
                by=str(record["by"]),
                since=float(record["since"]),
                argo_options=tuple(key for key in ARGO_OPTIONS if key in record.get("argo_options", ())),
            )
        except (KeyError, ValueError, TypeError):
            raise records.damaged(pod, "surge") from None


class _PodOwner(NamedTuple):
    name: str | None
    kind: str
    template_hash: str | None
    is_daemon_set: bool

    @classmethod
    def read(cls, metadata: Mapping[str, Any], surge: SurgeRecord | None) -> _PodOwner:
        """A surged pod counts as owned by the ReplicaSet that we took it from."""
        references = metadata.get("ownerReferences") or ()
        controller: Mapping[str, Any] = next((owner for owner in references if owner.get("controller")), {})
        kind = controller.get("kind", "")
        is_daemon_set = kind == "DaemonSet" and controller.get("apiVersion", "").startswith("apps/")
        if surge:
            return cls(surge.replica_set, "ReplicaSet", surge.template_hash, is_daemon_set)
        labels = metadata.get("labels") or {}
        return cls(controller.get("name"), kind, labels.get(TEMPLATE_HASH), is_daemon_set)

    @property
    def deployment(self) -> str:
        if self.kind == "ReplicaSet" and self.template_hash:
            return str(self.name).removesuffix(f"-{self.template_hash}")
        return ""


@dataclass(frozen=True, slots=True)
class Pod:
    namespace: str
    name: str
    uid: str
    node: str
    labels: Mapping[str, str]
    phase: str = "Running"
    ready: bool = True
    terminating: bool = False
    owner: str | None = None  # The name of its controller.
    owner_kind: str = ""
    daemon: bool = False
    mirror: bool = False
    claims: bool = False
    empty_dir: bool = False
    scratch_data: tuple[str, ...] = ()  # The emptyDir volumes whose loss needs consent.
    safe_to_evict: bool = False
    protection: str = ""  # The annotation by which it asks not to be evicted.
    argo_options: tuple[tuple[str, str], ...] = ()  # Its annotations among ARGO_OPTIONS.
    tolerates_cordon: bool = False
    started: str = ""  # When its first container last started.
    startup_seconds: float = 0  # How long it took to become Ready: the best guess at how long its replacement will.
    probe_delay: float = 0  # The least that it takes. `startup_seconds` is too long after a restart of its kubelet.
    deployment: str = ""
    surge: SurgeRecord | None = None
    bad_record: str = ""  # Why its surge record cannot be read. Then it is left as it is.
    unschedulable: str = ""  # In the scheduler's words.
    volumes: tuple[str, ...] = ()  # Its PersistentVolumeClaims.
    needs: Needs = Needs()

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def workload(self) -> str:
        return f"{self.namespace}/{self.owner or self.name}"

    @property
    def application(self) -> str:
        """The namespace/name of its workload, by the name that outlasts a Deployment's rollouts."""
        return f"{self.namespace}/{self.deployment or self.owner or self.name}"

    @property
    def lasting_owner(self) -> tuple[str, str]:
        """The kind and the namespace/name of its workload, which stay the same from one rollout or run to the next."""
        if self.owner is None:
            return "Pod", self.key
        if self.deployment:
            return "Deployment", self.application
        scheduled = _OF_CRON_JOB.fullmatch(self.owner)
        if self.owner_kind == "Job" and scheduled:
            return "CronJob", f"{self.namespace}/{scheduled[1]}"
        return self.owner_kind, self.workload

    def as_orphan(self) -> Pod:
        """A pod whose DaemonSet is gone still names it as its owner. Returns the pod with no controller."""
        return replace(self, daemon=False, owner=None)

    @property
    def path(self) -> str:
        return f"/api/v1/namespaces/{self.namespace}/pods/{self.name}"

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def active(self) -> bool:
        return not (self.finished or self.terminating)

    @property
    def stays(self) -> bool:
        """Whether a drain leaves the pod, because it would come straight back."""
        return self.mirror or (self.daemon and not self.finished)

    @property
    def guarded(self) -> bool:
        """Whether the API server consults PodDisruptionBudgets before evicting the pod."""
        return self.active and self.phase != "Pending"

    def eviction(self) -> dict[str, Any]:
        return {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": self.name}}

    @classmethod
    def parse(cls, pod: Mapping[str, Any]) -> Pod:
        metadata = pod["metadata"]
        spec = pod["spec"]
        status = pod.get("status") or {}
        labels = metadata.get("labels") or {}
        annotations = metadata.get("annotations") or {}
        volumes = spec.get("volumes") or ()
        claims = [volume["persistentVolumeClaim"] for volume in volumes if "persistentVolumeClaim" in volume]
        ready = _ready_condition(status)

        surge = None
        bad_record = ""
        try:
            surge = SurgeRecord.read(pod)
        except records.RecordError as error:
            bad_record = str(error)

        owner = _PodOwner.read(metadata, surge)
        revision = owner.template_hash or labels.get("controller-revision-hash")
        template = (metadata["namespace"], owner.name, revision) if revision else metadata["uid"]

        return cls(
            namespace=sys.intern(metadata["namespace"]),
            name=metadata["name"],
            uid=metadata["uid"],
            node=sys.intern(spec.get("nodeName", "")),
            labels=_shared_labels(tuple(labels.items())),
            phase=sys.intern(status.get("phase", "Pending")),
            ready=ready is not None,
            terminating="deletionTimestamp" in metadata,
            owner=owner.name and sys.intern(owner.name),
            owner_kind=sys.intern(owner.kind),
            daemon=owner.is_daemon_set,
            mirror="kubernetes.io/config.mirror" in annotations,
            claims=bool(claims) or any("ephemeral" in volume for volume in volumes),
            empty_dir=any("emptyDir" in volume for volume in volumes),
            scratch_data=eviction_hints.scratch_data(spec, annotations),
            safe_to_evict=eviction_hints.is_safe_to_evict(annotations),
            protection=eviction_hints.protection(annotations, status.get("startTime")),
            argo_options=tuple((key, annotations[key]) for key in ARGO_OPTIONS if key in annotations),
            tolerates_cordon=any(map(_tolerates_cordon, spec.get("tolerations") or ())),
            started=_first_container_start(status),
            startup_seconds=_startup_seconds(spec, status, ready),
            probe_delay=_probe_delay(spec),
            deployment=sys.intern(owner.deployment),
            surge=surge,
            bad_record=bad_record,
            unschedulable=_why_unschedulable(status),
            volumes=tuple(claim["claimName"] for claim in claims),
            needs=needs(spec, template),
        )


def pods_on(client: Client, node: str, since: str | None = None) -> list[Pod]:
    return [Pod.parse(pod) for pod in list_on(client, node, since)]


def list_on(client: Client, node: str, since: str | None = None) -> list[dict[str, Any]]:
    """With `since`, the API server's cache answers, as of that resourceVersion or a later one.

    Without it, an API server whose etcd is too old for consistent reads from the cache goes through all pods in etcd.
    """
    on_node = field_selector("spec.nodeName", node)
    return list(client.list(PODS, fieldSelector=on_node, resourceVersion=since, limit=0, lean=True))


@lru_cache(maxsize=20_000)
def _shared_labels(labels: tuple[tuple[str, str], ...]) -> Mapping[str, str]:
    """Returns one mapping for all pods with these labels, as the pods of a workload mostly are."""
    return {sys.intern(key): sys.intern(value) for key, value in labels}


def _ready_condition(status: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """Returns the pod's condition Ready, if that is true."""
    conditions: Sequence[Mapping[str, Any]] = status.get("conditions") or ()
    for condition in conditions:
        if condition["type"] == "Ready" and condition["status"] == "True":
            return condition
    return None


def _why_unschedulable(status: Mapping[str, Any]) -> str:
    for condition in status.get("conditions") or ():
        if condition.get("reason") == "Unschedulable" and condition["status"] == "False":
            return str(condition.get("message") or "no node fits")
    return ""


def _first_container_start(status: Mapping[str, Any]) -> str:
    containers = status.get("containerStatuses")
    if not containers:
        return ""
    running = containers[0].get("state", {}).get("running") or {}
    return str(running.get("startedAt") or "")


def _tolerates_cordon(toleration: Mapping[str, Any]) -> bool:
    covers_key = toleration.get("key") in (None, "node.kubernetes.io/unschedulable")
    covers_effect = toleration.get("effect") in (None, "NoSchedule")
    return covers_key and covers_effect


def _probe_delay(spec: Mapping[str, Any]) -> float:
    probes = (container.get(kind) for container in spec["containers"] for kind in ("readinessProbe", "startupProbe"))
    return float(max((probe.get("initialDelaySeconds", 0) for probe in probes if probe), default=0))


def _startup_seconds(spec: Mapping[str, Any], status: Mapping[str, Any], ready: Mapping[str, Any] | None) -> float:
    declared = _probe_delay(spec)
    if not (ready and ready.get("lastTransitionTime") and status.get("startTime")):
        return declared

    took = datetime.fromisoformat(ready["lastTransitionTime"]) - datetime.fromisoformat(status["startTime"])
    # Much longer means that it turned Ready again after a restart or a failed probe, which says nothing of its start.
    if took.total_seconds() > declared + 1800:
        return declared
    return max(declared, took.total_seconds())


def own_container(name: str, pod: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the container of that name, as a sidecar may stand before it; or else the first."""
    containers: list[dict[str, Any]] = pod["spec"]["containers"]
    return next((container for container in containers if container.get("name") == name), containers[0])
