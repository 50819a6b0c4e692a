"""What goes into a decision, and what comes out."""

from __future__ import annotations

import enum
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...module_utils._node import paths
from ...module_utils._node.facts import Facts, Kubelet
from ...module_utils._node.orders import DryRun
from .._errors import SlotwiseError
from .labels import Metadata
from .pods import NodePod
from .release import Version
from .wanted import Wanted


class Refusal(SlotwiseError):
    """What is wanted of a host cannot be done safely. It stops the whole run before any change."""


class Transient(Refusal):
    """Its cause may pass by itself. In a slot, it is waited out."""


class Goal(enum.Enum):
    PLAN = "plan"
    SCALE = "scale"
    UPGRADE = "upgrade"
    REMOVE = "remove"
    BALANCE = "balance"
    """Only the workers' local balancers, after a control plane came or went."""


class Level(enum.IntEnum):
    NONE = 0
    API = 1
    FILES = 2
    JOIN = 3
    RESTART = 4
    DRAIN = 5
    REBOOT = 6

    def __str__(self) -> str:
        return self.name.lower()


@dataclass(frozen=True)
class Node:
    name: str
    ready: bool = True
    cordon: str = "none"
    """`none`, `ours` or `operator`."""
    version: Version | None = None
    addresses: tuple[str, ...] = ()
    metadata: Metadata = field(default_factory=Metadata)
    ours: Metadata = field(default_factory=Metadata)
    """The labels and taints that we set."""
    joined: bool = False
    """Whether we saw its join through."""
    capacity: Mapping[str, str] = field(default_factory=dict)
    unfinished: Mapping[str, Any] | None = None
    """Our record that a run began to change it, and that its last check has not passed."""
    broken_before_cordon: tuple[str, ...] = ()
    """The DaemonSets whose pod was not Ready when we cordoned it."""

    @property
    def is_unfinished(self) -> bool:
        """A cordon of ours says so too: it comes before the record, and is all that 0.1.0 left."""
        return self.unfinished is not None or self.cordon == "ours"

    @property
    def control_plane(self) -> bool:
        return "node-role.kubernetes.io/control-plane" in self.metadata.labels


@dataclass(frozen=True)
class Cluster:
    nodes: Mapping[str, Node]
    config: Mapping[str, Any]
    """kubeadm's ClusterConfiguration."""
    version: Version
    """That kubeadm last made or upgraded it at."""
    ca: str = ""
    kubelet_config: Mapping[str, Any] = field(default_factory=dict)
    api_servers: Mapping[str, Version] = field(default_factory=dict)
    """By Node."""
    api_addresses: Mapping[str, str] = field(default_factory=dict)
    """Of each API server, with its port, by Node."""
    endpoint: str = ""
    """That new nodes are told to use."""
    kube_proxy_image: str | None = None
    etcd_consumers: tuple[str, ...] = ()
    access_ips: Mapping[str, str] = field(default_factory=dict)
    """Of the control planes, by Node, where the inventory gives one."""

    @property
    def external_etcd(self) -> list[str]:
        return list(((self.config.get("etcd") or {}).get("external") or {}).get("endpoints") or ())

    @property
    def control_planes(self) -> list[Node]:
        return [node for node in self.nodes.values() if node.control_plane or node.name in self.api_servers]


@dataclass(frozen=True)
class Host:
    name: str
    wanted: Wanted
    facts: Facts | None
    """None if it did not answer."""
    node_name: str
    groups: frozenset[str] = frozenset()
    clock: float = 0.0
    """Seconds that its clock is ahead of the controller's."""
    configz: Mapping[str, Any] | None = None
    """The kubelet's own word on its settings. Like `pods`, it is fetched only where the decision needs it."""
    pods: tuple[NodePod, ...] = ()
    doubt: str = ""
    """Why it cannot be told which Node it is."""
    dry_runs: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """The outcomes of those that an earlier decision asked for."""
    staged: bool = False
    """Whether its binaries are there. A dry run that cannot be made by then never can."""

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
class Change:
    kind: str
    level: Level
    reason: str
    before: str = ""
    after: str = ""


class Download(NamedTuple):
    url: str
    dest: str
    checksum: str
    cache: str
    """Its place on the controller."""


@dataclass
class HostPlan:
    """Each subject adds to it. `orders` maps the steps that the roles are to run to what each is told."""

    host: str
    node: str
    control_plane: bool = False
    changes: list[Change] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)
    orders: dict[str, Any] = field(default_factory=dict)
    downloads: list[Download] = field(default_factory=list)
    packages: list[str] = field(default_factory=list)
    delegates: dict[str, str] = field(default_factory=dict)
    """The other hosts that do some of its steps: `signer` and `control_plane`."""
    unreachable: bool = False
    restarts: set[str] = field(default_factory=set)
    cluster_changes: list[Change] = field(default_factory=list)
    """What the first host to get there changes for the whole cluster."""
    dry_runs: dict[str, DryRun] = field(default_factory=dict)
    """Those whose outcome the decision lacks. It is made again once they have been run."""
    deferred: bool = False
    """Whether a dry run has to wait until the host's binaries are staged."""
    transient: bool = False
    """Whether its refusal may pass by itself."""

    @property
    def level(self) -> Level:
        return max((change.level for change in self.changes), default=Level.NONE)

    @property
    def needs_slot(self) -> bool:
        return self.level >= Level.RESTART or (self.control_plane and self.level is Level.JOIN)

    def change(self, kind: str, level: Level, reason: str) -> None:
        self.changes.append(Change(kind, level, reason, after=reason))

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def differs(self, kind: str, level: Level, subject: str, running: object, wanted: object) -> None:
        reason = f"{subject}: running {running}, wanted {wanted}"
        self.changes.append(Change(kind, level, reason, f"{subject}: {running}", f"{subject}: {wanted}"))


@dataclass(frozen=True)
class Plan:
    goal: Goal
    hosts: Mapping[str, HostPlan]
    kube_proxy: tuple[str, str] | None = None
    """Its image now, and the one that is wanted."""
    unlisted_nodes: tuple[str, ...] = ()
    """That no host of the inventory is."""
    not_compared: tuple[str, ...] = ()
    """Kubespray's variables that are set, and that we do not act on."""

    @property
    def refusals(self) -> dict[str, list[str]]:
        """Each with the hosts that it is about."""
        found: dict[str, list[str]] = {}
        for plan in self.hosts.values():
            for refusal in plan.refusals:
                found.setdefault(refusal, []).append(plan.host)
        return found

    @property
    def empty(self) -> bool:
        return self.kube_proxy is None and not any(plan.changes for plan in self.hosts.values())


@dataclass(frozen=True)
class Verify:
    """What must be seen in the API before a host's slot is released."""

    version: Version | None
    settings: Mapping[tuple[str, ...], Any]
    was_broken: bool = False
    """Whether the Node was NotReady with its kubelet running. Then a change is not to blame if it still is."""
    since: int | None = None


@dataclass(frozen=True)
class AwaitPods:
    """Pods by namespace/name. Every DaemonSet's pod must be Ready as well, unless it is among the broken."""

    ready: tuple[str, ...] = ()
    """They were Ready, and must be so again if they are still on the node."""
    static: tuple[str, ...] = ()
    """Those of them that must also still be there."""
    broken: tuple[str, ...] = ()
    """Pods and DaemonSets that were not Ready before either."""
    reprobed: bool = False
    """Whether a new kubelet has to probe them before their Ready can be believed."""


@dataclass(frozen=True)
class Rollback:
    """What is known of a host whose kubelet has been given its previous files again."""

    version: Version | None
    pods: AwaitPods
    remains: str
    """What the rollback does not undo, if anything. The host then stays unfinished."""
    uncordon: bool
    since: int | None = None
    previous_files: list[str] | None = None
