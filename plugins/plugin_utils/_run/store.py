"""What one run's tasks hand on to each other. Each runs in a fork, so they share it through files.

It is kept in the run's private directory and not in facts: facts are printed, cached and templated.
"""

import hashlib
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from ...module_utils._node import codec
from ...module_utils._node.operations.restored_etcd import OpenRestoredEtcd
from .._common import SlotwiseError, Version, write_private
from .._kube.client import Access, Client
from .._kube.draining.drain_options import DrainOptions
from .._kube.kubeconfig import Context
from .._operations.backup.backup import BackupFile
from .._operations.restore.left_out import LeftOut
from .._operations.restore.restore import Inspection
from .._operations.restore.snapshot import SnapshotContents
from .._plan import Cluster, Goal, Host, HostPlan
from .._plan.approval import ApprovedPlan
from .._plan.binding import Hooks
from .._plan.inventory.groups import Groups
from .._plan.proposal import Question
from .._planner.options import RunOptions
from .._report import EVENTS
from .._report.news import Introduction, PlannedWork
from .._slots.journal import Journal
from . import cleanup_process
from .stale_leases import Leftovers

T = TypeVar("T")
API_PATIENCE = 120.0


@dataclass(frozen=True)
class Observation:
    host: Host
    goal: str | None = None  # Of the play that it was observed in. None if it was observed only for the sake of others.
    problems: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    drain: DrainOptions = field(default_factory=DrainOptions)
    ssh: tuple[str, ...] = ()
    """The command that reaches a control plane, for a tunnel. It ends with the host's address."""
    not_compared: tuple[str, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)  # A hash of each that is set, for an approval.
    hooks: Hooks = field(default_factory=Hooks)


@dataclass(frozen=True)
class ApiConnection:
    access: Access

    def client(self) -> Client:
        return Client(self.access).patient(API_PATIENCE)


@dataclass(frozen=True)
class RunOutline:
    """What the later plays need to know of the plan as a whole."""

    goal: Goal
    plays: dict[str, Sequence[str]]  # The hosts of each round, and of staging and the dry runs.
    helpers: list[str]  # The hosts that a later plan for one host needs to know of.
    removed: list[str]
    load_balancers_follow: bool = False
    api_servers_follow: bool = False
    stop: Version | None = None  # The release that the control planes go to first, if another step follows.
    has_next_step: bool = False


class Table(Generic[T]):
    def __init__(self, parent: Path, name: str) -> None:
        self._directory = parent / name

    def save(self, value: T, key: str = "") -> None:
        self._directory.mkdir(exist_ok=True)
        write_private(self._path(key), codec.dumps(value).encode())

    def find(self, key: str = "") -> T | None:
        return codec.loads(self._path(key).read_bytes()) if self._path(key).exists() else None

    def load(self, key: str = "") -> T:
        value = self.find(key)
        if value is None:
            for_key = f" for {key}" if key else ""
            raise SlotwiseError(f"No {self._directory.name} is known{for_key}. Run the role slotwise.kube.plan first.")
        return value

    def values(self) -> list[T]:
        return [codec.loads(path.read_bytes()) for path in sorted(self._directory.glob("*.json"))]

    def clear(self) -> None:
        shutil.rmtree(self._directory, ignore_errors=True)

    def _path(self, key: str) -> Path:
        return self._directory / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"


class RunStore:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.borrowed_kubeconfig = directory / "admin.conf"
        self.events = Journal(directory / EVENTS, "")  # What happens outside the slots, for the report.
        self.report_paths = Table[list[str | None]](directory, "report")  # For JSON, and for HTML.
        self.observations = Table[Observation](directory, "observation")
        self.assumed_defaults = Table[dict[str, object]](directory, "assumed default")
        """By host: those of Kubespray's defaults that its variables were read with, and that depend on the layout."""
        self.control_planes_defaults = Table[dict[str, object]](directory, "default")  # Kubespray's, by its layout.
        self.options = Table[RunOptions](directory, "option")
        self.is_offline = Table[bool](directory, "outage")  # Whether the run works from the hosts alone.
        self.lock_refused = Table[bool](directory, "lock")
        self.backup_is_planned = Table[bool](directory, "planned backup")
        self.backup_reported = Table[bool](
            directory, "backup report"
        )  # Whether a backup or its trial has said how it went.
        self.backup = Table[BackupFile](directory, "backup")  # The backup that is to be restored.
        self.snapshot_contents = Table[SnapshotContents](directory, "snapshot")
        self.left_out = Table[LeftOut](directory, "left-out host")
        self.etcd_opening = Table[OpenRestoredEtcd](directory, "etcd opening")  # For the one host that does it.
        self.encryption = Table[str](directory, "encryption")  # By host, the fingerprint that a rejoin compares.
        self.inspections = Table[Inspection](directory, "inspection")
        self.connection = Table[ApiConnection](directory, "connection")
        self.cluster = Table[Cluster](directory, "cluster")
        self.unlisted_nodes = Table[list[str]](directory, "unlisted node")
        self.other_hosts = Table[dict[str, list[str]]](directory, "other host")
        """The hosts outside the play that may have to be observed, each with the needs that it could meet."""
        self.needs_met = Table[str](directory, "need")
        self.questions = Table[dict[str, Question]](directory, "question")  # Those of the first plan.
        self.hosts_needing_pods = Table[list[str]](directory, "touched host")  # For the plan after the questions.
        self.answers = Table[tuple[str, Mapping[str, Any]]](directory, "answer")
        self.approved_plan = Table[ApprovedPlan](directory, "approved plan")
        self.plans = Table[HostPlan](directory, "plan")
        self.cluster_plan = Table[HostPlan](directory, "cluster plan")
        self.outline = Table[RunOutline](directory, "outline")
        self.leftovers = Table[Leftovers](directory, "leftover")  # Of dead runs, kept until the work is done.
        self.is_stepping = Table[bool](directory, "step")  # Whether the next plan is a later step of the last one.
        self.had_turn = Table[list[str]](directory, "changed host")  # In the earlier steps.
        self.steps_taken = Table[list[str]](directory, "step taken")  # What each was to change.
        self.introduction = Table[Introduction](directory, "introduction")
        self.planned_work = Table[list[PlannedWork]](directory, "planned work")  # Of each step so far.
        self.soaked = Table[bool](directory, "soak")  # By host, in the current play.
        self.values = Table[dict[str, Any]](directory, "result")
        """By host: what its steps have returned, for the steps after them."""

    def observations_by_host(self) -> dict[str, Observation]:
        return {observation.host.name: observation for observation in self.observations.values()}

    def access(self) -> Access | None:
        connection = self.connection.find()
        return connection.access if connection else None

    def for_run(self, access: Access) -> Access:
        """Returns the access with a login that all of the run's tasks share."""
        if Context(access.kubeconfig, access.context).logs_in:
            self.guard()
        return replace(access, run_dir=str(self.directory))

    def guard(self, tunnels: Sequence[Sequence[str]] = ()) -> None:
        """Sees that the directory goes even if the run is killed. Call this before a secret is stored."""
        cleanup_process.start(self.directory.parent, tunnels)


def in_play(seen: Iterable[Observation], goal: Goal) -> list[Host]:
    """The hosts that the run is about. Not `ansible_play_hosts_all`: add_host adds to that every host it names."""
    return [observation.host for observation in seen if observation.goal == goal.value]


def hosts_and_others(seen: Mapping[str, Observation], goal: Goal, inventory: Groups) -> tuple[list[Host], list[Host]]:
    """The hosts to plan for, in the inventory's order, and the others that were observed."""
    hosts = in_play((seen[name] for name in inventory["all"] if name in seen), goal)
    chosen = {host.name for host in hosts}
    return hosts, [observation.host for name, observation in seen.items() if name not in chosen]
