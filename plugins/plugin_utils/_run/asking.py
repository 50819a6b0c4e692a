"""The planning loop for one host: propose, ask what is still unknown, and propose again."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ...module_utils._node.dry_run import DryRun, RunDryRuns
from ...module_utils._node.runner import run_tasks
from .._common import SlotwiseError, names
from .._common.node_calls import OnNode, ask, succeeded
from .._plan import Cluster, Host, HostPlan, PlanInput, downloads, dry_runs
from .._plan.proposal import Question
from .._planner.planner import make_plan
from .store import RunStore

Answers = dict[str, Mapping[str, Any]]


def plan_host(store: RunStore, host: Host, cluster: Cluster, on_node: OnNode) -> HostPlan:
    """Returns a plan that has no question left."""
    outline = store.outline.load()
    helpers = [store.observations.load(name).host for name in outline.helpers if name != host.name]
    own_answers: Answers = {}
    while True:
        known = replace(host, answers=_stored_answers(store, host) | own_answers)
        plan = make_plan(PlanInput(outline.goal, cluster, [known], helpers)).hosts[host.name]
        if not plan.questions:
            return plan
        others = sorted({question.host for question in plan.questions.values()} - {host.name})
        if others:
            raise SlotwiseError(f"{host.name} now needs more from {names(others)} than the plan did. Run again.")
        # A dry run is slow, and another answer may change it or make it needless. So it comes last.
        if plain := _without_dry_runs(plan.questions):
            own_answers |= _save(store, _answer(store, plain, on_node))
        else:
            own_answers |= _save(store, ask(on_node, _as_one_task(host, plan.dry_runs)))


def visit(store: RunStore, host: Host, on_node: OnNode) -> None:
    """Has the host answer what the first plan asked of it, and then all that its own plan goes on to ask."""
    questions = _without_dry_runs(store.questions.load()).items()
    pending = {
        key: question for key, question in questions if question.host == host.name and not store.answers.find(key)
    }
    _save(store, _answer(store, pending, on_node))
    if host.name in store.outline.load().plays["askers"]:
        plan_host(store, host, store.cluster.load(), on_node)


def _stored_answers(store: RunStore, host: Host) -> Answers:
    """A program that could not be had for the plan may be there once the host is staged, so that is asked again."""
    answers = store.answers.values()
    return {key: answer for key, answer in answers if not (host.staged and dry_runs.could_not_run(answer))}


def _without_dry_runs(questions: Mapping[str, Question]) -> dict[str, Question]:
    return {key: question for key, question in questions.items() if not isinstance(question.task, DryRun)}


def _answer(store: RunStore, questions: Mapping[str, Question], on_node: OnNode) -> Answers:
    for_host = {key: question.task for key, question in questions.items() if not question.on_controller}
    for_controller = {key: question.task for key, question in questions.items() if question.on_controller}
    answers = _run(for_host, on_node) | _run(for_controller, run_tasks)
    if answers:
        store.guard()  # They may hold a peer's keys.
    return answers


def _save(store: RunStore, answers: Mapping[str, Mapping[str, Any]]) -> Answers:
    for key, answer in answers.items():
        store.answers.save((key, answer), key)
    return dict(answers)


def _run(tasks: Mapping[str, Any], run: OnNode) -> Answers:
    results = run(list(tasks.values())) if tasks else []
    return {key: succeeded(result).values for key, result in zip(tasks, results, strict=False)}


def _as_one_task(host: Host, wanted: Mapping[str, DryRun]) -> RunDryRuns:
    """Dry runs travel together, so that each program is fetched once."""
    programs = {(dry_run.program, dry_run.version) for dry_run in wanted.values()}
    sources = {}
    for program, version in programs:
        if source := downloads.for_dry_run(host, program, version):
            sources[f"{program} {version}"] = source
    bin_dir = os.path.dirname(host.kubelet.binary)
    return RunDryRuns(wanted, bin_dir, host.kubelet.package, sources, host.wanted.proxies)
