"""How a subject writes its proposal."""

from __future__ import annotations

import hashlib
from dataclasses import replace
from typing import Any

from ...module_utils._node.protocol import NodeTask
from .._common import redact
from .findings import Check, Finding
from .model import Refusal, TransientRefusal
from .proposal import ApiTask, Cause, Change, ControllerTask, Level, Phase, Proposal, Remainder, Step
from .shared import Shared, Trait

_EMPTY = Proposal()


class Draft:
    """A proposal while it is being written. As a context manager, it turns a Refusal into the proposal's last word."""

    def __init__(self) -> None:
        self.proposal = _EMPTY

    def __enter__(self) -> Draft:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> bool:
        if isinstance(error, Refusal):
            self.add(refusals=(str(error),), transient=isinstance(error, TransientRefusal))
        return isinstance(error, Refusal)

    def add(self, **more: Any) -> None:
        """Appends to the proposal's fields of those names; whatever is no tuple is joined with `|`."""
        joined = {}
        for name, new in more.items():
            old = getattr(self.proposal, name)
            # Most subjects propose nothing for a host.
            if new != getattr(_EMPTY, name):
                joined[name] = old + new if isinstance(new, tuple) else old | new
        if joined:
            self.proposal = replace(self.proposal, **joined)

    def change(self, kind: str, level: Level, reason: str, *, exact: object = None, **how: Any) -> None:
        """`exact` is the wanted value in full, if the reason does not show it."""
        shown = redact(reason)
        if exact is None and shown != reason:
            exact = how.get("outcome") or reason
        self.add(changes=(Change(kind, level, shown, after=shown, exact=_hash(exact), **how),))

    def differs(
        self, kind: str, level: Level, subject: str, running: object, wanted: object, exact: object = None, **how: Any
    ) -> None:
        """Secrets are hidden here and not when the plan is shown, so that a hidden value gets a keyed id."""
        name = _name_of_setting(subject)
        shown = redact(subject)
        old = redact(str(running), name)
        new = redact(str(wanted), name)
        if exact is None and (shown, new) != (subject, str(wanted)):
            exact = [subject, str(wanted)]
        how.setdefault("binding", True)
        reason = f"{shown}: running {old}, wanted {new}"
        change = Change(
            kind,
            level,
            reason,
            before=f"{shown}: {old}",
            after=f"{shown}: {new}",
            exact=_hash(exact),
            subject=shown,
            **how,
        )
        self.add(changes=(change,))

    def refuse(self, check: Check, message: str, *, of_cluster: bool = False) -> None:
        """Adds a finding that refuses the run. Unlike a Refusal it can be waived, so the proposal has to go on."""
        self.add(findings=(Finding(check, message, refuses=True, of_cluster=of_cluster),))

    def warn(self, check: Check, message: str, *, of_cluster: bool = False) -> None:
        self.add(findings=(Finding(check, message, refuses=False, of_cluster=of_cluster),))

    def caused_by_release(self) -> None:
        """Marks all its changes so far as coming with a new version of Kubernetes."""

        def marked(changes: tuple[Change, ...]) -> tuple[Change, ...]:
            return tuple(replace(change, cause=Cause.RELEASE) for change in changes)

        proposal = self.proposal
        self.proposal = replace(
            proposal, changes=marked(proposal.changes), cluster_changes=marked(proposal.cluster_changes)
        )

    def later(self, afterwards: Draft) -> None:
        """Shows the changes of that draft, and has the run plan again for them once this step is through."""
        if changes := afterwards.proposal.changes:
            self.add(later_changes=changes, findings=afterwards.proposal.findings)
            self.share(Trait.HAS_NEXT_STEP)

    def note(self, *texts: str) -> None:
        self.add(notes=texts)

    def interrupts(self, *texts: str) -> None:
        """Notes what is lost or interrupted. The plan opens with that."""
        self.add(notes=texts, interruptions=texts)

    def leaves(self, phase: Phase, *things: str) -> None:
        self.share(*(Remainder(phase, thing) for thing in things))

    def share(self, *values: object) -> None:
        """Tells later subjects, the merge and the run. A value is a `Trait`, or a dataclass of plain data."""
        self.add(shared=Shared(values))

    def restart(self, *services: str) -> None:
        self.add(restarts=frozenset(services))

    def step(self, phase: Phase, *tasks: NodeTask | ApiTask | ControllerTask, **how: Any) -> None:
        self.add(steps=tuple(Step(phase, task, **how) for task in tasks))
        self.restart(*how.get("restarts", ()))


def _name_of_setting(subject: str) -> str:
    """The name in a subject such as `kubelet maxPods` or `kube-apiserver --v`. It is empty for any other subject."""
    words = subject.split()
    if len(words) == 2 or words[-1].startswith("--"):
        return words[-1]
    return ""


def _hash(value: object) -> str:
    return "" if value is None else hashlib.sha256(repr(value).encode()).hexdigest()
