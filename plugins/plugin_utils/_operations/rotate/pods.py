"""The pods that started with the old CA or an old token. Nothing tells which pod reads its CA or token only once."""

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import PurePosixPath
from typing import NamedTuple

from ..._common import SlotwiseError, bullets, names
from ..._kube import health
from ..._kube.client import Client, Json
from ..._kube.draining import consent, recreation, replacements
from ..._kube.draining.drain_options import DrainOptions
from ..._kube.draining.eviction import PodRemover
from ..._kube.draining.replacements import Baseline
from ..._kube.objects.pods import PODS, Pod, pods_on
from ..._plan import Api, ApiTask, Result

_ROOT_CA = "kube-root-ca.crt"


@dataclass(frozen=True)
class Outdated:
    """What makes a pod on one node outdated, if it was created no later than `since`."""

    since: float
    has_ca: bool
    has_token: bool
    host_files: Collection[str]


class OutdatedPods(NamedTuple):
    """Each by Node."""

    of_switch: dict[str, list[Pod]]
    of_legacy_tokens: dict[str, list[Pod]]


def outdated_pods(client: Client, by_node: Mapping[str, Outdated], renewed: Mapping[str, float]) -> OutdatedPods:
    """`renewed` says, by namespace/name, when each legacy token Secret got or will get its new token."""
    found = OutdatedPods({}, {})
    for item in client.list(PODS, lean=True):
        pod = Pod.parse(item)
        if pod.node not in by_node or pod.mirror or not pod.active:
            continue
        outdated = by_node[pod.node]
        created = datetime.fromisoformat(item["metadata"]["creationTimestamp"]).timestamp()
        secrets = [f"{pod.namespace}/{name}" for name in _secret_names(item["spec"])]
        renewals = [renewed[secret] for secret in secrets if secret in renewed]
        # A legacy token Secret has the CA too.
        is_affected = (outdated.has_ca and renewals) or _mounts_rotated(item["spec"], outdated)
        if is_affected and created <= outdated.since:
            found.of_switch.setdefault(pod.node, []).append(pod)
        if outdated.has_token and any(created <= moment for moment in renewals):
            found.of_legacy_tokens.setdefault(pod.node, []).append(pod)
    return found


def _mounts_rotated(spec: Json, outdated: Outdated) -> bool:
    for source in _volume_sources(spec):
        directory = source.get("hostPath", {}).get("path")
        if directory and any(PurePosixPath(path).is_relative_to(directory) for path in outdated.host_files):
            return True
        if outdated.has_ca and source.get("configMap", {}).get("name") == _ROOT_CA:
            return True
        if outdated.has_token and "serviceAccountToken" in source:
            return True
    return False


def _secret_names(spec: Json) -> Iterator[str]:
    for source in _volume_sources(spec):
        if secret := source.get("secret"):
            yield secret.get("secretName") or secret.get("name", "")
    for container in (*spec["containers"], *(spec.get("initContainers") or ())):
        references = [(each.get("valueFrom") or {}).get("secretKeyRef") for each in container.get("env") or ()]
        references += [each.get("secretRef") for each in container.get("envFrom") or ()]
        yield from (reference.get("name", "") for reference in references if reference)


def _volume_sources(spec: Json) -> Iterator[Json]:
    for volume in spec.get("volumes") or ():
        yield volume
        yield from volume.get("projected", {}).get("sources") or ()


def may_replace(pod: Pod, options: DrainOptions) -> bool:
    return options.enabled and options.selector.matches(pod.labels) and consent.may_evict(pod, options)


class ReplacePods(ApiTask):
    """Evicts one pod of each workload at a time, and waits for its replacement. The node is not cordoned.

    DaemonSets go first, since the other pods may need their network or their storage.
    """

    uids: list[str]
    options: DrainOptions

    def run(self, api: Api) -> Result:
        due = [pod for pod in pods_on(api.client, api.node) if pod.uid in self.uids]
        for pending in ([pod for pod in due if pod.daemon], [pod for pod in due if not pod.daemon]):
            while pending:
                batch = list({pod.workload: pod for pod in pending}.values())
                self._replace(api, batch)
                pending[:] = [pod for pod in pending if pod not in batch]
        return Result(changed=bool(due))

    def _replace(self, api: Api, batch: Sequence[Pod]) -> None:
        serving = [pod for pod in batch if pod.ready]
        baselines = replacements.baselines(api.client, serving)
        controllers = [replacements.read(api.client, baseline.key) for baseline in baselines]
        known = {pod.uid for controller in controllers if controller for pod in controller.pods}
        daemons = [pod for pod in serving if pod.daemon]

        remover = PodRemover(api.client, api.node, progress=lambda _line: None, guard=lambda _remover: None)
        remover.add(batch)
        remover.run(self.options.eviction)
        if remover.left:
            heading = f"Pods on {api.node} were not replaced, so the old keys stay trusted. Fix this, and run again:"
            raise SlotwiseError(bullets(heading, remover.obstacles()))

        # A DaemonSet creates no pod on a node that it no longer tolerates or selects.
        daemons_owe_until = time.monotonic() + min(recreation.SILENT_PATIENCE, api.timeout / 2)

        def obstacle() -> str | None:
            late = [baseline.title for baseline in baselines if not _has_recovered(api.client, baseline, known)]
            late += _late_daemons(api, daemons, must_exist=time.monotonic() < daemons_owe_until)
            return f"waiting for {names(late)}" if late else None

        failure = f"The pods that were evicted from {api.node} have no Ready replacement"
        health.wait(obstacle, api.timeout, failure, "See `kubectl describe`, fix the cause, and run again.")


def _has_recovered(client: Client, baseline: Baseline, known: Collection[str]) -> bool:
    """Whether the controller owes no pod, by a drain's rule, and each pod whose uid is not `known` is Ready."""
    controller = replacements.read(client, baseline.key)
    if controller is None:
        return True
    return not controller.missing(baseline) and all(pod.ready for pod in controller.active if pod.uid not in known)


def _late_daemons(api: Api, evicted: Sequence[Pod], *, must_exist: bool) -> list[str]:
    if not evicted:
        return []
    gone = {pod.uid for pod in evicted}
    on_node = [pod for pod in pods_on(api.client, api.node) if pod.daemon and pod.active and pod.uid not in gone]
    is_ready = {pod.workload: pod.ready for pod in on_node}
    return [f"DaemonSet {pod.workload}" for pod in evicted if not is_ready.get(pod.workload, not must_exist)]
