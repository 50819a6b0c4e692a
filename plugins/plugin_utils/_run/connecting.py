"""Reaches the API, reads the cluster, and gives each observed host its Node."""

from collections.abc import Callable
from dataclasses import replace

from .._common import Problems, SlotwiseError, names
from .._kube import controls
from .._kube.client import Client
from .._kube.health import poll
from .._kube.identity import Identity
from .._plan import Cluster, Goal, Host, upgrade_path
from .._plan.components import serving_certificates
from .._plan.inventory import groups
from . import api_access, approved_plan, cluster_reader, other_hosts
from .node_matching import Matcher
from .store import ApiConnection, Observation, RunStore, in_play

_NOT_READY_SECONDS = 20.0  # How long a control plane whose kubelet runs may be NotReady before the plan believes it.


def read_cluster(
    store: RunStore,
    connection: ApiConnection,
    goal: Goal,
    inventory: groups.Groups,
    identity_of: Callable[[str], Identity],
    access_ip_of: Callable[[str], object],
) -> ApiConnection:
    """Returns the connection with every API server to fail over to."""
    client = connection.client().patient(60)
    observations = store.observations.values()
    if goal is not Goal.PLAN:
        # From here on, a stop that someone orders is meant for this run.
        controls.baseline(controls.read(client, store.options.load().namespace), store.directory)
    cluster = _read_once_ready(client, [observation.host for observation in observations], goal)
    matcher = Matcher(cluster, groups.members(inventory, groups.CLUSTER), identity_of)
    observations = _with_nodes_and_approval(store, observations, matcher, goal)

    seen = {observation.host.name: observation.host for observation in observations}
    hosts = in_play(observations, goal)
    if goal in (Goal.PLAN, Goal.UPGRADE):
        hosts, cluster = _for_this_step(store, hosts, cluster)

    access_ips = {}
    for name in groups.members(inventory, groups.CONTROL_PLANE):
        if address := access_ip_of(name):
            node_name = seen[name].node_name if name in seen else matcher.node_of(name)
            access_ips[node_name] = str(address)
    has_etcd = bool(groups.members(inventory, groups.ETCD))
    cluster = replace(cluster.for_hosts(hosts), access_ips=access_ips, etcd_in_inventory=has_etcd)
    cluster = serving_certificates.surveyed(cluster, hosts)
    store.cluster.save(cluster)
    store.other_hosts.save(other_hosts.to_observe(goal, inventory, hosts, list(seen.values()), cluster))

    leaving = {host.node_name for host in hosts} if goal is Goal.REMOVE else set()
    addresses = [node.addresses[0] for node in cluster.control_planes if node.addresses and node.name not in leaving]
    return replace(connection, access=api_access.with_every_server(connection.access, addresses))


def _with_nodes_and_approval(
    store: RunStore, observations: list[Observation], matcher: Matcher, goal: Goal
) -> list[Observation]:
    """Gives each host its Node, and what the approved plan has settled for it. Stores the hosts that this changes."""
    matched = [matcher.match(observation.host, goal) for observation in observations]
    approved = approved_plan.read(store)
    unlisted = matcher.unlisted(matched)
    store.unlisted_nodes.save(unlisted)

    had_turn = set(store.had_turn.find() or ())
    updated = []
    for observation, matched_host in zip(observations, matched, strict=True):
        host = matched_host
        if observation.goal == Goal.REMOVE.value:
            host = matcher.before_removal(host, unlisted)
        if host.name in had_turn:
            host = replace(host, has_had_turn=True)
        if observation.goal in (Goal.UPGRADE.value, Goal.PATCH.value):
            approved_plan.require_os_updates(host, approved)
        host = approved_plan.with_approved_peer(host, approved)
        host = approved_plan.with_approved_upkeep(host, approved)
        updated.append(replace(observation, host=host))
        if host is not observation.host:
            store.observations.save(updated[-1], host.name)
    return updated


def _for_this_step(store: RunStore, hosts: list[Host], cluster: Cluster) -> tuple[list[Host], Cluster]:
    hosts, cluster = upgrade_path.for_this_step(hosts, cluster)
    if cluster.final:
        for host in hosts:
            store.observations.save(replace(store.observations.load(host.name), host=host), host.name)

    before = store.outline.find()
    if before and before.stop and before.stop == cluster.for_hosts(hosts).stop:
        raise SlotwiseError(f"The control planes have not all reached {before.stop}. Run again, for a new plan.")
    return hosts, cluster


def problems_of(observations: list[Observation]) -> Problems:
    """Returns each problem once, with the names of the hosts that have it unless all do."""
    hosts: dict[str, list[str]] = {}
    for observation in sorted(observations, key=lambda observation: observation.host.name):
        for problem in observation.problems:
            hosts.setdefault(problem, []).append(observation.host.name)
    everyone = sum(observation.goal is not None for observation in observations)
    messages = []
    for problem, affected in hosts.items():
        messages.append(problem if len(affected) == everyone else f"{names(affected, 9)}: {problem}")
    return Problems(messages)


def _read_once_ready(client: Client, hosts: list[Host], goal: Goal) -> Cluster:
    """Gives an upgrade's control planes a moment to be Ready: a killed run may have left a kubelet starting."""
    awaited = hosts if goal in (Goal.UPGRADE, Goal.ROTATE, Goal.PATCH) else []
    running = [host.node_name for host in awaited if host.facts and host.facts.control_plane and host.kubelet_runs]
    readings: list[Cluster] = []

    def obstacle() -> str | None:
        readings.append(cluster_reader.read_cluster(client, hosts))
        all_ready = all(node.ready for node in readings[-1].control_planes if node.name in running)
        return None if all_ready else "a control plane is not Ready"

    poll(obstacle, _NOT_READY_SECONDS, interval=2)
    return readings[-1]
