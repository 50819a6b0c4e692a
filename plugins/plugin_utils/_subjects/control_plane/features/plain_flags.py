"""The variables that only become a flag."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from ...._common import address, boolean, duration, integer, strings, text
from ...._plan.components import tls_settings
from ...._plan.components.kubelet_settings import go_duration
from ...._plan.owned_values import Key
from .inputs import Inputs

_SERVER = ("kube-apiserver",)
_MANAGER = ("kube-controller-manager",)
_SCHEDULER = ("kube-scheduler",)
_ALL = (*_SERVER, *_MANAGER, *_SCHEDULER)


def switch(value: object) -> str:
    return str(boolean(value)).lower()


def number(value: object) -> str:
    return str(integer(value))


def _port_range(value: object) -> str:
    typed = "".join(text(value).split())
    match = re.fullmatch(r"(\d{1,5})-(\d{1,5})", typed)
    if not (match and 0 < int(match[1]) <= int(match[2]) < 65536):
        raise ValueError("give a range of ports such as 30000-32767")
    return typed


def _some_of(*options: str) -> Callable[[object], str]:
    by_lower = {option.lower(): option for option in options}

    def parse(value: object) -> str:
        typed = [item.lower() for item in strings(value)]
        if not set(typed) <= by_lower.keys() or len(set(typed)) < len(typed):
            raise ValueError(f"give a list of {', '.join(options)}, each at most once")
        return ",".join(by_lower[item] for item in typed)

    return parse


def _only_on(value: object) -> str:
    """Kubespray leaves the flag out for false, and its default is true."""
    return "true" if boolean(value) else ""


class FlagRow(NamedTuple):
    components: tuple[str, ...]
    flag: str
    parse: Callable[[object], str]  # An empty result wants nothing.
    default: str | None = None  # The component's own. It is not worth a restart to spell that out.

    def same(self, one: str, other: str | None) -> bool:
        try:
            if self.parse is go_duration:
                return other is not None and duration(one) == duration(other)
            return other is not None and one == self.parse(other)
        except ValueError:
            return False


_MODES = _some_of("Node", "RBAC", "Webhook", "ABAC", "AlwaysAllow", "AlwaysDeny")
_ADDRESS_TYPES = _some_of("InternalDNS", "InternalIP", "Hostname", "ExternalDNS", "ExternalIP")
ROWS = {
    "authorization_modes": FlagRow(_SERVER, "authorization-mode", _MODES),
    "event_ttl_duration": FlagRow(_SERVER, "event-ttl", go_duration, "1h"),
    "kube_api_aggregator_routing": FlagRow(_SERVER, "enable-aggregator-routing", switch, "false"),
    "kube_apiserver_bind_address": FlagRow(_SERVER, "bind-address", address, "0.0.0.0"),
    "kube_apiserver_etcd_compaction_interval": FlagRow(_SERVER, "etcd-compaction-interval", go_duration, "5m"),
    "kube_apiserver_node_port_range": FlagRow(_SERVER, "service-node-port-range", _port_range, "30000-32767"),
    "kube_apiserver_pod_eviction_not_ready_timeout_seconds": FlagRow(
        _SERVER, "default-not-ready-toleration-seconds", number, "300"
    ),
    "kube_apiserver_pod_eviction_unreachable_timeout_seconds": FlagRow(
        _SERVER, "default-unreachable-toleration-seconds", number, "300"
    ),
    "kube_apiserver_request_timeout": FlagRow(_SERVER, "request-timeout", go_duration, "1m"),
    "kube_apiserver_service_account_lookup": FlagRow(_SERVER, "service-account-lookup", _only_on, "true"),
    "kubelet_preferred_address_types": FlagRow(_SERVER, "kubelet-preferred-address-types", _ADDRESS_TYPES),
    "kube_controller_manager_bind_address": FlagRow(_MANAGER, "bind-address", address, "0.0.0.0"),
    "kube_controller_manager_leader_elect_lease_duration": FlagRow(
        _MANAGER, "leader-elect-lease-duration", go_duration, "15s"
    ),
    "kube_controller_manager_leader_elect_renew_deadline": FlagRow(
        _MANAGER, "leader-elect-renew-deadline", go_duration, "10s"
    ),
    "kube_controller_node_monitor_grace_period": FlagRow(_MANAGER, "node-monitor-grace-period", go_duration),
    "kube_controller_node_monitor_period": FlagRow(_MANAGER, "node-monitor-period", go_duration, "5s"),
    "kube_controller_terminated_pod_gc_threshold": FlagRow(_MANAGER, "terminated-pod-gc-threshold", number, "12500"),
    "kube_scheduler_bind_address": FlagRow(_SCHEDULER, "bind-address", address, "0.0.0.0"),
    "kube_profiling": FlagRow(_ALL, "profiling", switch, "true"),
    "tls_cipher_suites": FlagRow(_ALL, "tls-cipher-suites", tls_settings.cipher_suites),
    "tls_min_version": FlagRow(_ALL, "tls-min-version", tls_settings.version),
}
PARSERS = {variable: row.parse for variable, row in ROWS.items()}


def wanted(inputs: Inputs) -> dict[Key, Any]:
    flags: dict[Key, Any] = {}
    for variable, row in ROWS.items():
        value = inputs.given.get(variable)
        if not value or inputs.component not in row.components:
            continue
        running = inputs.flag(row.flag)
        if row.same(value, running):
            flags["flag", row.flag] = [running]
        elif running is not None or not row.same(value, row.default):
            flags["flag", row.flag] = [value]
    return flags
