"""Whether an add-on's new pod has come up, and why not."""

import time
from contextlib import suppress

from ....module_utils._node.system import logs
from ..._common import SlotwiseError
from ..._kube.client import ApiError, Client, Json
from ..._kube.objects.label_selectors import Selector
from ..._kube.objects.pods import Pod, own_container
from ..._kube.system_objects import SYSTEM_PODS

_FATAL_REASONS = ("ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_MOST_RESTARTS = 1  # The first start may fail because the old pod still has a port.
_SECONDS_TO_READY = 45  # After its probes' own delay. They run every ten seconds by default.


class PodFailure(SlotwiseError):
    """A new pod will not come up."""


class Watcher:
    """Judges new pods each time that they are listed."""

    def __init__(self, client: Client, container: str) -> None:
        self._client = client
        self._container = container
        self._since: dict[tuple[str, str, bool], float] = {}

    def ready_for(self, item: Json) -> float | None:
        """The seconds for which the pod has been Ready, or None. Raises PodFailure if it plainly never will be."""
        pod = Pod.parse(item)
        for status in item["status"].get("containerStatuses") or ():
            waiting = status["state"].get("waiting") or {}
            if waiting.get("reason") in _FATAL_REASONS:
                why = waiting.get("message") or waiting["reason"]
                raise PodFailure(f"The pod {pod.key} on {pod.node} cannot start: {why}.")
            if status["restartCount"] > _MOST_RESTARTS and not pod.ready:
                raise self._failure(item, "keeps exiting", status["name"])
        now = time.monotonic()
        seconds = now - self._since.setdefault((pod.uid, pod.started, pod.ready), now)
        if pod.ready:
            return seconds
        if _all_run(item) and seconds > _SECONDS_TO_READY + pod.startup_seconds:
            raise self._failure(item, "runs, and does not become Ready", self._container)
        return None

    def _failure(self, item: Json, what: str, container: str) -> PodFailure:
        pod = Pod.parse(item)
        return PodFailure("\n".join([f"The pod {pod.key} on {pod.node} {what}.", *log(self._client, item, container)]))


def _all_run(item: Json) -> bool:
    statuses = item["status"].get("containerStatuses") or ()
    return bool(statuses) and all("running" in status["state"] for status in statuses)


def pods_of(client: Client, workload: Json) -> list[Json]:
    return list(client.list(SYSTEM_PODS, labelSelector=str(Selector.from_spec(workload["spec"]["selector"]))))


def log(client: Client, item: Json, container: str) -> list[str]:
    """The lines that quote what went wrong in the pod; none if its log cannot be read."""
    pod = Pod.parse(item)
    name = own_container(container, item)["name"]
    for previous in ("true", "false"):
        with suppress(ApiError):
            text = client.patient(0).text(f"{pod.path}/log", container=name, previous=previous, tailLines=200)
            if text and not text.startswith("unable to retrieve"):
                return [f"From the log of {pod.name}:", *(f"  {line}" for line in logs.complaints(text.splitlines()))]
    return []
