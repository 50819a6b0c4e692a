"""The one way in which anything on a node is changed.

It keeps what is there, writes, restarts, smoke-checks, and then commits or rolls back.
A transaction runs to its end without the controller, and asks no API for anything that a rollback needs.
"""

from __future__ import annotations

import contextlib
from typing import Any, Callable, ClassVar, ContextManager, Dict, Sequence

from . import smoke
from .protocol import UNCHANGED, NodeError, NodeTask, Recovery, Result, as_node_error
from .smoke import SmokeCheck, SmokeFailure
from .undo_log import UndoLog

Values = Dict[str, Any]  # For later steps.


class Transaction(NodeTask):
    """A subject says what is particular to its change, by overriding the methods up to `run`."""

    directory: ClassVar[str]  # Of its undo log.
    checks: list[SmokeCheck]

    @property
    def service(self) -> str:
        """How a message names what is changed, at the start of a sentence."""
        raise NotImplementedError

    @property
    def is_confirmed_later(self) -> bool:
        """Whether the change takes effect only with a later step, such as a reboot. It stays open until then."""
        return False

    @property
    def mark(self) -> str:
        """Goes into the undo log, for a later run to tell whether the Node is still unfinished by this very change."""
        return ""

    def replaced_files(self) -> list[str]:
        raise NotImplementedError

    def prepare(self) -> None:
        """Raises NodeError if the change must not begin."""

    def apply(self) -> Values:
        """Writes the files, restarts the service, and waits until it is up."""
        raise NotImplementedError

    def await_service(self) -> Values:
        """Waits until the service is up, where an earlier step or an earlier run has applied the change."""
        return {}

    def is_in_effect(self) -> bool:
        """Whether the service runs, and has read the files that are on the disk now."""
        return True

    def reverting(self, log: UndoLog) -> ContextManager[Values]:
        """The previous files are put back inside this context. On leaving it, the service is up with them."""
        return contextlib.nullcontext({})

    def complaints(self, since: float) -> list[str]:
        """Returns the errors that the service has logged since that time."""
        return []

    def not_undone(self) -> list[str]:
        """What a rollback leaves behind, as sentences."""
        return []

    def after_commit(self) -> None:
        """Runs once the change is committed, so a failure here rolls nothing back."""

    def run(self) -> Result:
        return self.carry_out(self.apply)

    def carry_out(self, apply: Callable[[], Values]) -> Result:
        self.prepare()
        checks = smoke.expand(self.checks)
        worked = smoke.passing(checks)
        self.settle(checks, worked)
        UndoLog(self.directory).keep(self.replaced_files(), worked, self.mark)
        if not self.is_confirmed_later:
            return self.confirm(apply, checks)
        try:
            return Result(values=apply())
        except Exception as error:  # pylint: disable=broad-except
            raise self.roll_back(as_node_error(error), checks) from None

    def settle(self, checks: Sequence[SmokeCheck], working: Sequence[str]) -> None:
        """Commits a change that was left open, if it works. Otherwise the next change takes it over.

        So a rollback goes back to the last files that worked, and no further.
        """
        log = UndoLog(self.directory)
        failing = {check.claim for check in checks} - set(working)
        if log.is_open and failing.isdisjoint(log.worked) and self.is_in_effect():
            log.close()

    def confirm(self, bring_up: Callable[[], Values], checks: Sequence[SmokeCheck]) -> Result:
        try:
            values = bring_up()
            smoke.require(checks, UndoLog(self.directory).worked)
        except Exception as error:  # pylint: disable=broad-except
            raise self.roll_back(as_node_error(error), checks) from None
        UndoLog(self.directory).close()
        self.after_commit()
        return Result(values=values)

    def roll_back(self, failure: NodeError, checks: Sequence[SmokeCheck]) -> NodeError:
        """Puts the previous files back, and returns the error to raise.

        The log is closed only if all works again. Until then, later runs hold the host to what worked before.
        """
        log = UndoLog(self.directory)
        is_up = isinstance(failure, SmokeFailure)
        lines = [str(failure)]
        if not is_up:
            lines += self.complaints(log.began)

        changed = log.changed_paths()
        if not log.paths or (is_up and not changed):
            return NodeError("\n".join(lines))
        try:
            with self.reverting(log) as values:
                log.restore()
            smoke.require([check.before_change() for check in checks], log.worked)
        except (NodeError, OSError) as error:
            lines.append(f"A rollback to the files kept in {self.directory} did not help. {error}")
            return NodeError("\n".join(lines))
        log.close()
        lines.append(f"The change was rolled back on this host: {', '.join(changed) or 'it had altered no file'}.")
        lines += self.not_undone()
        return NodeError("\n".join(lines), Recovery.CHECK_ROLLBACK, service=self.service, **values)


class Confirm(NodeTask):
    """The second half of a transaction that is still open, after a reboot or after a run that died."""

    transaction: Transaction

    def run(self) -> Result:
        transaction = self.transaction
        if not UndoLog(transaction.directory).is_open:
            return UNCHANGED
        return transaction.confirm(transaction.await_service, smoke.expand(transaction.checks))


class AwaitService(NodeTask):
    """Comes after a reboot, where the service needs another step before `Confirm` can check it."""

    transaction: Transaction

    def run(self) -> Result:
        transaction = self.transaction
        try:
            return Result(changed=False, values=transaction.await_service())
        except NodeError as error:
            raise transaction.roll_back(error, smoke.expand(transaction.checks)) from None


class Settle(NodeTask):
    """Comes first where a step before the transaction already writes some of its files, as kubeadm does."""

    transaction: Transaction

    def run(self) -> Result:
        checks = smoke.expand(self.transaction.checks)
        self.transaction.settle(checks, smoke.passing(checks))
        return UNCHANGED


class RollBack(NodeTask):
    """Takes back a change that looks well from the host, but not from the API."""

    transaction: Transaction

    def run(self) -> Result:
        transaction = self.transaction
        failure = NodeError(f"{transaction.service} failed its verification.")
        raise transaction.roll_back(failure, smoke.expand(transaction.checks))
