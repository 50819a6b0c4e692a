"""A rollout's words on Ansible's display, from the start of a play to its report."""

from collections.abc import Sequence
from typing import Any, ClassVar

from ansible import constants
from ansible.utils.display import Display

from .. import _report
from .._common import Problems, SlotwiseError, names
from .._report import summary
from .._run.store import RunStore
from .._slots.journal import Journal
from .._slots.rollout import PlaybookState, Rollout
from .known_secrets import recall, redacted
from .play_reader import PlayReader

RUN = PlaybookState()
DEFAULT_CALLBACK = ("default", "ansible.builtin.default", "ansible.legacy.default")
_WORTH_A_LINE = ("budget", "paused", "hours", "gate", "api")  # Of the reasons to wait. The others are the window's.


class Console:
    """Standard output is left to a callback that may be writing JSON there."""

    # The callbacks set these, in the controller. Workers inherit them.
    brief: ClassVar[bool] = False  # The progress callback is in use.
    live: ClassVar[bool] = False  # It shows each slot as it goes.
    reports_at_end: ClassVar[bool] = False
    # For the live view.
    rollout: ClassVar[Rollout | None] = None
    waits: ClassVar[str] = ""

    def __init__(self) -> None:
        self._told: set[str] = set()

    def plain(self, text: str, color: str | None = None) -> None:
        for_people = self.brief or constants.DEFAULT_STDOUT_CALLBACK in DEFAULT_CALLBACK
        Display().display(redacted(text), color=color, stderr=not for_people)

    def say(self, line: str) -> None:
        self.plain(line if self.brief else f"[slots] {line}", constants.COLOR_VERBOSE)

    def admitted(self, line: str) -> None:
        Console.waits = ""
        if not self.live:
            self.say(line)

    def waiting(self, line: str, kind: str, standstill: bool) -> None:
        Console.waits = redacted(line)
        if not self.brief or (not self.live and kind not in self._told and (standstill or kind in _WORTH_A_LINE)):
            self._told.add(kind)
            self.say(line)

    def warn(self, line: str) -> None:
        Display().warning(redacted(line))

    def error(self, line: str) -> None:
        Display().display(f"[ERROR]: {redacted(line)}", color=constants.COLOR_ERROR, stderr=True)

    def room_for_plan(self, changed: int, unchanged: int, runs: bool) -> int | None:
        """What our limits on a run's lines leave, once the rest of the run has had its share. None is no limit."""
        if Display().verbosity:
            return None
        if self.brief:
            return 4 * (changed + unchanged) + (13 - 3 * changed if runs and changed else 17)
        return (10 * changed + 4 if runs and changed else 29 * changed + 22) + 7 * unchanged

    def report(self, store: RunStore, *, is_last: bool = False) -> None:
        """Written after the plan and after each play, so that a killed run leaves one; and named once."""
        recall()
        paths = store.report_paths.find()
        for written, said in _report.write(_report.read(store.directory), *paths) if paths else ():
            if is_last or not self.reports_at_end:
                self.plain(f"Report: {said}" if written else said)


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
    if not console.brief:
        console.say(
            f"{len(hosts)} host{'s' * (len(hosts) != 1)}, window {spec.config.limits.window}"
            f"{f', group limits: {limits}' if limits else ''}; shared slots: {where[spec.store]}"
        )
    journal = Journal(spec.run_dir / "journal.jsonl", spec.config.play)
    Console.rollout, Console.waits = Rollout(spec, RUN, results, forks, journal, console), ""
    return Console.rollout


def end(rollout: Rollout, later: Sequence[str], workers_gone: bool) -> bool:
    """Let go of everything and report. `later` are the hosts of batches to come. False if the run must not go on."""
    console, chosen = Console(), rollout.spec.settings
    Console.rollout = None
    not_reached = rollout.finish(later, workers_gone)
    if (not_reached or rollout.active) and not RUN.stopped:
        RUN.stopped = "; ".join(f"{host}: {why}" for host, why in rollout.set_aside.items()) or "the play was aborted"
    if RUN.stopped or rollout.results.failed or not later:
        try:
            # If no host ever started, the error below says all there is to say.
            if (rollout.results.succeeded or rollout.results.failed) and not console.brief:
                for play in _report.read(rollout.spec.run_dir).plays[-1:]:
                    if len(play.hosts) > 1 or play.holdups or rollout.results.failed or not console.reports_at_end:
                        console.plain(summary.render(play))
            store = RunStore(rollout.spec.run_dir)
            store.report_paths.save([chosen.report_json, chosen.report_html])
            console.report(store)
        except (SlotwiseError, OSError) as error:
            console.warn(f"No report was written: {error}")
    if RUN.stopped:
        rest = f" Not reached: {names(not_reached, 100)}." if not_reached else ""
        console.error(f"The rollout stopped: {RUN.stopped}.{rest}")
    return not RUN.stopped
