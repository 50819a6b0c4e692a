"""etcd's settings in the inventory, by the names of their flags. They hold for a stacked etcd and for one on hosts."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..._common import choice, integer, mapping, mebibytes, strings, text, variable_group
from .. import Cluster, Host, Refusal
from . import tls_settings
from .etcd_health import EtcdHealth

_EXTRA = "etcd_extra_vars"
_OF_THE_MEMBER = re.compile(
    r"name|(data|wal)-dir|config-file|force-new-cluster|discovery.*|initial-(cluster|advertise).*"
    r"|(listen|advertise)-(client|peer)-urls"
)
"""With another value for one of these, a member would leave its cluster or its data."""
_HEARTBEATS_TO_AN_ELECTION = 5


def _number(value: object) -> str:
    return str(integer(value))


def _retention(value: object) -> str:
    if not re.fullmatch(r"\d+|(\d+[hms])+", text(value)):
        raise ValueError("give hours, or a duration such as 30m")
    return text(value)


def _urls(value: object) -> str:
    urls = strings(value)
    if not all(re.fullmatch(r"https?://([\d.]+|\[[\da-fA-F:]+\]|localhost):\d{1,5}", url) for url in urls):
        raise ValueError("give URLs with an IP address and a port, such as http://127.0.0.1:2381")
    return ",".join(urls)


def _extra(value: object) -> dict[str, str]:
    given = {}
    for name, item in mapping(value).items():
        if not re.fullmatch(r"-*\w[\w-]*", name) or not isinstance(item, str | int | float) or "\n" in str(item):
            raise ValueError("give each setting a name, and one line of text, a number or a boolean")
        given[name.lstrip("-")] = str(item).lower() if isinstance(item, bool) else str(item)
    return given


class OptionRow(NamedTuple):
    flag: str
    parse: Callable[[object], str]
    default: str | None = None  # etcd's own. It is not worth a restart to spell that out.


ROWS = {
    "etcd_compaction_retention": OptionRow("auto-compaction-retention", _retention, "0"),
    "etcd_election_timeout": OptionRow("election-timeout", _number, "1000"),
    "etcd_heartbeat_interval": OptionRow("heartbeat-interval", _number, "100"),
    "etcd_listen_metrics_urls": OptionRow("listen-metrics-urls", _urls),
    "etcd_log_level": OptionRow("log-level", choice("debug", "info", "warn", "error", "panic", "fatal"), "info"),
    "etcd_max_request_bytes": OptionRow("max-request-bytes", _number, "1572864"),
    "etcd_metrics": OptionRow("metrics", choice("basic", "extensive"), "basic"),
    "etcd_quota_backend_bytes": OptionRow("quota-backend-bytes", _number, "2147483648"),
    "etcd_snapshot_count": OptionRow("snapshot-count", _number),
    "etcd_tls_cipher_suites": OptionRow("cipher-suites", tls_settings.cipher_suites),
}
_DEFAULTS = {row.flag: row.default for row in ROWS.values() if row.default}
_PARSERS: dict[str, Callable[[object], Any]] = {**{name: row.parse for name, row in ROWS.items()}, _EXTRA: _extra}


@dataclass(frozen=True)
class Variables:
    given: Mapping[str, Any] = variable_group(_PARSERS)


def given_names(host: Host) -> tuple[str, ...]:
    return tuple(name for name, value in host.wanted.of(Variables).given.items() if value)


def unknown(host: Host) -> list[str]:
    """The variables that cannot be templated. While there is one, it cannot be told what has been dropped."""
    return sorted(host.wanted.untemplated & _PARSERS.keys())


def variable_of(flag: str) -> str:
    return f"ETCD_{flag.upper().replace('-', '_')}"


def flag_of(name: str) -> str | None:
    """Returns the flag that a name in etcd_extra_vars stands for, or None for a variable such as GOGC."""
    if name.isupper() and not name.startswith("ETCD_"):
        return None
    return name.removeprefix("ETCD_").lower().replace("_", "-")


def other_variables(host: Host) -> dict[str, str]:
    extra = host.wanted.of(Variables).given.get(_EXTRA, {})
    return {name: value for name, value in extra.items() if flag_of(name) is None}


def wanted(host: Host, cluster: Cluster, original: Mapping[str, str]) -> dict[str, str]:
    """Returns the wanted options. `original` are the member's without ours. Refuses those that would do harm."""
    given = host.wanted.of(Variables).given
    options = {row.flag: given[name] for name, row in ROWS.items() if given.get(name)}
    options |= {flag: value for name, value in given.get(_EXTRA, {}).items() if (flag := flag_of(name))}
    options = {flag: value for flag, value in options.items() if flag in original or value != _DEFAULTS.get(flag)}

    changing = {flag: value for flag, value in options.items() if original.get(flag) != value}
    if fixed := sorted(filter(_OF_THE_MEMBER.fullmatch, changing)):
        raise Refusal(
            f"With another {fixed[0]}, its etcd would leave its cluster or its data. Drop that from {_EXTRA}."
        )
    if changing.keys() & {"heartbeat-interval", "election-timeout"}:
        _check_timing({**_DEFAULTS, **original, **options})
    return options


def check_quota(cluster: Cluster, quota: str | None) -> None:
    """Refuses a new quota, which is None for etcd's own, that would make etcd refuse every write."""
    limit = int(quota) if quota and quota.isdigit() and int(quota) else int(_DEFAULTS["quota-backend-bytes"])
    size = max((status.size for status in cluster.of(EtcdHealth).state.statuses.values()), default=0)
    if size > 0.8 * limit:
        raise Refusal(
            f"etcd's database has {mebibytes(size)}, so with a quota of {mebibytes(limit)} it would soon refuse every "
            "write. Set etcd_quota_backend_bytes higher."
        )


def _check_timing(options: Mapping[str, str]) -> None:
    heartbeat = options["heartbeat-interval"]
    election = options["election-timeout"]
    if heartbeat.isdigit() and election.isdigit() and int(election) < _HEARTBEATS_TO_AN_ELECTION * int(heartbeat):
        raise Refusal(
            f"etcd does not start with an election timeout of {election} ms and a heartbeat of {heartbeat} ms. Make "
            f"etcd_election_timeout at least {_HEARTBEATS_TO_AN_ELECTION} times etcd_heartbeat_interval."
        )
