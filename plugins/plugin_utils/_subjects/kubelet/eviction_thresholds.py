"""The kubelet's eviction thresholds. Past one it ends pods by itself, and asks no PodDisruptionBudget."""

from collections.abc import Mapping
from decimal import Decimal

from ..._common.quantities import amount
from ..._plan import Host, Refusal
from ..._plan.components import kubelet_settings, layouts
from ..._plan.components.kubelet_settings import Flags, Settings
from .next_start import NextStart

_KINDS = ("evictionHard", "evictionSoft")
_DEFAULTS = {
    "memory.available": "100Mi",
    "nodefs.available": "10%",
    "nodefs.inodesFree": "5%",
    "imagefs.available": "15%",
    "imagefs.inodesFree": "5%",
}
_OFF = "100%"


def next_settings(host: Host, start: NextStart) -> Settings:
    return _in_effect(host, start.texts, start.flags, start.settings)


def check_pressure(host: Host, start: NextStart) -> None:
    """Refuses a threshold that the node is already past. A drain would not help: no pod could come back."""
    running = _running(host)
    future = next_settings(host, start)
    for signal, (free, capacity) in host.seen.free.items():
        crossed_now = _crossed(running, signal, free, capacity)
        kinds = _crossed(future, signal, free, capacity)
        if kinds and not crossed_now:
            size = f"{free:,}" if signal.endswith(("inodesFree", "pid.available")) else f"{free // 2**20:,} MiB"
            raise Refusal(
                f"kubelet {kinds[0]}.{signal} would be {future[kinds[0], signal]}, and the node has only {size} "
                f"({free / capacity:.0%}). A restarted kubelet would evict its pods without asking any "
                "PodDisruptionBudget. Make room on the node, or lower that threshold."
            )


def _crossed(settings: Settings, signal: str, free: int, capacity: int) -> list[str]:
    """Returns the kinds of threshold, hard or soft, that want more free than there is."""
    return [kind for kind in _KINDS if amount(settings.get((kind, signal)), Decimal(capacity)) > free]


def _running(host: Host) -> Settings:
    if host.configz:
        return _without_off(kubelet_settings.flatten(host.configz))
    files = host.kubelet.files
    return _in_effect(host, files, layouts.next_flags(host.kubelet, files), layouts.settings_on_disk(host.kubelet))


def _in_effect(host: Host, texts: Mapping[str, str | None], flags: Flags, settings: Settings) -> Settings:
    """One threshold in the base file or in the flag turns the defaults off. One in a drop-in does not."""
    base = kubelet_settings.load(texts.get(host.kubelet.config_path or ""))
    has_hard_threshold = any(path[0] == "evictionHard" for path in base)
    merges_defaults = base.get(("mergeDefaultEvictionSettings",))
    if (has_hard_threshold and not merges_defaults) or "eviction-hard" in flags:
        return _without_off(settings)
    defaults: Settings = {("evictionHard", signal): value for signal, value in _DEFAULTS.items()}
    return _without_off(defaults | settings)


def _without_off(settings: Settings) -> Settings:
    return {path: value for path, value in settings.items() if not (path[0] in _KINDS and value == _OFF)}
