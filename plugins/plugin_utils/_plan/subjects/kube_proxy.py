"""kube-proxy's settings, and its version, which follows the last API server's.

Only the keys concerned and its image's tag change: kubeadm's add-on phase would reset all, Kubespray's address too.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..._common import SlotwiseError, Version, boolean, lenient_variable, show, text, variable_group, yaml_text
from ..._kube import records
from ..._kube.client import ApiError, Client, Forbidden
from ..._kube.objects.pods import own_container
from ..._kube.system_objects import document_in
from .. import Cause, Cluster, Draft, Host, Level, Phase, Role, Subject, proposes, upgrade_path
from ..add_ons import kube_proxy_settings
from ..add_ons.kube_proxy_rollout import (
    CONFIG,
    CONFIG_MAP,
    DAEMON_SET,
    CheckApiServers,
    ReconfigureKubeProxy,
    UpdateKubeProxy,
)
from ..control_plane import wanted_settings
from ..kubelet.kubelet_settings import flatten
from ..owned_values import Convergence, OwnedValues, converge


@dataclass(frozen=True)
class Variables:
    given: Mapping[str, Any] = variable_group(kube_proxy_settings.PARSERS)
    mode: str | None = lenient_variable("kube_proxy_mode", text)
    remove: bool | None = lenient_variable("kube_proxy_remove", boolean)


@dataclass(frozen=True)
class KubeProxy:
    image: str = ""  # Empty if the cluster has none.
    config: Mapping[str, Any] | None = None
    unreadable: str = ""  # Why there is no `config`.
    has_comments: bool = False
    owned: Mapping[str, Any] | None = None
    interrupted: bool = False

    @property
    def version(self) -> Version | None:
        """None also for a digest, which a new tag would not move, and for a vendor's tag, whose next we cannot know."""
        found = Version.of_image(self.image)
        return found if found and self.image == self.image_of(found) else None

    def image_of(self, version: Version) -> str:
        return f"{self.image.rpartition(':')[0]}:v{version}"


def read_cluster(client: Client) -> KubeProxy:
    found = client.find(DAEMON_SET)
    if found is None:
        return KubeProxy()
    image = own_container("kube-proxy", found["spec"]["template"])["image"]
    try:
        stored = client.find(CONFIG_MAP)
        config = document_in(stored, CONFIG)
    except Forbidden:
        return KubeProxy(image, unreadable="its ConfigMap may not be read; apply rbac/lifecycle.yml again")
    except ApiError:
        raise
    except SlotwiseError as error:
        return KubeProxy(image, unreadable=str(error).rstrip("."))
    if not (stored and config):
        return KubeProxy(image, unreadable=f"the ConfigMap kube-proxy has no {CONFIG}")
    owned, rollout = (records.read(found, name) for name in (records.OWNED, records.ROLLOUT))
    return KubeProxy(image, config, "", yaml_text.has_comments(stored["data"][CONFIG]), owned, rollout is not None)


@proposes
def propose(host: Host, cluster: Cluster, draft: Draft) -> None:
    proxy, target = cluster.of(KubeProxy), min(cluster.api_servers_after.values(), default=None)
    image, settings = proxy.image, _compare(host, proxy, draft)
    if proxy.version and target and proxy.version < target and target in cluster.wanted_versions.values():
        image = proxy.image_of(target)
        draft.differs(
            "kube_proxy", Level.API, "kube-proxy", proxy.image, image, outcome=f"kube-proxy {cluster.final or target}"
        )
        draft.step(Phase.ADD_ONS, CheckApiServers(target))
    elif (
        proxy.version
        and target
        and target in cluster.wanted_versions.values()
        and upgrade_path.goes_back(host, proxy.version, target)
    ):
        draft.differs("kube_proxy", Level.API, "kube-proxy", proxy.image, image := proxy.image_of(target))
        draft.step(Phase.EARLY_ADD_ONS, UpdateKubeProxy(image))
    if proxy.interrupted:
        draft.change(
            "kube_proxy_setting",
            Level.API,
            "a run was interrupted while it replaced kube-proxy's pods",
            cause=Cause.INTERRUPTION,
        )
    if settings.changes or proxy.interrupted:
        draft.step(Phase.ADD_ONS, ReconfigureKubeProxy(settings, image))
    elif image != proxy.image and not draft.proposal.find(UpdateKubeProxy):
        draft.step(Phase.ADD_ONS, UpdateKubeProxy(image))


def _compare(host: Host, proxy: KubeProxy, draft: Draft) -> Convergence:
    variables, unknown = host.wanted.of(Variables), host.wanted.untemplated
    if variables.remove == bool(proxy.image):
        has = "has" if proxy.image else "has no"
        draft.note(
            f"kube_proxy_remove is {show(variables.remove)}, and the cluster {has} kube-proxy; that is not changed"
        )
    if proxy.config is None:
        if kube_proxy_settings.wanted(variables.given, {}, unknown):
            draft.note(f"kube-proxy's settings are not compared: {proxy.unreadable or 'the cluster has none'}")
        draft.add(not_compared=(*variables.given, *["kube_proxy_mode"] * bool(variables.mode)))
        return Convergence()
    if variables.mode and variables.mode.lower() != (mode := proxy.config.get("mode") or "iptables"):
        why = "the old mode's rules would stay on every node"
        draft.note(f"kube_proxy_mode is {variables.mode}, and kube-proxy runs {mode}; that is not changed, as {why}")
    gates = host.wanted.of(wanted_settings.Variables).given.get("kube_feature_gates", {})
    running, owned = flatten(proxy.config), OwnedValues.parse(proxy.owned, "kube-proxy's record")
    wanted = kube_proxy_settings.wanted(variables.given, gates, unknown)
    found = converge(
        running, owned, wanted, kube_proxy_settings.same, lambda key: kube_proxy_settings.is_unknown(key, unknown)
    )
    for key, new in found.changes.items():
        old, shown = ("unset" if one is None else show(one).strip('"') or "unset" for one in (running.get(key), new))
        draft.differs("kube_proxy_setting", Level.API, f"kube-proxy {'.'.join(key)}", old, found.show(key, shown), new)
    if found.changes and proxy.has_comments:
        draft.note(f"the comments in kube-proxy's {CONFIG} go")
    return found


def waits(cluster: Cluster) -> bool:
    running = cluster.of(KubeProxy).version
    return not (running and cluster.stop and upgrade_path.must_follow(running, cluster.stop))


SUBJECT = Subject(propose, roles=(Role.CLUSTER,), variables=Variables, read_cluster=read_cluster, waits=waits)
