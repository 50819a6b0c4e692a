"""rolling_slots. It steers the stock loop through two hooks: which hosts are left, and the queueing of a task."""

from collections import Counter, deque
from collections.abc import Callable
from typing import Any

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
from . import console, internals, unsupported_tasks
from .interrupts import Interrupts
from .play_reader import PlayReader

POLL_SECONDS = 0.5


class RollingSlots(host_pinned.StrategyModule):
    """The stock loop asks `get_hosts_left` on every pass. We answer with only the hosts that hold a slot."""

    _rollout: Rollout

    def run(self, iterator: Any, play_context: Any) -> int:
        play = iterator._play
        try:
            internals.require(strategy=self, iterator=iterator, play=play, variable_manager=self._variable_manager)
            self._reader = PlayReader(play, self._variable_manager)
            self._hosts = {host.name: host for host in self._reader.batch() if self._has_work(iterator, host)}
            self._later = console.RUN.later(play._uuid, self._reader.selected(), (h.name for h in self._reader.batch()))
            if console.RUN.stopped:
                # Ansible goes on to the next batch of `serial` even when told to break the play.
                return int(self._tqm.RUN_FAILED_BREAK_PLAY)
            if not self._hosts:
                return self._stock_result(iterator, play_context)
            problems = Problems(unsupported_tasks.of_blocks([*iterator._blocks, *play.handlers]))
            self._rollout = console.begin(self._reader, play, list(self._hosts.values()), len(self._workers), problems)
            self._rollout.start(self._final_q._reader.fileno())
        except SlotwiseError as error:
            raise AnsibleError(str(error)) from None
        return self._roll(iterator, play_context)

    def _roll(self, iterator: Any, play_context: Any) -> int:
        rollout = self._rollout
        self._iterator, self._placeholder = iterator, Host("(no host)")
        self._failures_before = dict(self._tqm._stats.failures)
        self._host_lists: tuple[object, dict[str, Any]] = (None, {})
        self._fatal: dict[str, bool] = {}
        self._throttles: dict[str, tuple[str, int]] = {}
        self._results = _WakingQueue(rollout.wake)
        # The default callback prints results under the right banner only for the strategies that it knows by name.
        iterator._play.strategy = "ansible.builtin.host_pinned"
        interrupts = Interrupts(rollout.interrupt, detach_workers=not internals.workers_detach())
        stock_display, free.display = free.display, _FilteredDisplay(free.display)
        console.RUN.under_strategy, completed = True, False
        try:
            rollout.offer(rollout.candidates)
            result = int(super().run(iterator, play_context))
            completed = True
        finally:
            free.display, console.RUN.under_strategy = stock_display, False
            interrupts.restore()
            go_on = console.end(rollout, self._later, workers_gone=completed)
        return result if go_on else result | int(self._tqm.RUN_FAILED_BREAK_PLAY)

    def get_hosts_left(self, iterator: Any) -> list[Any]:
        rollout = self._rollout
        rollout.pump()
        while True:
            hosts = self._review(iterator)
            unfinished = bool(rollout.active or (rollout.waiting and not console.RUN.stopped))
            if self._results or not unfinished or not all(self._blocked_hosts.get(host.name) for host in hosts):
                break
            rollout.pump(POLL_SECONDS)
        # The loop keeps an index into this list, so it must not shrink; and it goes on while any host in it is blocked.
        self._blocked_hosts[self._placeholder.name] = unfinished
        return hosts + [self._placeholder] * (len(self._workers) + 1 - len(hosts))

    def add_tqm_variables(self, vars: dict[str, Any], play: Any) -> None:
        """Ansible filters all hosts twice for every task, though the result changes only when one fails."""
        gone = (tuple(self._tqm._failed_hosts), tuple(self._tqm._unreachable_hosts), len(self._hosts_cache))
        if gone != self._host_lists[0]:
            self._host_lists = (gone, {})
            super().add_tqm_variables(self._host_lists[1], play)
        vars.update(self._host_lists[1])

    def _queue_task(self, host: Any, task: Any, task_vars: dict[str, Any], play_context: Any) -> None:
        rollout, name = self._rollout, host.name
        if name not in rollout.active:
            raise AnsibleError(internals.moved(f"a task was about to start on {name} without a slot"))
        self._fail_dead_workers(self._iterator)
        rollout.step(name, self._reader.text(task_vars.get(STEP), task_vars))
        self._fatal[name] = boolean(self._reader.text(task.any_errors_fatal, task_vars), strict=False)
        # Templating the task may have taken any time since the host was last checked.
        while not rollout.may_proceed(name) and not rollout.active[name].lost:
            rollout.pump(POLL_SECONDS)
        if lost := rollout.active[name].lost:
            # The loop now counts on a result for this host.
            failure = {"name": "Stop without a slot", "ansible.builtin.fail": {"msg": f"Stopped: {lost}."}}
            task = Task.load(failure, block=Block(play=self._iterator._play), loader=self._loader)
            self._tqm.send_callback("v2_playbook_on_task_start", task, is_conditional=False)
        super()._queue_task(host, task, task_vars, play_context)

    def _review(self, iterator: Any) -> list[Any]:
        """Free the slots of finished hosts. Returns those that are in a task, or may start one."""
        self._fail_dead_workers(iterator)
        rollout, hosts = self._rollout, []
        running = Counter(uuid for name, uuid in self._queued_task_cache if name in rollout.active)
        # All failures first: a slot freed in the same pass must not go to a new host.
        for name in rollout.active:
            if name in self._tqm._unreachable_hosts or self._failed_here(name):
                if self._fatal.get(name):
                    rollout.stop(f"{name} failed, and any_errors_fatal is set")
                rollout.fail(name)
        for name in list(rollout.active):
            host = self._hosts[name]
            if self._blocked_hosts.get(name):
                hosts.append(host)
            elif task := self._next_task(iterator, host):
                # The loop ends its pass at a throttled host, which would stall all behind it.
                if not rollout.may_proceed(name):
                    rollout.note_overdue(name)
                elif not 0 < self._throttle(iterator, host, task) <= running[task._uuid]:
                    running[task._uuid] += 1
                    hosts.append(host)
        return hosts

    def _next_task(self, iterator: Any, host: Any) -> Any:
        """If there is none, the host's slot is freed."""
        rollout, name = self._rollout, host.name
        if name in self._tqm._unreachable_hosts:
            return rollout.release(name, Outcome.UNREACHABLE)
        if lost := rollout.active[name].lost:
            # Not even `rescue` or `always`: the host may be another run's by now.
            self._abandon(iterator, name, f"{name} has lost its slot: {lost}. It is left as it is; run again.")
            return rollout.release(name, Outcome.LOST)
        state, task = iterator.get_next_task_for_host(host, peek=True)
        if task and (problem := unsupported_tasks.refusal(task)):
            # It came from a dynamic include, so it could not be refused at the start.
            console.Console().error(problem)
            rollout.stop(f"{name} came to a task that cannot run in a slot")
            iterator.set_state_for_host(name, state)
            iterator.mark_host_failed(host)
            self._tqm._stats.increment("failures", name)
            return self._next_task(iterator, host)
        if task:
            return task
        # A finished host's peek is not stable: the implicit flush of handlers depends on other hosts.
        iterator.set_state_for_host(name, state)
        if iterator.is_failed(host):
            self._tqm._failed_hosts[name] = True
        return rollout.release(name, Outcome.FAILED if iterator.is_failed(host) else Outcome.OK)

    def _throttle(self, iterator: Any, host: Any, task: Any) -> int:
        if isinstance(task.throttle, int):
            return task.throttle
        if self._throttles.get(host.name, ("", 0))[0] != task._uuid:
            variables = self._variable_manager.get_vars(play=iterator._play, host=host, task=task)
            throttle = self._reader.text(task.throttle, variables)
            # The loop reports a value that is no number.
            self._throttles[host.name] = (task._uuid, int(throttle) if throttle.isdecimal() else 0)
        return self._throttles[host.name][1]

    def _fail_dead_workers(self, iterator: Any) -> None:
        """The loop would wait for their results for ever."""
        for worker in self._workers:
            if worker and worker.exitcode and self._queued_task_cache.get((worker._host.name, worker._task._uuid)):
                name = worker._host.name
                self._workers[self._workers.index(worker)] = None
                del self._queued_task_cache[name, worker._task._uuid]
                self._blocked_hosts.pop(name, None)
                self._pending_results -= 1
                self._abandon(iterator, name, f"The worker of {name} died with status {worker.exitcode}.")
                self._rollout.stop(f"the worker of {name} died")

    def _abandon(self, iterator: Any, name: str, why: str) -> None:
        console.Console().error(why)
        if not self._failed_here(name):
            self._tqm._stats.increment("failures", name)
        state = iterator.get_state_for_host(name)
        state.run_state, state.fail_state, state.did_rescue = IteratingStates.COMPLETE, FailedStates.TASKS, False
        self._tqm._failed_hosts[name] = True
        iterator._play._removed_hosts.append(name)

    def _failed_here(self, name: str) -> bool:
        return bool(self._tqm._stats.failures.get(name, 0) > self._failures_before.get(name, 0))

    def _has_work(self, iterator: Any, host: Any) -> bool:
        reachable = host.name not in self._tqm._unreachable_hosts
        return reachable and iterator.get_next_task_for_host(host, peek=True)[1] is not None

    def _stock_result(self, iterator: Any, play_context: Any) -> int:
        return int(super(free.StrategyModule, self).run(iterator, play_context))


class _WakingQueue(deque[Any]):
    """The queue of task results, ending our nap when one arrives."""

    def __init__(self, wake: Callable[[], None]) -> None:
        super().__init__()
        self._wake = wake

    def append(self, result: Any) -> None:
        super().append(result)
        self._wake()


class _FilteredDisplay:
    """The loop's display, without its warnings that two keywords are unsupported. We do support them."""

    def __init__(self, display: Any) -> None:
        self._display = display

    def __getattr__(self, name: str) -> Any:
        return getattr(self._display, name)

    def warning(self, msg: str, *args: Any, **kwargs: Any) -> None:
        if not msg.startswith(("Using any_errors_fatal with the free", "Using max_fail_percentage with the free")):
            self._display.warning(msg, *args, **kwargs)
