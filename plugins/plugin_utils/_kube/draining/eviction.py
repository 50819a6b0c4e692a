"""Gets a given set of pods off one node: by eviction, which honours PodDisruptionBudgets, or by plain deletion."""

import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ..client import ApiError, Client, Conflict, Forbidden, Json, NotFound, Unavailable
from ..health import poll
from ..objects.pods import Pod, pods_on
from ..records import get_node, is_ready, is_recent, not_ready_since
from .drain_options import Attempts


class _SiblingKey(NamedTuple):
    """Pods that agree in all of this get the same answer from a PodDisruptionBudget."""

    workload: str
    ready: bool
    guarded: bool
    labels: frozenset[tuple[str, str]]


class PodRemover:
    """Pods are known by UID: a StatefulSet's replacement has the same name, and must not be touched."""

    def __init__(
        self, client: Client, node: str, progress: Callable[[str], None], guard: Callable[["PodRemover"], None]
    ) -> None:
        """`guard` is called after each look at the pods and before any is removed. It may raise to end the removal."""
        self._guard = guard
        self._client = client
        self._node = node
        self._progress = progress
        self.left: dict[str, Pod] = {}
        self.removed: list[Pod] = []
        self.deleted: set[str] = set()
        self.abandoned: list[Pod] = []  # Told to go, on a node whose kubelet is not there to confirm it.
        self._first_seen: dict[str, Pod] = {}
        self._why: dict[str, str] = {}
        self._accepted: set[str] = set()
        self._refused_for_good: set[str] = set()

    def add(self, pods: Iterable[Pod]) -> None:
        for pod in pods:
            self.left[pod.uid] = pod
            self._first_seen[pod.uid] = pod

    def obstacles(self) -> list[str]:
        return [f"pod {pod.key} {self._why.get(uid, 'was not reached')}" for uid, pod in self.left.items()]

    def run(self, attempts: Attempts, delete: bool = False) -> None:
        """Removes pods until none is left but those refused for good, or until the attempts are used up."""
        self._refused_for_good.clear()
        self._accepted.clear()
        for attempt in range(attempts.retries + 1):
            if self._settled():
                return
            if attempt > 0:
                time.sleep(attempts.retry_delay)
            self._attempt(attempts, delete)

    def _settled(self) -> bool:
        return self.left.keys() <= self._refused_for_good

    def _attempt(self, attempts: Attempts, delete: bool) -> None:
        start = time.monotonic()

        def obstacle() -> str | None:
            try:
                self._refresh(out_of_time=time.monotonic() - start >= attempts.timeout)
                self._guard(self)
                self._request_removals(attempts.grace_period, delete)
            except Unavailable as error:
                self._why = dict.fromkeys(self.left, f"is out of reach: {error}")
            if self._settled():
                return None

            more = f" ({len(self.left) - 1} more to go)" if len(self.left) > 1 else ""
            return f"{self._node} is draining: {self.obstacles()[0]}{more}"

        poll(obstacle, attempts.timeout, progress=self._progress, state=lambda: (len(self.left), len(self._accepted)))

    def _refresh(self, out_of_time: bool) -> None:
        present = {pod.uid: pod for pod in pods_on(self._client, self._node)}
        self.removed += [self._first_seen[uid] for uid in self.left if uid not in present]
        self.left = {uid: self._as_first_seen(present[uid]) for uid in self.left if uid in present}

        terminating = [pod for pod in self.left.values() if pod.terminating]
        for pod in terminating:
            self._why[pod.uid] = "is still terminating; look at its grace period and its finalizers"
        if terminating and self._is_down(out_of_time):
            for pod in terminating:
                del self.left[pod.uid]
                self.abandoned.append(pod)

    def _is_down(self, out_of_time: bool) -> bool:
        """A node that has only just turned NotReady may yet end its pods in order."""
        node = get_node(self._client, self._node)
        if is_ready(node):
            return False
        return out_of_time or not is_recent(not_ready_since(node), time.time())

    def _as_first_seen(self, pod: Pod) -> Pod:
        is_orphan = pod.daemon and self._first_seen[pod.uid].owner is None
        return pod.as_orphan() if is_orphan else pod

    def _request_removals(self, grace_period: int | None, delete: bool) -> None:
        # A refusal holds for the pod's siblings too, so they are spared the request until the next look.
        refusals: dict[_SiblingKey, str] = {}
        for uid, pod in self.left.items():
            if uid in self._accepted or uid in self._refused_for_good:
                continue
            # Deleting a pod again can shorten its grace period. Evicting it again gains nothing.
            if pod.terminating and not delete:
                continue
            siblings = _SiblingKey(pod.workload, pod.ready, pod.guarded, frozenset(pod.labels.items()))
            if siblings in refusals:
                self._why[uid] = refusals[siblings]
                continue

            try:
                self._request_removal(pod, grace_period, delete)
            except (NotFound, Conflict):
                self._why[uid] = "changed while it was being evicted"
            except ApiError as error:
                if not error.status:
                    raise
                self._why[uid] = self._refusal(pod, error)
                if "DisruptionBudget" in error.causes:
                    refusals[siblings] = self._why[uid]
            else:
                self._accepted.add(uid)
                self._why[uid] = "is still terminating"

    def _request_removal(self, pod: Pod, grace_period: int | None, delete: bool) -> None:
        options: Json = {"preconditions": {"uid": pod.uid}, "gracePeriodSeconds": grace_period}
        if delete:
            self._client.delete(pod.path, options)
            self.deleted.add(pod.uid)
        else:
            self._client.post(f"{pod.path}/eviction", pod.eviction() | {"deleteOptions": options})

    def _refusal(self, pod: Pod, error: ApiError) -> str:
        """Returns why the pod was not removed, and notes a refusal that no further request would change."""
        if "NamespaceTerminating" in error.causes:
            return "has yet to go with its namespace, which is being deleted"
        if "DisruptionBudget" in error.causes:
            name, _space, state = error.causes["DisruptionBudget"].removeprefix("The disruption budget ").partition(" ")
            return f"is held by PodDisruptionBudget {pod.namespace}/{name}, which {state}"

        details = error.body.get("details") or {}
        overdrawn = isinstance(error, Forbidden) and details.get("kind") == "poddisruptionbudget"
        if not (overdrawn or isinstance(error, Unavailable)):
            self._refused_for_good.add(pod.uid)
        return f"was refused: {error.message.rstrip('.')}"
