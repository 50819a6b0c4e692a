"""The one way in which an add-on is changed.

Keep what is there, write, replace one pod, smoke-check, and then go on and commit, or roll back.

Nothing spreads by itself before the smoke check has passed, so the controller may die at any moment. The journal is an
annotation on the add-on's workload, and the next run settles a transaction that it finds open there.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from ....module_utils._node.protocol import Result
from ....module_utils._node.smoke import FindWhatWorks, RequireWhatWorked, Smoke, SmokeCheck
from ..._common import NodeFailure, SlotwiseError
from ..._common.node_calls import ask
from ..._kube import records
from ..._kube.client import Json
from .. import Api, ApiTask, Host
from . import new_pods


@dataclass(frozen=True)
class ApiJournal:
    kept: Mapping[str, Any]  # What the add-on had before the change.
    on_trial: bool = True
    """Whether at most one pod has the change. A record of 0.2.0 does not say, and there any pod may have it."""
    worked: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The claims that held before the change, by Node. A later run could no longer find that out."""

    @classmethod
    def read(cls, workload: Json, required: Sequence[str]) -> ApiJournal | None:
        record = records.read(workload, records.ROLLOUT)
        if record is None:
            return None
        on_trial = record.pop("on_trial", False)
        worked = record.pop("worked", {})
        if not isinstance(worked, dict) or any(key not in record for key in required):
            raise records.damaged(workload, records.ROLLOUT)
        return cls(record, bool(on_trial), worked)

    def record(self) -> Json:
        return {**self.kept, "on_trial": self.on_trial, "worked": self.worked}


class ApiTransaction(ApiTask):
    """An add-on says what is particular to its change, by overriding the methods up to `run`."""

    path: ClassVar[str]  # Of its DaemonSet or Deployment.
    service: ClassVar[str]  # How a message names it.
    always_kept: ClassVar[tuple[str, ...]]  # The keys that every release has put in the journal.

    checked_from: str | None  # The Node whose host runs this step, and makes the smoke checks. None makes none.
    waived: frozenset[Smoke]

    def keep(self, api: Api, workload: Json, earlier: ApiJournal | None) -> Mapping[str, Any]:
        """Returns all that a rollback needs. Raises SlotwiseError if the change must not begin."""
        raise NotImplementedError

    def is_withdrawn(self, api: Api, journal: ApiJournal) -> bool:
        """Whether what is wanted now is what an open transaction has kept."""
        raise NotImplementedError

    def checks(self, api: Api, first: Json | None) -> list[SmokeCheck]:
        """Returns the add-on's smoke checks for its present pods. Given `first`, checks aim at that pod if they can."""
        raise NotImplementedError

    def replace_first(self, api: Api, journal: ApiJournal) -> Json | None:
        """Gives one pod the change, in a way that cannot spread, and returns it once it is up, if any runs."""
        raise NotImplementedError

    def replace_rest(self, api: Api, journal: ApiJournal) -> Sequence[str]:
        """Writes the change for all pods, and waits until they are up. Returns warnings."""
        raise NotImplementedError

    def restore(self, api: Api, journal: ApiJournal) -> None:
        """Writes back what was kept, except for the update strategy."""
        raise NotImplementedError

    def await_restored(self, api: Api, journal: ApiJournal) -> None:
        raise NotImplementedError

    def closing(self, journal: ApiJournal, *, committed: bool) -> tuple[Mapping[str, Json | None], Json]:
        """The records to write as the journal goes, and the fields of the spec that hold the update strategy."""
        raise NotImplementedError

    def run(self, api: Api) -> Result:
        workload = api.client.get(self.path)
        earlier = ApiJournal.read(workload, self.always_kept)
        journal = replace(earlier or ApiJournal({}), kept=self.keep(api, workload, earlier))
        if earlier and self.is_withdrawn(api, journal):
            self._roll_back(api, journal)
            return Result(message=f"The change of {self.service} that a run left open was rolled back.")
        journal = self._with_what_works(api, journal)
        self._write(api, journal)
        try:
            first = self.replace_first(api, journal)
            if first:
                self._smoke_check(api, journal, first)
            journal = replace(journal, on_trial=False)
            self._write(api, journal)
            warnings = self.replace_rest(api, journal)
            if first:
                self._smoke_check(api, journal, None)
        except Exception as error:  # A bug of ours must not leave the add-on held either.
            cause = str(error) if isinstance(error, SlotwiseError) else f"{error!r}. This is a bug."
            try:
                self._roll_back(api, journal)
            except SlotwiseError as second:
                raise SlotwiseError(f"{cause}\n{second}") from error
            raise SlotwiseError(f"{cause}\n{self.service} was rolled back, and runs as it did before.") from error
        self._close(api, journal, committed=True)
        return Result(warnings=warnings)

    def _roll_back(self, api: Api, journal: ApiJournal) -> None:
        try:
            self.restore(api, journal)
        except SlotwiseError as error:
            # With its own strategy back, the workload would spread the change that has just failed.
            raise SlotwiseError(
                f"{self.service} could not be rolled back: {error}\nIts change stays open. Run again to settle it."
            ) from error
        try:
            self.await_restored(api, journal)
        except SlotwiseError as error:
            raise SlotwiseError(f"{self.service} was rolled back, but not all of its pods are: {error}") from error
        finally:
            self._close(api, journal, committed=False)

    def _write(self, api: Api, journal: ApiJournal) -> None:
        annotations = records.annotations({records.ROLLOUT: journal.record()})
        api.client.patch(self.path, {"metadata": {"annotations": annotations}})

    def _close(self, api: Api, journal: ApiJournal, *, committed: bool) -> None:
        more_records, spec = self.closing(journal, committed=committed)
        annotations = records.annotations({**more_records, records.ROLLOUT: None})
        api.client.patch(self.path, {"metadata": {"annotations": annotations}, "spec": spec})

    def _with_what_works(self, api: Api, journal: ApiJournal) -> ApiJournal:
        if self.checked_from is None or self.checked_from in journal.worked:
            return journal
        # Waived checks are run too, as the run that settles the transaction may waive none.
        worked = ask(api.on_node, FindWhatWorks(self.checks(api, None)))["worked"]
        return replace(journal, worked={**journal.worked, self.checked_from: worked})

    def required(self, api: Api, journal: ApiJournal, first: Json | None) -> list[SmokeCheck]:
        worked = journal.worked.get(self.checked_from or "", ())
        return [check for check in self.checks(api, first) if check.claim in worked and check.name not in self.waived]

    def _smoke_check(self, api: Api, journal: ApiJournal, first: Json | None) -> None:
        checks = self.required(api, journal, first)
        if not checks:
            return
        try:
            ask(api.on_node, RequireWhatWorked(checks, [check.claim for check in checks]))
        except NodeFailure as error:
            lines = [f"Seen from {self.checked_from}: {error}"]
            if first:
                lines += new_pods.log(api.client, first, self.service.lower())
            raise NodeFailure("\n".join(lines)) from None


def waived_smoke_checks(host: Host) -> frozenset[Smoke]:
    return frozenset(name for name in Smoke if name in host.wanted.waived)
