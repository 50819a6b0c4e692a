# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from functools import partial
from typing import Any

from ..plugin_utils._ansible.cluster_action import ClusterAction
from ..plugin_utils._ansible.internals import run_dir
from ..plugin_utils._common import Problems
from ..plugin_utils._kube.client import ApiError
from ..plugin_utils._operations import offline, startup
from ..plugin_utils._plan import Goal
from ..plugin_utils._plan.inventory import groups
from ..plugin_utils._plan.inventory.wanted import VariableReader
from ..plugin_utils._planner import options
from ..plugin_utils._run import api_access, connecting
from ..plugin_utils._run.recovery import etcd_trouble, expired_certificates, host_lock
from ..plugin_utils._run.store import ApiConnection, Observation, RunStore, in_play


class ActionModule(ClusterAction):
    ARGUMENTS = {"goal": {"type": "str", "choices": [goal.value for goal in Goal]}}  # noqa: RUF012

    def perform(self, args: dict[str, Any]) -> dict[str, Any]:
        store = RunStore(run_dir())
        goal = Goal(args["goal"]) if args["goal"] else None
        observations = store.observations.values()
        problems = connecting.problems_of(observations)
        # Without a goal, only the way to the API matters.
        option_problems = problems if goal and not problems.found else Problems()
        chosen = options.parse(VariableReader(self.variable, option_problems))
        if not goal:
            self.setting("rolling_slots_kubeconfig", problems)
        if goal is Goal.ROTATE and chosen.kubeconfig:
            problems.add("rotate logs in with the hosts' own admin.conf. Leave -e rolling_slots_kubeconfig out.")
        if goal is Goal.PATCH and self.variable("node"):
            problems.add("node is set, and patch would take every host all the same. Choose hosts with --limit.")
        problems.check()
        self.warn(*dict.fromkeys(warning for seen in observations for warning in seen.warnings))
        store.options.save(store.options.find() or chosen)

        if goal is Goal.RESTORE:
            return {}
        if goal:
            host_lock.refuse_during_restore(seen.host for seen in observations)
        if goal is Goal.REJOIN:
            return {}

        etcd = etcd_trouble.assess(observations)
        if goal:
            etcd_trouble.refuse_two_clusters(etcd)
        for line in etcd_trouble.early_warnings(etcd):
            self.progress(line)
        with etcd_trouble.explained(etcd):
            is_offline = self._connect_or_go_offline(store, goal, observations, etcd.state.is_full)
        if is_offline or store.is_offline.find():
            store.is_offline.save(is_offline)
        return {}

    def _connect_or_go_offline(
        self, store: RunStore, goal: Goal | None, observations: list[Observation], etcd_is_full: bool
    ) -> bool:
        """Returns whether the run has to bring the cluster up from its hosts alone. It tries that once."""
        may_repair = goal in (Goal.PLAN, Goal.UPGRADE, Goal.ROTATE) and store.is_offline.find() is not False
        repairable = {host.name: host for host in in_play(observations, goal)} if goal and may_repair else {}
        if (repairable and etcd_is_full) or any(offline.locked_for(host) for host in repairable.values()):
            return True
        try:
            self._connect(store, goal, observations)
        except expired_certificates.CertificatesExpired as error:
            if any(name in repairable for name in error.hosts):
                return True
            raise
        except (api_access.NoApiServer, ApiError):
            if any(map(startup.has_open_change, repairable.values())):
                return True
            raise
        return False

    def _connect(self, store: RunStore, goal: Goal | None, observations: list[Observation]) -> None:
        inventory = self.groups
        chosen = store.options.load()
        staying = [seen for seen in observations if seen.goal != Goal.REMOVE.value]
        planes = len(groups.members(inventory, groups.CONTROL_PLANE))
        with expired_certificates.explained([seen.host for seen in staying], planes, borrows=not chosen.kubeconfig):
            known = None if goal is Goal.ROTATE else store.connection.find()
            connection = known or ApiConnection(api_access.find(store, chosen, staying))
            if goal:
                access_ip_of = partial(self.variable_of, name="access_ip")
                connection = connecting.read_cluster(store, connection, goal, inventory, self.identity_of, access_ip_of)
        store.connection.save(connection)
