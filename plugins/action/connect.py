# Copyright (c) The slotwise.kube authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

import time
from dataclasses import replace
from typing import Any

from ansible.utils.display import Display

from ..plugin_utils._action import plain
from ..plugin_utils._cluster import controls
from ..plugin_utils._cluster.action import ClusterAction
from ..plugin_utils._cluster.client import Client
from ..plugin_utils._plan import groups, options
from ..plugin_utils._plan.model import Cluster, Goal, Host
from ..plugin_utils._plan.wanted import Reader
from ..plugin_utils._run import run_dir
from ..plugin_utils._steps import expired, reaching, references, session, survey
from ..plugin_utils._steps.matching import Matcher
from ..plugin_utils._steps.session import Link, Sighting
from ..plugin_utils._values import Problems
from ..plugin_utils._wording import names

_MOMENT = 20.0
"""For which a control plane whose kubelet runs may be NotReady, before the plan takes it to be so."""


class ActionModule(ClusterAction):
    ARGUMENTS = {"goal": {"type": "str", "choices": [goal.value for goal in Goal]}}  # noqa: RUF012

    def perform(self, args: dict[str, Any]) -> dict[str, Any]:
        sightings, goal = session.SIGHTINGS.values(), args["goal"] and Goal(args["goal"])
        problems, inventory = _problems(sightings), plain(self.task_vars["groups"])
        # Without a goal, only the way to the API matters.
        chosen = options.parse(Reader(self.variable, problems if goal and not problems.found else Problems()))
        if not goal:
            self.setting("rolling_slots_kubeconfig", problems)
        problems.check()
        for warning in dict.fromkeys(warning for sighting in sightings for warning in sighting.warnings):
            Display().warning(warning)

        link, planes = session.LINK.find(), len(groups.members(inventory, groups.CONTROL_PLANE))
        staying = [sighting for sighting in sightings if sighting.goal != Goal.REMOVE.value]
        with expired.blamed([sighting.host for sighting in staying], planes, borrows=not chosen.kubeconfig):
            link = link or Link(reaching.reach(chosen, staying), chosen)
            if goal:
                link = self._survey(link, goal, sightings, inventory)
        session.LINK.save(link)
        return {"changed": False}

    def _survey(self, link: Link, goal: Goal, sightings: list[Sighting], inventory: groups.Groups) -> Link:
        client = link.client().patient(60)
        if goal is not Goal.PLAN:
            # From here on, a stop that someone orders is meant for this run.
            controls.baseline(controls.read(client, link.options.namespace), run_dir())
        cluster = _settled(client, [sighting.host for sighting in sightings if goal is Goal.UPGRADE])
        matcher = Matcher(cluster, groups.members(inventory, groups.CLUSTER), self.identity_of)
        matched = [matcher.match(sighting.host, goal) for sighting in sightings]
        session.UNLISTED.save(unlisted := matcher.unlisted(matched))
        for index, (sighting, host) in enumerate(zip(sightings, matched, strict=True)):
            host = matcher.before_removal(host, unlisted) if sighting.goal == Goal.REMOVE.value else host
            if host is not sighting.host:
                sightings[index] = replace(sighting, host=host)
                session.SIGHTINGS.save(sightings[index], host.name)
        seen = [sighting.host for sighting in sightings]
        cluster = replace(cluster, access_ips=self._access_ips(inventory, seen, matcher))
        session.CLUSTER.save(cluster)
        hosts = session.in_play(sightings, goal)
        session.CALLS.save(references.others(goal, inventory, hosts, seen, cluster))
        leaving = {host.node_name for host in hosts} if goal is Goal.REMOVE else set()
        addresses = [
            node.addresses[0] for node in cluster.control_planes if node.addresses and node.name not in leaving
        ]
        return Link(reaching.with_every_server(link.access, addresses), link.options)

    def _access_ips(self, inventory: groups.Groups, seen: list[Host], matcher: Matcher) -> dict[str, str]:
        nodes = {host.name: host.node_name for host in seen}
        addresses = {
            host: self.variable_of(host, "access_ip") for host in groups.members(inventory, groups.CONTROL_PLANE)
        }
        return {
            nodes.get(host) or matcher.node_of(host): str(address) for host, address in addresses.items() if address
        }


def _settled(client: Client, hosts: list[Host]) -> Cluster:
    """A run that was killed may have left a kubelet starting."""
    running = [host.node_name for host in hosts if host.facts and host.facts.control_plane and _runs(host)]
    deadline = time.monotonic() + _MOMENT
    while True:
        cluster = survey.cluster(client)
        if all(node.ready for node in cluster.control_planes if node.name in running) or time.monotonic() > deadline:
            return cluster
        time.sleep(2)


def _runs(host: Host) -> bool:
    return bool(host.seen.kubelet and host.seen.kubelet.version)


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
