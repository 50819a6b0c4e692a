"""What the plan says of the drains to come."""

from collections.abc import Iterator, Mapping

from ..._common import names
from ..client import Client, Forbidden
from ..objects.pods import Pod
from ..objects.volumes import Volumes
from . import workloads
from .capacity import needs_a_place
from .drain_options import DrainOptions
from .surge import Surges


def notes(client: Client, nodes: Mapping[str, DrainOptions]) -> Iterator[tuple[str, str]]:
    """Each with its node."""
    if not nodes:
        return
    snapshot, volumes = workloads.load(client), Volumes(client)
    capacity = workloads.read_capacity(client, snapshot.pods_on, volumes)
    surges = Surges(client, volumes=volumes)
    for node, options in nodes.items():
        surges.declined.clear()
        moving = [pod for pod in snapshot.pods_on(node) if needs_a_place(pod) and options.moves(pod)]
        homeless = capacity.homeless(moving, back=nodes)
        try:
            surged = {pod.uid: pod for pod in snapshot.pods_on(node) if surges.applies(pod, options)}
        except Forbidden:
            surged = {}
            yield node, "slotwise_drain_surge needs the permissions in rbac/surge.yml"
        for pod in (pod for pod in moving if pod.key in homeless and pod.uid in surged):
            del surged[pod.uid]
            surges.declined[f"{pod.namespace}/{pod.deployment}"] = "there is no room for one more pod"

        def is_surged(pod: Pod, _options: DrainOptions, uids: Mapping[str, Pod] = surged) -> bool:
            return pod.uid in uids

        snapshot.surges = is_surged
        never = snapshot.never(node, options)
        yield from ((node, f"it cannot be drained as things are: {why}") for why in never)
        if surged:
            yield node, f"replacements start first for {names(sorted(pod.key for pod in surged.values()), 20)}"
        yield from ((node, decline) for decline in surges.declines())
        for why in () if never else dict.fromkeys(homeless.values()):
            pods = names([key for key in homeless if homeless[key] == why])
            yield node, f"{pods} may stay Pending until it is back: {why}"
    if volumes.forbidden:
        yield min(nodes), "not compared: where volumes can be used, as PersistentVolumes may not be listed"
