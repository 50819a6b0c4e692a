"""The stages that a rotation has left, read from the hosts. So a run resumes anywhere, on any controller. Pure."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ..._common import SlotwiseError, names
from ..._kube.draining.drain_options import DrainOptions
from ..._kube.objects.pods import Pod
from ..._plan import Check, Cluster, Host, Refusal
from ..._plan.components import certificate_dates
from ..._plan.inventory import groups
from . import beginning, extension, holdings, record
from .holdings import Purpose
from .pods import Outdated, may_replace
from .record import Rotation, Stage
from .rotate_options import KEEP_OLD, ROTATE, TAKE_BACK, RotateOptions, Thing


@dataclass(frozen=True)
class NodePods:
    """The outdated pods of one node."""

    pods: Sequence[Pod] = ()
    options: DrainOptions = field(default_factory=DrainOptions)

    @property
    def replaceable(self) -> list[Pod]:
        return [pod for pod in self.pods if may_replace(pod, self.options)]

    def hold_back(self, host: Host) -> bool:
        """Whether these pods keep the old keys from being dropped."""
        return bool(self.replaceable if Check.UNREPLACED_PODS in host.wanted.waived else self.pods)


@dataclass(frozen=True)
class Course:
    """Decided once for each step of the run. A host that is planned for again in its slot goes by the same course."""

    rotation: Rotation | None = None
    stages: tuple[Stage, ...] = ()  # This step takes the first.
    servers: tuple[str, ...] = ()  # The control planes and the etcd hosts. They keep the record.
    absent: tuple[str, ...] = ()  # The Nodes that hold back the drop of the old keys.
    stops_before_drop: bool = False
    refusal: str = ""
    namespace: str = ""
    pods: Mapping[str, NodePods] = field(default_factory=dict)  # By Node; as is the next.
    legacy_token_pods: Mapping[str, NodePods] = field(default_factory=dict)
    legacy_tokens: tuple[str, ...] = ()

    @property
    def replaces_plan(self) -> bool:
        return bool(self.rotation or self.refusal)

    @property
    def under_way(self) -> Rotation:
        """The rotation of a course that has stages."""
        if self.rotation is None:
            raise SlotwiseError("A stage was planned with no rotation. This is a bug.")
        return self.rotation

    def pods_of(self, stage: Stage, host: Host) -> NodePods:
        by_node = self.legacy_token_pods if stage is Stage.TOKENS else self.pods
        return by_node.get(host.node_name, NodePods())

    def without_idle_stages(self, hosts: Sequence[Host]) -> "Course":
        """Leaves out a stage that has no pod to replace. Pods that are left running are named until their turn."""
        course = self
        if not any(self.pods_of(Stage.TOKENS, host).pods for host in hosts):
            course = course.without(Stage.TOKENS)
        for stage in (Stage.PODS, Stage.TOKENS):
            is_next = course.stages[:1] == (stage,)
            if is_next and not any(self.pods_of(stage, host).hold_back(host) for host in hosts):
                course = course.without(stage)
        return course

    def without(self, stage: Stage) -> "Course":
        return replace(self, stages=tuple(each for each in self.stages if each is not stage))


def servers_among(hosts: Sequence[Host]) -> list[Host]:
    return [host for host in hosts if host.seen.control_plane or groups.ETCD in host.groups]


def of_rotation(hosts: Sequence[Host], needed: Sequence[str], cluster: Cluster, options: RotateOptions) -> Course:
    """`hosts` are the run's that answer and belong to the cluster. `needed` are the inventory's servers."""
    servers = servers_among(hosts)
    if missing := _missing_servers(hosts, needed, cluster):
        raise Refusal(
            f"Every control plane and etcd host takes part in a rotation, and {names(missing)} does not answer, has "
            "not joined, or is outside --limit or the inventory. Bring it back, or remove it with remove_node."
        )
    certificate_dates.check_clocks(*hosts)

    rotation, stages = _what_is_left(hosts, cluster, options)
    absent = []
    if rotation.of_workers:
        absent = sorted(cluster.nodes.keys() - {host.node_name for host in hosts})
    stops = options.keeps_old and not rotation.is_taken_back and not _has_dropped(rotation, hosts)
    if stops or absent:
        stages = [stage for stage in stages if stage <= Stage.PODS]
    return Course(rotation, tuple(stages), tuple(host.name for host in servers), tuple(absent), stops)


def _what_is_left(hosts: Sequence[Host], cluster: Cluster, options: RotateOptions) -> tuple[Rotation, list[Stage]]:
    servers = servers_among(hosts)
    rotation = record.under_way(servers)
    if rotation:
        _check_same_rotation(rotation, options)
    elif options.takes_back:
        raise Refusal(f"No rotation is under way, so there is none to take back. Leave {TAKE_BACK} out.")
    elif not options.things:
        raise Refusal(f"{ROTATE} is not set. Name what to replace: {', '.join(thing.value for thing in Thing)}.")

    needs_keys_again = rotation is not None and not options.takes_back and not _has_begun(rotation, servers)
    if rotation is None or needs_keys_again:
        for host in hosts:
            beginning.check_at_rest(host, cluster)
        rotation = beginning.rotation_of(options.things or list(rotation.pairs if rotation else ()), servers)
        return rotation, [Stage.BEGIN, *_stages_left(rotation, hosts)]
    if options.takes_back and not _is_taken_back_everywhere(servers):
        if not rotation.is_taken_back:
            _check_can_be_taken_back(rotation, hosts)
        rotation = rotation.taken_back()
        return rotation, [Stage.TURN_BACK, *_stages_left(rotation, hosts)]
    return rotation, _stages_left(rotation, hosts)


def of_extension(hosts: Sequence[Host], needed: Sequence[str], cluster: Cluster) -> Course:
    """Returns an empty course if no CA is due, or if this run cannot extend it."""
    servers = servers_among(hosts)
    rotation = record.under_way(servers)
    if _missing_servers(hosts, needed, cluster) or (rotation and not rotation.extends):
        return Course()
    if rotation and _has_begun(rotation, servers):
        stages = _stages_left(rotation, hosts)
    elif rotation := extension.rotation_of(hosts, servers):
        certificate_dates.check_clocks(*hosts)
        stages = [Stage.BEGIN, *_stages_left(rotation, hosts)]
    else:
        return Course()
    return Course(rotation, tuple(stages), tuple(host.name for host in servers))


def _missing_servers(hosts: Sequence[Host], needed: Sequence[str], cluster: Cluster) -> list[str]:
    present = {name for host in hosts for name in (host.name, host.node_name)}
    return sorted({*needed, *(node.name for node in cluster.control_planes)} - present)


def _check_same_rotation(rotation: Rotation, options: RotateOptions) -> None:
    is_another = options.things and set(options.things) != set(rotation.pairs)
    if rotation.extends or (rotation.is_taken_back and not options.takes_back):
        raise Refusal(f"{rotation.description()}. {rotation.way_on()}")
    if is_another:
        same = f"{ROTATE}={rotation.names.replace(' ', '')}"
        raise Refusal(f"{rotation.description()}. {rotation.way_on()} Leave {ROTATE} unset for that, or give {same}.")


def _has_begun(rotation: Rotation, servers: Sequence[Host]) -> bool:
    """A run may have died while it handed out the keys. If no file has those keys yet, new keys are made."""
    if all(record.of_host(host) == rotation for host in servers):
        return True
    reached = (stage for host in servers for stage in holdings.reached_by_thing(host, rotation).values())
    return rotation.is_taken_back or any(stage > Stage.BEGIN for stage in reached)


def _is_taken_back_everywhere(servers: Sequence[Host]) -> bool:
    return all(rotation.is_taken_back for rotation in map(record.of_host, servers) if rotation)


def _has_dropped(rotation: Rotation, hosts: Sequence[Host]) -> bool:
    for host in hosts:
        if (holdings.interrupted_at(host) or Stage.BEGIN) >= Stage.DROP:
            return True
        if any(stage >= Stage.DROP for stage in holdings.reached_by_thing(host, rotation).values()):
            return True
    return False


def _check_can_be_taken_back(rotation: Rotation, hosts: Sequence[Host]) -> None:
    if _has_dropped(rotation, hosts):
        raise Refusal(
            f"The old keys are being dropped, so it is too late to take the rotation back. Leave {TAKE_BACK} out."
        )
    if interrupted := [host.name for host in hosts if holdings.interrupted_at(host)]:
        raise Refusal(
            f"The files of {names(interrupted)} may be half written. First run with {KEEP_OLD} in place of {TAKE_BACK}."
        )


def _stages_left(rotation: Rotation, hosts: Sequence[Host]) -> list[Stage]:
    by_host = (holdings.reached_by_thing(host, rotation).values() for host in hosts)
    reached = min((stage for stages in by_host for stage in stages), default=Stage.RENAME)
    if rotation.extends:
        stages = [Stage.TRUST, Stage.PODS, Stage.FINISH]
    else:
        stages = [Stage.TRUST, Stage.SWITCH, Stage.PODS, Stage.TOKENS, Stage.DROP, Stage.RENAME, Stage.FINISH]
    if not rotation.renames_key and Stage.RENAME in stages:
        stages.remove(Stage.RENAME)
    if Thing.SERVICE_ACCOUNT_KEY not in rotation.pairs and Stage.TOKENS in stages:
        stages.remove(Stage.TOKENS)
    if not rotation.of_workers:
        stages.remove(Stage.PODS)
    return [stage for stage in stages if stage > reached]


def outdated(course: Course, hosts: Sequence[Host]) -> dict[str, Outdated]:
    """By Node, what makes its pods outdated. Before the switch, every pod that uses a rotated thing counts."""
    rotation = course.under_way
    has_ca = Thing.CA in rotation.pairs
    has_token = Thing.SERVICE_ACCOUNT_KEY in rotation.pairs
    switched = {host.name: _switched_at(host, rotation) for host in hosts}
    servers_switched = max(switched[name] for name in course.servers)
    by_node = {}
    for host in hosts:
        since = max(servers_switched, switched[host.name]) if course.stages[0] >= Stage.PODS else math.inf
        host_files = [holding.credential.path for holding in holdings.of_host(host, rotation)]
        by_node[host.node_name] = Outdated(since, has_ca, has_token, host_files)
    return by_node


def _switched_at(host: Host, rotation: Rotation) -> float:
    """A key is written only at the switch, and only while all that signs with it is stopped."""
    moments = [0.0]
    for holding in holdings.of_host(host, rotation):
        if rotation.extends:
            moments.append(holding.credential.modified)
        elif holding.purpose is Purpose.TRUSTS or holding.thing is Thing.ETCD_CA:
            moments.append(holding.credential.key_modified)
    return max(moments)
