"""Smoke checks: what worked before a change must work after it. Only a change for the worse counts."""

from __future__ import annotations

import enum
import math
import time
from concurrent.futures import ThreadPoolExecutor
from typing import ClassVar, Iterable, NamedTuple, Sequence

from .protocol import NodeError, NodeTask, Result, Task
from .system.commands import wait

WAIVERS = "slotwise_waive_checks"
PATIENCE = 15.0
"""Seconds for which a check is tried again. A service that has just started may still lack a certificate or a cache."""


class Smoke(enum.Enum):
    """The names by which an operator waives a check."""

    ADMIN_LOGIN = "admin-login"
    KUBELET_LOGIN = "kubelet-login"
    SERVICE_ACCOUNT_TOKEN = "service-account-token"
    ANONYMOUS_ACCESS = "anonymous-access"
    POD_ACCESS = "pod-access"
    SECRET_READ = "secret-read"
    API_WRITE = "api-write"
    API_GROUPS = "api-groups"
    LEADER_ELECTION = "leader-election"
    PROBES = "probes"
    KUBELET_LOGS = "kubelet-logs"
    IMAGE_PULL = "image-pull"
    ETCD_LOGIN = "etcd-login"
    SERVICE = "service"
    DNS = "dns"
    PODS_RECREATED = "pods-recreated"


class SmokeFailure(NodeError):
    """The service is up, and something that worked before does not."""


class SmokeCheck(Task):
    """One use of a service, made on a node. It needs no image and no pod of ours."""

    name: ClassVar[Smoke]
    advice: ClassVar[str] = ""
    patience: ClassVar[float] = PATIENCE  # Seconds in which it may answer wrongly. No answer gets PATIENCE at least.

    @property
    def claim(self) -> str:
        """What it found if it passed, such as "admin.conf was let in". Undo logs tell checks apart by this."""
        raise NotImplementedError

    def problem(self) -> str | None:
        """Why the claim does not hold. It may raise NodeError to say so."""
        raise NotImplementedError

    def expanded(self) -> Sequence[SmokeCheck]:
        """The checks to make, if it takes a look at the host before the change to know them."""
        return [self]

    def before_change(self) -> SmokeCheck:
        """The same check for the previous files, where the change moves what it asks."""
        return self


class _Failing(NamedTuple):
    check: SmokeCheck
    problem: str
    patience: float


def _failing(checks: Sequence[SmokeCheck]) -> list[_Failing]:
    def attempt(check: SmokeCheck) -> _Failing | None:
        try:
            problem = check.problem()
        except NodeError as error:
            return _Failing(check, str(error), max(PATIENCE, check.patience))
        return _Failing(check, problem, check.patience) if problem else None

    # Side by side, since each may run into a time-out.
    with ThreadPoolExecutor() as pool:
        return list(filter(None, pool.map(attempt, checks)))


def expand(checks: Iterable[SmokeCheck]) -> list[SmokeCheck]:
    return [expanded for check in checks for expanded in check.expanded()]


def passing(checks: Sequence[SmokeCheck]) -> list[str]:
    """Returns the claims that hold before the change."""
    previous_checks = [check.before_change() for check in checks]
    failing = {failed.check.claim for failed in _failing(previous_checks)}
    return [check.claim for check in checks if check.claim not in failing]


def require(checks: Sequence[SmokeCheck], worked: Sequence[str]) -> None:
    """Raises SmokeFailure unless each check whose claim is among those that `worked` passes again."""
    began = time.monotonic()
    pending = [check for check in checks if check.claim in worked]

    def obstacle() -> str | None:
        waited = time.monotonic() - began
        failing = _failing(pending)
        if any(waited >= failed.patience for failed in failing):
            raise SmokeFailure(_report(failing))
        pending[:] = [failed.check for failed in failing]
        return "a smoke check fails" if failing else None

    # The deadline is each check's own.
    wait(obstacle, math.inf, interval=0.5)


def failure(name: Smoke, claim: str, problem: str) -> str:
    return f"The smoke check {name.value} failed: before the change, {claim}; now, {problem.rstrip('.')}."


def waiver(names: Iterable[Smoke]) -> str:
    return f"If that is meant, run again with -e {WAIVERS}={','.join(sorted({name.value for name in names}))}"


def _report(failing: Sequence[_Failing]) -> str:
    """Returns a line for each check's name. Checks that fail in the very same way have one cause, and share a line."""
    lines: list[str] = []
    reported: set[object] = set()
    for check, problem, _patience in failing:
        if reported.isdisjoint({check.name, problem}):
            lines.append(f"{failure(check.name, check.claim, problem)} {check.advice}".strip())
            reported |= {check.name, problem}
    lines.append(waiver(failed.check.name for failed in failing))
    return "\n".join(lines)


class FindWhatWorks(NodeTask):
    """Precedes a change that is made against the API. Its value is `worked`, the claims that hold on this host."""

    checks: list[SmokeCheck]

    def needs_lock(self) -> bool:
        return False

    def run(self) -> Result:
        return Result(changed=False, values={"worked": passing(expand(self.checks))})


class RequireWhatWorked(NodeTask):
    """Fails unless the claims that `FindWhatWorks` found before the change still hold."""

    checks: list[SmokeCheck]
    worked: list[str]

    def needs_lock(self) -> bool:
        return False

    def run(self) -> Result:
        require(expand(self.checks), self.worked)
        return Result(changed=False)
