"""Whether an add-on's new pod has come up, and why not."""

from contextlib import suppress

from ....module_utils._node.system import logs
from ..._common import SlotwiseError
from ..._kube.client import ApiError, Client, Json
from ..._kube.objects.pods import Pod

_FATAL_REASONS = ("ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_MOST_RESTARTS = 1  # The first start may fail because the old pod still has a port.


class PodFailure(SlotwiseError):
    """A new pod will not come up."""


def failure(client: Client, item: Json) -> str | None:
    pod = Pod.parse(item)
    for status in item["status"].get("containerStatuses") or ():
        waiting = status["state"].get("waiting") or {}
        if waiting.get("reason") in _FATAL_REASONS:
            return f"The pod {pod.key} on {pod.node} cannot start: {waiting.get('message') or waiting['reason']}."
        if status["restartCount"] > _MOST_RESTARTS:
            return "\n  ".join([f"The pod {pod.key} on {pod.node} keeps exiting.", *_log(client, pod, status["name"])])
    return None


def _log(client: Client, pod: Pod, container: str) -> list[str]:
    for previous in ("true", "false"):
        with suppress(ApiError):
            text = client.text(f"{pod.path}/log", container=container, previous=previous, tailLines=200)
            if text and not text.startswith("unable to retrieve"):
                return ["From its log:", *logs.complaints(text.splitlines())]
    return []
