# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from dataclasses import replace
from typing import Any

from ..module_utils._node.subjects.reboot import FindOperatingSystem
from ..plugin_utils._ansible import announcing, reporting
from ..plugin_utils._ansible.console import Console
from ..plugin_utils._ansible.host_variables import HostVariables
from ..plugin_utils._ansible.internals import run_dir
from ..plugin_utils._ansible.node_action import NodeAction
from ..plugin_utils._ansible.task_file_context import TaskFileContext
from ..plugin_utils._ansible.variables import plain
from ..plugin_utils._common import HostUnreachable, NodeFailure, SlotwiseError
from ..plugin_utils._plan import Goal, Host, Probe
from ..plugin_utils._plan.inventory import groups
from ..plugin_utils._plan.inventory.wanted import Wanted
from ..plugin_utils._run import asking, observing, other_hosts, replanning
from ..plugin_utils._run.store import Observation, RunStore
from ..plugin_utils._subjects.etcd import etcd_version

_PURPOSES = ["plan", "reference", "dry_run", "staged", "recheck", "status"]
_PLAYBOOKS: dict[str | None, str] = {Goal.REMOVE.value: "remove_node"}  # Where one is not called as its goal is.
_NO_ANSWER = (HostUnreachable, NodeFailure)
_BASTION = "A host named bastion is not used by itself. Set ansible_ssh_common_args: -J USER@BASTION."

# The controller imports this file before it forks the first worker for it, also for a play of the operator's own.
reporting.watch_this_run()


class ActionModule(NodeAction):
    ARGUMENTS = {  # noqa: RUF012
        "purpose": {"type": "str", "choices": _PURPOSES, "default": "plan"},
        "optional": {"type": "bool", "default": False},
    }
    _variables: HostVariables | None = None  # Once this host's own have been read.

    def perform(self, args: dict[str, Any]) -> dict[str, Any]:
        self._store = RunStore(run_dir())
        purpose = args["purpose"]
        if purpose == "plan":
            return self._plan(args["optional"])
        return dict(getattr(self, f"_{purpose}")())

    def _status(self) -> dict[str, Any]:
        """A bad variable is left at its default: someone may be looking because of it."""
        seen = replace(self._read(), problems=(), warnings=())
        return self._observe(seen, [other_hosts.CONTROL_PLANE], _NO_ANSWER, FindOperatingSystem())

    def _plan(self, optional: bool) -> dict[str, Any]:
        observation = replace(self._read(), goal=self.variable("slotwise_goal") or Goal.PLAN.value)
        observation = observing.with_os_updates(self._store, observation, self.variable)
        earlier = self._store.observations.find(self.host)
        if self._variables and self._variables.assumed:
            self._store.assumed_defaults.save(self._variables.assumed, self.host)
        observation = observing.with_hooks(observation, earlier, TaskFileContext(self))
        self._store.observations.save(observation, self.host)
        if observation.goal != Goal.PLAN.value:
            observing.save_report_paths(self._store, self.variable)
            announcing.introduce_playbook(self, _PLAYBOOKS.get(observation.goal, str(observation.goal)), has_plan=True)
        if observation.problems:
            return {}
        needs = [] if observation.goal == Goal.REMOVE.value else [other_hosts.CONTROL_PLANE]
        if etcd_version.is_unmanaged_etcd_host(observation.host) and not observation.host.os_updates:
            return self._observe(observation, needs, _NO_ANSWER)
        return self._observe(observation, needs, (HostUnreachable,) if optional else ())

    def _read(self) -> Observation:
        defined = [str(name) for name in self.task_vars]
        inventory_dir = plain(self.task_vars.get("inventory_dir"))
        group_names = plain(self.task_vars["group_names"])
        self._variables = HostVariables(self, observing.defaults_for(self._store, self.host))
        extra = self.extra_variable_names
        observation = observing.read_variables(self.host, group_names, self._variables, defined, inventory_dir, extra)
        if "bastion" in self.task_vars["groups"]["all"] and "ansible_ssh_common_args" not in defined:
            return replace(observation, warnings=(*observation.warnings, _BASTION))
        return observation

    def _reference(self) -> dict[str, Any]:
        """Observes a host outside the play, if it could meet a need that no other host has met."""
        store = self._store
        name = self.delegate
        asked = (store.other_hosts.find() or {}).get(name, [other_hosts.CONTROL_PLANE])
        needs = [need for need in asked if not store.needs_met.find(need)]
        if not needs:
            return {"skipped": True, "skip_reason": "Another host has answered."}

        # The delegate's own variables are not read, so it is searched where this host would be.
        seen = store.observations.find(self.host)
        model = seen.host.wanted if seen else Wanted()
        wanted = Wanted(patches_dir=model.patches_dir, of_subjects=model.of_subjects)
        in_groups = groups.canonical(plain(group) for group, hosts in self.task_vars["groups"].items() if name in hosts)
        host = Host(name, wanted, None, name.lower(), in_groups - {"all"})
        return self._observe(Observation(host), needs, _NO_ANSWER)

    def _dry_run(self) -> dict[str, Any]:
        host = self._store.observations.load(self.delegate).host
        try:
            asking.visit(self._store, host, self.on_node)
        except HostUnreachable as error:
            # Ansible would put it down to the host that the task was delegated from.
            raise SlotwiseError(f"{host.name} no longer answers, and nothing was changed: {error}") from None
        return {}

    def _staged(self) -> dict[str, Any]:
        console = Console()
        added = replanning.after_staging(self._store, self.host, self.on_node, in_full=console.is_verbose)
        if added:
            console.plain("\n  ".join([f"{self.host}: compared now that it is staged", *added]))
        return {}

    def _recheck(self) -> dict[str, Any]:
        if self.check_mode:
            return {}
        plan = replanning.recheck(self._store, self.host, self.on_node, TaskFileContext(self))
        reasons = [change.reason for change in plan.changes]
        return {"level": str(plan.level), "msg": reasons or "Nothing is left to do."}

    def _observe(
        self, seen: Observation, needs: list[str], tolerated: tuple[type[Exception], ...], *more_probes: Probe
    ) -> dict[str, Any]:
        failure = self._variables.failure if self._variables else None
        rotates = seen.goal == Goal.ROTATE.value
        # In a rotation, the admin.conf of one step may be refused in the next.
        is_connected = self._store.connection.find() and not rotates
        has_credentials = self.task_vars.get("rolling_slots_kubeconfig") is not None or is_connected
        try:
            if failure:
                raise failure
            borrow = not has_credentials and seen.goal != Goal.REMOVE.value
            host = observing.observe(self._store, seen.host, self.on_node, borrow, rotates, more_probes)
        except tolerated as error:
            host = replace(seen.host, failure=" ".join(str(error).split())[:300])
        ssh = self.ssh_command() if host.facts and host.facts.control_plane else ()
        observing.save(self._store, replace(seen, host=host, ssh=ssh), needs)
        return {"msg": host.failure} if host.failure else {}
