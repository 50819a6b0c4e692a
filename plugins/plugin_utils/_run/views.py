"""What the playbooks and roles see of a run, as plain data. Ansible prints it with -v, so it holds no secret."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ...module_utils._node.subjects.os_packages import REBOOTS
from .._common import SlotwiseError, near_miss, strings
from .._common.gates import loop_items
from .._kube.identity import STATED
from .._plan import Phase
from .._plan.inventory import groups
from .._plan.inventory.groups import Groups
from .._plan.inventory.wanted import Wanted
from .._plan.shared import LastChecks, StagedRelease
from .._planner.options import RunOptions
from . import observing, other_hosts
from .phases import batches
from .store import RunOutline, RunStore


class Views:
    """The lookup `run` calls these methods by their names."""

    def __init__(self, store: RunStore, variables: Mapping[str, Any], plain: Callable[[Any], Any]) -> None:
        self._store = store
        self._variables = variables
        self._plain = plain
        self._inventory: Groups = variables.get("groups", {})

    def nodes(self) -> list[str]:
        inventory = self._inventory
        if not groups.members(inventory, groups.CONTROL_PLANE):
            meant = near_miss(groups.CONTROL_PLANE, inventory.keys() - {groups.CONTROL_PLANE}, 0.6)
            hint = f" Is {meant} meant to be that group?" if meant else " Is -i right?"
            raise SlotwiseError(
                f"The inventory has no host in the group kube_control_plane; workers go in kube_node.{hint}"
            )
        return [*groups.spellings(inventory, groups.CLUSTER), *groups.spellings(inventory, groups.ETCD)]

    def leaving(self) -> list[str]:
        """The hosts that `node` names."""
        self.nodes()
        inventory = self._inventory
        typed = strings(self._plain(self._variables.get("node")) or "")
        if not typed:
            raise SlotwiseError("node is not set. Name the hosts to remove: -e node=w3, or -e node=w3,w4.")
        known = groups.members(inventory, groups.CLUSTER) + groups.members(inventory, groups.ETCD)
        for name in typed:
            if name not in known:
                meant = near_miss(name, known)
                advice = "If remove_node has removed it, there is nothing to do. Otherwise put it in the inventory."
                if meant:
                    advice += f" Did you mean {meant}?"
                raise SlotwiseError(
                    f"node names {name}, which is no host of kube_node, kube_control_plane or etcd. {advice}"
                )
        if set(groups.members(inventory, groups.CONTROL_PLANE)) <= set(typed):
            raise SlotwiseError(
                f"Refused: {', '.join(typed)} includes the last working control plane. Add another with scale first."
            )
        return list(typed)

    def play(self, name: str) -> list[str]:
        return list(self._outline().plays.get(name, ()))

    def is_offline(self) -> bool:
        return bool(self._store.is_offline.find())

    def must_read_again(self) -> bool:
        return observing.was_read_with_other_defaults(self._store, self._plain(self._variables["inventory_hostname"]))

    def control_planes_and_etcd(self) -> list[str]:
        self.nodes()
        parts = (groups.members(self._inventory, group) for group in (groups.CONTROL_PLANE, groups.ETCD))
        return list(dict.fromkeys(host for part in parts for host in part))

    def backup_steps(self) -> list[dict[str, str]]:
        snapshots = [*self._on_each_host("snapshot"), *self._on_each_host("snapshot_without_quorum")]
        return [{"step": "begin"}, *self._on_each_host("files"), {"step": "plan"}, *snapshots, {"step": "end"}]

    def verification_steps(self) -> list[dict[str, str]]:
        return [{"step": "open"}, *self._on_each_host("start_etcd"), {"step": "end"}]

    def _on_each_host(self, step: str) -> list[dict[str, str]]:
        return [{"step": step, "host": host} for host in self.control_planes_and_etcd()]

    def unobserved(self) -> list[str]:
        """The nodes and etcd hosts that `status` has yet to ask."""
        hosts = [*groups.members(self._inventory, groups.CLUSTER), *groups.members(self._inventory, groups.ETCD)]
        seen = self._store.observations_by_host()
        return [host for host in dict.fromkeys(hosts) if host not in seen]

    def with_endpoints(self) -> list[str]:
        """The hosts whose lists may have to follow a control plane or an etcd member that came or went."""
        outline = self._outline()
        planes = groups.members(self._inventory, groups.CONTROL_PLANE)
        chosen: list[str] = []
        if outline.api_servers_follow:
            chosen += planes
        if outline.load_balancers_follow:
            chosen += [host for host in groups.members(self._inventory, groups.CLUSTER) if host not in planes]
        return [host for host in chosen if host not in outline.removed]

    def cleaners(self) -> list[str]:
        """The hosts that may clean up after dead runs. Any one that has not failed will do."""
        return [plan.host for plan in self._store.plans.values()] if self._store.leftovers.find() else []

    def next_step(self) -> str | None:
        """The playbook to run again, if the plan has a later step."""
        outline = self._outline()
        return f"{outline.goal.value}.yml" if outline.has_next_step else None

    def undeclared(self) -> list[dict[str, Any]]:
        """The hosts that this run may contact, each with the groups that the inventory implies but does not declare."""
        inventory = self._inventory
        always = [*groups.members(inventory, groups.CONTROL_PLANE), *groups.members(inventory, groups.ETCD)]
        hosts = [*self._plain(self._variables["ansible_play_batch"]), *always, *(self._store.other_hosts.find() or {})]
        sources = [Path(source) for source in self._plain(self._variables.get("ansible_inventory_sources")) or ()]
        places = [*sources, *(source.parent for source in sources)]
        has_vars = any(any(place.glob(f"group_vars/{groups.CLUSTER}*")) for place in places)

        # It costs a line of output and some time for each host, so it is done only where it matters.
        skipped = set() if has_vars or groups.CLUSTER in inventory else {groups.CLUSTER}
        missing = {host: sorted(set(names) - skipped) for host, names in groups.undeclared(inventory, hosts).items()}
        return [{"name": host, "groups": names} for host, names in missing.items() if names]

    def control_planes(self) -> list[str]:
        """The hosts to ask for the cluster's credentials and layout: none, if a host of the play has given them."""
        seen = self._store.observations_by_host()
        has_bad_input = any(observation.problems for observation in seen.values())
        if self._store.needs_met.find(other_hosts.CONTROL_PLANE) or has_bad_input:
            return []
        return [host for host in groups.members(self._inventory, groups.CONTROL_PLANE) if host not in seen]

    def others(self) -> list[str]:
        return list(self._store.other_hosts.find() or {})

    def slots(self) -> dict[str, Any]:
        connection = self._store.connection.find()
        inventory = self._inventory
        options = self._store.options.find() or RunOptions()
        workers = [group for group in groups.spellings(inventory, groups.NODE) if inventory[group]]
        # Two etcd members that went down together would each have seen the other healthy.
        elsewhere = set(inventory.get(groups.ETCD, ())) - set(groups.members(inventory, groups.CONTROL_PLANE))
        one_at_a_time = [groups.CONTROL_PLANE]
        if elsewhere:
            one_at_a_time.append(groups.ETCD)
        return {
            "strategy": options.strategy,
            "confirmed": options.confirmed,
            "kubeconfig": connection.access.kubeconfig if connection else "",
            "api_servers": list(connection.access.servers) if connection else [],
            "canary": options.slots.get("canary", 1),
            "order": options.slots.get("order", "longest_first"),
            "window_of": list(options.slots.get("window_of") or workers or ["all"]),
            "limits": options.slots.get("limits", {}),
            "one_at_a_time": one_at_a_time,
        }

    def work(self) -> dict[str, Any]:
        host = self._plain(self._variables["inventory_hostname"])
        plan = self._store.plans.find(host)
        observation = self._store.observations.find(host)
        if plan is None or observation is None:
            # The strategy asks for the Node of every host in a limited group, also of those outside --limit.
            # This play's own value of the variable hides the inventory's.
            return {
                "node": self._plain(self._variables["hostvars"][host].get(STATED, "")),
                "drain": False,
                "trials": [],
            }
        wanted = observation.host.wanted
        # Hooks and gates go with a change in a slot.
        around = wanted if plan.shared.find(LastChecks) else Wanted()
        copies = []
        if wanted.download_here:
            copies = [{"cache": download.cache, "dest": download.dest} for download in plan.downloads]
        return {
            "node": plan.node,
            "drain": plan.drain,
            "trials": plan.trials,
            "reboot": bool((self._store.values.find(host) or {}).get(REBOOTS)),
            "fetches": bool(plan.packages or plan.downloads),
            "copies": copies,
            "deferred": plan.awaits_dry_run and plan.shared.find(StagedRelease) is not None,
            "after_failed_staging": plan.after_failure(Phase.STAGE),
            "timeout": math.ceil(wanted.timeout),
            "before": list(around.before),
            "after": [*around.after, *around.hooks],
            "gates": loop_items(around.gates, host),
        }

    def phases(self, names: list[str]) -> list[dict[str, Any]]:
        """A loop's items: the steps of those phases, for each host in turn that runs some."""
        chosen = [Phase[name.upper()] for name in names]
        host = self._plain(self._variables["inventory_hostname"])
        plan = self._store.cluster_plan.load() if chosen[0].is_of_cluster else self._store.plans.load(host)

        items = []
        for other_host, positions in batches(plan, chosen):
            label = ", ".join(type(plan.steps[position].task).__name__ for position in positions)
            item: dict[str, Any] = {"steps": positions, "label": label}
            if other_host:
                item["host"] = other_host
            items.append(item)
        return items

    def _outline(self) -> RunOutline:
        if outline := self._store.outline.find():
            return outline
        raise SlotwiseError("--limit selects no host of kube_node or kube_control_plane. Add the host to one of them.")
