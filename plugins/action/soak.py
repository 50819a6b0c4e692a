# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from typing import Any

from ..plugin_utils._ansible import soaking
from ..plugin_utils._ansible.cluster_action import ClusterAction
from ..plugin_utils._ansible.console import Console
from ..plugin_utils._ansible.internals import run_dir
from ..plugin_utils._common import Problems, SlotwiseError, duration, span, strings
from ..plugin_utils._common.gates import loop_items
from ..plugin_utils._kube import health, records, soak
from ..plugin_utils._kube.client import Client
from ..plugin_utils._plan import Goal
from ..plugin_utils._plan.inventory.wanted import Wanted
from ..plugin_utils._run.store import API_PATIENCE, RunStore
from ..plugin_utils._slots import settings
from ..plugin_utils._slots.rollout import Rollout


class ActionModule(ClusterAction):
    ARGUMENTS = {"step": {"type": "str", "choices": ["begin", "watch", "end"], "required": True}}  # noqa: RUF012

    _rollout: Rollout

    def perform(self, args: dict[str, Any]) -> dict[str, Any]:
        if Console.rollout is None or self.host not in Console.rollout.active:
            raise SlotwiseError("Only the strategy rolling_slots runs this. Set rolling_slots_canary_soak instead.")
        self._rollout = Console.rollout
        self._node = self._rollout.candidates[self.host].node
        self._seconds = self._rollout.active[self.host].soak_seconds
        self._store = RunStore(run_dir())
        if args["step"] == "begin":
            return self._begin()
        if args["step"] == "watch":
            self._watch()
        else:
            self._end()
        return {}

    def _begin(self) -> dict[str, Any]:
        if self._is_removed():
            return {"node": self._node, "gates": [], "soaks": False}

        client = self._client()
        soaks = soaking.mark_node(client, self._rollout, self.host) if client else self._seconds > 0
        if self._seconds and not soaks:
            Console().say(f"{self.host} was cordoned by someone else and gets no pods, so the next host soaks.")

        gates = settings.read_host(self.host, self.variable, Problems()).gates
        return {"node": self._node, "gates": loop_items(gates, self.host), "soaks": soaks}

    def _watch(self) -> None:
        is_asked_for = self._rollout.spec.settings.canary_soak > 0
        why = "rolling_slots_canary_soak" if is_asked_for else "an earlier run's soak; steer's release would waive it"
        Console().say(f"{self.host} soaks for {span(self._seconds)} ({why}).")
        client = self._client()
        if client is None:
            health.poll(self._still_soaking, self._seconds)
        else:
            self._watch_node(client)
        self._store.soaked.save(value=True, key=self.host)

    def _still_soaking(self) -> str:
        if self._rollout.was_interrupted():
            raise SlotwiseError("the run was interrupted during the soak")
        return "it soaks"

    def _watch_node(self, client: Client) -> None:
        timeout = Problems().read(self.variable, "slotwise_ready_timeout", duration, Wanted().timeout)
        ignored: tuple[str, ...] = Problems().read(self.variable, "slotwise_ignore_daemonsets", strings, ())
        try:
            pod_count = soak.Soak(client, self._node, timeout, ignored).run(
                self._seconds, self.progress, self._still_soaking
            )
        except SlotwiseError as error:
            raise SlotwiseError(
                f"{self.host} has not passed its soak: {str(error).rstrip('.')}. It is still in service, so drain it "
                "if it does harm. The next run soaks it again before any other host starts, unless steer's release "
                "accepts it as it is."
            ) from None
        Console().say(f"{self.host} has stayed healthy, and so have its pods ({pod_count}).")

    def _end(self) -> None:
        if self._is_removed():
            self._store.soaked.save(value=True, key=self.host)
        elif client := self._client():
            soak.clear(client, self._node)

    def _is_removed(self) -> bool:
        outline = self._store.outline.find()
        return outline is not None and outline.goal is Goal.REMOVE

    def _client(self) -> Client | None:
        """Returns None for a host that is no Node."""
        access = self._rollout.spec.access
        if access is None:
            return None
        client = self.slot_guarded_client(access).patient(API_PATIENCE)
        return client if client.find(records.node_path(self._node)) else None
