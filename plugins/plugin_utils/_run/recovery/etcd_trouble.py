"""Stops a run that has met two etcd clusters, and names etcd as the cause when the API cannot be used."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from ..._common import SlotwiseError, bullets
from ..._operations import offline
from ..._operations.restore import old_cluster
from ..._plan import Goal
from ..._plan.components import etcd_health
from ..._plan.components.etcd_health import EtcdHealth, Trouble
from ..store import Observation, in_play

_TAKE_THE_API_DOWN = (
    Trouble.UNKNOWN,
    Trouble.TWO_CLUSTERS,
    Trouble.NO_QUORUM,
    Trouble.CUT_OFF,
    Trouble.FULL,
    Trouble.ALARM,
)


def assess(observations: Sequence[Observation]) -> EtcdHealth:
    """From the hosts alone."""
    hosts = [each.host for each in observations]
    found = etcd_health.assess(hosts, offline.cluster_of(hosts, Goal.PLAN))
    leaving = [host.name for host in in_play(observations, Goal.REMOVE)]
    # After a restore of ours it is known which of two clusters is to be kept.
    if problem := old_cluster.problem(hosts, leaving):
        return replace(found, problems=(problem,))
    return found


def refuse_two_clusters(etcd: EtcdHealth) -> None:
    """Whatever the API says may be of either."""
    for problem in etcd.of_kind(Trouble.TWO_CLUSTERS):
        raise SlotwiseError(problem.message)


def early_warnings(etcd: EtcdHealth) -> list[str]:
    """Returns what to say before the API is tried, since one without etcd keeps the operator waiting."""
    problems = etcd.of_kind(Trouble.UNKNOWN, Trouble.NO_QUORUM)
    return [f"{problem.message} Trying the API, for a minute or two." for problem in problems]


@contextmanager
def explained(etcd: EtcdHealth) -> Iterator[None]:
    try:
        yield
    except SlotwiseError as error:
        if not etcd.of_kind(*_TAKE_THE_API_DOWN):
            raise
        findings = bullets("That may be because of etcd:", [problem.message for problem in etcd.problems])
        raise SlotwiseError(f"{error}\n{findings}") from None
