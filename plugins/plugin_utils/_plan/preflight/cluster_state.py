"""What a control plane can tell of the whole cluster before an upgrade: etcd's state, and removed APIs in use."""

from collections import defaultdict

from ....module_utils._node import paths
from ....module_utils._node.subjects.kubeadm_upgrade import KubeadmUpgrade
from ....module_utils._node.subjects.preflight import ReadDeprecatedRequests, ReadEtcdState
from ..._common import Version, mebibytes, names
from .. import Check, Cluster, Draft, Host, questions
from .disk_space import Need

_NEARLY_FULL = 0.8
_ALARM_ADVICE = {
    "NOSPACE": "Compact it, defragment one member at a time, and run `etcdctl alarm disarm`",
    "CORRUPT": "Replace the member that differs, or restore a snapshot, and run `etcdctl alarm disarm`",
}


def check(host: Host, cluster: Cluster, draft: Draft) -> list[Need]:
    """Returns the room that etcd's snapshot needs, if this host may take it."""
    plane = min(cluster.member_planes, key=lambda member: member.name, default=None)
    if plane is None:
        why = "Not checked: etcd, as no control plane answered. Check SSH to them."
        draft.warn(Check.ETCD_ALARM, why, of_cluster=True)
        return []
    target = host.final or host.wanted.version
    if (
        host.is_control_plane
        and target
        and min(cluster.api_servers.values(), default=cluster.version).minor < target.minor
    ):
        _check_removed_apis(host, plane, cluster, target, draft)
    size, upgrade = _check_etcd(host, plane, draft), draft.proposal.find(KubeadmUpgrade)
    return [Need(paths.SNAPSHOTS, size, size)] if upgrade and upgrade.first else []


def _check_etcd(host: Host, plane: Host, draft: Draft) -> int:
    answer = questions.ask_once(host, draft, ReadEtcdState(), plane) or {}
    if why := answer.get("unknown"):
        message = f"Not checked: etcd's alarms and room ({why}). See `etcdctl endpoint status`."
        draft.warn(Check.ETCD_ALARM, message, of_cluster=True)
    for alarm in answer.get("alarms", ()):
        message = (
            f"etcd has the alarm {alarm}, and takes no writes. {_ALARM_ADVICE.get(alarm, 'See `etcdctl alarm list`')}."
        )
        draft.refuse(Check.ETCD_ALARM, message, of_cluster=True)
    sizes = answer.get("sizes", {})
    if unknown := [member for member, (_size, _used, quota) in sizes.items() if not quota]:
        message = (
            f"Not checked: etcd's room, as {names(unknown)} did not give its quota. See `etcdctl endpoint status`."
        )
        draft.warn(Check.ETCD_SPACE, message, of_cluster=True)
    for member, (size, used, quota) in sizes.items():
        if quota and size > quota * _NEARLY_FULL:
            cure = "Defragment it" if used < quota * _NEARLY_FULL else "Raise --quota-backend-bytes, or delete objects"
            message = f"etcd's database on {member} has {mebibytes(size)} of a quota of {mebibytes(quota)}. {cure}."
            draft.warn(Check.ETCD_SPACE, message, of_cluster=True)
    return int(min((size for size, _used, _quota in sizes.values()), default=0))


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
    for (api, release), some in sorted(servers.items()):
        message = (
            f"{release} removes {api}, which {names(sorted(set(some)))} has been asked for since its start. Find the "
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
