"""Keeps a run's entry in the cluster's history."""

import secrets
from collections.abc import Mapping, Sequence
from typing import Any

from .. import _report
from .._common import redact_document
from .._kube import history, records
from .._kube.client import Access, Client
from .._plan import Change, Plan
from .._report import news
from .._report.news import Introduction, PlannedWork
from .store import RunStore

_REQUEST_SECONDS = 3.0


def note_plan(store: RunStore, plan: Plan) -> None:
    """Stores what this step of the run is to change. Call it once the plan may go ahead."""
    hosts = {name: host for name, host in plan.hosts.items() if host.changes}
    by_hosts = [change for host in hosts.values() for change in host.cluster_changes]
    of_cluster = dict.fromkeys([*by_hosts, *(plan.cluster.changes if plan.cluster else ())])
    work = PlannedWork(
        nodes={name: host.node for name, host in hosts.items()},
        changes={name: _described(host.changes) for name, host in hosts.items()},
        of_cluster=_described(list(of_cluster)),
    )
    store.planned_work.save([*(store.planned_work.find() or ()), work])


def _described(changes: Sequence[Change]) -> list[dict[str, Any]]:
    described = []
    for change in changes:
        entry: dict[str, Any] = {"kind": change.kind, "what": change.reason, "old": None, "new": None}
        if change.subject:
            prefix = f"{change.subject}: "
            entry.update(
                what=change.subject, old=change.before.removeprefix(prefix), new=change.after.removeprefix(prefix)
            )
        described.append(entry)
    return described


class Recorder:
    """Rewrites the run's entry as the run goes on, so that a run which is killed has one too."""

    def __init__(self, store: RunStore, run: Introduction) -> None:
        self._store = store
        self._run = run
        self._began = records.timestamp()
        self._key = f"{self._began.replace(':', '')}-{secrets.token_hex(3)}"
        self._user = ""

    def write(
        self, access: Access, namespace: str, outcome: str | None, error: str, node_of: Mapping[str, str]
    ) -> None:
        """`outcome` is None while the run goes on. Raises SlotwiseError."""
        client = Client(access, timeout=_REQUEST_SECONDS).patient(10 if outcome else 0)
        self._user = self._user or history.user_of(client)
        approved = self._store.approved_plan.find()
        outcomes = _report.read(self._store.directory).outcomes
        entry = news.history_entry(self._run, self._store.planned_work.find() or (), outcomes, node_of, error)
        entry |= {
            "began": self._began,
            "ended": records.timestamp() if outcome else None,
            "outcome": outcome,
            "user": self._user,
            "approved_plan": approved.sha256 if approved else "",
        }
        history.record(client, namespace, self._key, redact_document(entry))
