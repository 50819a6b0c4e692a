"""Kubespray's kube_proxy_* variables as keys of KubeProxyConfiguration, compared by their meaning."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ..._common import boolean, duration, integer, strings, text, yaml_text
from ..._common.values import feature_gates
from ..._plan.components.kubelet_settings import flatten, go_duration
from ..._plan.owned_values import Key, Values

_ZERO_IS_A_VALUE = ("maxPerCore", "min", "tcpCloseWaitTimeout", "tcpEstablishedTimeout", "masqueradeBit", "oomScoreAdj")
"""Elsewhere, kube-proxy takes a zero for its default."""


def _number(value: object) -> float:
    try:
        return int(value) if isinstance(value, int) else float(str(value))
    except ValueError:
        raise ValueError("give a number") from None


def _list(value: object) -> list[str]:
    return list(strings(value))


class ProxySetting(NamedTuple):
    keys: str
    parser: Callable[[object], Any]
    default: Any = None


_SETTINGS = {
    "bind_address": ProxySetting("bindAddress", text, "0.0.0.0"),
    "client_accept_content_types": ProxySetting("clientConnection.acceptContentTypes", text),
    "client_burst": ProxySetting("clientConnection.burst", integer, 10),
    "client_content_type": ProxySetting("clientConnection.contentType", text, "application/vnd.kubernetes.protobuf"),
    "client_kubeconfig": ProxySetting("clientConnection.kubeconfig", text),
    "client_qps": ProxySetting("clientConnection.qps", _number, 5),
    "config_sync_period": ProxySetting("configSyncPeriod", go_duration, "15m"),
    "conntrack_max_per_core": ProxySetting("conntrack.maxPerCore", integer, 32768),
    "conntrack_min": ProxySetting("conntrack.min", integer, 131072),
    "conntrack_tcp_close_wait_timeout": ProxySetting("conntrack.tcpCloseWaitTimeout", go_duration, "1h"),
    "conntrack_tcp_established_timeout": ProxySetting("conntrack.tcpEstablishedTimeout", go_duration, "24h"),
    "enable_profiling": ProxySetting("enableProfiling", boolean),
    "healthz_bind_address": ProxySetting("healthzBindAddress", text, "0.0.0.0:10256"),
    "masquerade_all": ProxySetting("iptables.masqueradeAll", boolean),
    "masquerade_bit": ProxySetting("iptables.masqueradeBit", integer, 14),
    "min_sync_period": ProxySetting("iptables.minSyncPeriod ipvs.minSyncPeriod", go_duration, "1s"),
    "sync_period": ProxySetting("iptables.syncPeriod ipvs.syncPeriod", go_duration, "30s"),
    "exclude_cidrs": ProxySetting("ipvs.excludeCIDRs", _list),
    "scheduler": ProxySetting("ipvs.scheduler", text, "rr"),
    "strict_arp": ProxySetting("ipvs.strictARP", boolean),
    "tcp_timeout": ProxySetting("ipvs.tcpTimeout", go_duration),
    "tcp_fin_timeout": ProxySetting("ipvs.tcpFinTimeout", go_duration),
    "udp_timeout": ProxySetting("ipvs.udpTimeout", go_duration),
    "metrics_bind_address": ProxySetting("metricsBindAddress", text, "127.0.0.1:10249"),
    "nodeport_addresses_cidr": ProxySetting("nodePortAddresses", _list),
    "nodeport_addresses": ProxySetting("nodePortAddresses", _list),
    "oom_score_adj": ProxySetting("oomScoreAdj", lambda value: integer(value, -1000), -999),
    "port_range": ProxySetting("portRange", text),
}
_KEYS = {
    f"kube_proxy_{name}": [tuple(key.split(".")) for key in setting.keys.split()] for name, setting in _SETTINGS.items()
}
_BY_KEY = {tuple(key.split(".")): setting for setting in _SETTINGS.values() for key in setting.keys.split()}
_PROXY_GATES = "kube_proxy_feature_gates"
_GATES = (_PROXY_GATES, "kube_feature_gates")
PARSERS = {f"kube_proxy_{name}": setting.parser for name, setting in _SETTINGS.items()} | {_PROXY_GATES: feature_gates}


def wanted(given: Mapping[str, Any], shared_gates: Mapping[str, bool], untemplated: frozenset[str]) -> dict[Key, Any]:
    """False and an empty list only say "off", as Kubespray's sample does. They want nothing."""
    enabled = {name: value for name, value in given.items() if value is not False and value != []}
    gates = enabled.get(_PROXY_GATES) or {}
    if not gates and _PROXY_GATES not in untemplated:
        gates = shared_gates

    settings: dict[Key, Any] = {}
    for name, keys in _KEYS.items():
        if name in enabled:
            settings |= dict.fromkeys(keys, enabled[name])
    return settings | {("featureGates", gate): is_on for gate, is_on in gates.items()}


def is_unknown(key: Key, untemplated: frozenset[str]) -> bool:
    return any(key in _KEYS.get(name, ()) or (key[0] == "featureGates" and name in _GATES) for name in untemplated)


def same(key: Key, one: Any, other: Any) -> bool:
    setting = _BY_KEY.get(key)

    def meaning(value: Any) -> Any:
        return duration(value) if setting and setting.parser is go_duration and value else value

    def effective(value: Any) -> Any:
        is_default = value is None or (not meaning(value) and key[-1] not in _ZERO_IS_A_VALUE)
        return meaning(setting.default if setting and is_default else value)

    return bool(effective(one) == effective(other))


def say_the_same(config: str, other: str) -> bool:
    """Whether two files have the same values, whatever their layout."""

    def values(text: str) -> Values:
        return {key: value for key, value in flatten(yaml_text.load(text)).items() if value not in (None, {})}

    return values(config) == values(other)


def edited(config: str, changes: Values) -> str:
    document = yaml_text.load(config)
    for (*path, last), value in changes.items():
        table = document
        for part in path:
            table[part] = table.get(part) or {}
            table = table[part]
        if value is None:
            table.pop(last, None)
        else:
            table[last] = value
    return yaml_text.dump(document)
