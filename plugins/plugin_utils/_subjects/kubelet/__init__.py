"""The kubelet's settings and flags, and whether it runs with its present files."""

import os
from typing import Any

from ....module_utils._node import paths
from ..._common import Version
from ..._plan import KUBELET, Check, Cluster, Draft, Host, Level, Refusal, Subject, Trait, proposes
from ..._plan.components import kubelet_settings, layouts, version_change
from ..._plan.components.kubelet_settings import Flags, Path, Settings, name, same, show
from ..._plan.components.layouts import Edit
from ..._plan.components.owned_settings import Owned
from ..._plan.owned_values import DROPPED
from ..._plan.shared import KubeletRewrite
from . import firewall, kubelet_upgrade, planned_start, release_rules, restart, running_settings
from .next_start import NextStart
from .running_settings import RunningSettings


@proposes
def propose(host: Host, cluster: Cluster, draft: Draft) -> None:
    planned = planned_start.of(host, cluster, draft)
    start = planned.start
    running = running_settings.compare(host, planned.start)
    if planned.rewrite and planned.version:
        kubelet_upgrade.describe(host, layouts.detect(host.seen), cluster, planned.version, planned.rewrite, draft)
        draft.caused_by_release()
        draft.share(KubeletRewrite(planned.rewrite.patch, planned.rewrite.files[paths.KUBEADM_FLAGS]))
    _compare(host, start, running, draft)
    start.lists.announce(draft)
    start.firewall.announce(draft)
    for changed in host.kubelet.newer:
        draft.change("kubelet_stale", Level.RESTART, f"{changed} changed after the kubelet started")
    if host.kubelet.version is None:
        draft.change("kubelet_stopped", Level.RESTART, "the kubelet is not running")
    old_root = _root_dir(running.flags)
    new_root = _root_dir(start.flags)
    if old_root != new_root:
        reason = f"with --root-dir={new_root}, its pods' volumes stay behind in {old_root}"
        draft.change("kubelet_flag", Level.DRAIN, reason, binding=True)
    if draft.proposal.changes or version_change.of(host, cluster):
        draft.restart(KUBELET)
        draft.share(Trait.RESTARTS_KUBELET)
        if draft.proposal.level < Level.DRAIN:
            _describe_disturbing(start, running, draft)
    if planned.version and planned.version != Version.find(host.kubelet.version):
        _check_release(host, cluster, start, planned.version, draft)


def _root_dir(flags: Flags) -> str:
    return os.path.normpath(flags.get("root-dir", [paths.KUBELET_ROOT])[-1])


def _describe_disturbing(start: NextStart, running: RunningSettings, draft: Draft) -> None:
    """Adds a change that needs a drain for each setting with which the restart would disturb the running pods."""
    for path in running.disturbing:
        new = start.settings.get(path)
        old = show(path, running.baseline.get(path))
        draft.differs("kubelet_setting", Level.DRAIN, f"kubelet {name(path)}", old, show(path, new), exact=new)


def _check_release(host: Host, cluster: Cluster, start: NextStart, release: Version, draft: Draft) -> None:
    change = version_change.of(host, cluster)
    final = host.final or release
    runs_kubeadm = bool(change and change.runs_kubeadm)
    release_rules.check_cgroups(host, start.settings, final, runs_kubeadm, draft)
    flag = kubelet_upgrade.POD_INFRA
    if release.minor >= 35 and flag in start.flags:
        message = f"The {release} kubelet refuses the flag --{flag}. Remove it from its unit or its flags."
        draft.refuse(Check.FLAGS, message)


def _compare(host: Host, start: NextStart, running: RunningSettings, draft: Draft) -> None:
    """Compares the running settings and flags with what the inventory says, and with what it no longer says."""
    wanted = host.wanted
    dropped_settings = start.edit.settings.changes.keys() & start.edit.settings.dropped
    dropped_flags = (start.edit.flags.changes.keys() & start.edit.flags.dropped) - {layouts.CONFIG_DIR}
    now = running.in_effect
    future = start.settings

    def level(*prefix: str) -> Level:
        return Level.DRAIN if any(path[: len(prefix)] == prefix for path in running.disturbing) else Level.RESTART

    named = {*wanted.settings, *kubelet_settings.with_flags({}, wanted.flags), *dropped_settings}
    _check_cgroup_driver(named, now, future)
    differing = kubelet_settings.unmet(wanted.settings, now)
    differing += [path for path, value in wanted.settings.items() if _unwritten_zero(path, value, now, running.on_disk)]
    for path in dict.fromkeys(differing):
        values = show(path, now.get(path)), show(path, wanted.settings[path])
        draft.differs("kubelet_setting", level(*path), f"kubelet {name(path)}", *values, exact=wanted.settings[path])
    for path in sorted(dropped_settings):
        back = f"{show(path, future[path]) if path in future else 'its default'}{DROPPED}"
        values = show(path, now.get(path)), back
        draft.differs("kubelet_setting", level(*path), f"kubelet {name(path)}", *values, exact=future.get(path))
    for flag in sorted(wanted.flags.keys() | dropped_flags):
        has = running.flags.get(flag, [])
        if flag not in wanted.flags or not kubelet_settings.same_flag(flag, wanted.flags[flag], has):
            was = " ".join(running.flags.get(flag, ["unset"]))
            will = " ".join(start.flags.get(flag, ["unset"]))
            setting = kubelet_settings.path_of_flag(flag) or ("",)
            draft.differs("kubelet_flag", level(*setting), f"kubelet --{flag}", was, will)
    _note_possible_hand_edits(host, start.edit, dropped_settings, dropped_flags, draft)


def _note_possible_hand_edits(host: Host, edit: Edit, settings: set[Path], flags: set[str], draft: Draft) -> None:
    """Names each of these dropped values that is reverted although our record does not say what we had set."""
    owned = Owned.of(host.record(paths.OWNED))
    unproven = [
        f"{name(path)}: {show(path, edit.settings.meanwhile[path].value)}"
        for path in sorted(settings)
        if owned.settings[path].value is None
    ]
    for flag in sorted(flags):
        if owned.flags[flag].value is None:
            unproven += kubelet_settings.words_of({flag: edit.flags.meanwhile[flag].value})
    if unproven:
        draft.note(
            f"an earlier slotwise.kube did not record which value it set, so these are taken to be ours and are "
            f"reverted: {', '.join(unproven)}; if one is a hand edit that should stay, put it in the inventory"
        )


def _unwritten_zero(path: Path, value: Any, running: Settings, on_disk: Settings) -> bool:
    return not same(path, value, running.get(path)) and not (path in on_disk and same(path, value, on_disk[path]))


def _check_cgroup_driver(named: set[Path], running: Settings, future: Settings) -> None:
    """`named` are the settings that the inventory gives or has dropped."""
    path = ("cgroupDriver",)
    now = running.get(path, "cgroupfs")
    then = future.get(path, "cgroupfs")
    if now != then and path in named:
        raise Refusal(
            f"kubelet cgroupDriver: running {now}, wanted {then}. Changing it in place breaks the running pods and "
            "needs the container runtime changed too. Remove the node, change its runtime, and add it again."
        )


SUBJECT = Subject(propose, variables=firewall.Variables, restarter=restart.RESTARTER)
