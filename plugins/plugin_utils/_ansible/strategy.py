"""rolling_slots. It steers the stock loop by saying which hosts are left, and as each task is queued."""

from collections import Counter, deque
from collections.abc import Callable
from typing import Any

from ansible.errors import AnsibleError
from ansible.executor.play_iterator import FailedStates, IteratingStates
from ansible.inventory.host import Host
from ansible.module_utils.parsing.convert_bool import boolean
from ansible.playbook.block import Block
from ansible.playbook.handler import Handler
from ansible.playbook.task import Task
from ansible.plugins.strategy import free, host_pinned

from .._common import Problems, SlotwiseError
from .._slots.model import Outcome
from .._slots.rollout import Rollout
from .._slots.settings import STEP
from . import console, internals, stock_loop, task_kinds
from .interrupts import Interrupts
from .known_secrets import redacted
from .play_reader import PlayReader
from .run_once import RunOnce, Verdict

POLL_SECONDS = 0.5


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
            self._later = console.RUN.later(play._uuid, self._reader.selected(), (h.name for h in self._reader.batch()))
            if console.RUN.stopped:
                # Ansible goes on to the next batch of `serial` even when told to break the play.
                return int(self._tqm.RUN_FAILED_BREAK_PLAY)
            self._once = RunOnce(self._variable_manager, self._tqm._stats)
            if not self._hosts:
                return self._stock_result(iterator, play_context)
            self._rollout = console.begin(
                self._reader, play, list(self._hosts.values()), len(self._workers), Problems()
            )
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
        self._asks_once: dict[str, tuple[Any, bool]] = {}
        self._to_fail: dict[str, str] = {}
        self._begun: set[str] = set()
        self._results, self._requests = _WakingQueue(rollout.wake), _WakingQueue(rollout.wake)
        if hasattr(self, "_rpc_queue"):
            # From 2.21, add_host and group_by wait in their workers for the loop to change the inventory.
            self._rpc_queue.queue = self._requests
        # The default callback prints results under the right banner only for the strategies that it knows by name.
        iterator._play.strategy = "ansible.builtin.host_pinned"
        interrupts = Interrupts(rollout.interrupt, detach_workers=not internals.workers_detach())
        console.RUN.under_strategy, completed = True, False
        try:
            rollout.offer(rollout.candidates)
            with stock_loop.adapted():
                result = int(super().run(iterator, play_context))
            for name in self._hosts:
                self._once.catch_up(name, None)
            completed = True
        finally:
            console.RUN.under_strategy = False
            interrupts.restore()
            go_on = console.end(rollout, self._later, workers_gone=completed)
        return result if go_on else result | int(self._tqm.RUN_FAILED_BREAK_PLAY)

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
        rollout.step(name, redacted(self._reader.text(task_vars.get(STEP), task_vars)))
        self._fatal[name] = boolean(self._reader.text(task.any_errors_fatal, task_vars), strict=False)
        # Templating the task may have taken any time since the host was last checked.
        while not rollout.may_proceed(name) and not rollout.active[name].lost:
            rollout.pump(POLL_SECONDS)
        if self._is_once(host, task):
            self._once.go_past(name, task)
        self._asks_once.pop(name, None)
        if task.run_once:
            # Or Ansible would put its result, and its failure, down to every host.
            task = _changed(task, run_once=False)
        if task_kinds.may_change_the_host(task):
            self._begun.add(name)
        if why := rollout.active[name].lost or self._to_fail.pop(name, ""):
            # The loop now counts on a result for this host.
            title = "Stop without a slot" if rollout.active[name].lost else "Stop after a run_once task has failed"
            failure = {"name": title, "ansible.builtin.fail": {"msg": f"Stopped: {why}."}}
            task = Task.load(failure, block=Block(play=self._iterator._play), loader=self._loader)
            self._tqm.send_callback("v2_playbook_on_task_start", task, is_conditional=False)
        super()._queue_task(host, task, task_vars, play_context)

    def get_task_hosts(self, iterator: Any, task_host: Any, task: Any) -> list[str]:
        return [self._once.recipient(task_host.name, task)]

    def _process_pending_results(self, *arguments: Any, **options: Any) -> Any:
        manager, self._variable_manager = self._variable_manager, self._once.recorder()
        try:
            return super()._process_pending_results(*arguments, **options)
        finally:
            self._variable_manager = manager

    def _execute_meta(self, task: Any, play_context: Any, iterator: Any, target_host: Any) -> Any:
        """`end_play` ends the play for the host that comes to it, and for those that have not started."""
        order = task_kinds.ending(task)
        task = _changed(task, args={"_raw_params": "end_host"}) if order else task
        results = super()._execute_meta(task, play_context, iterator, target_host)
        if order and iterator.get_state_for_host(target_host.name).run_state == IteratingStates.COMPLETE:
            self._rollout.end(f"{target_host.name} came to meta: {order}")
            iterator.end_play |= order == "end_play"
        return results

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
        """None while it waits for another host's `run_once` task; and at its end, when its slot is freed."""
        rollout, name = self._rollout, host.name
        if name in self._tqm._unreachable_hosts:
            return self._release(name, Outcome.UNREACHABLE)
        if lost := rollout.active[name].lost:
            # Not even `rescue` or `always`: the host may be another run's by now.
            self._abandon(iterator, name, f"{name} has lost its slot: {lost}. It is left as it is; run again.")
            return self._release(name, Outcome.LOST)
        state, task = iterator.get_next_task_for_host(host, peek=True)
        self._settle(name, task)
        while task and self._is_once(host, task):
            verdict, runner = self._once.meet(name, task)
            if verdict is Verdict.WAIT:
                return None
            if verdict is Verdict.RUN or (
                verdict is Verdict.FAILED and self._shares_failure(name, runner, state, task)
            ):
                break
            self._once.go_past(name, task)
            self._asks_once.pop(name, None)
            iterator.set_state_for_host(name, state)
            if isinstance(task, Handler):
                task.remove_host(host)
            state, task = iterator.get_next_task_for_host(host, peek=True)
            self._settle(name, task)
        if task:
            return task
        # A finished host's peek is not stable: the implicit flush of handlers depends on other hosts.
        iterator.set_state_for_host(name, state)
        if iterator.is_failed(host):
            self._tqm._failed_hosts[name] = True
        return self._release(name, Outcome.FAILED if iterator.is_failed(host) else Outcome.OK)

    def _is_once(self, host: Any, task: Any) -> bool:
        if self._asks_once.get(host.name, (None,))[0] != task._uuid:
            once = task.run_once
            if once and not isinstance(once, bool):
                variables = self._variable_manager.get_vars(play=self._iterator._play, host=host, task=task)
                once = boolean(self._reader.text(once, variables), strict=False)
            once = task_kinds.action(task) != "meta" and (once or task_kinds.is_once_by_nature(task))
            self._asks_once[host.name] = (task._uuid, once)
        return self._asks_once[host.name][1]

    def _settle(self, name: str, upcoming: Any) -> None:
        for execution in self._once.settle(name, upcoming):
            self._rollout.stop(f"the run_once task {execution.task.get_name()!r} failed on {name}")
        self._once.catch_up(name, upcoming)

    def _shares_failure(self, name: str, runner: str, state: Any, task: Any) -> bool:
        """Not if that would leave it half done, and perhaps cordoned, with nothing in the play to clean up."""
        why = f"the run_once task {task.get_name()!r} failed on {runner}"
        if name in self._begun and not task_kinds.is_cleaned_up_after(state):
            self._rollout.stop(why)
            console.Console().warn(f"{name} goes on to the end of its slot, though {why}.")
            return False
        self._to_fail[name] = why
        return True

    def _release(self, name: str, outcome: Outcome) -> None:
        self._settle(name, None)
        self._rollout.release(name, outcome)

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
    """A queue of task results or requests, ending our nap when one arrives."""

    def __init__(self, wake: Callable[[], None]) -> None:
        super().__init__()
        self._wake = wake

    def append(self, result: Any) -> None:
        super().append(result)
        self._wake()


def _changed(task: Any, **attributes: Any) -> Any:
    """A copy. The task itself is every host's."""
    copy = task.copy(exclude_parent=True, exclude_tasks=True)
    copy._parent = task._parent
    for name, value in attributes.items():
        setattr(copy, name, value)
    return copy
