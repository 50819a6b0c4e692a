"""A plan's figures in Prometheus' text format, for the node exporter's textfile collector."""

from collections.abc import Iterable, Mapping

from .._plan import Check, Host, Plan
from .status import expiries

_OF_ETCD = (Check.ETCD_ALARM, Check.ETCD_HEALTH, Check.ETCD_SPACE)
Sample = tuple[Mapping[str, str], float]


def text(plan: Plan, hosts: Iterable[Host], now: float) -> str:
    by_host = [({"host": name}, host) for name, host in plan.hosts.items()]
    gauges: dict[tuple[str, str], list[Sample]] = {
        ("plan_timestamp_seconds", "When the plan was made."): [({}, int(now))],
        ("plan_refused", "Whether the plan was refused. Its drift is then not whole."): [({}, bool(plan.refusals))],
        ("cluster_drift", "Changes that the cluster as a whole needs."): [({}, len(plan.cluster_changes))],
        ("host_drift", "Changes that the host needs."): [
            (labels, len(host.changes) + len(host.later)) for labels, host in by_host
        ],
        ("host_unfinished", "Whether a run has left the host unfinished."): [
            (labels, host.unfinished) for labels, host in by_host
        ],
        ("host_unreachable", "Whether the host did not answer."): [
            (labels, host.unreachable) for labels, host in by_host
        ],
        ("etcd_problems", "How many things are wrong with etcd."): [
            ({}, sum(finding.check in _OF_ETCD for finding in plan.findings))
        ],
        ("certificate_expiry_days", "Whole days until the certificate expires; negative once it has."): [
            ({"host": each.host, "certificate": each.name}, each.days) for each in expiries(hosts)
        ],
    }
    lines = []
    for (name, meaning), samples in gauges.items():
        lines += [f"# HELP slotwise_{name} {meaning}", f"# TYPE slotwise_{name} gauge"]
        lines += [f"slotwise_{name}{_labels(labels)} {int(value)}" for labels, value in samples]
    return "\n".join(lines) + "\n"


def _labels(labels: Mapping[str, str]) -> str:
    escapes = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
    pairs = ",".join(f'{name}="{value.translate(escapes)}"' for name, value in labels.items())
    return f"{{{pairs}}}" if pairs else ""
