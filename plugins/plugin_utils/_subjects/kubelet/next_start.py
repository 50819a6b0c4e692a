"""The files, flags and settings that a kubelet will have at its next start."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

from ....module_utils._node import paths
from ....module_utils._node.subjects.kubelet.kubelet import Kubelet
from ..._plan import Cluster, Goal, Host, Refusal, node_lists
from ..._plan.components import kernel_defaults, kubelet_settings, layouts
from ..._plan.components.kubelet_settings import Flags, Settings, name, same
from ..._plan.components.layouts import CONFIG_DIR, Edit, Layout
from ..._plan.components.owned_settings import Owned
from ..._plan.inventory import kubelet_variables
from . import firewall


@dataclass(frozen=True)
class NextStart:
    edit: Edit
    texts: Mapping[str, str | None]
    flags: Flags
    settings: Settings
    lists: node_lists.Extension  # Its files are among those of `edit`.
    firewall: firewall.FirewallEdit  # So are these.


def next_start(host: Host, cluster: Cluster, layout: Layout, rewritten: Mapping[str, str]) -> NextStart:
    """`rewritten` are the files that earlier steps of the slot will have changed."""
    kubelet = dataclasses.replace(host.kubelet, files={**host.kubelet.files, **rewritten})
    if cluster.goal is Goal.PATCH:
        return _unedited(kubelet, layout)

    owned = Owned.of(host.record(paths.OWNED))
    unknown = host.wanted.untemplated
    kept_settings = {
        path: owned.settings[path].value
        for path in kubelet_variables.unknown_settings(unknown)
        if path in owned.settings
    }
    kept_flags = {
        flag: owned.flags[flag].value for flag in kubelet_variables.unknown_flags(unknown) if flag in owned.flags
    }
    edit = layout.edit(kubelet, owned, kept_settings | host.wanted.settings, kept_flags | dict(host.wanted.flags))
    texts = {**kubelet.files, **edit.files}

    addresses = firewall.edit(host, cluster, {path: texts.get(path) or "" for path in kubelet.unit_files})
    texts |= addresses.files

    of_the_unit = {path: texts.get(path) or "" for path in (*kubelet.unit_files, *kubelet.environment_files)}
    lists = node_lists.in_unit_files(of_the_unit, host, cluster)
    edit = dataclasses.replace(edit, files=edit.files | addresses.files | lists.texts)
    texts |= lists.texts

    flags = layouts.next_flags(kubelet, texts)
    from_files = layouts.next_settings(kubelet, texts)
    check_overrides(host.wanted.settings, host.wanted.flags, from_files, flags)
    settings = kubelet_settings.with_flags(from_files, flags)
    if kernel_defaults.are_protected(settings) and kernel_defaults.SETTING in edit.owned.settings:
        # The running kubelet has set them, so the new one starts. After a reboot it would not.
        edit = dataclasses.replace(edit, files={kernel_defaults.FILE: kernel_defaults.TEXT} | edit.files)
    return NextStart(edit, texts, flags, settings, lists, addresses)


def _unedited(kubelet: Kubelet, layout: Layout) -> NextStart:
    edit = dataclasses.replace(layout.edit(kubelet, Owned(), {}, {}), files={})
    flags = layouts.next_flags(kubelet, kubelet.files)
    settings = kubelet_settings.with_flags(layouts.next_settings(kubelet, kubelet.files), flags)
    return NextStart(edit, kubelet.files, flags, settings, node_lists.Extension(), firewall.FirewallEdit())


def needs_configz(host: Host) -> bool:
    wants = host.wanted.settings or host.wanted.flags
    return host.kubelet_runs and bool(wants or host.kubelet.newer or paths.OWNED in host.seen.records)


def check_overrides(settings: Settings, wanted_flags: Flags, from_files: Settings, flags: Flags) -> None:
    problems = []
    for path, value in settings.items():
        if not same(path, value, from_files.get(path)):
            problems.append(f"A later drop-in in {flags[CONFIG_DIR][-1]} overrides the kubelet setting {name(path)}.")
        for flag, values in flags.items():
            if not same(path, value, kubelet_settings.with_flags({path: value}, {flag: values}).get(path)):
                problems.append(f"The kubelet's flag --{flag}={values[-1]} overrides the setting {name(path)}.")
    for flag, values in wanted_flags.items():
        if not kubelet_settings.same_flag(flag, values, flags.get(flag, [])):
            problems.append(f"The kubelet's unit gives --{flag}={flags[flag][-1]} after kubelet_custom_flags.")
    if problems:
        raise Refusal(" ".join([*problems, "The kubelet would ignore what the inventory says; remove one of the two."]))
