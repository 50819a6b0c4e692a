"""Puts the observations before the planner, and stores the plan for the later plays."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from .._common import SlotwiseError
from .._kube.draining.drain_options import DrainOptions
from .._operations.rotate.course import Course
from .._plan import Goal, HostPlan, Phase, Plan, PlanInput, Trait, peer_choice, preview, rounds
from .._plan.inventory import groups
from .._plan.inventory.groups import Groups
from .._plan.proposal import Question
from .._planner import endpoint_updates
from .._planner.planner import make_plan, members
from .._report.outside_slots import CLUSTER
from . import cluster_reader, recording, rotating
from .store import RunOutline, RunStore, hosts_and_others


def first_plan(store: RunStore, goal: Goal, inventory: Groups) -> tuple[Plan, PlanInput]:
    """Makes the plan. If it has questions for hosts, it lacks their pods until `with_answers` makes it again.

    No question depends on pods, so they are read once, for the last plan, and only for the hosts that it touches.
    """
    seen = store.observations_by_host()
    given = PlanInput(goal, store.cluster.load(), *hosts_and_others(seen, goal, inventory))
    if goal in (Goal.PLAN, Goal.UPGRADE, Goal.ROTATE):
        given = rotating.with_course(store, given, inventory, seen)
    if goal in (Goal.PLAN, Goal.UPGRADE, Goal.ROTATE, Goal.PATCH):
        client = store.connection.load().client()
        given = replace(given, hosts=cluster_reader.with_configz(client, given.hosts, given.cluster))
    for host in given.hosts:
        if host is not seen[host.name].host:
            store.observations.save(replace(seen[host.name], host=host), host.name)

    plan = make_plan(given)
    touched = _touched(plan)
    if not touched or any(host.questions for host in plan.hosts.values()):
        return plan, given
    given = _with_pods(store, given, {name: seen[name].drain for name in touched})
    return make_plan(given), given


def _touched(plan: Plan) -> list[str]:
    return [name for name, host in plan.hosts.items() if Trait.NEEDS_PODS in host.shared]


def _with_pods(store: RunStore, given: PlanInput, drains: Mapping[str, DrainOptions]) -> PlanInput:
    hosts, pods = cluster_reader.with_pods(store.connection.load().client(), given.hosts, drains)
    return replace(given, hosts=hosts, pods=pods)


def ask_hosts(store: RunStore, plan: Plan, given: PlanInput) -> bool:
    """Stores who is to answer the plan's questions, and returns whether anyone is. Hosts that are alike ask once."""
    first_to_ask: dict[str, str] = {}
    questions: dict[str, Question] = {}
    for host in plan.hosts.values():
        for key, question in host.questions.items():
            first_to_ask.setdefault(key, host.host)
            questions.setdefault(key, question)

    firsts = set(first_to_ask.values())
    askers = []
    for name, host in plan.hosts.items():
        has_own_question = not all(question.for_all_alike for question in host.questions.values())
        if name in firsts or has_own_question:
            askers.append(name)

    # A peer comes first: what it answers may raise another question for the host that asked.
    peers = {question.host: None for key, question in questions.items() if question.host != first_to_ask[key]}
    if askers:
        store.questions.save(questions)
        store.hosts_needing_pods.save(_touched(plan))
        outline = _outline(given, {"dry_run": [*peers, *askers], "askers": askers})
        store.outline.save(outline)
    return bool(askers)


def with_answers(store: RunStore, goal: Goal, inventory: Groups) -> tuple[Plan, PlanInput]:
    seen = store.observations_by_host()
    given = PlanInput(goal, store.cluster.load(), *hosts_and_others(seen, goal, inventory))
    if touched := store.hosts_needing_pods.load():
        given = _with_pods(store, given, {name: seen[name].drain for name in touched})
    answers = dict(store.answers.values())
    given = replace(given, hosts=[replace(host, answers=answers) for host in given.hosts])
    return make_plan(given), given


def save(store: RunStore, plan: Plan, given: PlanInput, check_mode: bool) -> None:
    """Stores the plan for the later plays. In check mode no round gets a host, and staging only shows its changes."""
    hosts = [preview(host) if check_mode else host for host in plan.hosts.values()]
    for host in hosts:
        store.plans.save(host, host.host)
        store.values.save({}, host.host)
    if plan.cluster and not check_mode:
        store.cluster_plan.save(plan.cluster)
    if plan.goal is not Goal.PLAN:
        _save_pods(store, given)

    staged = [host for host in hosts if _needs_staging(host)]
    first = [] if check_mode else rounds.first_to_stage(staged)
    in_order = list(dict.fromkeys([*first, *(host.host for host in staged)]))
    rolled = {} if check_mode else dict(plan.rounds)
    outline = _outline(given, {"stage": in_order, "first_to_stage": first, **rolled})

    is_later_step = store.is_stepping.find() and store.backup_is_planned.find()
    if plan.goal is Goal.UPGRADE and not (check_mode or plan.empty or plan.offline or is_later_step):
        store.backup_is_planned.save(value=True)
        answering = [name for name, host in plan.hosts.items() if not host.unreachable]
        outline.plays["backup"] = answering[:1] if store.options.load().backs_up_first else []

    course = given.cluster.of(Course)
    if plan.goal is Goal.ROTATE and not (check_mode or plan.offline):
        outline.plays.update(rotating.first_plays(store, course))
        rotating.after_plan(store, given.cluster)
    if not check_mode:
        steps = plan.goal in (Goal.UPGRADE, Goal.ROTATE)
        stop = given.cluster.stop if plan.goal is Goal.UPGRADE and not course.replaces_plan else None
        observed = [*given.others, *given.hosts]
        outline = replace(
            outline,
            load_balancers_follow=endpoint_updates.load_balancers_follow(plan, given.cluster, observed),
            api_servers_follow=endpoint_updates.api_servers_follow(plan, given.cluster, observed),
            stop=stop,
            has_next_step=steps and bool(stop or plan.has_next_step),
        )
        if plan.goal is not Goal.PLAN:
            _record_work_outside_slots(store, plan)
            recording.note_plan(store, plan)
        if outline.has_next_step and not course.replaces_plan:
            changing = [name for name, host in plan.hosts.items() if host.changes]
            store.had_turn.save([*(store.had_turn.find() or ()), *changing])
        if outline.has_next_step and not outline.stop:
            _require_progress(store, plan)
        store.is_stepping.save(outline.has_next_step or plan.offline)
    store.outline.save(outline)


def _require_progress(store: RunStore, plan: Plan) -> None:
    """A step that is planned a second time has not had its effect, and the run would repeat it for ever."""
    changes = [f"{name}: {change.reason}" for name, host in plan.hosts.items() for change in host.changes]
    if plan.cluster:
        changes += [change.reason for change in plan.cluster.changes]
    taken = store.steps_taken.find() or []
    step = "\n".join(sorted(changes))
    if step in taken or not changes:
        raise SlotwiseError(
            "The plan's later changes wait for a step that has not had its effect, so no more was changed. See the "
            "plan's notes, and run again."
        )
    store.steps_taken.save([*taken, step])


def _save_pods(store: RunStore, given: PlanInput) -> None:
    """Adds their pods to the hosts' observations, for the plan that is made again once a host is staged."""
    for host in given.hosts:
        if host.pods:
            seen = store.observations.load(host.name)
            store.observations.save(replace(seen, host=replace(seen.host, pods=host.pods)), host.name)


def _record_work_outside_slots(store: RunStore, plan: Plan) -> None:
    hosts = plan.hosts.values()
    work = [host.host for host in hosts if host.changes and (plan.offline or not host.needs_slot)]
    joining = [host.host for host in hosts if any(step.phase is Phase.JOINED for step in host.steps)]
    work += joining
    if plan.cluster and plan.cluster.steps:
        work.append(CLUSTER)
    store.events.write("planned", work=work, joins=joining)


def _needs_staging(host: HostPlan) -> bool:
    return bool(host.downloads or host.packages) or any(step.phase <= Phase.STAGE for step in host.steps)


def _outline(given: PlanInput, plays: dict[str, Sequence[str]]) -> RunOutline:
    removed = [host.name for host in given.hosts] if given.goal is Goal.REMOVE else []
    observed = [*given.others, *given.hosts]
    cluster_members = members(observed, given.cluster)
    new = {host.name for host in given.hosts} - {host.name for host in cluster_members}

    peers = set()
    for host in given.hosts:
        if host.name in new:
            model = peer_choice.choose(host, cluster_members, groups.CONTROL_PLANE in host.groups)
            if model:
                peers.add(model.name)

    helpers = [
        host.name for host in observed if host.name in peers or host.groups & {groups.CONTROL_PLANE, groups.ETCD}
    ]
    return RunOutline(given.goal, plays, [name for name in helpers if name not in removed], removed)
