"""Puts the observations before the planner, and stores the plan for the later plays."""

from collections.abc import Sequence
from dataclasses import replace

from .._plan import Goal, HostPlan, Phase, Plan, preview, rounds
from .._plan.inventory import groups
from .._plan.inventory.groups import Groups
from .._plan.membership import peer
from .._plan.planner import PlanInput, make_plan, members
from .._plan.proposal import Question
from .._plan.subjects.node_labels import SetLabels
from .._plan.verification.node_health import MarkFinished
from .._report.outside_slots import CLUSTER
from . import cluster_reader
from .store import RunOutline, RunStore, hosts_and_others


def first_plan(store: RunStore, goal: Goal, inventory: Groups) -> tuple[Plan, PlanInput]:
    """Only the hosts that it would touch have their pods read. What is read is stored with each host's observation."""
    client, seen = store.connection.load().client(), store.observations_by_host()
    given = PlanInput(goal, store.cluster.load(), *hosts_and_others(seen, goal, inventory))
    if goal in (Goal.PLAN, Goal.UPGRADE):
        given = replace(given, hosts=cluster_reader.with_configz(client, given.hosts, given.cluster))
    plan = make_plan(given)
    touched = {h.host: seen[h.host].drain for h in plan.hosts.values() if h.find(MarkFinished) or h.find(SetLabels)}
    given = replace(given, hosts=cluster_reader.with_pods(client, given.hosts, touched))
    for host in (host for host in given.hosts if host is not seen[host.name].host):
        store.observations.save(replace(seen[host.name], host=host), host.name)
    return make_plan(given) if touched else plan, given


def ask_hosts(store: RunStore, plan: Plan, given: PlanInput) -> bool:
    """Whether the plan needs any dry run or answer. One host makes each dry run for all that are alike."""
    first_to_ask: dict[str, str] = {}
    questions: dict[str, Question] = {}
    for host in plan.hosts.values():
        for key in (*host.dry_runs, *host.questions):
            first_to_ask.setdefault(key, host.host)
        questions |= {key: question for key, question in host.questions.items() if key not in questions}
    firsts = set(first_to_ask.values())
    askers = [
        name
        for name, host in plan.hosts.items()
        if name in firsts or not all(q.shared for q in host.questions.values())
    ]
    # A peer comes first: what it answers may raise another question for the host that asked.
    peers = {question.host: None for key, question in questions.items() if question.host != first_to_ask[key]}
    if askers:
        store.questions.save(questions)
        outline = _outline(given, {"dry_run": [*peers, *askers], "askers": askers})
        store.outline.save(outline)
    return bool(askers)


def with_answers(store: RunStore, goal: Goal, inventory: Groups) -> tuple[Plan, PlanInput]:
    given = PlanInput(goal, store.cluster.load(), *hosts_and_others(store.observations_by_host(), goal, inventory))
    outcomes, answers = dict(store.dry_runs.values()), dict(store.answers.values())
    given = replace(given, hosts=[replace(host, dry_runs=outcomes, answers=answers) for host in given.hosts])
    return make_plan(given), given


def save(store: RunStore, plan: Plan, given: PlanInput, check_mode: bool) -> None:
    """In check mode no round gets a host, and staging only shows what would change."""
    hosts = [preview(host) if check_mode else host for host in plan.hosts.values()]
    for host in hosts:
        store.plans.save(host, host.host)
        store.values.save({}, host.host)
    if plan.cluster and not check_mode:
        store.cluster_plan.save(plan.cluster)
    staged = list(filter(_needs_staging, hosts))
    first = [] if check_mode else rounds.first_to_stage(staged)
    in_order = list(dict.fromkeys([*first, *(host.host for host in staged)]))
    rolled = {} if check_mode else dict(plan.rounds)
    outline = _outline(given, {"stage": in_order, "first_to_stage": first, **rolled})
    is_later_step = store.is_stepping.find() and store.backup_is_planned.find()
    if plan.goal is Goal.UPGRADE and not (check_mode or plan.empty or plan.offline or is_later_step):
        store.backup_is_planned.save(True)
        answering = [name for name, host in plan.hosts.items() if not host.unreachable]
        outline.plays["backup"] = answering[:1] if store.options.load().backs_up_first else []
    if not check_mode:
        observed = [*given.others, *given.hosts]
        outline = replace(
            outline,
            load_balancers_follow=rounds.load_balancers_follow(plan, given.cluster, observed),
            api_servers_follow=rounds.api_servers_follow(plan, given.cluster, observed),
            stop=given.cluster.stop if plan.goal is Goal.UPGRADE else None,
        )
        outside = [host.host for host in hosts if host.changes and (plan.offline or not host.needs_slot)]
        joining = [host.host for host in hosts if any(step.phase is Phase.JOINED for step in host.steps)]
        whole = [CLUSTER] * bool(plan.cluster and plan.cluster.steps)
        if plan.goal is not Goal.PLAN:
            store.events.write("planned", work=[*outside, *joining, *whole], joins=joining)
        store.is_stepping.save(outline.stop is not None or plan.offline)
    store.outline.save(outline)


def _needs_staging(host: HostPlan) -> bool:
    return bool(host.downloads or host.packages) or any(step.phase <= Phase.STAGE for step in host.steps)


def _outline(given: PlanInput, plays: dict[str, Sequence[str]]) -> RunOutline:
    removed = [host.name for host in given.hosts] if given.goal is Goal.REMOVE else []
    observed = [*given.others, *given.hosts]
    sound = members(observed, given.cluster)
    new = {host.name for host in given.hosts} - {host.name for host in sound}
    models = [peer.choose(host, sound, groups.CONTROL_PLANE in host.groups) for host in given.hosts if host.name in new]
    needed = {model.name for model in models if model}
    helpers = [one.name for one in observed if one.name in needed or one.groups & {groups.CONTROL_PLANE, groups.ETCD}]
    return RunOutline(given.goal, plays, [name for name in helpers if name not in removed], removed)
