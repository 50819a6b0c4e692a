"""rolling_slots. It steers the stock loop by saying which hosts are left, and as each task is queued."""

from collections import Counter, deque
from collections.abc import Callable
from typing import Any, NamedTuple

from ansible.errors import AnsibleError
from ansible.executor.play_iterator import FailedStates, IteratingStates
from ansible.inventory.host import Host
from ansible.module_utils.parsing.convert_bool import boolean
from ansible.playbook.block import Block
from ansible.playbook.task import Task
from ansible.plugins.strategy import free, host_pinned

from .._common import Problems, SlotwiseError
from .._slots.model import Outcome
from .._slots.rollout import Rollout
from .._slots.settings import STEP
from . import announcing, console, host_lists, internals, stock_loop, task_kinds
from .interrupts import Interrupts
from .known_secrets import redacted
from .play_reader import PlayReader
from .run_once import RunOnce
from .run_once_gate import RunOnceGate
from .soaking import Soaking

POLL_SECONDS = 0.5


class _Throttle(NamedTuple):
    """The templated `throttle` of a host's next task."""

    task_uuid: str
    limit: int


class RollingSlots(host_pinned.StrategyModule):
    """The stock loop asks `get_hosts_left` on every pass. We answer with only the hosts that hold a slot."""

    _rollout: Rollout
    _variable_manager: Any

    def run(self, iterator: Any, play_context: Any) -> int:
        play = iterator._play
        try:
            internals.require(strategy=self, iterator=iterator, play=play, variable_manager=self._variable_manager)
            self._reader = PlayReader(play, self._variable_manager)
            self._hosts = {host.name: host for host in self._reader.batch() if self._has_work(iterator, host)}
            batch_names = (host.name for host in self._reader.batch())
            self._later = console.RUN.later(play._uuid, self._reader.selected(), batch_names)
            if console.RUN.stopped:
                # Ansible goes on to the next batch of `serial` even when told to break the play.
                return int(self._tqm.RUN_FAILED_BREAK_PLAY)

            self._once = RunOnce(self._variable_manager, self._tqm._stats)
            if not self._hosts:
                return self._stock_result(iterator, play_context)

            hosts = list(self._hosts.values())
            forks = len(self._workers)
            announcing.introduce_play(play, self._reader.lookup_of(hosts[0]))
            self._rollout = console.begin(self._reader, play, hosts, forks, Problems())
            self._rollout.start(self._final_q._reader.fileno())
        except SlotwiseError as error:
            announcing.ANNOUNCER.error = str(error)
            raise AnsibleError(str(error)) from None
        announcing.ANNOUNCER.start()
        return self._roll(iterator, play_context)

    def _prepare(self, iterator: Any) -> None:
        """Sets up the state of one batch, and the queues that wake the loop."""
        self._iterator = iterator
        self._placeholder = Host("(no host)")
        self._failures_before = dict(self._tqm._stats.failures)
        self._tqm_variables: dict[str, Any] = {}
        self._tqm_variables_key: object = None
        self._once_gate = RunOnceGate(self._once, self._rollout, iterator, self._variable_manager, self._reader)
        self._soaking = Soaking(self._rollout, iterator, self._loader)

        # These are by the host's name.
        self._errors_are_fatal: dict[str, bool] = {}
        self._throttles: dict[str, _Throttle] = {}

        self._results = _WakingQueue(self._rollout.wake)
        self._requests = _WakingQueue(self._rollout.wake)
        if hasattr(self, "_rpc_queue"):
            # From 2.21, add_host and group_by wait in their workers for the loop to change the inventory.
            self._rpc_queue.queue = self._requests
        # The default callback prints results under the right banner only for the strategies that it knows by name.
        iterator._play.strategy = "ansible.builtin.host_pinned"

    def _roll(self, iterator: Any, play_context: Any) -> int:
        rollout = self._rollout
        self._prepare(iterator)
        interrupts = Interrupts(rollout.interrupt, detach_workers=not internals.workers_detach())
        console.RUN.under_strategy = True
        completed = False
        try:
            rollout.offer(rollout.candidates)
            with stock_loop.adapted(), host_lists.cached(self, iterator._play):
                result = int(super().run(iterator, play_context))
            for name in self._hosts:
                self._once.catch_up(name, None)
            completed = True
        finally:
            console.RUN.under_strategy = False
            interrupts.restore()
            go_on = console.end(rollout, self._later, workers_gone=completed)

        if not go_on:
            result |= int(self._tqm.RUN_FAILED_BREAK_PLAY)
        return result

    def get_hosts_left(self, iterator: Any) -> list[Any]:
        rollout = self._rollout
        rollout.pump()
        while True:
            hosts = self._review(iterator)
            unfinished = bool(rollout.active or (rollout.waiting and not console.RUN.stopped))
            all_busy = all(self._blocked_hosts.get(host.name) for host in hosts)
            if self._results or self._requests or not unfinished or not all_busy:
                break
            rollout.pump(POLL_SECONDS)

        # The loop keeps an index into this list, so it must not shrink; and it goes on while any host in it is blocked.
        self._blocked_hosts[self._placeholder.name] = unfinished
        padding = len(self._workers) + 1 - len(hosts)
        return hosts + [self._placeholder] * padding

    def add_tqm_variables(self, vars: dict[str, Any], play: Any) -> None:  # noqa: A002  # Ansible names it.
        """Caches the play's lists of hosts.

        Ansible filters all hosts twice for every task, though the result changes only when one fails.
        """
        failed = tuple(self._tqm._failed_hosts)
        unreachable = tuple(self._tqm._unreachable_hosts)
        key = (failed, unreachable, len(self._hosts_cache))
        if key != self._tqm_variables_key:
            self._tqm_variables_key = key
            self._tqm_variables = {}
            super().add_tqm_variables(self._tqm_variables, play)
        vars.update(self._tqm_variables)

    def _queue_task(self, host: Any, task: Any, task_vars: dict[str, Any], play_context: Any) -> None:
        rollout = self._rollout
        name = host.name
        if name not in rollout.active:
            raise AnsibleError(internals.moved(f"a task was about to start on {name} without a slot"))
        self._fail_dead_workers(self._iterator)

        step = self._reader.text(task_vars.get(STEP), task_vars)
        rollout.step(name, redacted(step))
        any_errors_fatal = self._reader.text(task.any_errors_fatal, task_vars)
        self._errors_are_fatal[name] = boolean(any_errors_fatal, strict=False)

        # Templating the task may have taken any time since the host was last checked.
        while not rollout.may_proceed(name) and not rollout.active[name].lost:
            rollout.pump(POLL_SECONDS)

        shared_failure = self._once_gate.start(host, task)
        if task.run_once:
            # Or Ansible would put its result, and its failure, down to every host.
            task = _copy_with(task, run_once=False)

        # The loop now counts on a result for this host, so a host that must stop gets a task that fails.
        if lost := rollout.active[name].lost:
            task = self._start_failing_task("Stop without a slot", lost)
        elif shared_failure:
            task = self._start_failing_task("Stop after a run_once task has failed", shared_failure)
        super()._queue_task(host, task, task_vars, play_context)

    def _start_failing_task(self, title: str, why: str) -> Any:
        """Returns a task that fails with the reason, and announces its start to the callbacks."""
        definition = {"name": title, "ansible.builtin.fail": {"msg": f"Stopped: {why}."}}
        task = Task.load(definition, block=Block(play=self._iterator._play), loader=self._loader)
        self._tqm.send_callback("v2_playbook_on_task_start", task, is_conditional=False)
        return task

    def get_task_hosts(self, iterator: Any, task_host: Any, task: Any) -> list[str]:
        return [self._once.recipient(task_host.name, task)]

    def _process_pending_results(self, *arguments: Any, **options: Any) -> Any:
        manager = self._variable_manager
        self._variable_manager = self._once.recorder()
        try:
            return super()._process_pending_results(*arguments, **options)
        finally:
            self._variable_manager = manager

    def _execute_meta(self, task: Any, play_context: Any, iterator: Any, target_host: Any) -> Any:
        """`end_play` ends the play for the host that comes to it, and for those that have not started."""
        order = task_kinds.ending(task)
        if order:
            task = _copy_with(task, args={"_raw_params": "end_host"})
        results = super()._execute_meta(task, play_context, iterator, target_host)
        if order and iterator.get_state_for_host(target_host.name).run_state == IteratingStates.COMPLETE:
            self._rollout.end(f"{target_host.name} came to meta: {order}")
            if order == "end_play":
                iterator.end_play = True
        return results

    def _review(self, iterator: Any) -> list[Any]:
        """Frees the slots of finished hosts. Returns the hosts that are in a task, or may start one."""
        self._fail_dead_workers(iterator)
        rollout = self._rollout
        running = Counter(uuid for name, uuid in self._queued_task_cache if name in rollout.active)
        # All failures first: a slot freed in the same pass must not go to a new host.
        self._note_failures()

        hosts = []
        for name in list(rollout.active):
            host = self._hosts[name]
            if self._blocked_hosts.get(name):
                hosts.append(host)
                continue
            task = self._next_task(iterator, host)
            if not task:
                continue
            if not rollout.may_proceed(name):
                rollout.note_overdue(name)
                continue

            # The loop ends its pass at a throttled host, which would stall all behind it.
            throttle = self._throttle(iterator, host, task)
            is_throttled = throttle > 0 and running[task._uuid] >= throttle
            if not is_throttled:
                running[task._uuid] += 1
                hosts.append(host)
        return hosts

    def _note_failures(self) -> None:
        rollout = self._rollout
        for name in rollout.active:
            if name in self._tqm._unreachable_hosts or self._failed_here(name):
                if self._errors_are_fatal.get(name):
                    rollout.stop(f"{name} failed, and any_errors_fatal is set")
                rollout.fail(name)

    def _next_task(self, iterator: Any, host: Any) -> Any:
        """Returns the host's next task, without starting it.

        Returns None while the host waits for another's `run_once` task, and at its end, when its slot is freed.
        """
        rollout = self._rollout
        name = host.name
        if name in self._tqm._unreachable_hosts:
            self._release(name, Outcome.UNREACHABLE)
            return None
        if lost := rollout.active[name].lost:
            # Not even `rescue` or `always`: the host may be another run's by now.
            self._abandon(iterator, name, f"{name} has lost its slot: {lost}. It is left as it is; run again.")
            self._release(name, Outcome.LOST)
            return None

        upcoming = self._once_gate.next_task(host)
        if upcoming is None:
            return None
        if not upcoming.task:
            return self._after_last_task(iterator, host, upcoming.state)
        return upcoming.task

    def _after_last_task(self, iterator: Any, host: Any, last_state: Any) -> Any:
        """Returns the first task of the host's soak, or frees its slot."""
        # A finished host's peek is not stable: the implicit flush of handlers depends on other hosts.
        iterator.set_state_for_host(host.name, last_state)
        if iterator.is_failed(host):
            self._tqm._failed_hosts[host.name] = True
            self._release(host.name, Outcome.FAILED)
        elif self._soaking.begin(host.name):
            return self._next_task(iterator, host)
        else:
            self._release(host.name, Outcome.OK)
        return None

    def _release(self, name: str, outcome: Outcome) -> None:
        self._once_gate.settle(name, None)
        self._rollout.release(name, outcome, proves=self._soaking.has_proven(name))

    def _throttle(self, iterator: Any, host: Any, task: Any) -> int:
        if isinstance(task.throttle, int):
            return task.throttle
        cached = self._throttles.get(host.name)
        if cached and cached.task_uuid == task._uuid:
            return cached.limit

        variables = self._variable_manager.get_vars(play=iterator._play, host=host, task=task)
        templated = self._reader.text(task.throttle, variables)
        # The loop reports a value that is no number.
        limit = int(templated) if templated.isdecimal() else 0
        self._throttles[host.name] = _Throttle(task._uuid, limit)
        return limit

    def _fail_dead_workers(self, iterator: Any) -> None:
        """Fails each host whose worker has died, since the loop would wait for its result for ever."""
        for position, worker in enumerate(self._workers):
            if not worker or not worker.exitcode:
                continue
            name = worker._host.name
            queued = (name, worker._task._uuid)
            if not self._queued_task_cache.get(queued):
                continue

            self._workers[position] = None
            del self._queued_task_cache[queued]
            self._blocked_hosts.pop(name, None)
            self._pending_results -= 1
            self._abandon(iterator, name, f"The worker of {name} died with status {worker.exitcode}.")
            self._rollout.stop(f"the worker of {name} died")

    def _abandon(self, iterator: Any, name: str, why: str) -> None:
        console.Console().error(why)
        if not self._failed_here(name):
            self._tqm._stats.increment("failures", name)
        state = iterator.get_state_for_host(name)
        state.run_state = IteratingStates.COMPLETE
        state.fail_state = FailedStates.TASKS
        state.did_rescue = False
        self._tqm._failed_hosts[name] = True
        iterator._play._removed_hosts.append(name)

    def _failed_here(self, name: str) -> bool:
        return bool(self._tqm._stats.failures.get(name, 0) > self._failures_before.get(name, 0))

    def _has_work(self, iterator: Any, host: Any) -> bool:
        if host.name in self._tqm._unreachable_hosts:
            return False
        _state, task = iterator.get_next_task_for_host(host, peek=True)
        return task is not None

    def _stock_result(self, iterator: Any, play_context: Any) -> int:
        return int(super(free.StrategyModule, self).run(iterator, play_context))


class _WakingQueue(deque[Any]):
    """A queue of task results or requests that wakes the loop when one arrives."""

    def __init__(self, wake: Callable[[], None]) -> None:
        super().__init__()
        self._wake = wake

    def append(self, result: Any) -> None:
        super().append(result)
        self._wake()


def _copy_with(task: Any, **attributes: Any) -> Any:
    """Returns a copy of the task with these attributes, since all hosts share the task itself."""
    copy = task.copy(exclude_parent=True, exclude_tasks=True)
    copy._parent = task._parent
    for name, value in attributes.items():
        setattr(copy, name, value)
    return copy
