"""Reads what is wanted of a host, and observes what runs on it."""

import os
import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

from ...module_utils._node.observe import Observe
from ...module_utils._node.subjects.control_plane.admin_access import FindAdminDenied
from ...module_utils._node.subjects.etcd.etcd_health import FindEtcdView
from .. import _subjects
from .._common import Lookup, Problems, text, write_private
from .._common.node_calls import OnNode, ask
from .._kube.draining import drain_options
from .._operations.join import join
from .._operations.rotate import cluster_stages, holdings
from .._plan import Goal, Host, Probe, approval
from .._plan.components import certificate_dates
from .._plan.inventory import groups, layout_defaults
from .._plan.inventory.wanted import VariableReader, Wanted
from .._plan.shared import OsUpdates
from .._planner import kubespray_variables, options
from .._planner.planner import node_name
from .._slots import settings
from .._subjects import containerd, os_packages
from .._subjects.control_plane import component_config
from . import approved_plan, bound_inputs, other_hosts, rotating
from .bound_inputs import TASK_FILES, RecordingLookup
from .store import Observation, RunStore
from .task_files.search import AnsibleView


def read_variables(
    name: str,
    in_groups: Iterable[str],
    lookup: Lookup,
    defined: Collection[str],
    inventory_dir: str | None,
    extra: Collection[str] = (),
) -> Observation:
    """Reads what is wanted of a host. `extra` are those of the `defined` variables that came with -e.

    Bad input is noted and not raised, so that one message can cover every host.
    """
    problems = Problems()
    lookup = RecordingLookup(lookup, inventory_dir)
    read = VariableReader(lookup, problems)
    wanted = _find_task_files(_subjects.read_wanted(read, defined), inventory_dir, problems)
    options.parse(read)
    warnings = options.check_names(read, defined, drain_options.VARIABLES)
    drain = drain_options.DrainOptions.parse(lookup, problems)
    settings.check(lookup, problems)
    settings.check_names(defined, problems)
    unknown = options.unknown_names(defined, drain_options.VARIABLES)
    for typed in unknown:
        if typed in extra:
            problems.add(f"{typed} is not a variable of slotwise.kube. docs/variables.md lists them.")
    return Observation(
        Host(name, wanted, None, node_name(name, wanted.node_name, None), groups.canonical(in_groups)),
        problems=tuple(problems.found),
        warnings=tuple(warnings),
        drain=drain,
        not_compared=(*kubespray_variables.not_compared(defined), *wanted.untemplated - {"ansible_host"}, *unknown),
        variables=lookup.hashes,
    )


def defaults_for(store: RunStore, name: str) -> Mapping[str, object]:
    """Returns Kubespray's defaults for the host's layout, once that is observed. A new host gets a control plane's."""
    seen = store.observations.find(name)
    if seen is None or seen.host.facts is None:
        return layout_defaults.of(None)
    if layout_defaults.has_layout(seen.host.facts):
        return layout_defaults.of(seen.host.facts)
    return store.control_planes_defaults.find() or layout_defaults.of(None)


def was_read_with_other_defaults(store: RunStore, name: str) -> bool:
    """Whether the host's variables have to be read again, now that the layout is known."""
    assumed = store.assumed_defaults.find(name)
    if not assumed:
        return False
    actual = defaults_for(store, name)
    return any(actual.get(default) != value for default, value in assumed.items())


def with_hooks(seen: Observation, earlier: Observation | None, ansible: AnsibleView) -> Observation:
    """`earlier` is the host's observation from an earlier plan of the same run."""
    wanted = seen.host.wanted
    if not bound_inputs.serves_approval(seen.variables):
        return replace(seen, hooks=bound_inputs.unread_hooks(wanted))
    hooks = bound_inputs.hooks_of(wanted, ansible)
    if earlier and earlier.goal:
        # The task files may have run by now, and have set variables of their own. Only the files can have changed.
        hooks = replace(earlier.hooks, files=hooks.files)
    return replace(seen, hooks=hooks)


def with_os_updates(store: RunStore, seen: Observation, lookup: Lookup) -> Observation:
    """Says which updates to look for. The run's first plan fixes their versions, unless an approved plan has."""
    host = replace(seen.host, os_updates=os_packages.wanted_updates(seen.host, Goal(seen.goal)))
    earlier_plan = store.plans.find(host.name)
    fixed = earlier_plan.shared.find(OsUpdates) if earlier_plan else None
    if host.os_updates and fixed:
        return replace(seen, host=replace(host, os_updates=fixed))
    approved_file = Problems().read(lookup, approval.VARIABLE, text, "")
    return replace(seen, host=approved_plan.with_approved_packages(host, approved_file))


def save_report_paths(store: RunStore, lookup: Lookup) -> None:
    """Stores where the reports go, so early that a run which fails on its input, or reaches no host, has one too."""
    paths = [Problems().read(lookup, f"rolling_slots_report_{kind}", text, None) for kind in ("json", "html")]
    if any(paths):
        store.report_paths.save(paths)


def observe(
    store: RunStore,
    host: Host,
    on_node: OnNode,
    borrow_credentials: bool = False,
    rotates: bool = False,
    more_probes: Iterable[Probe] = (),
) -> Host:
    rotates = rotates or bool(holdings.found_on(host).found)
    probes = list(more_probes)
    for subject in _subjects.SUBJECTS:
        probe = subject.probe(host) if subject.probe else None
        if probe:
            probes.append(probe)
    if groups.runs_control_plane_or_etcd(host.groups):
        probes.append(FindEtcdView())
    if groups.CONTROL_PLANE in host.groups:
        probes.append(FindAdminDenied())
    borrows = borrow_credentials and groups.CONTROL_PLANE in host.groups
    if containerd.may_hold_passwords(host) or component_config.may_hold_secrets(host):
        store.guard()

    answer = ask(on_node, Observe(host.wanted.patches_dir, probes, borrows, host.in_slot, rotates))
    facts = answer["facts"]
    kubeconfig = answer["kubeconfig"]
    name = node_name(host.name, host.wanted.node_name, facts)
    host = replace(host, facts=facts, node_name=name, clock=facts.now - time.time())
    if rotates or rotating.concerns(host):
        store.guard()
        found = ask(on_node, cluster_stages.finder(host))["credentials"]
        host = replace(host, facts=replace(facts, of_subjects=[*facts.of_subjects, found]))

    # Where this host's admin.conf will not do, another control plane's may.
    if (
        kubeconfig
        and facts.control_plane
        and join.is_complete(host)
        and "admin.conf" not in certificate_dates.expired(host)
    ):
        store.guard()
        write_private(store.borrowed_kubeconfig, kubeconfig.encode())
    return host


def save(store: RunStore, observation: Observation, needs: Iterable[str]) -> None:
    """Stores the observation, and which of the needs its host meets, so that no other host is asked for them."""
    store.observations.save(observation, observation.host.name)
    for need in needs:
        if other_hosts.meets(observation.host, need):
            store.needs_met.save(observation.host.name, need)
            if need == other_hosts.CONTROL_PLANE:
                store.control_planes_defaults.save(dict(layout_defaults.of(observation.host.facts)))


def _find_task_files(wanted: Wanted, inventory_dir: str | None, problems: Problems) -> Wanted:
    """Resolves the paths of the operator's task files. Ansible would look beside our playbook, and after the drain."""
    places = list(dict.fromkeys(filter(None, [inventory_dir, os.getcwd()])))

    def find(variable: str, typed: str) -> str:
        candidates = [os.path.join(place, os.path.expanduser(typed)) for place in places]
        for candidate in candidates:
            if os.path.isfile(candidate):
                return candidate
        problems.add(f"{variable} names {typed}, which is not in {' or '.join(places)}. Correct the path.")
        return typed

    resolved: dict[str, Any] = {}
    for key, variable in TASK_FILES.items():
        resolved[key] = tuple(find(variable, typed) for typed in getattr(wanted, key))
    return replace(wanted, **resolved)
