"""The end of a play, or of a run, in a few lines for the terminal."""

from collections.abc import Sequence

from .._common import names, span
from .outside_slots import FAILED, OK
from .timeline import WAITING, WORKING, Play, Report, Row

_MOST_LISTED = 3


def render(play: Play) -> str:
    outcomes = play.by_outcome()
    counts = ", ".join(f"{len(hosts)} {outcome}" for outcome, hosts in outcomes.items()) or "no hosts"
    mode = " (check mode)" if play.check_mode else ""
    lines = [f'Summary of "{play.name}"{mode}: {counts} in {span(play.end - play.start)}']
    lines += [_fact(outcome, names(hosts, 12)) for outcome, hosts in outcomes.items() if outcome != OK]

    if peak := play.peak_slots:
        lines.append(_fact("slots", f"up to {peak} of {play.window} in use, busy {play.utilisation:.0%} of the time"))
        slowest_first = sorted(play.hosts, key=lambda row: -row.seconds)
        slowest = [_time_taken(row) for row in slowest_first[:_MOST_LISTED] if row.seconds >= 1]
        if slowest:
            lines.append(_fact("slowest", ", ".join(slowest)))

    holdups = [holdup for holdup in play.holdups[:_MOST_LISTED] if holdup.seconds >= 1]
    for holdup in holdups:
        waited = f"{span(holdup.seconds)}: {holdup.cause} ({names(holdup.hosts, 4)})"
        lines.append(_fact("waited", waited))
    return "\n".join(lines)


def of_run(run: Report, failed: Sequence[str], seconds: float) -> str:
    """Sum up the run in one line. `failed` are the hosts that Ansible counts as failed."""
    outcomes = run.outcomes
    by_outcome: dict[str, list[str]] = {}
    for host, outcome in outcomes.items():
        by_outcome.setdefault(outcome, []).append(host)
    failed_elsewhere = [host for host in failed if outcomes.get(host, OK) == OK]
    if failed_elsewhere:
        by_outcome.setdefault(FAILED, []).extend(failed_elsewhere)

    parts = []
    if outcomes:
        parts.append(f"{len(by_outcome.get(OK, ()))} changed")
    parts += [f"{len(hosts)} {outcome} ({names(hosts, 9)})" for outcome, hosts in by_outcome.items() if outcome != OK]
    if run.cluster_outcome:
        parts.append(f"the cluster's own changes: {run.cluster_outcome}")

    verdict = "Done" if run.complete and not failed else "Not complete"
    headline = f"{verdict} after {span(seconds)}"
    return f"{headline}: {', '.join(parts)}." if parts else f"{headline}."


def _fact(label: str, text: str) -> str:
    return f"  {label:<12} {text}"


def _time_taken(row: Row) -> str:
    """Say how long the host had its slot, and name its longest step if that has a name."""
    in_slot = [period for period in row.spans if period.step != WAITING]
    longest = max(in_slot, key=lambda period: period.seconds)
    mostly = "" if longest.step == WORKING else f" ({span(longest.seconds)} {longest.step})"
    return f"{row.host} {span(row.seconds)}{mostly}"
