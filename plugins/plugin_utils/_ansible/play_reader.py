"""Reads a play, its inventory and its variables into a PlaySpec. All bad input is reported at once."""

from __future__ import annotations

import hashlib
import math
import os
import re
import secrets
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ansible import constants, context
from ansible.errors import AnsibleError
from ansible.template import Templar
from ansible.vars.plugins import get_vars_from_inventory_sources, get_vars_from_path

from .._common import InputError, LimitError, Lookup, Problems, near_miss
from .._kube.draining.drain_options import DrainOptions
from .._kube.events import operator
from .._kube.identity import ADDRESSES, Identity, Inventory, short_name
from .._slots import settings
from .._slots.admission import AdmissionConfig
from .._slots.journal import Durations
from .._slots.model import Candidate, Limit, Limits
from .._slots.play_spec import InventoryHost, PlaySpec
from .._slots.scheduler import PlayResults, with_shared_trials
from .._slots.settings import GROUP_LIMIT, MOST_GROUPS, MOST_HOSTS, SlotSettings
from .internals import run_dir
from .variables import check_untemplated, plain, templating, with_defaults

Variables = Mapping[str, Any]
_HOST_LISTS = ("ansible_play_hosts_all", "ansible_play_hosts", "ansible_play_batch")
_TRIALS = "slotwise_trials"  # Private: a mark for each change that our own playbooks make on a host.
_ONE_AT_A_TIME = "slotwise_one_at_a_time"  # Private: the groups that our own playbooks limit, whatever else is set.
_ALIAS = re.compile(r"\{\{ *(\w+) *\}\}")


class PlayReader:
    def __init__(self, play: Any, variable_manager: Any, task: Any = None) -> None:
        """With a `task`, variables are read as that task sees them."""
        self._play = play
        self._manager = variable_manager
        self._task = task
        self._inventory = variable_manager._inventory
        self._loader = variable_manager._loader
        self._play_variables = variable_manager.get_vars(play=play, task=task)

    def batch(self) -> list[Any]:
        return list(self._inventory.get_hosts(self._play.hosts, order=self._play.order))

    def selected(self) -> list[str]:
        """The hosts of all batches."""
        return [plain(host.name) for host in self._inventory.get_hosts(self._play.hosts, ignore_restrictions=True)]

    def template(self, value: Any, variables: Variables) -> Any:
        if isinstance(value, bool | int | float) or value is None:
            return plain(value)
        # Setting up a Templar for each address of each host would be felt in a large inventory.
        if isinstance(value, str) and "{" not in value and not value.startswith("#jinja2"):
            return plain(value)
        return plain(Templar(loader=self._loader, variables=with_defaults(value, variables)).template(value))

    def text(self, value: Any, variables: Variables) -> str:
        """Templates a short text in mid-play. A bad template gives "", as it must not abandon the hosts in progress."""
        try:
            return str(self.template(value, variables) or "")[:63]
        except (AnsibleError, LimitError):
            return ""

    def spec(self, hosts: Sequence[Any], started: float, problems: Problems) -> PlaySpec:
        """Reads the play for `hosts`, which is not empty. Raises InputError, with whatever `problems` already holds."""
        if len(hosts) > MOST_HOSTS:
            raise InputError(f"The play has {len(hosts)} hosts, and the most is {MOST_HOSTS}. Use --limit or serial.")
        first = self._variables(hosts[0])
        chosen = settings.read(self._lookup(first), problems, started)
        if chosen.context and first.get("rolling_slots_kubeconfig") is None:
            problems.add("rolling_slots_context is set, and rolling_slots_kubeconfig is not. Name the kubeconfig too.")

        name = plain(self._play.get_name())
        state_dir = self._state_dir()
        remembered = Durations(state_dir, name).recall() if chosen.longest_first else {}
        group_limits = self._group_limits(hosts, problems)
        one_at_a_time = dict.fromkeys(self.template(first.get(_ONE_AT_A_TIME), first) or (), settings.limit(1))

        candidates = []
        drain_options = {}
        identities = {}
        gated = set()
        for host in hosts:
            variables = self._variables(host)
            self._check_host(host, variables, first, group_limits, problems)
            lookup = self._lookup(variables)
            host_name = plain(host.name)
            host_settings = settings.read_host(host_name, lookup, problems)
            is_remembered = host_settings.seconds is None
            seconds = remembered.get(host_name) if is_remembered else host_settings.seconds
            drains = host_settings.drains and chosen.kubeconfig is not None
            trials: frozenset[str] = frozenset()
            if chosen.canary:
                trials = frozenset(self.template(variables.get(_TRIALS), variables) or ())
            node = host_settings.node
            candidates.append(Candidate(host_name, node, _groups(host), drains, seconds, trials, is_remembered))
            if host_settings.gates:
                gated.add(host_name)
            if chosen.kubeconfig:
                identities[host_name] = Identity.read(host_name, lookup, problems)
            if drains:
                drain_options[host_name] = DrainOptions.parse(lookup, problems)
        can_soak = self._task is None
        if (chosen.canary_soak or gated) and not can_soak:
            problems.add(
                f"rolling_slots_canary_soak and {settings.GATES} need the strategy slotwise.kube.rolling_slots."
            )
        limits = self._limits(chosen, group_limits | one_at_a_time, problems)
        problems.check()

        holder = f"{operator()}:{os.getpid()}:{secrets.token_hex(3)}"
        return PlaySpec(
            AdmissionConfig(holder, name[:200], limits, chosen.lease_seconds, chosen.wait_timeout),
            chosen,
            with_shared_trials(candidates),
            state_dir,
            run_dir(),
            check_mode=bool(context.CLIARGS.get("check")),
            inventory=self._all_hosts(identities, limits, chosen.exempt_nodes) if chosen.kubeconfig else {},
            drain_options=drain_options,
            gated=frozenset(gated),
            can_soak=can_soak,
        )

    def lookup_of(self, host: Any) -> Lookup:
        return self._lookup(self._variables(host))

    def results(self, chosen: SlotSettings) -> PlayResults:
        """Where the play and our variable both say how many may fail, the stricter holds."""
        rules = []
        if chosen.max_failures is not None:
            rules.append((chosen.max_failures, f"rolling_slots_max_failures is {chosen.max_failures}"))
        percent = self._play.max_fail_percentage
        if percent is not None:
            rules.append((math.floor(percent * len(self.batch()) / 100), f"max_fail_percentage is {percent:g}"))
        return PlayResults(chosen.canary, *min(rules, default=()))

    def _variables(self, host: Any) -> Variables:
        # Left to itself, Ansible would rebuild the lists of all hosts for each host.
        variables = self._manager.get_vars(
            play=self._play, host=host, task=self._task, _hosts=[host.name], _hosts_all=[host.name]
        )
        variables.update((name, self._play_variables[name]) for name in _HOST_LISTS)
        return variables  # type: ignore[no-any-return]

    def _lookup(self, variables: Variables) -> Lookup:
        def lookup(name: str) -> object:
            value = variables.get(name)
            # `ip: "{{ ansible_host }}"` is common, and compiling it costs more than reading all of a host's variables.
            if name in ADDRESSES and isinstance(value, str):
                alias = _ALIAS.fullmatch(value)
                if alias:
                    value = variables.get(alias[1], value)
            return self._templated(name, value, variables)

        return lookup

    def _templated(self, name: str, value: Any, variables: Variables) -> Any:
        with templating(name):
            if value is not None and name in variables:
                check_untemplated(name, variables)
            return self.template(value, variables)

    def _check_host(
        self, host: Any, variables: Variables, first: Variables, limited: Iterable[str], problems: Problems
    ) -> None:
        settings.check_names(variables, problems)
        if len(problems.found) > 20:
            problems.check()
        for name in settings.PLAY_VARIABLES:
            differs = variables.get(name) != first.get(name)
            if differs and not any(name in problem for problem in problems.found):
                problems.add(
                    f"{name} differs between {first['inventory_hostname']} and {host.name}, and it is one setting for "
                    f"the whole play. Set it in the play or for all hosts; to limit one group, use {GROUP_LIMIT}."
                )
        groups = _groups(host)
        is_outside_groups = GROUP_LIMIT in self._play_variables or groups.isdisjoint(limited)
        if variables.get(GROUP_LIMIT) is not None and is_outside_groups:
            problems.add(
                f"{GROUP_LIMIT} is set outside a group's own vars, where it would limit nothing. "
                "Move it there, or name the group: rolling_slots_limits={web: 1}."
            )
        if len(groups) > MOST_GROUPS or len(host.name) > settings.LONGEST_NAME:
            problems.add(
                f"{host.name[:60]} is too large to record: a host may be in {MOST_GROUPS} groups "
                f"and have a name of {settings.LONGEST_NAME} characters."
            )

    def _group_limits(self, hosts: Sequence[Any], problems: Problems) -> dict[str, Limit | None]:
        """Returns the limits that groups set in their own vars. A host's merged variables would show only one."""
        limits: dict[str, Limit | None] = {}
        groups = {group.name: group for host in hosts for group in host.get_groups()}
        for group in groups.values():
            group_vars = {
                **group.get_vars(),
                **get_vars_from_inventory_sources(self._loader, self._inventory._sources, [group], "task"),
                **get_vars_from_path(self._loader, self._loader.get_basedir(), [group], "task"),
            }
            if group_vars.get(GROUP_LIMIT) is not None:
                label = f"{GROUP_LIMIT} of group {group.name}"
                name = plain(group.name)
                member = next(host for host in hosts if name in _groups(host))
                try:
                    value = self._templated(label, group_vars[GROUP_LIMIT], self._variables(member))
                except InputError as error:
                    problems.add(str(error))
                    value = None
                limits[name] = problems.parse(label, value, settings.limit, None)
        return limits

    def _limits(self, chosen: SlotSettings, of_groups: Mapping[str, Limit | None], problems: Problems) -> Limits:
        known = self._inventory.groups
        limits: dict[str, int] = {}
        for name, limit in (*of_groups.items(), *chosen.limits.items()):
            if name not in known:
                meant = near_miss(name, known, cutoff=0.6)
                advice = f"did you mean {meant}?" if meant else "add the group, or drop its limit."
                problems.add(f"rolling_slots_limits names the group {name}, which is not in the inventory; {advice}")
            elif limit:
                most = limit.of(len(known[name].get_hosts()))
                limits[name] = min(most, limits.get(name, most))
        if len(limits) > MOST_GROUPS:
            problems.add(f"{len(limits)} groups have a limit, and the most is {MOST_GROUPS}.")

        pattern = list(chosen.window_of) or self._play.hosts
        whole = self._inventory.get_hosts(pattern, ignore_limits=True, ignore_restrictions=True)
        if not whole:
            problems.add(f"rolling_slots_window_of is {','.join(pattern)}, which matches no host.")
        if (chosen.zone_label or chosen.limit_per_label) and not chosen.kubeconfig:
            problems.add("Zones and limits by label are read from the Nodes. Set rolling_slots_kubeconfig too.")
        by_label = {key: str(limit) for key, limit in chosen.limit_per_label.items()}
        return Limits(chosen.window.of(len(whole)), limits, by_label, chosen.zone_label)

    def _all_hosts(
        self, in_play: Mapping[str, Identity], limits: Limits, exempt: Iterable[str]
    ) -> dict[str, InventoryHost]:
        """Returns every host of the inventory, since a broken node counts in its groups also outside --limit.

        Variables are slow to read, so a host that cannot bear on this play's limits goes by its name alone.
        """
        hosts = {plain(host.name): host for host in self._inventory.hosts.values()}
        groups = {name: _groups(host) for name, host in hosts.items()}
        identities = dict(in_play)

        def read(name: str) -> Identity:
            if name not in identities:
                identities[name] = Identity.read(name, self._lookup(self._variables(hosts[name])), Problems())
            return identities[name]

        inventory = Inventory(hosts, read)
        limited = [name for name in hosts if not groups[name].isdisjoint(limits.groups)]
        exempted = [host for name in exempt for host in inventory.sharing(short_name(name))]
        for short in {short_name(read(name).default) for name in (*in_play, *limited, *exempted)}:
            for rival in inventory.sharing(short):
                read(rival)
        # The implicit localhost can be in a play, though it is not in the inventory.
        return {
            name: InventoryHost(identities.get(name) or Identity(name), groups.get(name, frozenset()))
            for name in (*hosts, *in_play)
        }

    def _state_dir(self) -> Path:
        typed = plain(self._inventory._sources)
        sources = sorted(os.path.realpath(source) if os.path.exists(source) else source for source in typed)
        key = hashlib.sha256("\n".join(sources).encode()).hexdigest()[:16]
        return Path(plain(constants.ANSIBLE_HOME)).expanduser() / "slotwise" / key


def _groups(host: Any) -> frozenset[str]:
    return frozenset(plain(group.name) for group in host.get_groups())
