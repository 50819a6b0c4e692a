"""What a subject proposes for one host: changes for people to read, and the steps that make them."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ...module_utils._node.dry_run import DryRun
from ...module_utils._node.protocol import NodeTask, Result, Task
from .._common.node_calls import OnNode
from .._kube.client import Client
from .findings import Finding
from .model import Host
from .shared import OsUpdates, Shared, Trait

KUBELET = "kubelet"
CONTAINERD = "containerd"
UNSET = "unset"
LISTED = "listed"  # The value of a list's item, whose `subject` is the list's followed by the item.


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


class Phase(enum.IntEnum):
    """The phases, in the order in which they run. Within a phase, steps keep the order of their subjects."""

    # On all hosts at once, with no slot.
    PREPARE = enum.auto()
    STAGE = enum.auto()  # After OS packages and downloads.
    # In the slot of a node that changes. The drain comes before MARK, and a reboot before REBOOTED.
    CHECK = enum.auto()
    REPAIR = enum.auto()
    BEFORE_DRAIN = enum.auto()
    KUBEADM = enum.auto()
    MARK = enum.auto()
    DRAINED = enum.auto()
    APPLY = enum.auto()  # It ends with the kubelet's restart.
    REBOOTED = enum.auto()
    RESTARTED = enum.auto()
    VERIFY = enum.auto()
    FINISH = enum.auto()  # After the operator's gates and hooks.
    # Only when a failure calls for them.
    ROLLBACK = enum.auto()
    CHECK_ROLLBACK = enum.auto()
    # For a host that leaves or joins.
    LEAVE = enum.auto()
    JOIN = enum.auto()
    JOINED = enum.auto()
    # For the cluster: before the control planes go back to an older release, and after all hosts.
    EARLY_ADD_ONS = enum.auto()
    ADD_ONS = enum.auto()

    @staticmethod
    def without_slot(host: Host) -> Phase:
        """For a change that needs no slot. A host that is planned for again in its slot is past staging."""
        return Phase.CHECK if host.in_slot else Phase.PREPARE

    @property
    def is_of_cluster(self) -> bool:
        return self >= Phase.EARLY_ADD_ONS

    @property
    def disrupts(self) -> bool:
        return (Phase.REPAIR <= self <= Phase.RESTARTED and self is not Phase.MARK) or self is Phase.LEAVE


class Cause(enum.Enum):
    """Why a change is needed. An approved plan cannot always name those of the last two kinds."""

    DIFFERENCE = enum.auto()
    RELEASE = enum.auto()  # It comes with a new version of Kubernetes.
    INTERRUPTION = enum.auto()  # It only completes what an earlier run began.


@dataclass(frozen=True)
class Change:
    """What a person reads. `kind` is a label for scripts, and decides nothing."""

    kind: str
    level: Level
    reason: str
    before: str = ""
    after: str = ""
    binding: bool = False
    """Whether the plan has promised this very value, so that a host which needs another by its turn is left alone."""
    outcome: str = ""  # What it brings about, if `after` has words that vary with time or with progress.
    exact: str = ""  # A hash of the wanted value, if `after` hides or shortens that. It stays in the run.
    cause: Cause = Cause.DIFFERENCE
    subject: str = ""  # What `before` and `after` give the value of, where they do.
    summary: str = field(default="", compare=False)  # Without -v, changes with the same summary share this one line.
    heading: str = field(default="", compare=False)  # What people are shown it under, if not its kind.

    @property
    def promise(self) -> tuple[str, str]:
        """What the change brings about. It is the same for two changes that end alike."""
        end_state = self.outcome or self.after or self.reason
        return end_state, self.exact


class Download(NamedTuple):
    url: str
    dest: str
    checksum: str
    cache: str  # Its place on the controller.


class Question(NamedTuple):
    """What a proposal has to know, and has not been told. It is made again once `host` has answered."""

    host: str
    task: NodeTask | DryRun
    for_all_alike: bool = False  # Whether one answer does for all hosts that ask the same.
    on_controller: bool = False


class Remainder(NamedTuple):
    """What a phase leaves on a host whose join then fails."""

    phase: Phase
    thing: str


class Api(NamedTuple):
    """What a task against the API is given."""

    client: Client
    node: str
    timeout: float
    on_node: OnNode
    """Runs tasks on the Node's host. For the cluster as a whole, that is the control plane that stands in for it."""


class ApiTask(Task):
    """A task that runs on the controller, against the API."""

    def run(self, api: Api) -> Result | None:
        raise NotImplementedError


class ControllerTask(Task):
    """A task that runs on the controller, and needs no API."""

    def run(self) -> Result:
        raise NotImplementedError


@dataclass(frozen=True)
class Step:
    phase: Phase
    task: NodeTask | ApiTask | ControllerTask
    on: str | None = None  # Another host, such as the holder of a CA.
    restarts: frozenset[str] = frozenset()  # The services that it restarts by itself, so that the merge need not.
    always: bool = False  # It cleans up, also when a step before it has failed.
    is_never_postponed: bool = False  # It runs in the run's first step, also where the host's changes wait.
    in_check_mode: bool = False  # It changes nothing, and runs under --check too.


@dataclass(frozen=True)
class Proposal:
    changes: tuple[Change, ...] = ()
    steps: tuple[Step, ...] = ()
    restarts: frozenset[str] = frozenset()
    notes: tuple[str, ...] = ()
    interruptions: tuple[str, ...] = ()  # Those of the notes that say what is lost or interrupted.
    refusals: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    transient: bool = False  # Whether the refusal may pass by itself.
    drain: bool = False
    downloads: tuple[Download, ...] = ()
    packages: tuple[str, ...] = ()
    cluster_changes: tuple[Change, ...] = ()  # What the first host to get there changes for the whole cluster.
    later_changes: tuple[Change, ...] = ()  # What a later step of the run will change.
    not_compared: tuple[str, ...] = ()  # Variables that are set, and that cannot be acted on here.
    questions: Mapping[str, Question] = field(default_factory=dict)  # By the key that the answer will have.
    shared: Shared = Shared()

    @property
    def level(self) -> Level:
        return max((change.level for change in self.changes), default=Level.NONE)

    @property
    def all_changes(self) -> tuple[Change, ...]:
        """The changes of this step of the run, and then those of its later steps."""
        return (*self.changes, *self.later_changes)

    @property
    def whole_level(self) -> Level:
        """The highest level over all steps of the run."""
        return max((change.level for change in self.all_changes), default=Level.NONE)

    @property
    def dry_runs(self) -> dict[str, DryRun]:
        return {key: question.task for key, question in self.questions.items() if isinstance(question.task, DryRun)}

    @property
    def awaits_dry_run(self) -> bool:
        return Trait.AWAITS_STAGING in self.shared or bool(self.dry_runs)

    @property
    def is_incomplete(self) -> bool:
        """Whether a new release may bring changes that cannot be named yet."""
        return self.awaits_dry_run or bool(self.later_changes)

    def under_heading(self, heading: str) -> Proposal:
        def headed(changes: tuple[Change, ...]) -> tuple[Change, ...]:
            return tuple(replace(change, heading=change.heading or heading) for change in changes)

        if not (self.changes or self.later_changes or self.cluster_changes):
            return self
        return replace(
            self,
            changes=headed(self.changes),
            later_changes=headed(self.later_changes),
            cluster_changes=headed(self.cluster_changes),
        )

    def in_order(self) -> Proposal:
        return replace(self, steps=tuple(sorted(self.steps, key=lambda step: step.phase)))

    def postponed(self) -> Proposal:
        """Returns the proposal with its changes moved to a later step. It is still shown, and may be refused."""
        fixed = Shared(tuple(self.shared.every(OsUpdates)))
        steps = tuple(step for step in self.steps if step.is_never_postponed)
        return replace(
            self, later_changes=self.all_changes, changes=(), steps=steps, downloads=(), packages=(), shared=fixed
        )

    def needs_slot_on(self, control_plane: bool) -> bool:
        joins_quorum = Trait.JOINS_ETCD in self.shared or (control_plane and self.level is Level.JOIN)
        return joins_quorum or self.level >= Level.RESTART
