"""What a drain or a removal would destroy, and whether the operator has said yes to that.

The plan, the strategy and the drain all ask here. The yes is a pattern in a variable or, if the run has an approved
plan, that plan's list of losses and nothing else.
"""

import enum
import json
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from ..._common import SlotwiseError, bullets, names, write_private
from ..objects.pods import Pod
from .drain_options import DELETE_EMPTY_DIR, EVERYTHING, FORCE, REMOVE_VOLUMES, DrainOptions

_APPROVED_LOSSES = "approved-losses.json"


class ConsentError(SlotwiseError):
    """No setting turns this error into a warning."""


class LossKind(enum.Enum):
    POD = "pod"
    EMPTY_DIR = "empty-dir"
    PROTECTED = "do-not-evict"
    VOLUME = "volume"

    @property
    def variable(self) -> str:
        if self is LossKind.VOLUME:
            return REMOVE_VOLUMES
        return DELETE_EMPTY_DIR if self is LossKind.EMPTY_DIR else FORCE

    def patterns(self, options: DrainOptions) -> tuple[str, ...]:
        if self is LossKind.VOLUME:
            return options.remove_volumes
        return options.delete_empty_dir if self is LossKind.EMPTY_DIR else options.force


@dataclass(frozen=True)
class Loss:
    """One thing that a drain destroys, for all pods of one workload on one node; or one volume of a removed node."""

    id: str
    """It names no node and no pod of a controller, since a pod that is evicted may land on a node that drains later."""
    kind: LossKind
    workload: str  # Its namespace and lasting name. For a volume, those of its claim.
    description: str
    pods: tuple[str, ...]
    consented: bool

    @property
    def refusal(self) -> str:
        return f"{self.description}, and there is no consent to that."


def losses(pods: Iterable[Pod], options: DrainOptions) -> list[Loss]:
    """Returns what draining these pods destroys. A Job that is waited for loses nothing, unless it may be evicted."""
    by_id: dict[str, Loss] = {}
    for pod in sorted(pods, key=lambda pod: pod.key):
        if is_awaited(pod, options) and not may_evict(pod, options):
            continue
        for loss in _losses_of(pod, options):
            if earlier := by_id.get(loss.id):
                both = earlier.consented and loss.consented
                by_id[loss.id] = replace(earlier, pods=(*earlier.pods, *loss.pods), consented=both)
            else:
                by_id[loss.id] = loss
    return list(by_id.values())


def is_awaited(pod: Pod, options: DrainOptions) -> bool:
    """Whether the pod asks not to be evicted and will end by itself, so that a drain waits for it."""
    return pod.active and pod.owner_kind == "Job" and bool(pod.protection) and options.moves(pod)


def may_evict(pod: Pod, options: DrainOptions) -> bool:
    return all(loss.consented for loss in _losses_of(pod, options))


def is_given(identity: str, kind: LossKind, known_as: Sequence[str], options: DrainOptions) -> bool:
    """Whether the loss with this id has consent. `known_as` are the names that a pattern may match."""
    if options.approved_losses is not None:
        return identity in options.approved_losses
    return any(fnmatchcase(name, pattern) for name in known_as for pattern in kind.patterns(options))


def require(node: str, pods: Iterable[Pod], options: DrainOptions, heading: str) -> None:
    """Raises ConsentError unless each of these pods may be evicted or is waited for."""
    require_of_all({node: losses(pods, options)}, [options], heading)


def require_eviction(node: str, pods: Iterable[Pod], options: DrainOptions, heading: str) -> None:
    """Raises ConsentError unless each of these pods may be evicted now."""
    require_of_all({node: [loss for pod in pods for loss in _losses_of(pod, options)]}, [options], heading)


def require_of_all(by_node: Mapping[str, Sequence[Loss]], options: Sequence[DrainOptions], heading: str) -> None:
    """Raises ConsentError if any loss on any node lacks consent, and names the arguments that would give it."""
    every_loss: list[Loss] = []
    nodes_by_refusal: dict[str, list[str]] = {}
    for node, node_losses in by_node.items():
        every_loss.extend(node_losses)
        refusals = dict.fromkeys(loss.refusal for loss in node_losses if not loss.consented)
        for refusal in refusals:
            nodes_by_refusal.setdefault(refusal, []).append(node)

    if nodes_by_refusal:
        lines = [f"{names(nodes)}: {refusal}" for refusal, nodes in nodes_by_refusal.items()]
        raise ConsentError(f"{bullets(heading, lines)}\n{way_out(arguments(every_loss, options))}")


def arguments(every_loss: Collection[Loss], options: Sequence[DrainOptions]) -> str:
    """Returns the arguments that consent, quoted for a shell; or none under an approved plan, which they cannot widen.

    `-e` replaces a variable on every host, so the arguments repeat the consent that the inventory gives already.
    """
    if any(host_options.approved_losses is not None for host_options in options):
        return ""

    lacking = {loss.kind.variable: loss.kind for loss in every_loss if not loss.consented}
    words = []
    for variable, kind in sorted(lacking.items()):
        workloads = {loss.workload for loss in every_loss if loss.kind.variable == variable}
        patterns_by_host = [set(kind.patterns(host_options)) for host_options in options]
        on_every_host = set.intersection(*patterns_by_host) - {EVERYTHING}
        patterns = [*sorted(workloads), *sorted(on_every_host - workloads)]
        words += ["-e", f"{variable}={','.join(patterns)}"]
    return shlex.join(words)


def way_out(consenting: str) -> str:
    """Returns the advice that ends a refusal.

    The arguments have a line to themselves, and never the last, so that no full stop is copied with them.
    """
    if not consenting:
        return "Only the losses that the approved plan lists have consent. Move what it lacks, or approve a new plan."
    return f"To consent, add this to the command:\n    {consenting}\nOr move first what would be lost."


def save_approved(run_dir: Path, ids: Collection[str]) -> None:
    """Leaves the approved plan's losses where the slot daemon, which knows no plan, can read them too."""
    write_private(run_dir / _APPROVED_LOSSES, json.dumps(sorted(ids)).encode())


def under_approval(options: DrainOptions, run_dir: Path) -> DrainOptions:
    """Returns the options with the losses of this run's approved plan, if it has one."""
    path = run_dir / _APPROVED_LOSSES
    if not path.exists():
        return options
    return replace(options, approved_losses=frozenset(json.loads(path.read_bytes())))


def _losses_of(pod: Pod, options: DrainOptions) -> list[Loss]:
    if not pod.active:
        return []
    effects = {}
    if pod.owner is None and not pod.safe_to_evict:
        effects[LossKind.POD] = "has no controller, and would be gone for good"
    if pod.scratch_data:
        effects[LossKind.EMPTY_DIR] = f"would lose the data in its emptyDir {', '.join(pod.scratch_data)}"
    if pod.protection:
        effects[LossKind.PROTECTED] = f"would have its pod {pod.name} evicted in spite of {pod.protection}"
    return [_loss(pod, kind, effect, options) for kind, effect in effects.items()]


def _loss(pod: Pod, kind: LossKind, effect: str, options: DrainOptions) -> Loss:
    owner_kind, workload = pod.lasting_owner
    identity = f"{kind.value}:{owner_kind}/{workload}"
    if pod.owner is None:
        # A namesake that is made later is another pod, with other data.
        identity += f"@{pod.uid}"
    known_as = [workload.lower(), pod.workload.lower(), pod.key]
    consented = is_given(identity, kind, known_as, options)
    return Loss(identity, kind, workload, f"{owner_kind} {workload} {effect}", (pod.key,), consented)
