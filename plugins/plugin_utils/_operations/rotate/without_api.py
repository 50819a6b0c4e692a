"""What a rotation needs of the plan that brings up a cluster with no API."""

from collections.abc import Sequence
from dataclasses import replace

from ....module_utils._node.operations.rotation import BeginRotation, WriteCredentials
from ..._plan import Cluster, Draft, Host, Level, Phase, open_transactions
from ..._plan.components import certificate_dates, etcd_hosts
from . import cluster_stages, course, extension, holdings, host_stages, issuing, record, wording
from .record import Rotation, Stage
from .rotate_options import Thing


def extension_of(hosts: Sequence[Host]) -> Rotation | None:
    """The extension that the hosts need before anything can start, or that an interrupted run has begun."""
    servers = course.servers_among(hosts)
    begun = record.under_way(servers)
    if begun:
        return begun if begun.extends else None
    has_expired = any(each.expires <= host.seen.now for host in hosts for each in extension.due_on(host).values())
    return extension.rotation_of(hosts, servers) if has_expired else None


def extend(host: Host, hosts: Sequence[Host], rotation: Rotation, draft: Draft) -> None:
    """Only writes the extended CAs. Once the API is up, the record has the run go on with the pods."""
    servers = course.servers_among(hosts)
    held = holdings.of_host(host, rotation)
    if not held:
        return
    certificate_dates.check_clocks(host, *servers)
    things = [thing for thing in rotation.pairs if any(holding.thing is thing for holding in held)]
    wording.announce(Stage.TRUST, things, rotation, draft)
    cluster_stages.make_keys(host, rotation, servers, Phase.PREPARE, draft)
    draft.step(Phase.PREPARE, issuing.ExtendBundles([holding for holding in held if holding.has_old]))
    if host in servers:
        draft.step(Phase.PREPARE, BeginRotation({}))
    draft.step(Phase.PREPARE, WriteCredentials())


def settle(host: Host, cluster: Cluster, draft: Draft) -> None:
    """A power cut may have left a server's files half written. The files are tried, and else rolled back."""
    stage = holdings.interrupted_at(host)
    rotation = record.of_host(host)
    has_service = etcd_hosts.service(host) is not None
    is_server = has_service or host.seen.control_plane is not None
    if not (stage and rotation and is_server):
        return
    unchanged = host_stages.transaction(host, cluster, stage, list(rotation.pairs), Draft())
    if has_service and Thing.ETCD_CA in rotation.pairs:
        # The switch restarts no etcd, but one that found half of a key pair at boot has given up.
        unchanged = replace(unchanged, restarts_etcd_service=True)
    open_transactions.settle(draft, Level.RESTART, Phase.RESTARTED, replace(unchanged, quorum=None))
    draft.restart(*host_stages.restarts_of(unchanged))
