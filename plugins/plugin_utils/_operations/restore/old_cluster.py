"""Finds the hosts that a restore left out, and that have come back with the data from before it."""

import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from ....module_utils._node import paths
from ....module_utils._node.operations.restore_record import RestoredEtcd
from ....module_utils._node.system import etcd
from ....module_utils._node.system.etcd import Member
from ..._common import names
from ..._plan import Host
from ..._plan.components import etcd_health, etcd_hosts
from ..._plan.components.etcd_health import EtcdProblem, Trouble
from ..join import join

COMMAND = "ansible-playbook slotwise.kube.rejoin -i inventory"


def restored_etcd(hosts: Iterable[Host]) -> RestoredEtcd | None:
    """The latest restore that any of the hosts has found, with all that they saw of the hosts which it left out."""
    found = [seen.restored for host in hosts if (seen := etcd_health.view(host)) and seen.restored]
    if not found:
        return None
    latest = max(found, key=lambda each: (each.record.restored_at, len(each.state.in_quorum)))
    running = {name for each in found if each.record == latest.record for name in each.running_apart}
    return replace(latest, running_apart=sorted(running))


def left_out_as(host: Host, restored: RestoredEtcd) -> str | None:
    """The name by which the restore knew this host, if it left the host out."""
    own = {*host.seen.system.addresses, host.name}
    return next((name for name, addresses in restored.record.left_out.items() if own & {name, *addresses}), None)


def member_on(host: Host, restored: RestoredEtcd) -> Member | None:
    """In the restored etcd."""
    then = restored.record.left_out.get(left_out_as(host, restored) or "", ())
    return etcd.own(restored.state.members, [*host.seen.system.addresses, *then])


def is_rejoining(host: Host) -> bool:
    return host.record(paths.REJOIN) is not None


def has_old_member(host: Host, restored: RestoredEtcd) -> bool:
    """Whether it runs or not. A host that was reinstalled has none, and one that scale is joining has a new one."""
    if not left_out_as(host, restored) or member_on(host, restored) or not join.is_complete(host):
        return False
    service = etcd_hosts.service(host)
    return etcd_health.has_stacked_etcd(host) or bool(service and (service.has_data or service.running))


def sides(restored: RestoredEtcd, old: Sequence[str]) -> str:
    record = restored.record
    when = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(record.restored_at))
    cluster_id = etcd_health.hexadecimal(record.cluster_id)
    return (
        f"The restored cluster is on {names(record.members)} (etcd's cluster ID {cluster_id}). The old cluster is on "
        f"{names(old)}, which the restore of {when} left out."
    )


def problem(observed: Iterable[Host], leaving: Collection[str] = ()) -> EtcdProblem | None:
    """A host whose old member does not run is no obstacle to its own removal, if it is `leaving`."""
    answering = [host for host in observed if host.facts]
    staying = [host for host in answering if host.name not in leaving]
    if restored := restored_etcd(answering):
        with_data = [left_out_as(host, restored) or host.name for host in staying if has_old_member(host, restored)]
        if old := sorted({*restored.running_apart, *with_data}):
            message = (
                f"There are two clusters, and a client of the API may reach either. {sides(restored, old)} To set "
                f"the old data aside and bring {names(old)} into the restored cluster, run: {COMMAND}"
            )
            return EtcdProblem(Trouble.TWO_CLUSTERS, message)
    if unfinished := sorted(host.name for host in staying if is_rejoining(host)):
        message = f"A rejoin is under way on {names(unfinished)}, or was interrupted. Run: {COMMAND}"
        return EtcdProblem(Trouble.TWO_CLUSTERS, message)
    return None
