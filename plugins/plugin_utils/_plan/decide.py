"""The one decision: what was observed and what is wanted, in; each host's changes and steps, out. It does no I/O."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...module_utils._node import paths
from ...module_utils._node.facts import Facts
from . import balancer, completion, etcd_client, groups, join, layouts, member, removal, version, x509
from .model import Cluster, Goal, Host, HostPlan, Level, Node, Plan, Refusal, Transient
from .release import Version


@dataclass(frozen=True)
class Whole:
    """What the decision for one host takes from all the hosts of the run."""

    servers: Mapping[str, Version]
    """The API servers' versions when the workers' turn comes."""
    claims: Mapping[str, int]
    """How many of the hosts are each Node."""

    @classmethod
    def of(cls, hosts: Sequence[Host], cluster: Cluster) -> Whole:
        return cls(version.api_servers_after(hosts, cluster), Counter(host.node_name for host in hosts))


@dataclass(frozen=True)
class Scene:
    cluster: Cluster
    hosts: Sequence[Host]
    """Those that the run is about."""
    references: Sequence[Host] = ()
    """Others that were observed: a control plane, a peer to copy, the holder of etcd's CA."""
    etcd_in_inventory: bool = False
    whole: Whole | None = None
    """Where the decision is made again for one of the run's hosts."""


def node_name(inventory_name: str, override: str | None, facts: Facts | None) -> str:
    """A kubelet's certificate says who it is, whatever the inventory calls the host."""
    return certified_name(facts) or override or inventory_name.lower()


def certified_name(facts: Facts | None) -> str | None:
    membership = facts.membership if facts else None
    certificates = x509.load(membership.certificate or membership.rotated) if membership else []
    subject = certificates[0].common_name if certificates else ""
    return subject.removeprefix("system:node:") if subject.startswith("system:node:") else None


def decide(goal: Goal, scene: Scene) -> Plan:
    decider = _Decider(goal, scene)
    proxy = (
        version.kube_proxy(scene.hosts, scene.cluster, decider.servers) if goal in (Goal.PLAN, Goal.UPGRADE) else None
    )
    return Plan(goal, {host.name: decider.plan(host) for host in scene.hosts}, proxy)


def members(hosts: Sequence[Host], cluster: Cluster) -> list[Host]:
    """Those that are sound nodes of this cluster, and so can serve as a model or a helper."""
    found = []
    for host in hosts:
        try:
            if host.facts and join.is_member(host, cluster) and _of_this_cluster(host.facts, cluster):
                found.append(host)
        except Refusal:
            continue
    return found


def _of_this_cluster(facts: Facts, cluster: Cluster) -> bool:
    return facts.membership is None or not facts.membership.ca or x509.same_authority(facts.membership.ca, cluster.ca)


class _Decider:
    def __init__(self, goal: Goal, scene: Scene) -> None:
        self.goal, self.scene, self.cluster = goal, scene, scene.cluster
        everyone = [*scene.references, *scene.hosts]
        self.members = members(scene.references if goal is Goal.REMOVE else everyone, self.cluster)
        self.signer = etcd_client.signer(everyone, self.cluster)
        whole = scene.whole or Whole.of(scene.hosts, self.cluster)
        self.servers, self.claims = whole.servers, whole.claims

    def plan(self, host: Host) -> HostPlan:
        plan = HostPlan(host.name, host.node_name, groups.CONTROL_PLANE in host.groups)
        try:
            self._fill(host, plan)
        except Refusal as refusal:
            plan.refusals.append(str(refusal))
            plan.transient = isinstance(refusal, Transient)
        return plan

    def _fill(self, host: Host, plan: HostPlan) -> None:
        facts, node = host.facts, self.cluster.nodes.get(host.node_name)
        if groups.ETCD in host.groups and not host.groups & groups.OF_NODES and not (facts and facts.membership):
            plan.notes.append("it runs only etcd, and is left alone")
            return
        if host.doubt:
            raise Refusal(host.doubt)
        if self.claims[host.node_name] > 1:
            raise Refusal(f"More than one host of the inventory is the Node {host.node_name}. Keep one, or rename it.")
        if facts and not _of_this_cluster(facts, self.cluster):
            raise Refusal(
                f"It belongs to another cluster: {paths.KUBELET_KUBECONFIG} has another CA. Check the inventory."
            )
        for path in paths.RECORDS:
            host.record(path)
        if self.goal is Goal.REMOVE:
            removal.decide(host, set(self.claims), self.members, self.cluster, plan)
        elif facts is None:
            plan.unreachable = self.goal is not Goal.SCALE or node is None
            plan.notes.append("it does not answer" + ("" if plan.unreachable else ", but is a Node already"))
        elif join.is_member(host, self.cluster):
            self._member(host, facts, node or Node(host.node_name, ready=False), plan)
        elif self.goal in (Goal.PLAN, Goal.SCALE):
            layout = join.decide(host, facts, self.members, self.cluster, plan)
            self._etcd_client(host, facts, layout, plan)
        elif self.goal is Goal.UPGRADE:
            plan.notes.append("it is not a Node yet; scale joins it")

    def _member(self, host: Host, facts: Facts, node: Node, plan: HostPlan) -> None:
        if plan.control_plane and facts.control_plane is None and self.goal is not Goal.BALANCE:
            plan.notes.append(
                "it is a worker, though in kube_control_plane; to promote it, use remove_node, then scale"
            )
        plan.control_plane = facts.control_plane is not None
        if paths.JOIN in facts.records and not node.joined and self.goal in (Goal.PLAN, Goal.SCALE):
            plan.change("join", Level.JOIN, "it has joined, but that was not seen through")
            join.finish(host, plan)
        if self.goal in (Goal.PLAN, Goal.UPGRADE):
            member.decide(host, facts, node, self.cluster, self.servers, plan)
            self._etcd_client(host, facts, layouts.detect(facts), plan)
        elif self.goal is Goal.BALANCE and facts.balancer:
            balancer.decide(host, facts.balancer, self.cluster, plan)
            if (node.unfinished or {}).get("goal") == Goal.BALANCE.value:
                completion.resume(node, plan)
            elif plan.changes and node.is_unfinished:
                # This slot would end by lifting the cordon and the record of a change that it has not checked.
                plan.changes, plan.orders, plan.restarts = [], {}, set()
                plan.note("it is unfinished, so its local balancer follows when upgrade finishes it")
            if plan.changes:
                completion.decide(host, node, plan, Goal.BALANCE)

    def _etcd_client(self, host: Host, facts: Facts, layout: layouts.Layout, plan: HostPlan) -> None:
        if etcd_client.needed(host, self.cluster, self.scene.etcd_in_inventory):
            etcd_client.decide(host, facts, layout, self.cluster, self.signer, plan)
