"""Reaches the API, reads the cluster, and gives each observed host its Node."""

import time
from collections.abc import Callable
from dataclasses import replace

from .._common import Problems, SlotwiseError, names
from .._kube import controls
from .._kube.client import Client
from .._kube.identity import Identity
from .._plan import Cluster, Goal, Host, upgrade_path
from .._plan.inventory import groups
from . import api_access, approved_plan, cluster_reader, other_hosts
from .node_matching import Matcher
from .store import ApiConnection, Observation, RunStore, in_play

_MOMENT = 20.0  # For which a control plane whose kubelet runs may be NotReady, before the plan takes it to be so.


def read_cluster(
    store: RunStore,
    connection: ApiConnection,
    goal: Goal,
    inventory: groups.Groups,
    identity_of: Callable[[str], Identity],
    access_ip_of: Callable[[str], object],
) -> ApiConnection:
    """Returns the connection with every API server to fail over to."""
    client, observations = connection.client().patient(60), store.observations.values()
    if goal is not Goal.PLAN:
        # From here on, a stop that someone orders is meant for this run.
        controls.baseline(controls.read(client, store.options.load().namespace), store.directory)
    cluster = _settled(client, [each.host for each in observations if goal is Goal.UPGRADE])
    matcher = Matcher(cluster, groups.members(inventory, groups.CLUSTER), identity_of)
    matched = [matcher.match(each.host, goal) for each in observations]
    approved = approved_plan.read(store)
    store.unlisted_nodes.save(unlisted := matcher.unlisted(matched))
    for index, (observation, host) in enumerate(zip(observations, matched, strict=True)):
        host = matcher.before_removal(host, unlisted) if observation.goal == Goal.REMOVE.value else host
        host = approved_plan.with_approved_peer(host, approved)
        host = approved_plan.with_approved_upkeep(host, approved)
        if host is not observation.host:
            observations[index] = replace(observation, host=host)
            store.observations.save(observations[index], host.name)
    seen, hosts = {each.host.name: each.host for each in observations}, in_play(observations, goal)
    if goal in (Goal.PLAN, Goal.UPGRADE):
        hosts, cluster = _for_this_step(store, hosts, cluster)
    access_ips = {
        seen[name].node_name if name in seen else matcher.node_of(name): str(address)
        for name in groups.members(inventory, groups.CONTROL_PLANE)
        if (address := access_ip_of(name))
    }
    has_etcd = bool(groups.members(inventory, groups.ETCD))
    store.cluster.save(cluster := replace(cluster.for_hosts(hosts), access_ips=access_ips, etcd_in_inventory=has_etcd))
    store.other_hosts.save(other_hosts.to_observe(goal, inventory, hosts, list(seen.values()), cluster))
    leaving = {host.node_name for host in hosts} if goal is Goal.REMOVE else set()
    addresses = [node.addresses[0] for node in cluster.control_planes if node.addresses and node.name not in leaving]
    return replace(connection, access=api_access.with_every_server(connection.access, addresses))


def _for_this_step(store: RunStore, hosts: list[Host], cluster: Cluster) -> tuple[list[Host], Cluster]:
    hosts, cluster = upgrade_path.for_this_step(hosts, cluster)
    for host in hosts if cluster.final else ():
        store.observations.save(replace(store.observations.load(host.name), host=host), host.name)
    before = store.outline.find()
    if before and before.stop and before.stop == cluster.for_hosts(hosts).stop:
        raise SlotwiseError(f"The control planes have not all reached {before.stop}. Run again, for a new plan.")
    return hosts, cluster


def problems_of(observations: list[Observation]) -> Problems:
    """Each once, with the hosts that have it unless all do."""
    hosts: dict[str, list[str]] = {}
    for observation in sorted(observations, key=lambda observation: observation.host.name):
        for problem in observation.problems:
            hosts.setdefault(problem, []).append(observation.host.name)
    everyone = sum(observation.goal is not None for observation in observations)
    return Problems(
        [problem if len(some) == everyone else f"{names(some, 9)}: {problem}" for problem, some in hosts.items()]
    )


def _settled(client: Client, hosts: list[Host]) -> Cluster:
    """A run that was killed may have left a kubelet starting."""
    running = [host.node_name for host in hosts if host.facts and host.facts.control_plane and host.kubelet_runs]
    deadline = time.monotonic() + _MOMENT
    while True:
        cluster = cluster_reader.read_cluster(client)
        if all(node.ready for node in cluster.control_planes if node.name in running) or time.monotonic() > deadline:
            return cluster
        time.sleep(2)
