"""Puts the observations before the planner, shows the plan, and stores it for the later plays."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace

from .. import _report
from .._common import write_output, write_private
from .._kube.draining import forecast
from .._plan import Goal, HostPlan, Phase, Plan, preview, render, rounds
from .._plan.inventory import groups
from .._plan.inventory.groups import Groups
from .._plan.kubelet import layouts
from .._plan.membership import peer
from .._plan.planner import PlanInput, make_plan, members
from .._plan.subjects.node_labels import SetLabels
from .._plan.verification.node_health import MarkFinished
from . import cluster_reader
from .store import Observation, RunOutline, RunStore, in_play


def first_plan(store: RunStore, goal: Goal, inventory: Groups) -> tuple[Plan, PlanInput]:
    """Only the hosts that it would touch have their pods read."""
    client, cluster = store.connection.load().client(), store.cluster.load()
    seen = {observation.host.name: observation for observation in store.observations.values()}
    hosts = in_play((seen[name] for name in inventory["all"] if name in seen), goal)
    if goal in (Goal.PLAN, Goal.UPGRADE):
        hosts = cluster_reader.with_configz(client, hosts, cluster)
    chosen = {host.name for host in hosts}
    given = PlanInput(goal, cluster, hosts, [each.host for name, each in seen.items() if name not in chosen])
    plan = make_plan(given)
    touched = {h.host: seen[h.host].drain for h in plan.hosts.values() if h.find(MarkFinished) or h.find(SetLabels)}
    if not touched:
        return plan, given
    given = replace(given, hosts=cluster_reader.with_pods(client, hosts, touched))
    for host in (host for host in given.hosts if host.name in touched):
        store.observations.save(replace(seen[host.name], host=host), host.name)
    return make_plan(given), given


def ask_hosts(store: RunStore, plan: Plan, given: PlanInput) -> bool:
    """Whether the plan needs any dry run or answer. One host makes each dry run for all that are alike."""
    asked: dict[str, str] = {}
    for host in plan.hosts.values():
        asked = dict.fromkeys(host.dry_runs, host.host) | asked
    questions = {key: question for host in plan.hosts.values() for key, question in host.questions.items()}
    askers = [name for name, host in plan.hosts.items() if host.questions or name in asked.values()]
    # A peer comes first: what it answers may raise another question for the host that asked.
    peers = {
        each.host: None for host in plan.hosts.values() for each in host.questions.values() if each.host != host.host
    }
    if askers:
        store.plan_input.save(given)
        store.questions.save(questions)
        outline = _outline(given, {"dry_run": [*peers, *askers], "askers": askers})
        store.outline.save(outline)
    return bool(askers)


def with_answers(store: RunStore) -> tuple[Plan, PlanInput]:
    given, outcomes, answers = store.plan_input.load(), dict(store.dry_runs.values()), dict(store.answers.values())
    given = replace(given, hosts=[replace(host, dry_runs=outcomes, answers=answers) for host in given.hosts])
    return make_plan(given), given


def annotated(store: RunStore, plan: Plan) -> Plan:
    """With what a person should know, and that decides nothing."""
    client, seen = store.connection.load().client(), {name: store.observations.load(name) for name in plan.hosts}
    hosts, draining = dict(plan.hosts), {host.node: host.host for host in plan.hosts.values() if host.drain}
    for node, note in forecast.notes(client, {node: seen[name].drain for node, name in draining.items()}):
        hosts[draining[node]] = hosts[draining[node]].with_notes([note])
    sources: list[Observation | HostPlan] = [*seen.values(), *hosts.values(), *filter(None, [plan.cluster])]
    variables = sorted({name for source in sources for name in source.not_compared})
    return replace(plan, hosts=hosts, unlisted_nodes=tuple(store.unlisted_nodes.load()), not_compared=tuple(variables))


def publish(store: RunStore, plan: Plan, given: PlanInput, inventory: Groups, say: Callable[[str], None]) -> None:
    """As text, as JSON, and in the report."""
    options, path = store.connection.load().options, store.directory / "plan.json"
    say(f"\n{render.text(plan, inventory, options.list_not_compared)}\n")
    document = render.document(plan, {host.name: layouts.describe(host.facts) for host in given.hosts})
    earlier = json.loads(path.read_bytes()) if path.exists() else None
    if earlier and plan.goal is Goal.BALANCE:
        earlier["cluster"]["actions"] += document["cluster"]["actions"]
        document = earlier | {"balancers": document["hosts"]}
    elif earlier and store.is_stepping.find():
        document = earlier | {"later_steps": [*earlier.get("later_steps", ()), document]}
    content = json.dumps(document, indent=1) + "\n"
    write_private(path, content.encode())
    if options.plan_file:
        write_output(options.plan_file, content, f"slotwise_plan_file ({options.plan_file}) cannot be written")
    if plan.goal not in (Goal.PLAN, Goal.BALANCE) and "later_steps" not in document:
        # A run that takes no slot must not leave the report of an earlier one in place.
        paths = {f"{kind}_path": options.slots.get(f"report_{kind}") for kind in ("json", "html")}
        _report.finish(store.directory / "journal.jsonl", say=say, **paths)


def save(store: RunStore, plan: Plan, given: PlanInput, check_mode: bool) -> None:
    """In check mode no round gets a host, and staging only shows what would change."""
    hosts = [preview(host) if check_mode else host for host in plan.hosts.values()]
    for host in hosts:
        store.plans.save(host, host.host)
        store.values.save({}, host.host)
    if plan.cluster and not check_mode:
        store.cluster_plan.save(plan.cluster)
    staged = [h.host for h in hosts if h.downloads or h.packages or any(s.phase <= Phase.STAGE for s in h.steps)]
    outline = _outline(given, {"stage": staged, **({} if check_mode else dict(plan.rounds))})
    if not check_mode:
        observed = [*given.others, *given.hosts]
        outline = replace(
            outline,
            load_balancers_follow=rounds.load_balancers_follow(plan, given.cluster, observed),
            api_servers_follow=rounds.api_servers_follow(plan, given.cluster, observed),
            stop=given.cluster.stop if plan.goal is Goal.UPGRADE else None,
        )
        store.is_stepping.save(outline.stop is not None)
    store.outline.save(outline)


def _outline(given: PlanInput, plays: dict[str, Sequence[str]]) -> RunOutline:
    removed = [host.name for host in given.hosts] if given.goal is Goal.REMOVE else []
    observed = [*given.others, *given.hosts]
    sound = members(observed, given.cluster)
    new = {host.name for host in given.hosts} - {host.name for host in sound}
    models = [peer.choose(host, sound, groups.CONTROL_PLANE in host.groups) for host in given.hosts if host.name in new]
    needed = {model.name for model in models if model}
    helpers = [one.name for one in observed if one.name in needed or one.groups & {groups.CONTROL_PLANE, groups.ETCD}]
    return RunOutline(given.goal, plays, [name for name in helpers if name not in removed], removed)
