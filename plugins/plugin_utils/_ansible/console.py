"""Prints a rollout's messages on Ansible's display, from the start of a play to its report."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from ansible import constants
from ansible.utils.display import Display

from .. import _report
from .._common import Problems, SlotwiseError, counted, names
from .._plan.rendering import plan_text
from .._plan.rendering.outline import Outline, Tone
from .._report import summary
from .._run.store import RunStore
from .._slots.journal import Journal
from .._slots.play_spec import PlaySpec
from .._slots.rollout import PlaybookState, Rollout
from .known_secrets import recall, redacted
from .play_reader import PlayReader

RUN = PlaybookState()
_ON_TERMINAL = sys.stdout.isatty()  # Asked in the controller, as Ansible detaches its workers from the terminal.
DEFAULT_CALLBACK = ("default", "ansible.builtin.default", "ansible.legacy.default")
# The reasons to wait that brief output mentions. The others only mean that the window is full.
_NOTABLE_WAITS = ("budget", "paused", "hours", "gate", "api", "soak")


class Console:
    """Prints redacted lines. They go to standard error under a callback that may be writing JSON to standard output."""

    # The callbacks set these, in the controller. Workers inherit them.
    brief: ClassVar[bool] = False  # The progress callback is in use.
    live: ClassVar[bool] = False  # It shows each slot as it goes.
    reports_at_end: ClassVar[bool] = False
    on_long_wait: ClassVar[Callable[[str], None] | None] = None
    # For the live view.
    rollout: ClassVar[Rollout | None] = None
    waits: ClassVar[str] = ""

    def __init__(self) -> None:
        self._announced_waits: set[str] = set()

    @property
    def is_verbose(self) -> bool:
        return bool(Display().verbosity)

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
        is_notable = standstill or kind in _NOTABLE_WAITS
        is_news = not self.live and kind not in self._announced_waits
        if not self.brief or (is_notable and is_news):
            self._announced_waits.add(kind)
            self.say(line)

    def waited_long(self, line: str) -> None:
        if Console.on_long_wait:
            Console.on_long_wait(line)

    def warn(self, line: str) -> None:
        Display().warning(redacted(line))

    def error(self, line: str) -> None:
        Display().display(f"[ERROR]: {redacted(line)}", color=constants.COLOR_ERROR, stderr=True)

    def plan(self, outline: Outline) -> None:
        colors = {
            Tone.GOOD: constants.COLOR_OK,
            Tone.CHANGE: constants.COLOR_CHANGED,
            Tone.WARNING: constants.COLOR_WARN,
        }
        outline = replace(outline, in_full=self.is_verbose)
        width = Display().columns if _ON_TERMINAL else None
        gap = "" if self.brief else "\n"
        for paragraph in plan_text.paragraphs(outline, width, redacted):
            self.plain(f"{gap}{paragraph.text}", colors.get(paragraph.tone))
            gap = "\n"

    def report(self, store: RunStore, *, is_last: bool = False) -> None:
        """Writes the report after the plan and after each play, so that a killed run leaves one. It is named once."""
        recall()
        paths = store.report_paths.find()
        if not paths:
            return
        for written, message in _report.write(_report.read(store.directory), *paths):
            if is_last or not self.reports_at_end:
                self.plain(f"Report: {message}" if written else message)


def begin(reader: PlayReader, play: Any, hosts: Sequence[Any], forks: int, problems: Problems) -> Rollout:
    """Returns the rollout of one batch, not yet started. Raises SlotwiseError."""
    spec = reader.spec(hosts, RUN.started, problems)
    results = RUN.results_by_play.setdefault(play._uuid, reader.results(spec.settings))

    console = Console()
    window = min(spec.config.limits.window, len(hosts))
    if forks < window:
        console.warn(
            f"rolling_slots_window allows {window} hosts at once, but there are only {forks} forks, "
            f"so this run takes at most {forks} slots. Pass --forks {window} to use them all."
        )
    if not console.brief:
        console.say(_opening_line(spec, len(hosts)))

    journal = Journal(spec.run_dir / "journal.jsonl", spec.config.play)
    Console.rollout = Rollout(spec, RUN, results, forks, journal, console)
    Console.waits = ""
    return Console.rollout


def _opening_line(spec: PlaySpec, host_count: int) -> str:
    line = f"{counted(host_count, 'host')}, window {spec.config.limits.window}"

    group_limits = names([f"{group} {most}" for group, most in sorted(spec.config.limits.groups.items())])
    if group_limits:
        line += f", group limits: {group_limits}"

    stores = {
        "lease": f"Leases in {spec.settings.namespace}",
        "local": "this controller",
        "check": "none, in check mode",
    }
    return f"{line}; shared slots: {stores[spec.store]}"


def end(rollout: Rollout, later: Sequence[str], workers_gone: bool) -> bool:
    """Releases all slots and reports. Returns whether the run may go on. `later` are the hosts of batches to come."""
    console = Console()
    Console.rollout = None
    not_reached = rollout.finish(later, workers_gone)
    if (not_reached or rollout.active) and not RUN.stopped:
        reasons = [f"{host}: {why}" for host, why in rollout.set_aside.items()]
        RUN.stopped = "; ".join(reasons) or "the play was aborted"

    if RUN.stopped or rollout.results.failed or not later:
        try:
            _print_summary(console, rollout)
            settings = rollout.spec.settings
            store = RunStore(rollout.spec.run_dir)
            store.report_paths.save([settings.report_json, settings.report_html])
            console.report(store)
        except (SlotwiseError, OSError) as error:
            console.warn(f"No report was written: {error}")

    if RUN.stopped:
        rest = f" Not reached: {names(not_reached, 100)}." if not_reached else ""
        console.error(f"The rollout stopped: {RUN.stopped}.{rest}")
    return not RUN.stopped


def _print_summary(console: Console, rollout: Rollout) -> None:
    # If no host ever started, the error that follows says all there is to say.
    any_host_started = rollout.results.succeeded or rollout.results.failed
    if console.brief or not any_host_started:
        return

    plays = _report.read(rollout.spec.run_dir).plays
    if not plays:
        return
    play = plays[-1]
    is_eventful = len(play.hosts) > 1 or play.holdups or rollout.results.failed
    if is_eventful or not console.reports_at_end:
        console.plain(summary.render(play))
