"""The rolling_slots_* variables, as people type them."""

import math
import os
import re
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, partial

from .._common import DAY, Problems, boolean, choice, duration, integer, mapping, near_miss, strings, text, variable
from .._common.gates import Gate, parse_gates
from .._common.values import Lookup, variable_names
from .._kube.objects import labels
from .checks import maintenance_windows
from .checks.maintenance_windows import Schedule
from .model import Limit

PREFIX = "rolling_slots_"
GROUP_LIMIT = PREFIX + "group_limit"
STEP = PREFIX + "step"
GATES = PREFIX + "gates"
WEBHOOK = PREFIX + "webhook_url"

USUAL_WINDOW = Limit(Fraction(20), percent=True)
MOST_HOSTS = 20_000
# It bounds both the groups of one host and the groups with a limit. They share one annotation, which holds 256 KiB.
MOST_GROUPS = 400
LONGEST_NAME = 253
_MOST_LABELS = 20
_DNS_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"


def limit(value: object) -> Limit:
    typed = "".join(str(value).split())
    if re.fullmatch(r"\d{1,3}(\.\d{1,6})?%", typed) and 0 < Fraction(typed[:-1]) <= 100:
        return Limit(Fraction(typed[:-1]), percent=True)
    try:
        return Limit(Fraction(integer(value, minimum=1)))
    except ValueError:
        raise ValueError('give a count of at least 1, or a percentage above 0 and up to 100, such as "20%"') from None


def _limits(value: object) -> dict[str, Limit]:
    return {group: limit(typed) for group, typed in mapping(value).items()}


def _groups(value: object) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else strings(value)


def _label_key(value: object) -> str:
    try:
        return labels.parse_key(text(value))
    except ValueError:
        raise ValueError("give the key of a Node label, such as topology.kubernetes.io/zone") from None


def _label_limits(value: object) -> dict[str, Limit]:
    if len(mapping(value)) > _MOST_LABELS:
        raise ValueError(f"give at most {_MOST_LABELS} labels")
    return {_label_key(key): parsed for key, parsed in _limits(value).items()}


def _kubeconfig(value: object, problems: Problems) -> str | None:
    if value is None:
        return None
    path = value.strip() if isinstance(value, str) else None
    if path and "\n" not in path and not path.startswith("{"):
        return path

    # The value is not shown, for it may be the content of a kubeconfig.
    fault = "empty" if path == "" else "not a path"
    problems.add(
        f"{PREFIX}kubeconfig is {fault}: give the path of a kubeconfig, "
        "or leave it unset for slots on this controller alone."
    )
    return None


def _servers(value: object) -> tuple[str, ...]:
    servers = strings(value)
    if not all(re.fullmatch(r"https?://\S+", server) for server in servers):
        raise ValueError("give URLs such as https://192.0.2.10:6443")
    return servers


def _namespace(value: object) -> str:
    if not re.fullmatch(_DNS_LABEL, text(value)):
        raise ValueError("give a namespace: at most 63 lower-case letters, digits and dashes")
    return text(value)


def _daemon_set(value: object) -> str:
    typed = str(value).strip()
    if re.fullmatch(rf"{_DNS_LABEL}/[a-z0-9.-]{{1,253}}", typed):
        return typed
    try:
        return "kube-system/kured" if boolean(value) else ""
    except ValueError:
        raise ValueError("give kured's DaemonSet as namespace/name, or false") from None


def _name(value: object) -> str:
    if len(text(value)) > LONGEST_NAME:
        raise ValueError(f"give a name of at most {LONGEST_NAME} characters")
    return text(value)


def _lease_seconds(value: object) -> int:
    if not 2 <= duration(value) <= 86400:
        raise ValueError("give between 2 seconds and 24 hours")
    return math.ceil(duration(value))


def _wait_timeout(value: object) -> float:
    if duration(value) < 1:
        raise ValueError("give at least 1 second")
    return duration(value)


def _soak(value: object) -> float:
    if not re.fullmatch(r"(?i)0|[\d.]+ ?[smhd]( ?[\d.]+ ?[smhd])*", str(value).strip()):
        raise ValueError("give the unit too, as s, m, h or d: 30m")
    if duration(value) > 7 * DAY:
        raise ValueError("give at most 7d")
    return duration(value)


def webhook_url(lookup: Lookup, problems: Problems) -> str:
    """The value is never shown, for whoever has it can post to the channel."""
    url = str(problems.look_up(lookup, WEBHOOK) or "").strip()
    if url and not re.fullmatch(r"(?i)https?://[^/\s]+[!-~]*", url):
        problems.add(f"{WEBHOOK} is not a URL: give one that begins with https:// or http://, and has no space.")
        return ""
    return url


def _report_path(value: object) -> str:
    path = os.path.abspath(os.path.expanduser(text(value)))
    if os.path.isdir(path):
        raise ValueError("give a file, not a directory")
    return path


def _longest_first(value: object) -> bool:
    typed = re.sub(r"[- ]", "_", str(value).strip())
    parse_order = choice("inventory", "longest_first")
    return parse_order(typed) == "longest_first"


@dataclass(frozen=True)
class SlotSettings:
    """The settings that hold for a whole play."""

    kubeconfig: str | None
    hours: Schedule
    window: Limit = variable("window", limit, USUAL_WINDOW)
    window_of: tuple[str, ...] = variable("window_of", _groups, ())
    limits: Mapping[str, Limit] = variable("limits", _limits, {})
    zone_label: str = variable("zone_label", _label_key, "")
    limit_per_label: Mapping[str, Limit] = variable("limit_per_label", _label_limits, {})
    exempt_nodes: tuple[str, ...] = variable("exempt_nodes", strings, ())
    kured: str = variable("kured", _daemon_set, "kube-system/kured")
    canary: int = variable("canary", integer, 0)
    canary_soak: float = variable("canary_soak", _soak, 0.0)
    max_failures: int | None = variable("max_failures", integer)
    longest_first: bool = variable("order", _longest_first, default=False)
    steering: bool = variable("steering", boolean, default=True)
    context: str | None = variable("context", text)
    api_servers: tuple[str, ...] = variable("api_servers", _servers, ())
    namespace: str = variable("namespace", _namespace, "kube-system")
    lease_seconds: int = variable("lease_seconds", _lease_seconds, 60)
    wait_timeout: float = variable("wait_timeout", _wait_timeout, 1800.0)
    report_json: str | None = variable("report_json", _report_path)
    report_html: str | None = variable("report_html", _report_path)


@dataclass(frozen=True)
class HostSettings:
    node: str
    drains: bool = variable("drains", boolean, default=False)
    seconds: float | None = variable("duration_hint", duration)
    gates: tuple[Gate, ...] = variable("gates", partial(parse_gates, GATES), ())


_READ_APART = [PREFIX + name for name in ("kubeconfig", "maintenance_windows", "timezone", "deadline", "webhook_url")]
PLAY_VARIABLES = (*variable_names(SlotSettings, PREFIX), *_READ_APART)
VARIABLES = (*PLAY_VARIABLES, *variable_names(HostSettings, PREFIX), PREFIX + "node_name", GROUP_LIMIT, STEP)


def read(lookup: Lookup, problems: Problems, started: float) -> SlotSettings:
    """Read a play's settings. `started` is the epoch time from which a relative deadline counts."""
    kubeconfig = _kubeconfig(problems.look_up(lookup, PREFIX + "kubeconfig"), problems)
    webhook_url(lookup, problems)
    fields = problems.read_fields(SlotSettings, lookup, PREFIX)
    if fields.get("canary_soak"):
        fields["canary"] = max(1, fields.get("canary", 0))
    return SlotSettings(kubeconfig, read_schedule(lookup, problems, started), **fields)


def read_schedule(lookup: Lookup, problems: Problems, started: float) -> Schedule:
    timezone = problems.read(lookup, PREFIX + "timezone", maintenance_windows.zone, None)
    windows = problems.read(lookup, PREFIX + "maintenance_windows", maintenance_windows.windows, None) or ()
    deadline = problems.read(
        lookup, PREFIX + "deadline", lambda value: maintenance_windows.deadline(value, started, timezone), None
    )
    return Schedule(windows, timezone, deadline)


def read_host(host: str, lookup: Lookup, problems: Problems) -> HostSettings:
    node = problems.read(lookup, PREFIX + "node_name", _name, "")
    if not node:
        node = problems.read(lookup, "kube_override_hostname", _name, host)
    return HostSettings(node.lower(), **problems.read_fields(HostSettings, lookup, PREFIX))


def check(lookup: Lookup, problems: Problems) -> None:
    """Note every bad value that one host sees."""
    read(lookup, problems, time.time())
    read_host("", lookup, problems)
    problems.read(lookup, GROUP_LIMIT, limit, None)


def check_names(names: Iterable[str], problems: Problems) -> None:
    """Note the variables that look like ours and are not: a misspelt limit would silently be no limit."""
    for name in names:
        if problem := _misspelt(name):
            problems.add(problem)


@cache
def _misspelt(name: str) -> str | None:
    if name in VARIABLES or not re.search("slot|^rol", name, re.IGNORECASE):
        return None
    if ours := re.fullmatch(r"(?i)(?:slotwise|rolling_slots)_(?:canary_)?(soak|webhook)(?:_url)?", name):
        advice = f"did you mean {WEBHOOK if ours[1].lower() == 'webhook' else PREFIX + 'canary_soak'}?"
    elif name.lower().startswith(PREFIX):
        suffixes = [known.removeprefix(PREFIX) for known in VARIABLES]
        meant = near_miss(name[len(PREFIX) :], suffixes, cutoff=0.6)
        advice = f"did you mean {PREFIX}{meant}?" if meant else "docs/strategy.md lists them."
    elif meant := near_miss(name, VARIABLES, cutoff=0.88):
        advice = f"did you mean {meant}?"
    else:
        return None
    return f"{name} is not a variable of rolling_slots; {advice}"
