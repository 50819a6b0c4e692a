"""Gives CoreDNS another image while DNS goes on answering.

A Deployment has no way to replace one pod and stop. But it goes on only as new pods become available, so for the trial
its `minReadySeconds` is years. The old pods keep the value of their own ReplicaSet.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ....module_utils._node.smoke import SmokeCheck
from ....module_utils._node.subjects.add_ons import ResolveName
from ..._kube import health
from ..._kube.client import Client, Json
from ..._kube.objects.pods import Pod, own_container
from ..._plan import Api
from ..._plan.add_ons import new_pods, service_checks
from ..._plan.add_ons.transaction import ApiJournal, ApiTransaction

DEPLOYMENT = "/apis/apps/v1/namespaces/kube-system/deployments/coredns"
_CONTAINER = "coredns"
_NEW_POD_FIRST = {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}}
_OLD_POD_FIRST = {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 1, "maxSurge": 0}}
_TEN_YEARS = 10 * 365 * 24 * 3600
_HELD = {"minReadySeconds": _TEN_YEARS, "progressDeadlineSeconds": _TEN_YEARS + 1}  # The API wants it to be the longer.
_ADVICE = "See `kubectl -n kube-system describe deployment coredns`."


class UpdateCoreDns(ApiTransaction):
    path = DEPLOYMENT
    service = "CoreDNS"
    always_kept = ("image", "strategy")

    image: str
    domain_name: str

    def keep(self, api: Api, workload: Json, earlier: ApiJournal | None) -> Mapping[str, Any]:
        spec = workload["spec"]
        pace = {name: spec.get(name) for name in _HELD}
        current = {"image": image_of(spec["template"]), "strategy": spec["strategy"], "pace": pace}
        return {**current, **earlier.kept} if earlier else current

    def is_withdrawn(self, api: Api, journal: ApiJournal) -> bool:
        return bool(self.image == journal.kept["image"])

    def checks(self, api: Api, first: Json | None) -> list[SmokeCheck]:
        """Through the Service, an old pod may answer in place of the new one. So that pod is asked by itself too."""
        pods = [first] if first else new_pods.pods_of(api.client, api.client.get(DEPLOYMENT))
        addresses = [pod["status"]["podIP"] for pod in pods if _serves(pod)]
        directly = ResolveName(self.domain_name, "a pod of CoreDNS", addresses[:3])
        return [directly, *service_checks.of_dns(api.client, self.domain_name)]

    def replace_first(self, api: Api, journal: ApiJournal) -> Json | None:
        deployment = api.client.get(DEPLOYMENT)
        replicas = deployment["spec"]["replicas"]
        if not replicas:
            return None
        # Holding a ReplicaSet that an earlier run has let spread would make all of its pods count as unavailable.
        if journal.on_trial or image_of(deployment["spec"]["template"]) != self.image:
            strategy = trial_strategy(journal.kept["strategy"], replicas)
            _set_image(api.client, deployment, self.image, {**_HELD, "strategy": strategy})
        watcher = new_pods.Watcher(api.client, _CONTAINER)
        ready: list[Json] = []

        def obstacle() -> str | None:
            pods = _pods_with(api.client, deployment, self.image)
            ready.extend(pod for pod in pods if watcher.ready_for(pod) is not None)
            if ready:
                return None
            if not pods:
                return "it has no new pod"
            return Pod.parse(pods[0]).unschedulable or "its first new pod is not Ready"

        health.wait(obstacle, api.timeout, f"CoreDNS does not run {self.image}", _ADVICE)
        return ready[0]

    def replace_rest(self, api: Api, journal: ApiJournal) -> Sequence[str]:
        _release(api.client, journal, self.image)
        _await_rollout(api, self.image, new_pods.Watcher(api.client, _CONTAINER))
        return ()

    def restore(self, api: Api, journal: ApiJournal) -> None:
        _release(api.client, journal, journal.kept["image"])

    def await_restored(self, api: Api, journal: ApiJournal) -> None:
        _await_rollout(api, journal.kept["image"], None)

    def closing(self, journal: ApiJournal, *, committed: bool) -> tuple[Mapping[str, Json | None], Json]:
        return {}, {"strategy": {"rollingUpdate": None, **journal.kept["strategy"]}}


def image_of(pod: Json) -> str:
    return str(own_container(_CONTAINER, pod)["image"])


def trial_strategy(strategy: Json, replicas: int) -> Json:
    """Returns a strategy that makes a single new pod.

    It surges only if it must, as a surge stalls where pods cannot share a node.
    """
    return _OLD_POD_FIRST if replicas > 1 and _max_unavailable(strategy, replicas) else _NEW_POD_FIRST


def keeps_one_ready(strategy: Json, replicas: int, ready: int) -> bool:
    """Whether the Deployment's own strategy keeps a pod Ready, and so can be used for the rollout."""
    return min(ready, replicas) > _max_unavailable(strategy, replicas)


def _max_unavailable(strategy: Json, replicas: int) -> int:
    most = (strategy.get("rollingUpdate") or {"maxUnavailable": "100%"})["maxUnavailable"]
    return math.floor(int(most[:-1]) * replicas / 100) if isinstance(most, str) else int(most)


def _serves(item: Json) -> bool:
    pod = Pod.parse(item)
    return pod.ready and pod.active and "podIP" in item["status"]


def _pods_with(client: Client, deployment: Json, image: str) -> list[Json]:
    return [pod for pod in new_pods.pods_of(client, deployment) if image_of(pod) == image and Pod.parse(pod).active]


def _set_image(client: Client, deployment: Json, image: str, more: Json) -> None:
    template = deployment["spec"]["template"]
    own_container(_CONTAINER, template)["image"] = image
    client.patch(DEPLOYMENT, {"spec": {"template": {"spec": {"containers": template["spec"]["containers"]}}, **more}})


def _release(client: Client, journal: ApiJournal, image: str) -> None:
    """Lets the Deployment give all its pods that image."""
    deployment = client.get(DEPLOYMENT)
    strategy = journal.kept["strategy"]
    if not keeps_one_ready(strategy, deployment["spec"]["replicas"], deployment["status"].get("readyReplicas", 0)):
        strategy = _NEW_POD_FIRST
    _set_image(client, deployment, image, {**journal.kept["pace"], "strategy": strategy})


def _await_rollout(api: Api, image: str, watcher: new_pods.Watcher | None) -> None:
    def obstacle() -> str | None:
        deployment = api.client.get(DEPLOYMENT)
        if watcher:
            for pod in _pods_with(api.client, deployment, image):
                watcher.ready_for(pod)
        status = deployment["status"]
        wanted = deployment["spec"]["replicas"]
        counts = [status.get(name, 0) for name in ("replicas", "updatedReplicas", "availableReplicas")]
        is_current = status.get("observedGeneration") == deployment["metadata"]["generation"]
        if is_current and all(count == wanted for count in counts):
            return None
        return f"{min(counts)} of {wanted} pods are replaced and ready"

    health.wait(obstacle, api.timeout, f"CoreDNS does not run {image}", _ADVICE)
