"""kube-proxy's version, which follows the last API server's.

Only its image's tag changes: kubeadm's add-on phase would reset its ConfigMap too.
"""

from dataclasses import dataclass

from ..._common import SlotwiseError, Version
from ..._kube import health, records
from ..._kube.client import Client, Json
from ..._kube.objects.nodes import parse_node
from ..._kube.objects.pods import own_container
from ..._kube.system_objects import DAEMON_SETS, api_server_pods, api_server_versions
from .. import Api, ApiTask, Cluster, Draft, Host, Level, Phase, Result, Role, Subject, proposes

_PATH = f"{DAEMON_SETS}/kube-proxy"


@dataclass(frozen=True)
class KubeProxy:
    image: str = ""  # Empty if the cluster has none.

    @property
    def version(self) -> Version | None:
        """None also if the image is pinned by digest, which a new tag would not move."""
        return None if "@" in self.image else Version.of_image(self.image)

    def image_of(self, version: Version) -> str:
        return f"{self.image.rpartition(':')[0]}:v{version}"


def read_cluster(client: Client) -> KubeProxy:
    found = client.find(_PATH)
    return KubeProxy(own_container("kube-proxy", found["spec"]["template"])["image"] if found else "")


@proposes
def propose(_host: Host, cluster: Cluster, draft: Draft) -> None:
    proxy, target = cluster.of(KubeProxy), min(cluster.api_servers_after.values(), default=None)
    if proxy.version and target and proxy.version < target and target in cluster.wanted_versions.values():
        draft.differs("kube_proxy", Level.API, "kube-proxy", proxy.image, proxy.image_of(target))
        draft.step(Phase.ADD_ONS, UpdateKubeProxy(proxy.image_of(target), target))


class UpdateKubeProxy(ApiTask):
    """Its DaemonSet then replaces the pods at its own pace, which takes no node out of service."""

    image: str
    version: Version

    def run(self, api: Api) -> Result:
        client = api.client
        nodes = [parse_node(node) for node in client.list(records.NODES)]
        servers = api_server_versions(api_server_pods(client, [node.name for node in nodes]))
        if older := [name for name, runs in servers.items() if runs < self.version]:
            raise SlotwiseError(
                f"kube-proxy stays as it is while the API server on {', '.join(older)} is older. Upgrade that first."
            )
        template = client.get(_PATH)["spec"]["template"]
        own_container("kube-proxy", template)["image"] = self.image
        client.patch(_PATH, {"spec": {"template": {"spec": {"containers": template["spec"]["containers"]}}}})
        if down := ", ".join(node.name for node in nodes if not node.ready):
            return Result(warnings=[f"kube-proxy's update is not waited for, and may stall: {down} is not Ready."])
        advice = "See `kubectl -n kube-system describe daemonset kube-proxy`."
        timeout = api.timeout + 30 * len(nodes)
        health.wait(lambda: _not_rolled_out(client.get(_PATH)), timeout, "kube-proxy is not updated", advice)
        return Result()


def _not_rolled_out(daemon_set: Json) -> str | None:
    status, wanted = daemon_set["status"], daemon_set["status"].get("desiredNumberScheduled", 0)
    current = status.get("observedGeneration") == daemon_set["metadata"]["generation"]
    done = min(status.get("updatedNumberScheduled", 0), status.get("numberAvailable", 0)) if current else 0
    by_hand = daemon_set["spec"].get("updateStrategy", {}).get("type") == "OnDelete"
    return None if by_hand or (current and done >= wanted) else f"{done} of {wanted} pods are replaced and ready"


SUBJECT = Subject(propose, roles=(Role.CLUSTER,), read_cluster=read_cluster)
