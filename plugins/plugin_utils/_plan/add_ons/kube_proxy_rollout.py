"""Replaces kube-proxy's pods for a new image, or for new settings."""

import hashlib
import math
import time
from collections.abc import Collection
from contextlib import suppress

from ..._common import SlotwiseError, Version
from ..._kube import health, records
from ..._kube.client import Client, Json, NotFound
from ..._kube.objects.label_selectors import Selector
from ..._kube.objects.nodes import parse_node
from ..._kube.objects.pods import Pod, own_container
from ..._kube.system_objects import DAEMON_SETS, SYSTEM_PODS, api_server_pods, api_server_versions, config_map_path
from .. import UNCHANGED, Api, ApiTask, Result
from ..owned_values import Convergence
from . import kube_proxy_settings, new_pods
from .new_pods import PodFailure

DAEMON_SET, CONFIG_MAP, CONFIG = f"{DAEMON_SETS}/kube-proxy", config_map_path("kube-proxy"), "config.conf"
_CHECKSUM = records.PREFIX + "config"
_ON_DELETE = {"type": "OnDelete", "rollingUpdate": None}
_ADVICE = "See `kubectl -n kube-system describe daemonset kube-proxy`."
_FIRST_SECONDS, _LATER_SECONDS = 10, 3  # For which a new pod must keep running: it has no probe.


class CheckApiServers(ApiTask):
    version: Version

    def run(self, api: Api) -> Result:
        nodes = [node["metadata"]["name"] for node in api.client.list(records.NODES)]
        servers = api_server_versions(api_server_pods(api.client, nodes))
        if older := [name for name, runs in servers.items() if runs < self.version]:
            raise SlotwiseError(
                f"kube-proxy stays as it is while the API server on {', '.join(older)} is older. Upgrade that first."
            )
        return UNCHANGED


class UpdateKubeProxy(ApiTask):
    """Its DaemonSet then replaces the pods at its own pace, which takes no node out of service."""

    image: str

    def run(self, api: Api) -> Result:
        client, nodes = api.client, [parse_node(node) for node in api.client.list(records.NODES)]
        template = client.get(DAEMON_SET)["spec"]["template"]
        own_container("kube-proxy", template)["image"] = self.image
        client.patch(DAEMON_SET, {"spec": {"template": {"spec": {"containers": template["spec"]["containers"]}}}})
        if down := ", ".join(node.name for node in nodes if not node.ready):
            return Result(warnings=[f"kube-proxy's update is not waited for, and may stall: {down} is not Ready."])
        timeout = api.timeout + 30 * len(nodes)
        health.wait(lambda: _not_rolled_out(client.get(DAEMON_SET)), timeout, "kube-proxy is not updated", _ADVICE)
        return Result()


def _not_rolled_out(daemon_set: Json) -> str | None:
    status, wanted = daemon_set["status"], daemon_set["status"].get("desiredNumberScheduled", 0)
    current = status.get("observedGeneration") == daemon_set["metadata"]["generation"]
    done = min(status.get("updatedNumberScheduled", 0), status.get("numberAvailable", 0)) if current else 0
    by_hand = daemon_set["spec"].get("updateStrategy", {}).get("type") == "OnDelete"
    return None if by_hand or (current and done >= wanted) else f"{done} of {wanted} pods are replaced and ready"


class ReconfigureKubeProxy(ApiTask):
    """A DaemonSet would go on past a pod that crashes, as it counts as Ready for a moment. So we replace the pods.

    Meanwhile the DaemonSet is set to OnDelete, and records all that it takes to finish or to go back.
    """

    settings: Convergence
    image: str

    def run(self, api: Api) -> Result:
        client = api.client
        daemon_set, config = client.get(DAEMON_SET), client.get(CONFIG_MAP)["data"][CONFIG]
        before = records.read(daemon_set, records.ROLLOUT) or {
            "strategy": daemon_set["spec"]["updateStrategy"],
            "mark": _revision(daemon_set["spec"]["template"]),
            "config": config,
            "owned": records.read(daemon_set, records.OWNED),
            "broken": [pod.node for pod in map(Pod.parse, _pods(client, daemon_set)) if not pod.ready],
        }
        _set_records(client, _ON_DELETE, before, self.settings.meanwhile.record())
        if self.settings.changes:
            config = kube_proxy_settings.edited(config, self.settings.changes)
        _configure(client, config, [self.image, hashlib.sha256(config.encode()).hexdigest()[:16]])
        by_hand = before["strategy"]["type"] == "OnDelete"
        try:
            if not by_hand:
                _replace(api, before["broken"], judge=True)
        except (PodFailure, health.WaitTimeout) as error:
            _configure(client, before["config"], before["mark"])
            _replace(api, before["broken"], judge=False)
            _set_records(client, before["strategy"], None, before["owned"])
            raise SlotwiseError(f"{error}\nkube-proxy was rolled back, and runs with its previous settings.") from None
        _set_records(client, before["strategy"], None, self.settings.after.record())
        return Result(warnings=["kube-proxy is set to OnDelete, so replace its pods yourself."] * by_hand)


def _revision(pod: Json) -> list[str | None]:
    """The image and the settings' checksum of a pod or a template. The rollout's record stores it as `mark`."""
    return [own_container("kube-proxy", pod)["image"], (pod["metadata"].get("annotations") or {}).get(_CHECKSUM)]


def _set_records(client: Client, strategy: Json, rollout: Json | None, owned: Json | None) -> None:
    annotations = records.annotations({records.ROLLOUT: rollout, records.OWNED: owned})
    client.patch(DAEMON_SET, {"metadata": {"annotations": annotations}, "spec": {"updateStrategy": strategy}})


def _configure(client: Client, config: str, revision: list[str | None]) -> None:
    """The ConfigMap first, so that a pod with the new revision has the new settings."""
    client.patch(CONFIG_MAP, {"data": {CONFIG: config}})
    template = client.get(DAEMON_SET)["spec"]["template"]
    own_container("kube-proxy", template)["image"] = revision[0]
    new = {
        "metadata": {"annotations": {_CHECKSUM: revision[1]}},
        "spec": {"containers": template["spec"]["containers"]},
    }
    client.patch(DAEMON_SET, {"spec": {"template": new}})


def _pods(client: Client, daemon_set: Json) -> list[Json]:
    selector = str(Selector.from_spec(daemon_set["spec"]["selector"]))
    return [pod for pod in client.list(SYSTEM_PODS, labelSelector=selector) if pod["spec"].get("nodeName")]


def _replace(api: Api, broken: Collection[str], judge: bool) -> None:
    """One first, then a tenth at a time. A Node that is down is left to the DaemonSet.

    Without `judge`, as in a rollback, the rest go at once, and no new pod is watched for crashes.
    """
    client, daemon_set = api.client, api.client.get(DAEMON_SET)
    up = {node["metadata"]["name"] for node in client.list(records.NODES) if records.is_ready(node)}
    revision, pods = _revision(daemon_set["spec"]["template"]), _pods(client, daemon_set)
    revisions = {pod["spec"]["nodeName"]: _revision(pod) for pod in pods if pod["spec"]["nodeName"] in up}
    # Those that an interrupted run has replaced are judged before any other is.
    done = [node for node in revisions if revisions[node] == revision and judge]
    old = sorted((node for node in revisions if revisions[node] != revision), key=lambda node: (node in broken, node))
    first, size = done or old[:1], math.ceil(len(revisions) / 10) if judge else len(revisions) or 1
    rest = [node for node in old if node not in first]
    for number, nodes in enumerate([first, *(rest[at : at + size] for at in range(0, len(rest), size))]):
        steady = (_LATER_SECONDS if number else _FIRST_SECONDS) * judge
        _replace_on(api, daemon_set, nodes, set(nodes) - set(broken), steady)


def _replace_on(api: Api, daemon_set: Json, nodes: list[str], awaited: set[str], steady: float) -> None:
    revision, since = _revision(daemon_set["spec"]["template"]), dict[str, float]()

    def obstacle() -> str | None:
        late = dict.fromkeys(awaited, "has no new pod")
        for item in (item for item in _pods(api.client, daemon_set) if item["spec"]["nodeName"] in nodes):
            pod = Pod.parse(item)
            if _revision(item) != revision and not pod.terminating:
                late[pod.node] = "still has its old pod"
                with suppress(NotFound):
                    api.client.patient(0).post(f"{pod.path}/eviction", pod.eviction())
            elif pod.node in awaited and not pod.terminating:
                if steady and (why := new_pods.failure(api.client, item)):
                    raise PodFailure(why)
                late[pod.node] = "has a pod that does not keep running"
                if pod.ready and time.monotonic() - since.setdefault(pod.uid + pod.started, time.monotonic()) >= steady:
                    del late[pod.node]
        return " ".join(min(late.items())) if late else None

    health.wait(obstacle, api.timeout + steady, "kube-proxy is not updated", _ADVICE)
