"""Whether a kubelet runs with the wanted settings and flags, and how much a change to them disturbs."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...module_utils._node import paths
from ...module_utils._node.facts import Kubelet
from . import kubelet_settings, layouts
from .addresses import bracketed
from .kubelet_settings import Flags, Path, Settings, name, same, show
from .kubelet_upgrade import POD_INFRA
from .layouts import CONFIG_DIR, Edit, Layout, Owned
from .model import Host, HostPlan, Level, Refusal
from .release import Version

CGROUP_V1_ADVICE = (
    "Move it to v2, or set failCgroupV1: false in kubelet_config_extra_args and add SystemVerification to "
    "kubeadm_ignore_preflight_errors."
)
_CPU_STATE, _MEMORY_STATE = (f"{paths.KUBELET_ROOT}/{manager}_manager_state" for manager in ("cpu", "memory"))
_DEFAULTS: Settings = {
    ("cpuManagerPolicy",): "none",
    ("memoryManagerPolicy",): "None",
    ("topologyManagerPolicy",): "none",
    ("topologyManagerScope",): "container",
    ("podPidsLimit",): -1,
    ("resolvConf",): "/etc/resolv.conf",
    ("maxPods",): 110,
    ("cgroupDriver",): "cgroupfs",
    ("containerRuntimeEndpoint",): "unix:///run/containerd/containerd.sock",
}
# Pods keep what these were when they started.
_FIXED_AT_POD_START = (
    *("topologyManagerPolicy", "topologyManagerScope", "topologyManagerPolicyOptions"),
    *("clusterDNS", "clusterDomain", "resolvConf", "podPidsLimit"),
    *("cgroupDriver", "cgroupRoot", "containerRuntimeEndpoint"),
)
_RESERVATIONS = ("kubeReserved", "systemReserved")


@dataclass(frozen=True)
class NextStart:
    """What the kubelet will start with."""

    edit: Edit
    texts: Mapping[str, str | None]
    flags: Flags
    from_files: Settings
    settings: Settings


@dataclass(frozen=True)
class Restart:
    """What a restart of this kubelet involves, whatever its reason."""

    files: list[list[str | None]]
    state_files: list[str]
    health_url: str | None
    previous_health_url: str | None


def next_start(host: Host, layout: Layout, rewritten: Mapping[str, str]) -> NextStart:
    """`rewritten` are the files that earlier steps of the slot will have changed."""
    kubelet = dataclasses.replace(host.kubelet, files={**host.kubelet.files, **rewritten})
    edit = layout.edit(kubelet, Owned.of(host.record(paths.OWNED)), host.wanted.settings, host.wanted.flags)
    texts = {**kubelet.files, **edit.files}
    flags, from_files = layouts.next_flags(kubelet, texts), layouts.next_settings(kubelet, texts)
    check_overrides(host.wanted.settings, host.wanted.flags, from_files, flags)
    return NextStart(edit, texts, flags, from_files, kubelet_settings.with_flags(from_files, flags))


def needs_configz(host: Host) -> bool:
    kubelet = host.facts and host.facts.kubelet
    if not host.facts or not kubelet or not kubelet.version:
        return False
    return bool(host.wanted.settings or host.wanted.flags or kubelet.newer or paths.OWNED in host.facts.records)


def unmet(wanted: Settings, running: Settings) -> list[Path]:
    """A zero asks for the kubelet's default, so it cannot be checked against what runs."""
    return [
        path
        for path, value in wanted.items()
        if not same(path, value, running.get(path)) and (isinstance(value, bool) or not same(path, value, None))
    ]


def decide(host: Host, kubelet: Kubelet, start: NextStart, plan: HostPlan) -> Restart:
    wanted, owned = host.wanted, Owned.of(host.record(paths.OWNED))
    edit, flags, future = start.edit, start.flags, start.settings
    on_disk = layouts.next_settings(kubelet, kubelet.files)
    running_flags = (
        layouts.lenient_flags(kubelet.flags) if kubelet.version else layouts.next_flags(kubelet, kubelet.files)
    )
    current = kubelet_settings.with_flags(on_disk, running_flags)
    running = _DEFAULTS | current if host.configz is None else kubelet_settings.flatten(host.configz)
    # With no file changed since its start, the files say what runs, and in the terms of those that we write.
    baseline = running if kubelet.newer and host.configz is not None else current
    disturbing = _disturbing(baseline, future)

    def level(*prefix: str) -> Level:
        return Level.DRAIN if any(path[: len(prefix)] == prefix for path in disturbing) else Level.RESTART

    _check_cgroup_driver(wanted.settings | kubelet_settings.with_flags({}, wanted.flags), owned, running, future)
    differing = unmet(wanted.settings, running)
    differing += [path for path, value in wanted.settings.items() if _unwritten_zero(path, value, running, on_disk)]
    for path in dict.fromkeys(differing):
        values = show(path, running.get(path)), show(path, wanted.settings[path])
        plan.differs("kubelet_setting", level(*path), f"kubelet {name(path)}", *values)
    for path in sorted(owned.settings.keys() - wanted.settings.keys()):
        back = f"{show(path, future[path]) if path in future else 'its default'} (dropped from the inventory)"
        plan.differs("kubelet_setting", level(*path), f"kubelet {name(path)}", show(path, running.get(path)), back)
    for flag in sorted(wanted.flags.keys() | owned.flags.keys() - {CONFIG_DIR}):
        if flag not in wanted.flags or not kubelet_settings.same_flag(
            flag, wanted.flags[flag], running_flags.get(flag, [])
        ):
            was, will = (" ".join(side.get(flag, ["unset"])) for side in (running_flags, flags))
            setting = kubelet_settings.path_of_flag(flag) or ("",)
            plan.differs("kubelet_flag", level(*setting), f"kubelet --{flag}", was, will)
    for changed in kubelet.newer:
        plan.change("kubelet_stale", Level.RESTART, f"{changed} changed after the kubelet started")
    if kubelet.version is None:
        plan.change("kubelet_stopped", Level.RESTART, "the kubelet is not running")
    old_root, new_root = (
        os.path.normpath(side.get("root-dir", [paths.KUBELET_ROOT])[-1]) for side in (running_flags, flags)
    )
    if old_root != new_root:
        plan.change(
            "kubelet_flag", Level.DRAIN, f"with --root-dir={new_root}, its pods' volumes stay behind in {old_root}"
        )
    if disturbing and plan.changes and plan.level < Level.DRAIN:
        for path in disturbing:
            values = show(path, baseline.get(path)), show(path, future.get(path))
            plan.differs("kubelet_setting", Level.DRAIN, f"kubelet {name(path)}", *values)

    # If the writes are cut off, the record must still name every key that may be ours.
    both = Owned(edit.owned.settings | owned.settings, edit.owned.flags | owned.flags)
    writes = [(paths.OWNED, both.record()), *edit.files.items(), (paths.OWNED, edit.owned.record())]
    return Restart(
        files=[list(write) for write in writes],
        state_files=sorted({state for state in disturbing.values() if state}),
        health_url=_health_url(future),
        previous_health_url=_health_url(current),
    )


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


def check_version(host: Host, start: NextStart, version: Version) -> None:
    """What is known to stop that release from starting. After the drain is too late to find out."""
    if version.minor < 35:
        return
    if not host.seen.cgroup_v2 and str(start.settings.get(("failCgroupV1",))).lower() != "false":
        raise Refusal(f"The {version} kubelet refuses this host's cgroup v1. {CGROUP_V1_ADVICE}")
    if POD_INFRA in start.flags:
        raise Refusal(f"The {version} kubelet refuses the flag --{POD_INFRA}. Remove it from its unit or its flags.")


def _unwritten_zero(path: Path, value: Any, running: Settings, on_disk: Settings) -> bool:
    return not same(path, value, running.get(path)) and not (path in on_disk and same(path, value, on_disk[path]))


def _check_cgroup_driver(wanted: Settings, owned: Owned, running: Settings, future: Settings) -> None:
    path = ("cgroupDriver",)
    now, then = running.get(path, "cgroupfs"), future.get(path, "cgroupfs")
    if now != then and (path in wanted or path in owned.settings):
        raise Refusal(
            f"kubelet cgroupDriver: running {now}, wanted {then}. Changing it in place breaks the running pods and "
            "needs the container runtime changed too. Remove the node, change its runtime, and add it again."
        )


def _disturbing(before: Settings, after: Settings) -> dict[Path, str | None]:
    """The changes that need a drain, each with the state file that would stop the kubelet from starting after it."""
    old, new = (
        _DEFAULTS | {path: _unaliased(path, value) for path, value in side.items() if not same(path, value, None)}
        for side in (before, after)
    )
    static_cpu = new[("cpuManagerPolicy",)] == "static"
    static_memory = new[("memoryManagerPolicy",)] == "Static"
    found: dict[Path, str | None] = {}
    for path in sorted(old.keys() | new.keys()):
        key = path[0]
        if same(path, old.get(path), new.get(path)):
            continue
        reserves = (
            path[-1] if key in _RESERVATIONS else {"reservedSystemCPUs": "cpu", "reservedMemory": "memory"}.get(key)
        )
        if key in ("cpuManagerPolicy", "cpuManagerPolicyOptions") or (static_cpu and reserves == "cpu"):
            found[path] = _CPU_STATE
        elif key == "memoryManagerPolicy" or (static_memory and reserves == "memory"):
            found[path] = _MEMORY_STATE
        elif key in _FIXED_AT_POD_START or (key == "maxPods" and _number(new[path]) < _number(old[path])):
            found[path] = None
    return found


def _unaliased(path: Path, value: Any) -> Any:
    """A socket can be written with or without its scheme, and /var/run is /run."""
    if path != ("containerRuntimeEndpoint",):
        return value
    return "unix://" + re.sub(r"^(?:unix://)?(?:/var(?=/run/))?", "", str(value))


def _number(value: object) -> int:
    return int(str(value)) if str(value).isdigit() else 0


def _health_url(settings: Mapping[Path, Any]) -> str | None:
    port, address = settings.get(("healthzPort",), 10248), str(settings.get(("healthzBindAddress",)) or "127.0.0.1")
    address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
    return f"http://{bracketed(address)}:{port}/healthz" if _number(port) else None
