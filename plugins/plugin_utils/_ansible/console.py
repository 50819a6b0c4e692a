"""A rollout's words on Ansible's display, from the start of a play to its report."""

from collections.abc import Sequence
from typing import Any

from ansible import constants
from ansible.utils.display import Display

from .._common import Problems, SlotwiseError, names
from .._report import finish
from .._slots.journal import Journal
from .._slots.rollout import PlaybookState, Rollout
from .play_reader import PlayReader

RUN = PlaybookState()
_FOR_PEOPLE = ("default", "ansible.builtin.default", "ansible.legacy.default")


class Console:
    """Standard output is left to a callback that may be writing JSON there."""

    def plain(self, text: str, color: str | None = None) -> None:
        Display().display(text, color=color, stderr=constants.DEFAULT_STDOUT_CALLBACK not in _FOR_PEOPLE)

    def say(self, line: str) -> None:
        self.plain(f"[slots] {line}", constants.COLOR_VERBOSE)

    def warn(self, line: str) -> None:
        Display().warning(line)

    def error(self, line: str) -> None:
        Display().display(f"[ERROR]: {line}", color=constants.COLOR_ERROR, stderr=True)


def begin(reader: PlayReader, play: Any, hosts: Sequence[Any], forks: int, problems: Problems) -> Rollout:
    """The rollout of one batch, not yet started. Raises SlotwiseError."""
    spec = reader.spec(hosts, RUN.started, problems)
    results = RUN.results_by_play.setdefault(play._uuid, reader.results(spec.settings))
    console, window = Console(), min(spec.config.limits.window, len(hosts))
    if forks < window:
        console.warn(
            f"rolling_slots_window allows {window} hosts at once, but there are only {forks} forks, "
            f"so this run takes at most {forks} slots. Pass --forks {window} to use them all."
        )
    limits = names([f"{group} {most}" for group, most in sorted(spec.config.limits.groups.items())])
    leases = f"Leases in {spec.settings.namespace}"
    where = {"lease": leases, "local": "this controller", "check": "none, in check mode"}
    console.say(
        f"{len(hosts)} host{'s' * (len(hosts) != 1)}, window {spec.config.limits.window}"
        f"{f', group limits: {limits}' if limits else ''}; shared slots: {where[spec.store]}"
    )
    return Rollout(spec, RUN, results, forks, Journal(spec.run_dir / "journal.jsonl", spec.config.play), console)


def end(rollout: Rollout, later: Sequence[str], workers_gone: bool) -> bool:
    """Let go of everything and report. `later` are the hosts of batches to come. False if the run must not go on."""
    console, chosen = Console(), rollout.spec.settings
    not_reached = rollout.finish(later, workers_gone)
    if (not_reached or rollout.active) and not RUN.stopped:
        RUN.stopped = "; ".join(f"{host}: {why}" for host, why in rollout.set_aside.items()) or "the play was aborted"
    if RUN.stopped or rollout.results.failed or not later:
        # If no host ever started, the error below says all there is to say.
        say = console.plain if rollout.results.succeeded or rollout.results.failed else lambda _text: None
        try:
            finish(rollout.journal.path, json_path=chosen.report_json, html_path=chosen.report_html, say=say)
        except (SlotwiseError, OSError) as error:
            console.warn(f"No report was written: {error}")
    if RUN.stopped:
        rest = f" Not reached: {names(not_reached, 100)}." if not_reached else ""
        console.error(f"The rollout stopped: {RUN.stopped}.{rest}")
    return not RUN.stopped
