"""What is asked of the whole cluster before an upgrade: the size of etcd's snapshot, and removed APIs in use."""

from collections import defaultdict

from ....module_utils._node import paths
from ....module_utils._node.preflight import ReadDeprecatedRequests
from ..._common import Version, names
from .. import Check, Cluster, Draft, Host, Trait, questions
from ..components.etcd_health import EtcdHealth
from .disk_space import Need


def check(host: Host, cluster: Cluster, draft: Draft) -> list[Need]:
    """Returns the room that etcd's snapshot needs, if this host may take it."""
    plane = min(cluster.member_planes, key=lambda member: member.name, default=None)
    if plane is None:
        why = "Not checked: etcd, as no control plane answered. Check SSH to them."
        draft.warn(Check.ETCD_HEALTH, why, of_cluster=True)
        return []
    target = host.final or host.wanted.version
    oldest_server = min(cluster.api_servers.values(), default=cluster.version)
    if host.is_control_plane and target and oldest_server.minor < target.minor:
        _check_removed_apis(host, plane, cluster, target, draft)
    if Trait.SNAPSHOTS_BEFORE_KUBEADM not in draft.proposal.shared:
        return []
    size = min((status.size for status in cluster.of(EtcdHealth).state.statuses.values()), default=0)
    return [Need(paths.SNAPSHOTS, size, size)]


def _check_removed_apis(host: Host, plane: Host, cluster: Cluster, target: Version, draft: Draft) -> None:
    """Each API server counts for itself, and only since its start."""
    answer = questions.ask_once(host, draft, ReadDeprecatedRequests(dict(cluster.api_addresses)), plane)
    if answer is None:
        return
    servers = defaultdict(list)
    for server, requested in answer.get("requested", {}).items():
        for labels in requested:
            removed = Version.find(f"{labels.get('removed_release')}.0")
            if removed and removed.minor <= target.minor:
                api = "/".join(filter(None, (labels.get(part) for part in ("group", "version", "resource"))))
                servers[api, labels["removed_release"]].append(server)
    for (api, release), asked in sorted(servers.items()):
        message = (
            f"{release} removes {api}, which {names(sorted(set(asked)))} has been asked for since its start. Find the "
            "client by the audit log's annotation k8s.io/deprecated, and move it to the current version."
        )
        draft.warn(Check.REMOVED_APIS, message, of_cluster=True)
    for server in sorted({node.name for node in cluster.control_planes} - answer.get("requested", {}).keys()):
        why = answer.get("silent", {}).get(server) or answer.get("unknown") or "its address is not known"
        message = (
            f"Not checked: the deprecated APIs that {server} is asked for ({why}). Read "
            "apiserver_requested_deprecated_apis in its /metrics."
        )
        draft.warn(Check.REMOVED_APIS, message, of_cluster=True)
