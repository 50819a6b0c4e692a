"""kube-proxy's settings, and its version, which follows the last API server's.

Only the keys concerned and its image's tag change: kubeadm's add-on phase would reset all, Kubespray's address too.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ....module_utils._node.smoke import WAIVERS, Smoke
from ....module_utils._node.subjects.add_ons import FindKubeProxy, RunningKubeProxy
from ..._common import SlotwiseError, Version, boolean, lenient_variable, show, text, variable_group, yaml_text
from ..._common.values import feature_gates
from ..._kube import records
from ..._kube.client import Client
from ..._kube.system_objects import document_in
from ..._plan import Cause, Cluster, Draft, Host, Level, Phase, Refusal, Role, Subject, proposes, upgrade_path
from ..._plan.add_ons import service_checks
from ..._plan.add_ons.transaction import ApiJournal, waived_smoke_checks
from ..._plan.components.kube_proxy_state import KubeProxy
from ..._plan.components.kubelet_settings import flatten
from ..._plan.owned_values import Convergence, OwnedValues, converge
from . import kube_proxy_dry_run, kube_proxy_settings
from .kube_proxy_rollout import CONFIG_MAP, DAEMON_SET, CheckApiServers, UpdateKubeProxy
from .kube_proxy_template import CONFIG, Revision


@dataclass(frozen=True)
class Variables:
    given: Mapping[str, Any] = variable_group(kube_proxy_settings.PARSERS)
    gates: Mapping[str, bool] = lenient_variable("kube_feature_gates", feature_gates, {})
    mode: str | None = lenient_variable("kube_proxy_mode", text)
    remove: bool | None = lenient_variable("kube_proxy_remove", boolean)


def read_cluster(client: Client) -> KubeProxy:
    daemon_set = client.find(DAEMON_SET)
    if daemon_set is None:
        return KubeProxy()
    journal = ApiJournal.read(daemon_set, UpdateKubeProxy.always_kept)
    if journal and journal.on_trial:
        revision = Revision(*journal.kept["mark"])
    else:
        revision = Revision.of(daemon_set["spec"]["template"])
    strategy = journal.kept["strategy"] if journal else daemon_set["spec"]["updateStrategy"]
    proxy = KubeProxy(
        revision.image,
        interrupted=journal is not None,
        ready_pods=daemon_set["status"].get("numberReady", 0),
        on_delete=strategy["type"] == "OnDelete",
    )
    stored = client.find(CONFIG_MAP)
    try:
        config = document_in(stored, CONFIG)
    except SlotwiseError as error:
        return replace(proxy, unreadable=str(error).rstrip("."))
    if not (stored and config):
        return replace(proxy, unreadable=f"the ConfigMap kube-proxy has no {CONFIG}")
    has_comments = yaml_text.has_comments(stored["data"][CONFIG])
    return replace(proxy, config=config, has_comments=has_comments, owned=records.read(daemon_set, records.OWNED))


@proposes
def propose(host: Host, cluster: Cluster, draft: Draft) -> None:
    if Role.CLUSTER in host.roles:
        _update(host, cluster, draft)
    elif not host.in_slot:
        # Only a host's plan can ask for a dry run. In its slot, a host no longer knows what the others will run.
        _try_config(host, cluster, draft)


def _update(host: Host, cluster: Cluster, draft: Draft) -> None:
    proxy = cluster.of(KubeProxy)
    settings = _compare(host, proxy, draft)
    target = _target(host, cluster)
    image = proxy.image_of(target) if target else proxy.image
    phase = Phase.ADD_ONS
    if target and proxy.version and target < proxy.version:
        draft.differs("kube_proxy", Level.API, "kube-proxy", proxy.image, image)
        phase = Phase.EARLY_ADD_ONS
    elif target:
        outcome = f"kube-proxy {cluster.final or target}"
        draft.differs("kube_proxy", Level.API, "kube-proxy", proxy.image, image, outcome=outcome)
        draft.step(phase, CheckApiServers(target))
    if proxy.interrupted:
        reason = "a run was interrupted while it replaced kube-proxy's pods"
        draft.change("kube_proxy_setting", Level.API, reason, cause=Cause.INTERRUPTION)
    if not draft.proposal.changes:
        return
    first = _first_host(host, cluster)
    task = UpdateKubeProxy(
        checked_from=first.node_name if first else None,
        waived=waived_smoke_checks(host),
        image=image,
        settings=settings,
        domain_name=service_checks.api_domain_name(cluster.config),
    )
    draft.step(phase, task, on=first.name if first and first.name != host.name else None)


def _target(host: Host, cluster: Cluster) -> Version | None:
    """The release that kube-proxy moves to, forwards or back; None if it stays."""
    running = cluster.of(KubeProxy).version
    target = min(cluster.api_servers_after.values(), default=None)
    if not (running and target and target in cluster.wanted_versions.values()):
        return None
    return target if running < target or upgrade_path.goes_back(host, running, target) else None


def _first_host(stand_in: Host, cluster: Cluster) -> Host | None:
    """The host whose kube-proxy is replaced first, and which makes the smoke checks."""
    proxy = cluster.of(KubeProxy)
    if proxy.on_delete:
        return None
    for host in (stand_in, *cluster.members):
        if host.seen.find(RunningKubeProxy) and cluster.node_of(host).ready:
            return host
    # After an interruption, the pod that does not run may be the one on trial. That has to be settled.
    if proxy.ready_pods and not proxy.interrupted and Smoke.SERVICE not in stand_in.wanted.waived:
        raise Refusal(
            "No host of this run has a running kube-proxy, so its change cannot be proven on one node before the "
            f"others get it. Add such a host to --limit. (To go on regardless: -e {WAIVERS}={Smoke.SERVICE.value})"
        )
    return None


def _try_config(host: Host, cluster: Cluster, draft: Draft) -> None:
    """Tries the settings on each release that will run them. On the way through minor releases, that may be two."""
    proxy = cluster.of(KubeProxy)
    settings = _compare(host, proxy, Draft())
    if proxy.config is None or settings is None:
        return
    stops = [cluster.at_the_end] if can_be_postponed(cluster) else [cluster, cluster.at_the_end]
    for target in dict.fromkeys(_target(host, stop) for stop in stops):
        if target:
            kube_proxy_dry_run.try_config(host, proxy.config, settings, proxy.image_of(target), draft, runs=False)
        elif settings.changes:
            kube_proxy_dry_run.try_config(host, proxy.config, settings, proxy.image, draft, runs=True)


def _compare(host: Host, proxy: KubeProxy, draft: Draft) -> Convergence | None:
    """Adds a change for each setting that differs. Returns None if kube-proxy's settings cannot be read."""
    variables = host.wanted.of(Variables)
    unknown = host.wanted.untemplated
    if variables.remove == bool(proxy.image):
        has = "has" if proxy.image else "has no"
        draft.note(
            f"kube_proxy_remove is {show(variables.remove)}, and the cluster {has} kube-proxy; that is not changed"
        )
    if proxy.config is None:
        if kube_proxy_settings.wanted(variables.given, {}, unknown):
            draft.note(f"kube-proxy's settings are not compared: {proxy.unreadable or 'the cluster has none'}")
        draft.add(not_compared=tuple(variables.given))
        if variables.mode:
            draft.add(not_compared=("kube_proxy_mode",))
        return None
    mode = proxy.config.get("mode") or "iptables"
    if variables.mode and variables.mode.lower() != mode:
        why = "the old mode's rules would stay on every node"
        draft.note(f"kube_proxy_mode is {variables.mode}, and kube-proxy runs {mode}; that is not changed, as {why}")

    running = flatten(proxy.config)
    owned = OwnedValues.parse(proxy.owned, "kube-proxy's record")
    wanted = kube_proxy_settings.wanted(variables.given, variables.gates, unknown)
    settings = converge(
        running, owned, wanted, kube_proxy_settings.same, lambda key: kube_proxy_settings.is_unknown(key, unknown)
    )
    for key, new in settings.changes.items():
        subject = f"kube-proxy {'.'.join(key)}"
        shown = settings.show(key, _shown(new))
        draft.differs("kube_proxy_setting", Level.API, subject, _shown(running.get(key)), shown, exact=new)
    if settings.changes and proxy.has_comments:
        draft.note(f"the comments in kube-proxy's {CONFIG} go")
    return settings


def _shown(value: object) -> str:
    if value is None:
        return "unset"
    return show(value).strip('"') or "unset"


def can_be_postponed(cluster: Cluster) -> bool:
    running = cluster.of(KubeProxy).version
    return not (running and cluster.stop and upgrade_path.must_follow(running, cluster.stop))


SUBJECT = Subject(
    propose,
    roles=(Role.CONTROL_PLANE, Role.CLUSTER),
    variables=Variables,
    probe=lambda _host: FindKubeProxy(),
    read_cluster=read_cluster,
    can_be_postponed=can_be_postponed,
)
