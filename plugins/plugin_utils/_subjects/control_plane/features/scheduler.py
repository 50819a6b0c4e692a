"""The scheduler's profiles and extenders, which only its configuration file can give."""

from collections.abc import Callable
from typing import Any

from .....module_utils._node import paths
from ...._common import mapping, sequence
from ...._plan import Refusal
from ...._plan.owned_values import Key
from .. import config_files
from .inputs import Inputs, as_file

_KEYS = {"kube_scheduler_profiles": "profiles", "kube_scheduler_extenders": "extenders"}
_DEFAULT_SCHEDULER = "default-scheduler"
PARSERS: dict[str, Callable[[object], Any]] = dict.fromkeys(_KEYS, lambda value: list(map(mapping, sequence(value))))


def wanted(inputs: Inputs) -> dict[Key, Any]:
    settings = {key: inputs.given[variable] for variable, key in _KEYS.items() if inputs.given.get(variable)}
    if not settings:
        return {}
    values, path = inputs.file_of("config", f"{paths.KUBERNETES}/kubescheduler-config.yaml", "kubescheduler-config")
    original = config_files.load(inputs.text_before_ours(path)) or {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        # With a configuration file, the scheduler ignores --kubeconfig.
        "clientConnection": {"kubeconfig": inputs.flag("kubeconfig") or f"{paths.KUBERNETES}/scheduler.conf"},
    }
    document = original | settings
    if _is_default_scheduler(original) and not _is_default_scheduler(document):
        raise Refusal(
            f"kube_scheduler_profiles has no profile {_DEFAULT_SCHEDULER}, so most pods would stay Pending. Add one."
        )
    return values | as_file(path, document)


def _is_default_scheduler(config: dict[str, Any]) -> bool:
    profiles = config.get("profiles") or [{}]
    return any(profile.get("schedulerName", _DEFAULT_SCHEDULER) == _DEFAULT_SCHEDULER for profile in profiles)
