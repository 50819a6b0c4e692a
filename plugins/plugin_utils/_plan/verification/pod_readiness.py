"""Waits for a node's pods to be as well as they were."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ..._common import names
from ..._kube import health, probes, records
from ..._kube.client import Json
from ..._kube.objects.pods import Pod, list_on
from .. import UNCHANGED, Api, ApiTask, Result, from_earlier_step
from .direct_probes import DirectProbes, shows_old_readiness

_STATUS_LAG = 1.0  # For what a new kubelet has made of a pod to reach the API.


class WaitForPods(ApiTask):
    """Waits for pods, given by namespace/name, and for every DaemonSet's pod that is not broken or ignored."""

    control_plane: bool
    ready: tuple[str, ...] = ()  # They were Ready, and must be so again if they are still on the node.
    static: tuple[str, ...] = ()  # Those of them that must also still be there.
    broken: tuple[str, ...] = ()  # Pods and DaemonSets that were not Ready before either.
    ignored: tuple[str, ...] = ()
    kubelet_restarted: bool = False
    reprobed: bool = False  # Whether a new kubelet has to probe them before their Ready can be believed.
    may_reboot: bool = False
    probes_directly: bool = False  # Whether a pod may be proven from the node, before it shows as Ready again.
    since: int | None = from_earlier_step()
    reboots: bool | None = from_earlier_step()  # False if the reboot has turned out not to be needed.

    def run(self, api: Api) -> Result:
        client = api.client
        node = api.node
        began = time.monotonic()
        # After a quick reboot, a pod still shows the Ready of its container before.
        has_rebooted = self.may_reboot and self.reboots is not False
        cordon = records.read(records.get_node(client, node), records.CORDON) if has_rebooted else None
        old_starts = (cordon or {}).get("daemon_starts", ())
        task = replace(self, broken=(*self.broken, *self.ignored))
        direct = DirectProbes(api, self.ready, self.since) if self.probes_directly and self.since else None
        well_since: float | None = None

        def obstacle() -> str | None:
            nonlocal well_since
            awaited = [pod for pod in list_on(client, node) if _is_awaited(pod, task)]
            missing = [f"{key} (gone)" for key in _gone(awaited, task)]
            if self.control_plane and not any(map(_is_component, awaited)):
                missing.append("the control plane's mirror pods")
            may_be_outdated = any(map(shows_old_readiness, awaited)) and self.reprobed
            if direct:
                awaited = direct.unproven(awaited)
            late = [*_not_ready(awaited, old_starts), *missing]
            probed = [pod for pod in awaited if _readiness_probes(pod)] if self.reprobed else []
            if probed and not late:
                late = _first_probes_due(probes.read_results(client, node), probed, time.monotonic() - began)
            if late:
                well_since = None
                return f"waiting for {names(late, 12)}"
            well_since = well_since or time.monotonic()
            may_be_rejected = not all(Pod.parse(pod).stays for pod in awaited)
            in_doubt = self.kubelet_restarted and (probed or may_be_outdated or may_be_rejected)
            return "they are not steady" if in_doubt and time.monotonic() - well_since < _STATUS_LAG else None

        advice = (
            "See `kubectl describe pod`. The host stays unfinished until a run finds them Ready or deleted, or steer's "
            "release accepts it as it is."
        )
        health.wait(obstacle, api.timeout, f"The pods on {node} are not Ready", advice)
        return UNCHANGED


def _is_component(item: Json) -> bool:
    pod = Pod.parse(item)
    return pod.mirror and pod.labels.get("tier") == "control-plane"


def _is_awaited(item: Json, task: WaitForPods) -> bool:
    pod = Pod.parse(item)
    if task.control_plane and _is_component(item):
        return True
    if pod.key in task.broken or (pod.daemon and pod.workload in task.broken):
        return False
    # A pod that the kubelet rejects has a reason. One whose own work has ended has none.
    rejected = pod.phase == "Failed" and bool(item["status"].get("reason"))
    if pod.daemon:
        return not pod.finished
    return pod.key in task.ready and not pod.terminating and (rejected or not pod.finished)


def _not_ready(awaited: list[Json], old_starts: Iterable[str]) -> Iterator[str]:
    pods = [Pod.parse(item) for item in awaited]
    for pod, item in zip(pods, awaited, strict=True):
        if not pod.ready or pod.finished or (pod.daemon and pod.started in old_starts):
            reason = item["status"].get("reason")
            yield f"{pod.key} ({reason})" if reason else pod.key


def _gone(awaited: list[Json], task: WaitForPods) -> set[str]:
    return set(task.static) - {Pod.parse(item).key for item in awaited} - set(task.broken)


def _readiness_probes(item: Json) -> dict[str, Json]:
    containers = item["spec"]["containers"]
    return {container["name"]: container["readinessProbe"] for container in containers if "readinessProbe" in container}


def _first_probes_due(results: probes.Results | None, pods: list[Json], waited: float) -> list[str]:
    """A new kubelet takes a pod's readiness away until its first probe, and may not have done either yet."""

    def is_known(key: str, container: str, probe: Json) -> bool:
        if results and container in results.ready.get(key, ()):
            return True
        # A kubelet that does not say has had its turn after one period.
        return bool(waited > probe["periodSeconds"] + probes.MARGIN_SECONDS)

    by_key = {Pod.parse(pod).key: _readiness_probes(pod) for pod in pods}
    return [
        f"the first probe of {key}"
        for key, of_pod in by_key.items()
        if not all(is_known(key, *entry) for entry in of_pod.items())
    ]
