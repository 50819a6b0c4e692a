"""Tells others of a run: the webhook, and the cluster's history. It lives in the controller, which sees every end."""

import atexit
import os
import time
from contextlib import suppress
from typing import Any

from ansible import context
from ansible.plugins.callback import CallbackBase

from ...module_utils._node import redaction
from .. import _report
from .._common import Lookup, Problems, SlotwiseError, span, text
from .._kube import events
from .._kube.client import Access
from .._report import news
from .._report.news import Introduction
from .._run.recording import Recorder
from .._run.store import RunStore
from .._run.webhook import WebhookRequest
from .._slots import settings
from . import failures, internals, known_secrets
from .action import Action
from .console import RUN, Console

_PAUSE_PER_WRITE = 20  # The history is not rewritten for this many times as long as the last write took.


def watch() -> None:
    """Call it in the controller."""
    internals.enable_callback("slotwise.kube.announce")


def introduce_playbook(action: Action, playbook: str, *, has_plan: bool) -> None:
    """Call it in a worker, before anything can fail. Only the run's first call counts."""
    store = RunStore(internals.run_dir())
    if not (action.check_mode or store.introduction.find()):
        store.introduction.save(_read_introduction(playbook, action.variable, has_plan))


def introduce_play(play: Any, lookup: Lookup) -> None:
    """For a play with slots. Call it in the controller."""
    store = RunStore(internals.run_dir())
    if context.CLIARGS.get("check") or store.introduction.find():
        return
    if ANNOUNCER.introduction is None:
        ANNOUNCER.introduction = _read_introduction(f"The play {play.get_name()}", lookup, has_plan=False)
    redaction.remember([ANNOUNCER.introduction.webhook_url])
    watch()


def _read_introduction(playbook: str, lookup: Lookup, has_plan: bool) -> Introduction:
    """A bad value is left out here, and refused where the run reads its input."""
    problems = Problems()
    return Introduction(
        playbook=playbook,
        operator=events.operator(),
        cluster_name=problems.read(lookup, "slotwise_cluster_name", text, ""),
        note=problems.read(lookup, "slotwise_note", text, ""),
        job=news.job_of(os.environ, problems.read(lookup, "awx_job_id", text, "")),
        webhook_url=settings.webhook_url(lookup, problems),
        has_plan=has_plan,
    )


class Announcer:
    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self.introduction: Introduction | None = None
        self.error = ""  # Why the run has failed, if no host has.
        self._began = time.monotonic()
        self._requests: list[WebhookRequest] = []
        self._has_started = False
        self._has_waited_long = False
        self._recorder: Recorder | None = None  # From the run's first change on.
        self._record_at = 0.0
        self._recorded_at_work: list[str] | None = None
        self._cluster: tuple[Access, str] | None = None  # Of an operator's own play, with the namespace.
        self._node_of: dict[str, str] = {}

    @property
    def _store(self) -> RunStore:
        return RunStore(internals.run_dir())

    def _introduction(self) -> Introduction | None:
        self.introduction = self.introduction or self._store.introduction.find()
        return self.introduction

    def start(self) -> None:
        """Says once that the run has begun its work."""
        run = self._introduction()
        if self._has_started or run is None:
            return
        steps = self._store.planned_work.find() or ()
        if run.has_plan and not any(step.changes or step.of_cluster for step in steps):
            return
        self._has_started = True
        hosts = {host: "to change" for step in steps for host in step.changes}
        self._post("has started", news.summary(hosts))

    def waited_long(self, line: str) -> None:
        if not self._has_waited_long:
            self._has_waited_long = True
            self._post(f"has waited for {line}")

    def changed(self) -> None:
        run = self._introduction()
        if run is None or (not run.has_plan and not self._has_started):
            return
        self.start()
        self._recorder = self._recorder or Recorder(self._store, run)

    def keep_history_current(self) -> None:
        """Writes the entry at the first change, and again when other hosts are at work."""
        rollout = Console.rollout
        at_work = list(rollout.active) if rollout else []
        if rollout and (access := rollout.spec.access):
            self._cluster = (access, rollout.spec.settings.namespace)
            self._node_of.update((host, rollout.candidates[host].node) for host in at_work)

        began = time.monotonic()
        if self._recorder is None or at_work == self._recorded_at_work or began < self._record_at:
            return
        with suppress(SlotwiseError):
            self._record(None, "")
            self._recorded_at_work = at_work
        self._record_at = began + _PAUSE_PER_WRITE * (time.monotonic() - began)

    def end(self, errors: list[str]) -> None:
        run = self._introduction()
        if run is None:
            return
        if RUN.stopped:
            errors = [*errors, f"The rollout stopped: {RUN.stopped}."]

        outcomes = _report.read(self._store.directory).outcomes if self._has_started else {}
        self._post(self._ending(run, bool(errors)), *errors[:3], news.summary(outcomes))
        try:
            self._record("failed" if errors else "ok", " ".join(errors[:1]))
        except SlotwiseError as error:
            Console().warn(f"This run is not in the cluster's history: {error}")
        for why in dict.fromkeys(filter(None, (request.failure() for request in self._requests))):
            Console().warn(f"A message did not reach {settings.WEBHOOK}: {why}.")

        # One command may run several playbooks.
        self._store.introduction.clear()
        self._store.planned_work.clear()
        self._reset()

    def _ending(self, run: Introduction, has_failed: bool) -> str:
        took = span(time.monotonic() - self._began)
        was_accepted = self._store.planned_work.find() is not None
        if self._has_started:
            is_refused = False
        elif run.has_plan:
            is_refused = not was_accepted
        else:
            is_refused = bool(self.error)

        if has_failed:
            return "was refused, and changed nothing" if is_refused else f"has FAILED after {took}"
        if run.has_plan and not self._has_started:
            return "had nothing to do"
        return f"has ended well after {took}"

    def _record(self, outcome: str | None, error: str) -> None:
        access = self._store.access()
        cluster = (access, self._store.options.load().namespace) if access else self._cluster
        if self._recorder and cluster:
            known_secrets.recall()
            self._recorder.write(*cluster, outcome, error, self._node_of)

    def _post(self, sentence: str, *details: str) -> None:
        run = self._introduction()
        if run is None or not run.webhook_url:
            return
        name = run.cluster_name
        if not name and (cluster := self._store.cluster.find()):
            name = cluster.default_name
        known_secrets.recall()
        with suppress(OSError):
            self._requests.append(WebhookRequest(run.webhook_url, news.message(run, name, sentence, details)))


ANNOUNCER = Announcer()


class AnnounceCallback(CallbackBase):
    def __init__(self) -> None:
        super().__init__()
        self._errors: dict[str, str] = {}  # By host, its last.
        Console.on_long_wait = ANNOUNCER.waited_long
        atexit.register(self._end_without_recap)

    def v2_playbook_on_play_start(self, play: Any) -> None:
        if RunStore(internals.run_dir()).planned_work.find():
            ANNOUNCER.start()

    def v2_runner_on_ok(self, result: Any) -> None:
        if result._result.get("changed"):
            ANNOUNCER.changed()
        ANNOUNCER.keep_history_current()

    def v2_runner_on_failed(self, result: Any, ignore_errors: bool = False) -> None:
        self.v2_runner_on_ok(result)
        if not ignore_errors:
            self._errors[result._host.get_name()] = _error_of(result)

    def v2_runner_on_unreachable(self, result: Any) -> None:
        if not result._task.ignore_unreachable:
            self._errors[result._host.get_name()] = "It does not answer."

    def v2_playbook_on_stats(self, stats: Any) -> None:
        hosts = failures.failed_hosts(stats)
        errors = [f"{host}: {self._errors[host]}" for host in hosts if host in self._errors]
        if hosts and not errors:
            errors = [f"{hosts[0]} failed."]
        ANNOUNCER.end(errors)

    def _end_without_recap(self) -> None:
        ANNOUNCER.end([ANNOUNCER.error or "It was interrupted, or Ansible ended it with an error."])


def _error_of(result: Any) -> str:
    """What an operator's task or gate has printed stays in the terminal, as it may hold an unknown secret."""
    task = result._task
    if not task.action.startswith("slotwise.kube."):
        return f"The task {task.get_name()} failed."
    message = failures.message(result)
    return message.splitlines()[0] if task.action == "slotwise.kube.gate" else message
