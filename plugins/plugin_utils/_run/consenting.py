"""Adds to a plan what its drains and removals would destroy. Refuses those that lack consent or would strand pods."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from .._kube.client import Client
from .._kube.draining import consent, local_volumes, recreation
from .._kube.draining.consent import Loss
from .._kube.draining.drain_options import DrainOptions
from .._kube.draining.forecast import Forecast
from .._plan import Finding, Goal, HostPlan, Level, Plan
from .._plan.preflight import webhooks
from .._subjects import version
from . import approved_plan
from .store import Observation, RunStore


def drain_options(store: RunStore, plan: Plan, seen: Mapping[str, Observation]) -> dict[str, DrainOptions]:
    """Returns each drain's options by Node, also for the drains in a later step through several releases."""
    approved_losses = _approved_losses(store)
    by_node = {}
    for name, host in plan.hosts.items():
        if host.drain or _drains_later(host, seen[name]):
            by_node[host.node] = replace(seen[name].drain, approved_losses=approved_losses)
    return by_node


def _approved_losses(store: RunStore) -> frozenset[str] | None:
    approved = approved_plan.read(store)
    if not approved:
        return None
    ids = frozenset(loss for host in approved.hosts.values() for loss in host.losses)
    consent.save_approved(store.directory, ids)
    return ids


def _drains_later(host: HostPlan, seen: Observation) -> bool:
    if not (seen.drain.enabled and any(change.level >= Level.DRAIN for change in host.later_changes)):
        return False
    return seen.host.wanted.of(version.Variables).version_change != "restart"


def with_losses(plan: Plan, forecast: Forecast) -> Plan:
    by_node = {}
    for node, options in forecast.nodes.items():
        if plan.goal is Goal.REMOVE:
            # The pods that drain_nodes or drain_pod_selector spare go with the Node, and nothing waits for them.
            pods = [pod for pod in forecast.pods_on(node) if not pod.stays]
        else:
            pods = forecast.evicted(node)
        by_node[node] = consent.losses(pods, options)
    return _with_losses_added(plan, by_node, list(forecast.nodes.values()))


def with_lost_volumes(store: RunStore, plan: Plan, seen: Mapping[str, Observation]) -> Plan:
    """Adds the local volumes that a removal loses, also on nodes that are not drained, such as a dead one."""
    approved_losses = _approved_losses(store)
    leaving = {
        host.node: replace(seen[name].drain, approved_losses=approved_losses) for name, host in plan.hosts.items()
    }
    by_node = local_volumes.losses(store.connection.load().client(), leaving)
    return _with_losses_added(plan, by_node, list(leaving.values()))


def _with_losses_added(plan: Plan, by_node: Mapping[str, Sequence[Loss]], options: Sequence[DrainOptions]) -> Plan:
    hosts = {}
    for name, host in plan.hosts.items():
        losses = by_node.get(host.node, ())
        refusals = [loss.refusal for loss in losses if not loss.consented]
        hosts[name] = replace(host, losses=(*host.losses, *losses), refusals=(*host.refusals, *refusals))
    every_loss = [loss for host in hosts.values() for loss in host.losses]
    return replace(plan, hosts=hosts, consent_arguments=consent.arguments(every_loss, options))


def with_recreation_checks(client: Client, plan: Plan, forecast: Forecast) -> Plan:
    """Refuses the drains if it is known by now that evicted pods would not be created again."""
    options = forecast.nodes.values()
    waived = all(drain.waives_webhooks for drain in options)
    findings = [replace(finding, waived=waived) for finding in webhooks.check(client, forecast)]
    plan = with_findings(plan, findings, forecast.nodes)
    if not all(drain.waives_recreation for drain in options):
        try:
            recreation.require_no_failed_drain(client)
        except recreation.NotRecreated as error:
            return _refused(plan, [str(error)], forecast.nodes)
    return plan


def with_findings(plan: Plan, findings: Sequence[Finding], drained: Collection[str]) -> Plan:
    """Adds findings about the cluster. Those that refuse do so on the `drained` nodes."""
    refusals = [finding.refusal for finding in findings if finding.severity == "refusal"]
    return replace(_refused(plan, refusals, drained), cluster_findings=(*plan.cluster_findings, *findings))


def _refused(plan: Plan, refusals: Sequence[str], nodes: Collection[str]) -> Plan:
    def refused(host: HostPlan) -> HostPlan:
        return replace(host, refusals=(*host.refusals, *refusals)) if host.node in nodes else host

    return replace(plan, hosts={name: refused(host) for name, host in plan.hosts.items()}) if refusals else plan
