"""The audit log, the audit webhook, and the policy that both go by."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .....module_utils._node.subjects.control_plane.config_files import AUDIT_POLICY
from ...._common import boolean, choice, integer, mapping
from ...._plan import Refusal
from ...._plan.components.kubelet_settings import go_duration
from ...._plan.inventory.wanted import directory
from ...._plan.owned_values import Key
from .. import component_settings
from ..component_settings import mount_of, volume, volume_name
from . import audit_policy, webhook_files
from .inputs import Inputs, as_file
from .plain_flags import number

POLICY_FILE = "/etc/kubernetes/audit-policy/apiserver-audit-policy.yaml"
WEBHOOK_FILE = "/etc/kubernetes/audit-policy/apiserver-audit-webhook-config.yaml"
WEBHOOK_FLAG = "audit-webhook-config-file"
_LOG = "/var/log/audit/kube-apiserver-audit.log"
_ROTATION = {
    "audit_log_maxage": ("audit-log-maxage", 30),
    "audit_log_maxbackups": ("audit-log-maxbackup", 10),
    "audit_log_maxsize": ("audit-log-maxsize", 100),
}
_SENDING = {
    "audit_webhook_mode": ("audit-webhook-mode", "batch"),
    "audit_webhook_batch_max_size": ("audit-webhook-batch-max-size", "100"),
    "audit_webhook_batch_max_wait": ("audit-webhook-batch-max-wait", "1s"),
}


def _log_path(value: object) -> str:
    return "-" if value == "-" else directory(value)


PARSERS: dict[str, Callable[[object], Any]] = {
    **dict.fromkeys(("kubernetes_audit", "kubernetes_audit_webhook"), boolean),
    **dict.fromkeys(("audit_policy_file", "audit_log_hostpath", "audit_log_mountpath"), directory),
    **dict.fromkeys(_ROTATION, integer),
    "audit_log_name": volume_name,
    "audit_log_path": _log_path,
    "audit_policy_custom_rules": audit_policy.parse_rules,
    "audit_webhook_config_file": directory,
    "audit_webhook_server_url": webhook_files.url,
    "audit_webhook_server_extra_args": mapping,
    "audit_webhook_mode": choice("batch", "blocking", "blocking-strict"),
    "audit_webhook_batch_max_size": number,
    "audit_webhook_batch_max_wait": go_duration,
}


def wanted(inputs: Inputs) -> dict[Key, Any]:
    logs = inputs.is_on("kubernetes_audit", "audit_log_", "audit_policy_")
    sends = inputs.is_on("kubernetes_audit_webhook", "audit_webhook_", "audit_policy_")
    if not (logs or sends):
        return {}
    values = _policy(inputs)
    inputs = replace(inputs, has={**inputs.has, **values})
    if logs:
        values |= _log(inputs)
    if sends:
        values |= _webhook(inputs)
    return values


def _policy(inputs: Inputs) -> dict[Key, Any]:
    """A policy that is there stays, unless the inventory has rules."""
    path = inputs.given.get("audit_policy_file") or inputs.flag(AUDIT_POLICY) or POLICY_FILE
    values, on_host = _in_its_directory(inputs, AUDIT_POLICY, path, "audit-policy")
    rules = inputs.given.get("audit_policy_custom_rules")
    if rules or not inputs.has_own_file(on_host):
        values["file", on_host] = audit_policy.with_rules(inputs.files.text(on_host), rules or audit_policy.USUAL_RULES)
    return values


def _in_its_directory(inputs: Inputs, flag: str, path: str, name: str) -> tuple[dict[Key, Any], str]:
    """Returns the flag with a volume that holds its file, and the host's path of that file."""
    folder = os.path.dirname(path)
    values = component_settings.of_flags({flag: [path]})
    values |= inputs.mounted(path, name, volume(folder, folder, read_only=True, kind="DirectoryOrCreate"))
    return values, component_settings.host_path({**inputs.has, **values}, path) or path


def _log(inputs: Inputs) -> dict[Key, Any]:
    """Kubespray's defaults only fill in where the audit log is off. One that is on keeps its settings."""
    given = inputs.given
    running = inputs.flag("audit-log-path")
    log = given.get("audit_log_path") or running or _LOG
    flags = {"audit-log-path": [log]}
    for name, (flag, usual) in _ROTATION.items():
        if name in given or not running:
            flags[flag] = [str(given.get(name, usual))]
    values = component_settings.of_flags(flags)
    return values if log == "-" else values | _log_volume(inputs, log)


def _log_volume(inputs: Inputs, log: str) -> dict[Key, Any]:
    given = inputs.given
    host_path = given.get("audit_log_hostpath", "/var/log/kubernetes/audit")
    mount_path = given.get("audit_log_mountpath", os.path.dirname(log))
    logs = volume(host_path, mount_path, read_only=False)
    existing = mount_of(inputs.has, log)
    if existing and "audit_log_hostpath" in given and inputs.has[existing]["mountPath"] == logs["mountPath"]:
        return {existing: logs}
    return inputs.mounted(log, given.get("audit_log_name", "audit-logs"), logs)


def _webhook(inputs: Inputs) -> dict[Key, Any]:
    given = inputs.given
    running = inputs.flag(WEBHOOK_FLAG)
    path = given.get("audit_webhook_config_file") or running or WEBHOOK_FILE
    values, on_host = _in_its_directory(inputs, WEBHOOK_FLAG, path, "audit-webhook")

    mode = given.get("audit_webhook_mode") or inputs.flag("audit-webhook-mode") or "batch"
    for name, (flag, usual) in _SENDING.items():
        applies = mode == "batch" or name == "audit_webhook_mode"
        if applies and (name in given or not running):
            values["flag", flag] = [given.get(name, usual)]

    if url := given.get("audit_webhook_server_url"):
        cluster = {"server": url, **given.get("audit_webhook_server_extra_args", {})}
        document = webhook_files.kubeconfig(cluster, cluster_name="auditsink", user="", context="default-context")
        return values | as_file(on_host, {"apiVersion": "v1", "kind": "Config", **document})
    if not inputs.has_own_file(on_host):
        raise Refusal("kubernetes_audit_webhook is on, and nothing says where to. Set audit_webhook_server_url.")
    return values
