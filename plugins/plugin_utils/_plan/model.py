"""What a plan is made from: the hosts and the cluster, as they are and as they are wanted."""

from __future__ import annotations

import enum
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

from ...module_utils._node import paths
from ...module_utils._node.facts import Facts
from ...module_utils._node.subjects.kubelet.kubelet import Kubelet
from .._common import SlotwiseError, Version, x509
from .._common.wording import cluster_name
from .._kube.objects.node_pods import NodePod
from .._kube.objects.nodes import Node
from .._kube.objects.pods import Pod
from .inventory.wanted import Wanted
from .shared import OsUpdates, Shared

T = TypeVar("T")


class Refusal(SlotwiseError):
    """What is wanted of a host cannot be done safely. It stops the whole run before any change."""


class TransientRefusal(Refusal):
    """Its cause may pass by itself. In a slot, it is waited out."""


class Goal(enum.Enum):
    PLAN = "plan"
    SCALE = "scale"
    UPGRADE = "upgrade"
    REMOVE = "remove"
    RESTORE = "restore"
    REJOIN = "rejoin"
    ROTATE = "rotate"
    PATCH = "patch"
    # Updates only the lists of API servers and of etcd members, after one came or went. Nodes' records store the value.
    UPDATE_ENDPOINTS = "balance"


class Role(enum.Enum):
    ETCD = "etcd"
    CONTROL_PLANE = "control plane"
    WORKER = "worker"
    CLUSTER = "cluster"  # The cluster as a whole. A control plane stands in for it, and lends its variables.


class Serving(enum.Enum):
    """Where a kubelet stands with a serving certificate of the cluster's CA."""

    HAS = "has"
    COMING = "coming"  # This run gives it one.
    LEAVING = "leaving"  # It has one, and the inventory no longer wants that.


@dataclass(frozen=True)
class Cluster:
    nodes: Mapping[str, Node]
    config: Mapping[str, Any]  # kubeadm's ClusterConfiguration.
    version: Version  # That kubeadm last made or upgraded it at.
    ca: str = ""
    kubelet_config: Mapping[str, Any] = field(default_factory=dict)
    api_servers: Mapping[str, Version] = field(default_factory=dict)  # By Node.
    api_addresses: Mapping[str, str] = field(default_factory=dict)  # Of each API server, with its port, by Node.
    endpoint: str = ""  # That new nodes are told to use.
    of_subjects: tuple[object, ...] = ()  # What the subjects have read for themselves.
    access_ips: Mapping[str, str] = field(default_factory=dict)
    """The control planes' access_ip, by Node, where the inventory gives one."""
    etcd_in_inventory: bool = False
    wanted_versions: Mapping[str, Version | None] = field(default_factory=dict)  # Of the run's control planes, by Node.
    wanted_kubelets: Mapping[str, Version | None] = field(default_factory=dict)  # Of all the run's hosts that answered.
    node_counts: Mapping[str, int] = field(default_factory=dict)  # How many of the run's hosts are each Node.
    observed: tuple[Host, ...] = ()
    members: tuple[Host, ...] = ()
    """The observed hosts that are sound nodes and stay, and so can serve as a model or a helper."""
    goal: Goal = Goal.PLAN  # The planner sets it, with `observed` and `members`.
    config_record: Mapping[str, Any] | None = None  # Of what we have set in `config`.
    config_uid: str = ""  # Of the ConfigMap. Only those who may read the cluster know it, so it can key a hash.
    final: Version | None = None  # The release to end at, if the control planes stop at another on the way.
    serving_certificates: Mapping[str, Serving] = field(default_factory=dict)  # By Node, of the run's hosts.
    of_operation: object = None  # What an operation has decided for all hosts, for this step of the run.

    @property
    def stop(self) -> Version | None:
        """The release at which the control planes stop on their way to `final`."""
        return next(iter(self.wanted_versions.values())) if self.final else None

    @cached_property
    def at_the_end(self) -> Cluster:
        """The cluster as it is wanted after the control planes' last step, for changes that are postponed to then."""
        wanted = dict.fromkeys(self.wanted_versions, self.final) if self.final else self.wanted_versions
        return replace(self, wanted_versions=wanted, final=None)

    def for_hosts(self, hosts: Sequence[Host]) -> Cluster:
        """Returns the cluster with the versions that the run's hosts want, and how many hosts claim each Node."""
        wanted = {host.node_name: host.wanted.version for host in hosts if host.facts and host.facts.control_plane}
        kubelets = {host.node_name: host.wanted.version for host in hosts if host.facts}
        counts = Counter(host.node_name for host in hosts)
        return replace(self, wanted_versions=wanted, wanted_kubelets=kubelets, node_counts=counts)

    def of(self, kind: type[T]) -> T:
        return next((each for each in (*self.of_subjects, self.of_operation) if isinstance(each, kind)), None) or kind()

    def node_of(self, host: Host) -> Node:
        """A Node that is absent, such as while it is registered again, counts as not Ready."""
        return self.nodes.get(host.node_name) or Node(host.node_name, ready=False)

    @property
    def api_servers_after(self) -> dict[str, Version]:
        """The API servers' versions once the run's control planes are done."""
        running = {node.name: self.api_servers.get(node.name, self.version) for node in self.control_planes}
        return {name: self.wanted_versions.get(name) or version for name, version in running.items()}

    @property
    def default_name(self) -> str:
        return cluster_name(str(self.config.get("clusterName") or "kubernetes"), self.endpoint)

    @property
    def external_etcd(self) -> list[str]:
        etcd = self.config.get("etcd") or {}
        external = etcd.get("external") or {}
        return list(external.get("endpoints") or ())

    # Every host's plan asks for these, and must not pass over all the other hosts for it.
    @cached_property
    def control_planes(self) -> tuple[Node, ...]:
        return tuple(node for node in self.nodes.values() if node.control_plane or node.name in self.api_servers)

    @cached_property
    def observed_planes(self) -> tuple[Host, ...]:
        return tuple(host for host in self.observed if host.facts and host.facts.control_plane)

    @cached_property
    def member_names(self) -> frozenset[str]:
        return frozenset(host.name for host in self.members)

    @property
    def member_planes(self) -> list[Host]:
        return [host for host in self.observed_planes if host.name in self.member_names]


@dataclass(frozen=True)
class Host:
    name: str
    wanted: Wanted
    facts: Facts | None  # None if it did not answer.
    node_name: str
    groups: frozenset[str] = frozenset()
    clock: float = 0.0  # Seconds that its clock is ahead of the controller's.
    configz: Mapping[str, Any] | None = None
    """The kubelet's own word on its settings. Like `pods`, it is fetched only where the plan needs it."""
    pods: tuple[NodePod, ...] = ()
    ambiguity: str = ""  # Why it cannot be told which Node it is.
    answers: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # To an earlier plan's questions.
    shared: Shared = Shared()  # By the subjects that were asked before.
    staged: bool = False  # Whether its binaries are there. A dry run that cannot be made by then never can.
    in_slot: bool = False
    broken_pods: tuple[str, ...] = ()
    """The pods that the first plan said would not be waited for. They may happen to be Ready in the slot."""
    may_defragment: bool = True  # False where the plan that the operator saw, or approved, did not say so.
    failure: str = ""  # Why it did not answer.
    roles: frozenset[Role] = frozenset()  # The planner sets them.
    final: Version | None = None  # Its kube_version, if `wanted` has a release on the way to that.
    has_had_turn: bool = False  # In an earlier step of this run, which has done what the operator forces.
    os_updates: OsUpdates | None = None  # None if this run leaves its operating system alone.
    is_postponed: bool = False  # Whether it is left until the control planes have made their last step.

    @property
    def is_control_plane(self) -> bool:
        return Role.CONTROL_PLANE in self.roles

    @property
    def kubelet_runs(self) -> bool:
        """A kubelet whose certificate has expired does not count, as the API rejects it."""
        runs = self.facts and self.facts.kubelet and self.facts.kubelet.version
        return bool(runs) and self.expired_kubelet_certificate is None

    @cached_property
    def expired_kubelet_certificate(self) -> str | None:
        """The kubelet's latest certificate, if all have expired and so it has none to ask for a new one with."""
        kubelet_conf = self.facts and self.facts.kubelet_conf
        if not (kubelet_conf and kubelet_conf.certificate):
            return None
        by_expiry = {}
        for pem in (kubelet_conf.certificate, kubelet_conf.rotated):
            if chain := x509.load(pem):
                by_expiry[chain[0].expires] = pem
        if by_expiry and max(by_expiry) <= self.seen.now:
            return by_expiry[max(by_expiry)]
        return None

    @property
    def seen(self) -> Facts:
        if self.facts is None:
            raise Refusal(f"{self.name} does not answer.")
        return self.facts

    @property
    def kubelet(self) -> Kubelet:
        if self.seen.kubelet is None:
            raise Refusal(f"{self.name} has no kubelet.service.")
        return self.seen.kubelet

    def fact(self, kind: type[T]) -> T:
        """Returns a fact of a kind that its probe finds on every host."""
        fact = self.seen.find(kind)
        if fact is None:
            raise Refusal(f"{self.name} has reported no {kind.__name__}.")
        return fact

    def record(self, path: str) -> dict[str, Any] | None:
        text = self.facts.records.get(path) if self.facts else None
        if text is None:
            return None
        try:
            record = dict(json.loads(text))
            newer = record["version"] > paths.FORMAT
        except (ValueError, TypeError, KeyError):
            raise Refusal(f"{path} is damaged. Fix or remove it.") from None
        if newer:
            raise Refusal(f"{path} was written by a newer slotwise.kube. Upgrade the collection on this controller.")
        return record


@dataclass(frozen=True)
class PlanInput:
    goal: Goal
    cluster: Cluster
    hosts: Sequence[Host]  # Those to plan for.
    others: Sequence[Host] = ()  # That were observed too: a control plane, a peer to copy, the holder of etcd's CA.
    pods: Mapping[str, Sequence[Pod]] = field(default_factory=dict)
    """By Node, the pods that were read for `hosts`, so that the forecast of their drains need not read them again."""
