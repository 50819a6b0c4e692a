"""The end of a play, or of a run, in a few lines for the terminal."""

from collections.abc import Sequence

from .._common import names, span
from .outside_slots import FAILED, OK
from .timeline import WAITING, WORKING, Play, Report, Row

_MOST = 3


def render(play: Play) -> str:
    outcomes = play.by_outcome()
    counts = ", ".join(f"{len(hosts)} {outcome}" for outcome, hosts in outcomes.items()) or "no hosts"
    checked = " (check mode)" if play.check_mode else ""
    lines = [f'Summary of "{play.name}"{checked}: {counts} in {span(play.end - play.start)}']
    facts = [(outcome, names(hosts, 12)) for outcome, hosts in outcomes.items() if outcome != OK]
    if peak := max((running for _moment, running in play.slot_use), default=0):
        facts.append(("slots", f"up to {peak} of {play.window} in use, busy {play.utilisation:.0%} of the time"))
        slowest = sorted(play.hosts, key=lambda row: -row.seconds)[:_MOST]
        if slowest[0].seconds >= 1:
            facts.append(("slowest", ", ".join(_took(row) for row in slowest if row.seconds >= 1)))
    holdups = [each for each in play.holdups[:_MOST] if each.seconds >= 1]
    facts += [("waited", f"{span(each.seconds)}: {each.cause} ({names(each.hosts, 4)})") for each in holdups]
    return "\n".join([*lines, *(f"  {label:<12} {fact}" for label, fact in facts)])


def of_run(run: Report, failed: Sequence[str], seconds: float) -> str:
    """In one line. `failed` are the hosts that Ansible counts so."""
    hosts: dict[str, list[str]] = {}
    for host, outcome in run.outcomes.items():
        hosts.setdefault(outcome, []).append(host)
    if others := [host for host in failed if run.outcomes.get(host, OK) == OK]:
        hosts.setdefault(FAILED, []).extend(others)
    parts = [f"{len(some)} {outcome} ({names(some, 9)})" for outcome, some in hosts.items() if outcome != OK]
    parts = [*[f"{len(hosts.get(OK, ()))} changed"] * bool(run.outcomes), *parts]
    parts += [f"the cluster's own changes: {run.cluster_outcome}"] * bool(run.cluster_outcome)
    verdict = f"{'Done' if run.complete and not failed else 'Not complete'} after {span(seconds)}"
    return f"{verdict}: {', '.join(parts)}." if parts else f"{verdict}."


def _took(row: Row) -> str:
    longest = max((each for each in row.spans if each.step != WAITING), key=lambda each: each.end - each.start)
    mostly = "" if longest.step == WORKING else f" ({span(longest.end - longest.start)} {longest.step})"
    return f"{row.host} {span(row.seconds)}{mostly}"
