"""A plan's figures in Prometheus' text format, for the node exporter's textfile collector."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .._plan import Check, Host, Plan
from .status import expiries, last_backup

_ETCD_CHECKS = (Check.ETCD_ALARM, Check.ETCD_HEALTH, Check.ETCD_SPACE)


class Sample(NamedTuple):
    value: float
    labels: Mapping[str, str] = {}


class Gauge(NamedTuple):
    name: str
    help: str
    samples: list[Sample]


def text(plan: Plan, hosts: Sequence[Host], now: float, others: Sequence[Host] = (), *, cluster: str) -> str:
    lines = []
    for gauge in _gauges(plan, hosts, others, now):
        name = f"slotwise_{gauge.name}"
        lines.append(f"# HELP {name} {gauge.help}")
        lines.append(f"# TYPE {name} gauge")
        for sample in gauge.samples:
            labels = _labels({"cluster": cluster, **sample.labels})
            lines.append(f"{name}{labels} {int(sample.value)}")
    return "\n".join(lines) + "\n"


def _gauges(plan: Plan, hosts: Sequence[Host], others: Sequence[Host], now: float) -> list[Gauge]:
    drift = []
    unfinished = []
    unreachable = []
    for name, host in plan.hosts.items():
        labels = {"host": name}
        drift.append(Sample(len(host.all_changes), labels))
        unfinished.append(Sample(host.unfinished, labels))
        unreachable.append(Sample(host.unreachable, labels))

    etcd_problems = sum(finding.check in _ETCD_CHECKS for finding in plan.findings)
    days_left = [Sample(expiry.days, {"host": expiry.host, "certificate": expiry.name}) for expiry in expiries(hosts)]
    refused = bool(plan.refusals)
    backup = last_backup([*hosts, *others], now)
    backup_age = [Sample(backup.seconds)] if backup else []
    return [
        Gauge("plan_timestamp_seconds", "When the plan was made.", [Sample(now)]),
        Gauge("plan_refused", "Whether the plan was refused. Its drift is then not whole.", [Sample(refused)]),
        Gauge("cluster_drift", "Changes that the cluster as a whole needs.", [Sample(len(plan.cluster_changes))]),
        Gauge("host_drift", "Changes that the host needs.", drift),
        Gauge("host_unfinished", "Whether a run has left the host unfinished.", unfinished),
        Gauge("host_unreachable", "Whether the host did not answer.", unreachable),
        Gauge("etcd_problems", "How many things are wrong with etcd.", [Sample(etcd_problems)]),
        Gauge("certificate_expiry_days", "Whole days until the certificate expires; negative once it has.", days_left),
        Gauge("backup_age_seconds", "The age of the last good backup, when the plan was made.", backup_age),
    ]


def _labels(labels: Mapping[str, str]) -> str:
    escapes = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
    pairs = ",".join(f'{name}="{value.translate(escapes)}"' for name, value in labels.items())
    return f"{{{pairs}}}"
