"""The variables that concern a whole run, and those whose very name is a problem."""

import time
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from .. import _subjects
from .._common import Problems, boolean, choice, duration, mapping, near_miss, strings, text, variable, variable_names
from .._operations.backup.backup_options import BackupOptions
from .._operations.rotate.rotate_options import RotateOptions
from .._plan.inventory.wanted import GATES, VariableReader
from .._slots import settings

STRATEGIES = {"rolling_slots": "slotwise.kube.rolling_slots", "host_pinned": "ansible.builtin.host_pinned"}

_NO_PAUSE = "use slotwise_gates, a pause task in slotwise_before_tasks, or the steer playbook"
NOT_HONOURED = {
    "serial": "set rolling_slots_window",
    "upgrade_node_confirm": _NO_PAUSE,
    "upgrade_node_pause_seconds": _NO_PAUSE,
    "upgrade_node_post_upgrade_confirm": _NO_PAUSE,
    "upgrade_node_post_upgrade_pause_seconds": _NO_PAUSE,
    "upgrade_node_always_cordon": "set slotwise_version_change or slotwise_force_level to drain",
    "upgrade_post_cilium_wait_timeout": "every DaemonSet is waited for, up to slotwise_ready_timeout",
    "system_upgrade": "set slotwise_os_updates, or run the patch playbook",
    "system_upgrade_reboot": "set slotwise_reboot",
    "kubeadm_patches": "the files already in kubeadm_patches_dir are applied, but are not written from this",
    "kubelet_node_config_extra_args": "set kubelet_config_extra_args in group_vars/kube_node",
    "kubelet_node_custom_flags": "set kubelet_custom_flags in group_vars/kube_node",
}
_DISTINCT = (
    *("kube_version", "node_labels", "node_taints", "dl_k8s_io_url", "drain_timeout", "drain_grace_period"),
    *(name for name in _subjects.VARIABLES if len(name) >= 14),
)
"""The names that no other variable is likely to be one letter away from."""


def _strategy(value: object) -> str:
    return STRATEGIES[choice(*STRATEGIES)(text(value).rpartition(".")[2])]


@dataclass(frozen=True)
class RunOptions:
    strategy: str = variable("slotwise_strategy", _strategy, STRATEGIES["rolling_slots"])
    plan_file: str | None = variable("slotwise_plan_file", text)
    markdown_file: str | None = variable("slotwise_plan_markdown_file", text)
    metrics_file: str | None = variable("slotwise_metrics_file", text)
    approved_plan: str | None = variable("slotwise_approved_plan", text)
    destroyed_hosts: tuple[str, ...] = variable("slotwise_destroyed_hosts", strings, ())
    backs_up_first: bool = variable("slotwise_backup_before_upgrade", boolean, default=False)
    fail_on_drift: bool = variable("slotwise_fail_on_drift", boolean, default=False)
    list_not_compared: bool = variable("slotwise_list_not_compared", boolean, default=False)
    fail_on_not_compared: bool = variable("slotwise_fail_on_not_compared", boolean, default=False)
    ignored_variables: tuple[str, ...] = variable("slotwise_ignore_variables", strings, ())
    note: str = variable("slotwise_note", text, "")
    confirmed: bool = variable("skip_confirmation", boolean, default=False)
    backup: BackupOptions = field(default_factory=BackupOptions)
    rotate: RotateOptions = field(default_factory=RotateOptions)
    window_closed: str = ""  # When the next maintenance window opens, if none is open as the run begins.
    kubeconfig: str | None = None
    context: str | None = None
    api_servers: tuple[str, ...] = ()
    slots: dict[str, Any] = field(default_factory=dict)
    """The operator's values of the variables for which our plays have other defaults than the strategy."""

    @property
    def namespace(self) -> str:
        return str(self.slots.get("namespace", "kube-system"))


VARIABLES = (
    *variable_names(RunOptions),
    *variable_names(BackupOptions),
    *variable_names(RotateOptions),
    "node",
)

_OF_OTHER_PLAYS = """
    history_file status_file steer steer_force steer_group steer_node steer_reason maintenance_kubelet_service
    maintenance_kubelet_start maintenance_ready_timeout maintenance_wait_for_daemonsets
"""
_INTERNAL = """
    after_uncordon asks completed confirmation gate gate_result goal leaving node one_at_a_time phases planning plugins
    question replaces_backup round slots task_file trials uncordoned_node work
"""
_NOT_READ_HERE = frozenset(f"slotwise_{name}" for name in f"{_OF_OTHER_PLAYS} {_INTERNAL}".split())


def parse(read: VariableReader) -> RunOptions:
    """The strategy's variables are only taken here; its own code checks them."""
    quiet = VariableReader(read.lookup, Problems())
    if quiet.problems.look_up(read.lookup, "slotwise_approved_plan") == "":
        # As it is when a pipeline's own variable is not set.
        read.problems.add("slotwise_approved_plan is empty. Name the plan's file or, to run without one, make it null.")
    slots = {name: quiet(f"rolling_slots_{name}", text) for name in ("canary", "order", "namespace")}
    slots["window_of"] = quiet("rolling_slots_window_of", strings)
    slots["limits"] = quiet("rolling_slots_limits", mapping)
    slots["window"] = quiet("rolling_slots_window", lambda value: value)
    slots["canary_soak"] = quiet("rolling_slots_canary_soak", duration)
    now = time.time()
    schedule = settings.read_schedule(read.lookup, quiet.problems, now)
    options = RunOptions(
        **read.problems.read_fields(RunOptions, read.lookup),
        backup=BackupOptions(**read.problems.read_fields(BackupOptions, read.lookup)),
        rotate=RotateOptions(**read.problems.read_fields(RotateOptions, read.lookup)),
        window_closed=schedule.over(now) or schedule.closed(now),
        kubeconfig=quiet("rolling_slots_kubeconfig", text),
        context=quiet("rolling_slots_context", text),
        api_servers=quiet("rolling_slots_api_servers", strings, ()),
        slots={name: value for name, value in slots.items() if value is not None},
    )
    if options.backs_up_first and not options.backup.file:
        read.problems.add("slotwise_backup_before_upgrade is set, and slotwise_backup_file is not. Name the file.")
    return options


def check_names(read: VariableReader, names: Collection[str], others: tuple[str, ...]) -> list[str]:
    """Notes a near miss of one of our names as a problem: it would silently change nothing. Returns warnings."""
    for name in names:
        if meant := _intended_name(name, others):
            read.problems.add(_misspelt(name, meant))
    return [
        f"Kubespray's {name} is not honoured: {instead}."
        for name, instead in NOT_HONOURED.items()
        if name in names and not _is_off(read, name)
    ]


def unknown_names(names: Collection[str], others: tuple[str, ...]) -> list[str]:
    """Returns the names with our prefix that we do not have, and that are no near miss either."""
    ours = [name for name in names if name.startswith("slotwise_") and name not in _NOT_READ_HERE]
    return [name for name in ours if not _is_known(name, others) and not _intended_name(name, others)]


def check_backup_names(names: Collection[str], problems: Problems) -> None:
    """With misspelt recipients a backup would be in the clear. No other slip stands in the way of one."""
    for name in names:
        meant = _intended_name(name, ())
        if meant and meant in variable_names(BackupOptions):
            problems.add(_misspelt(name, meant))


def _misspelt(name: str, meant: str) -> str:
    return f"{name} is not a variable of slotwise.kube; did you mean {meant}?"


def _is_off(read: VariableReader, name: str) -> bool:
    quiet = VariableReader(read.lookup, Problems())
    value = quiet(name, lambda value: value, default=True)
    return str(value).lower() in ("false", "no", "0", "[]", "{}")


def _is_known(name: str, others: tuple[str, ...]) -> bool:
    return name in (*_subjects.VARIABLES, *VARIABLES, *others) or name.startswith(f"{GATES}_")


@cache
def _intended_name(name: str, others: tuple[str, ...]) -> str | None:
    if _is_known(name, others):
        return None
    if name.lower().startswith(("slot", "solt")):
        known = (*_subjects.VARIABLES, *VARIABLES, *others)
        return near_miss(name, [candidate for candidate in known if candidate.startswith("slotwise_")], 0.87)
    # Kubespray has hundreds of names, many of them alike. So only a slip of one letter counts.
    return next((candidate for candidate in _DISTINCT if _one_typo_apart(name.lower(), candidate)), None)


def _one_typo_apart(typed: str, meant: str) -> bool:
    if abs(len(typed) - len(meant)) > 1 or typed[:2] != meant[:2]:
        return False
    while typed and typed[:1] == meant[:1]:
        typed = typed[1:]
        meant = meant[1:]
    is_added = typed[1:] == meant
    is_left_out = typed == meant[1:]
    is_replaced = typed[1:] == meant[1:]
    is_swapped = typed == meant[1::-1] + meant[2:]
    return is_added or is_left_out or is_replaced or is_swapped
