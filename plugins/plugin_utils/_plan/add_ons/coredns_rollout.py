"""Gives CoreDNS another image while DNS goes on answering, and the previous one again if that does not come up."""

import math

from ..._common import SlotwiseError
from ..._kube import health, records
from ..._kube.client import Client, Json
from ..._kube.objects.label_selectors import Selector
from ..._kube.objects.pods import own_container
from ..._kube.system_objects import SYSTEM_PODS
from .. import Api, ApiTask
from . import new_pods
from .new_pods import PodFailure

DEPLOYMENT = "/apis/apps/v1/namespaces/kube-system/deployments/coredns"
_NEW_POD_FIRST = {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}}


class UpdateCoreDns(ApiTask):
    """Until it has ended, the Deployment records what it had before."""

    image: str

    def run(self, api: Api) -> None:
        deployment = api.client.get(DEPLOYMENT)
        before = records.read(deployment, records.ROLLOUT) or {
            "image": image_of(deployment["spec"]["template"]),
            "strategy": deployment["spec"]["strategy"],
        }
        failure = None
        try:
            _roll(api, self.image, before, judge=True)
        except (PodFailure, health.WaitTimeout) as error:
            failure = error
            _roll(api, before["image"], before, judge=False)
        _patch(api.client, None, {"strategy": {"rollingUpdate": None, **before["strategy"]}})
        if failure:
            raise SlotwiseError(f"{failure}\nCoreDNS was rolled back, and runs {before['image']} again.")


def image_of(pod: Json) -> str:
    return str(own_container("coredns", pod)["image"])


def keeps_one_ready(deployment: Json) -> bool:
    """Whether its own strategy does. That one is preferred: a surge stalls if the pods cannot share a node."""
    spec, ready = deployment["spec"], deployment["status"].get("readyReplicas", 0)
    most = (spec["strategy"].get("rollingUpdate") or {"maxUnavailable": "100%"})["maxUnavailable"]
    may_go = math.floor(int(most[:-1]) * spec["replicas"] / 100) if isinstance(most, str) else most
    return bool(ready > may_go)


def _patch(client: Client, record: Json | None, spec: Json) -> None:
    client.patch(
        DEPLOYMENT, {"metadata": {"annotations": records.annotations({records.ROLLOUT: record})}, "spec": spec}
    )


def _roll(api: Api, image: str, before: Json, judge: bool) -> None:
    client, deployment = api.client, api.client.get(DEPLOYMENT)
    template, selector = deployment["spec"]["template"], str(Selector.from_spec(deployment["spec"]["selector"]))
    own_container("coredns", template)["image"] = image
    strategy = {} if keeps_one_ready(deployment) else {"strategy": _NEW_POD_FIRST}
    _patch(client, before, {"template": {"spec": {"containers": template["spec"]["containers"]}}, **strategy})

    def obstacle() -> str | None:
        for pod in client.list(SYSTEM_PODS, labelSelector=selector) if judge else ():
            is_new = image_of(pod) == image and "deletionTimestamp" not in pod["metadata"]
            if is_new and (why := new_pods.failure(client, pod)):
                raise PodFailure(why)
        now = client.get(DEPLOYMENT)
        status, wanted = now["status"], now["spec"]["replicas"]
        counts = [status.get(name, 0) for name in ("replicas", "updatedReplicas", "availableReplicas")]
        is_done = status.get("observedGeneration") == now["metadata"]["generation"] and counts == [wanted] * 3
        return None if is_done else f"{min(counts[1:])} of {wanted} pods are replaced and ready"

    advice = "See `kubectl -n kube-system describe deployment coredns`."
    health.wait(obstacle, api.timeout, f"CoreDNS does not run {image}", advice)
