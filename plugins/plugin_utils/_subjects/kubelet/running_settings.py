"""What a kubelet runs with, against its next start: which differences need a drain."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ....module_utils._node import paths
from ..._common import bracketed
from ..._plan import Host
from ..._plan.components import kubelet_settings, layouts
from ..._plan.components.kubelet_settings import Flags, Path, Settings, same
from .next_start import NextStart

_CPU_STATE = f"{paths.KUBELET_ROOT}/cpu_manager_state"
_MEMORY_STATE = f"{paths.KUBELET_ROOT}/memory_manager_state"
_DEFAULTS: Settings = {
    ("cpuManagerPolicy",): "none",
    ("memoryManagerPolicy",): "None",
    ("topologyManagerPolicy",): "none",
    ("topologyManagerScope",): "container",
    ("podPidsLimit",): -1,
    ("resolvConf",): "/etc/resolv.conf",
    ("maxPods",): 110,
    ("cgroupDriver",): "cgroupfs",
    ("containerRuntimeEndpoint",): layouts.CONTAINERD_ENDPOINT,
}
# Pods keep what these were when they started.
_FIXED_AT_POD_START = (
    "topologyManagerPolicy",
    "topologyManagerScope",
    "topologyManagerPolicyOptions",
    "clusterDNS",
    "clusterDomain",
    "resolvConf",
    "podPidsLimit",
    "cgroupDriver",
    "cgroupRoot",
    "containerRuntimeEndpoint",
)
_RESERVATIONS = ("kubeReserved", "systemReserved")


@dataclass(frozen=True)
class RunningSettings:
    flags: Flags
    on_disk: Settings  # What the kubelet's files say, with no flag.
    configured: Settings  # What its files and the flags of its process say together.
    in_effect: Settings
    baseline: Settings  # What the next start is compared with.
    disturbing: dict[Path, str | None]
    """The differences that need a drain, each with the state file that would stop the kubelet from starting."""


def compare(host: Host, start: NextStart) -> RunningSettings:
    kubelet = host.kubelet
    on_disk = layouts.next_settings(kubelet, kubelet.files)
    flags = layouts.lenient_flags(kubelet.flags) if kubelet.version else layouts.next_flags(kubelet, kubelet.files)
    configured = kubelet_settings.with_flags(on_disk, flags)
    in_effect = _DEFAULTS | configured if host.configz is None else kubelet_settings.flatten(host.configz)
    # With no file changed since its start, the files say what runs, and in the terms of those that we write.
    baseline = in_effect if kubelet.newer and host.configz is not None else configured
    return RunningSettings(flags, on_disk, configured, in_effect, baseline, _disturbing(baseline, start.settings))


def health_url(settings: Mapping[Path, Any]) -> str | None:
    port = settings.get(("healthzPort",), 10248)
    address = str(settings.get(("healthzBindAddress",)) or "127.0.0.1")
    address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
    return f"http://{bracketed(address)}:{port}/healthz" if _number(port) else None


def _disturbing(before: Settings, after: Settings) -> dict[Path, str | None]:
    # Comparing by meaning is slow, and nearly all settings are spelt alike on both sides.
    alike = {path for path, value in before.items() if path not in _DEFAULTS and after.get(path) == value}
    old = _with_defaults({path: before[path] for path in before.keys() - alike})
    new = _with_defaults({path: after[path] for path in after.keys() - alike})
    static_cpu = new[("cpuManagerPolicy",)] == "static"
    static_memory = new[("memoryManagerPolicy",)] == "Static"
    disturbing: dict[Path, str | None] = {}
    for path in sorted(old.keys() | new.keys()):
        key = path[0]
        if same(path, old.get(path), new.get(path)):
            continue
        reserves = _reserved_resource(path)
        if key in ("cpuManagerPolicy", "cpuManagerPolicyOptions") or (static_cpu and reserves == "cpu"):
            disturbing[path] = _CPU_STATE
        elif key == "memoryManagerPolicy" or (static_memory and reserves == "memory"):
            disturbing[path] = _MEMORY_STATE
        elif key in _FIXED_AT_POD_START or (key == "maxPods" and _number(new[path]) < _number(old[path])):
            disturbing[path] = None
    return disturbing


def _with_defaults(settings: Settings) -> Settings:
    given = {path: _unaliased(path, value) for path, value in settings.items() if not same(path, value, None)}
    return _DEFAULTS | given


def _reserved_resource(path: Path) -> str | None:
    """Returns the resource that a setting keeps from pods, if it is such a setting."""
    if path[0] in _RESERVATIONS:
        return path[-1]
    return {"reservedSystemCPUs": "cpu", "reservedMemory": "memory"}.get(path[0])


def _unaliased(path: Path, value: Any) -> Any:
    """A socket can be written with or without its scheme, and /var/run is /run."""
    if path != ("containerRuntimeEndpoint",):
        return value
    return "unix://" + re.sub(r"^(?:unix://)?(?:/var(?=/run/))?", "", str(value))


def _number(value: object) -> int:
    return int(str(value)) if str(value).isdigit() else 0
