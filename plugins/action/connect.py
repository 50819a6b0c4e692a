# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from typing import Any

from ansible.utils.display import Display

from ..plugin_utils._action import Action, plain, templating
from ..plugin_utils._cluster import controls
from ..plugin_utils._plan import groups, options
from ..plugin_utils._plan.model import Goal
from ..plugin_utils._plan.wanted import Reader
from ..plugin_utils._run import run_dir
from ..plugin_utils._steps import reaching, references, session, survey
from ..plugin_utils._steps.session import Link, Sighting
from ..plugin_utils._values import Problems
from ..plugin_utils._wording import names


class ActionModule(Action):
    ARGUMENTS = {"goal": {"type": "str", "choices": [goal.value for goal in Goal]}}  # noqa: RUF012

    def perform(self, args: dict[str, Any]) -> dict[str, Any]:
        sightings, goal = session.SIGHTINGS.values(), args["goal"] and Goal(args["goal"])
        problems = _problems(sightings)
        chosen = options.parse(Reader(self.variable, Problems() if problems.found else problems))
        problems.check()
        for warning in dict.fromkeys(warning for sighting in sightings for warning in sighting.warnings):
            Display().warning(warning)

        link = session.LINK.find()
        if link is None:
            staying = [sighting for sighting in sightings if sighting.goal != Goal.REMOVE.value]
            link = Link(reaching.reach(chosen, staying), chosen)
        if goal:
            link = self._survey(link, goal, sightings)
        session.LINK.save(link)
        return {"changed": False}

    def _survey(self, link: Link, goal: Goal, sightings: list[Sighting]) -> Link:
        client, inventory = link.client().patient(30), plain(self.task_vars["groups"])
        if goal is not Goal.PLAN:
            # From here on, a stop that someone orders is meant for this run.
            controls.baseline(controls.read(client, link.options.namespace), run_dir())
        seen = [sighting.host for sighting in sightings]
        cluster = survey.cluster(client, self._access_ips(inventory, {host.name: host.node_name for host in seen}))
        session.CLUSTER.save(cluster)
        hosts = session.in_play(sightings, goal)
        session.CALLS.save(references.others(goal, inventory, hosts, seen, cluster))
        leaving = {host.node_name for host in hosts} if goal is Goal.REMOVE else set()
        addresses = [
            node.addresses[0] for node in cluster.control_planes if node.addresses and node.name not in leaving
        ]
        return Link(reaching.with_every_server(link.access, addresses), link.options)

    def _access_ips(self, inventory: groups.Groups, nodes: dict[str, str]) -> dict[str, str]:
        found = {}
        for host in groups.members(inventory, groups.CONTROL_PLANE):
            with templating(f"access_ip of {host}"):
                if address := plain(self.task_vars["hostvars"][host].get("access_ip")):
                    found[nodes.get(host, host.lower())] = address
        return found


def _problems(sightings: list[Sighting]) -> Problems:
    """Each once, with the hosts that have it unless all do."""
    hosts: dict[str, list[str]] = {}
    for sighting in sorted(sightings, key=lambda sighting: sighting.host.name):
        for problem in sighting.problems:
            hosts.setdefault(problem, []).append(sighting.host.name)
    everyone = sum(sighting.goal is not None for sighting in sightings)
    return Problems(
        [problem if len(some) == everyone else f"{names(some, 9)}: {problem}" for problem, some in hosts.items()]
    )
