"""Replaces kube-proxy's pods for a new image, for new settings, or for both.

A DaemonSet would go on past a pod that crashes, as that counts as Ready for a moment. So it is set to OnDelete while
the transaction is open, and we replace the pods.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from ....module_utils._node.smoke import SmokeCheck
from ....module_utils._node.subjects.add_ons import KubeProxyHasSynced
from ..._common import SlotwiseError, Version, names
from ..._kube import health, records
from ..._kube.client import Client, Json, NotFound
from ..._kube.objects.pods import Pod
from ..._kube.system_objects import DAEMON_SETS, api_server_pods, api_server_versions, config_map_path
from ..._plan import UNCHANGED, Api, ApiTask, Result
from ..._plan.add_ons import new_pods, service_checks
from ..._plan.add_ons.transaction import ApiJournal, ApiTransaction
from ..._plan.owned_values import Convergence
from . import kube_proxy_settings, kube_proxy_template
from .kube_proxy_template import CONFIG, NAME, Revision

DAEMON_SET = f"{DAEMON_SETS}/{NAME}"
CONFIG_MAP = config_map_path(NAME)
_ON_DELETE = {"type": "OnDelete", "rollingUpdate": None}
_FAILURE = "kube-proxy is not updated"
_ADVICE = "See `kubectl -n kube-system describe daemonset kube-proxy`."
_STEADY_SECONDS = 2  # For which a new pod must keep running: it has no probe.
_STEADY_SECONDS_UNCHECKED = 10  # The same for the first pod, where no smoke check can show that it works.
_SMALLEST_BATCH = 3  # A node keeps its rules while its kube-proxy is replaced.


class CheckApiServers(ApiTask):
    version: Version

    def run(self, api: Api) -> Result:
        nodes = [node["metadata"]["name"] for node in api.client.list(records.NODES)]
        servers = api_server_versions(api_server_pods(api.client, nodes))
        if older := [name for name, runs in servers.items() if runs < self.version]:
            raise SlotwiseError(
                f"kube-proxy stays as it is while the API server on {', '.join(older)} is older. Upgrade that first."
            )
        return UNCHANGED


class UpdateKubeProxy(ApiTransaction):
    """The pod on the Node `checked_from` is the first."""

    path = DAEMON_SET
    service = NAME
    always_kept = ("strategy", "mark", "config", "owned", "broken")

    image: str
    settings: Convergence | None  # None if the ConfigMap cannot be read.
    domain_name: str

    def keep(self, api: Api, workload: Json, earlier: ApiJournal | None) -> Mapping[str, Any]:
        template = workload["spec"]["template"]
        pods = _pods(api.client)
        stored = {"config": self._stored_config(api.client), "owned": records.read(workload, records.OWNED)}
        kept = {
            "strategy": workload["spec"]["updateStrategy"],
            "mark": list(Revision.of(template)),
            "volume": kube_proxy_template.config_volume(template),
            "broken": [node for node, pod in pods.items() if not Pod.parse(pod).ready],
            **stored,
        }
        if earlier:
            kept |= earlier.kept
        if earlier and earlier.on_trial:
            # A trial writes neither the ConfigMap nor the record, so a change there is someone else's and must stay.
            kept |= stored
        if self.checked_from and pods and self.checked_from not in pods and not earlier:
            raise SlotwiseError(f"kube-proxy stays as it is: its pod on {self.checked_from} has gone. Run again.")
        return kept

    def is_withdrawn(self, api: Api, journal: ApiJournal) -> bool:
        return self.image == Revision(*journal.kept["mark"]).image and self._new_config(api.client, journal) is None

    def checks(self, api: Api, first: Json | None) -> list[SmokeCheck]:
        return [*service_checks.of_kube_proxy(api.client), *service_checks.of_dns(api.client, self.domain_name)]

    def replace_first(self, api: Api, journal: ApiJournal) -> Json | None:
        node = None if _is_left_to_operator(journal) else self._first_node(api.client, journal)
        if node is None:
            return None
        config = self._new_config(api.client, journal)
        revision = self._revision(journal, config)
        running = {name: Revision.of(pod) for name, pod in _pods(api.client).items()}
        if config is not None and running.get(node) != revision:
            revision = Revision(self.image, f"trial-{revision.checksum}")
        if running.get(node) != revision:
            # An interrupted run may have chosen another Node. Its pod is judged before a second one gets the change.
            sound = _ready_nodes(api.client) - set(journal.kept["broken"])
            tried = [name for name in sound if running.get(name) == revision]
            _replace(api, revision, tried, tried, _keeps_running(api.client, _STEADY_SECONDS))
            _set_template(api.client, journal, revision, config)
            _replace(api, revision, [node], [node], lambda _pod: True)
            # A Node that joins, or a pod that someone deletes, must not get what is on trial.
            _set_template(api.client, journal, Revision(*journal.kept["mark"]))
        shows_sync = any(isinstance(check, KubeProxyHasSynced) for check in self.required(api, journal, None))
        seconds = _STEADY_SECONDS if shows_sync else _STEADY_SECONDS_UNCHECKED
        return _replace(api, revision, [node], [node], _keeps_running(api.client, seconds))[node]

    def replace_rest(self, api: Api, journal: ApiJournal) -> Sequence[str]:
        config = self._new_config(api.client, journal)
        revision = self._revision(journal, config)
        # The ConfigMap before the template, so that a pod with the new revision has the new settings.
        if self.settings:
            owned = records.annotations({records.OWNED: self.settings.meanwhile.record()})
            api.client.patch(DAEMON_SET, {"metadata": {"annotations": owned}})
            self._store_config(api.client, config or journal.kept["config"])
        _set_template(api.client, journal, revision)
        if _is_left_to_operator(journal):
            return ["kube-proxy is set to OnDelete, so replace its pods yourself."]
        replaced: set[str] = set()
        while batch := _next_batch(api.client, revision, replaced):
            awaited = set(batch) - set(journal.kept["broken"])
            _replace(api, revision, batch, awaited, _keeps_running(api.client, _STEADY_SECONDS))
            replaced.update(batch)
        if down := sorted(_pods(api.client).keys() - _ready_nodes(api.client)):
            return [f"kube-proxy's update is not waited for, and may stall, where a Node is not Ready: {names(down)}."]
        return ()

    def restore(self, api: Api, journal: ApiJournal) -> None:
        if self.settings and not journal.on_trial and journal.kept["config"] is not None:
            self._store_config(api.client, journal.kept["config"])
        _set_template(api.client, journal, Revision(*journal.kept["mark"]))

    def await_restored(self, api: Api, journal: ApiJournal) -> None:
        if _is_left_to_operator(journal):
            return
        revision = Revision(*journal.kept["mark"])
        pods = _pods(api.client)
        changed = [node for node in _ready_nodes(api.client) & pods.keys() if Revision.of(pods[node]) != revision]
        awaited = set(changed) - set(journal.kept["broken"])
        _replace(api, revision, changed, awaited, lambda pod: Pod.parse(pod).ready)

    def closing(self, journal: ApiJournal, *, committed: bool) -> tuple[Mapping[str, Json | None], Json]:
        owned = self.settings.after.record() if committed and self.settings else journal.kept["owned"]
        return {records.OWNED: owned}, {"updateStrategy": journal.kept["strategy"]}

    def _first_node(self, client: Client, journal: ApiJournal) -> str | None:
        """A Node that is down is left to the DaemonSet. Without smoke checks, the first is one whose pod was sound."""
        nodes = _ready_nodes(client) & _pods(client).keys()
        if self.checked_from and (nodes or journal.worked.get(self.checked_from)):
            return self.checked_from
        return min(nodes, key=lambda node: (node in journal.kept["broken"], node), default=None)

    def _stored_config(self, client: Client) -> str | None:
        return str(client.get(CONFIG_MAP)["data"][CONFIG]) if self.settings else None

    def _store_config(self, client: Client, config: str) -> None:
        if config != self._stored_config(client):
            client.patch(CONFIG_MAP, {"data": {CONFIG: config}})

    def _new_config(self, client: Client, journal: ApiJournal) -> str | None:
        """Returns the wanted file, or None if it has the same values as the file that was kept."""
        config = self._stored_config(client)
        if config is None or self.settings is None:
            return None
        if self.settings.changes:
            config = kube_proxy_settings.edited(config, self.settings.changes)
        kept = journal.kept["config"]
        return None if kept is not None and kube_proxy_settings.say_the_same(config, kept) else config

    def _revision(self, journal: ApiJournal, new_config: str | None) -> Revision:
        if new_config is None:
            return Revision(self.image, Revision(*journal.kept["mark"]).checksum)
        return Revision(self.image, kube_proxy_template.checksum(new_config))


def _is_left_to_operator(journal: ApiJournal) -> bool:
    return bool(journal.kept["strategy"]["type"] == "OnDelete")


def _set_template(client: Client, journal: ApiJournal, revision: Revision, trial_config: str | None = None) -> None:
    template = client.get(DAEMON_SET)["spec"]["template"]
    patch = kube_proxy_template.patch(template, revision, journal.kept["volume"], trial_config)
    client.patch(DAEMON_SET, {"spec": {"updateStrategy": _ON_DELETE, "template": patch}})


def _ready_nodes(client: Client) -> set[str]:
    return {node["metadata"]["name"] for node in client.list(records.NODES) if records.is_ready(node)}


def _pods(client: Client) -> dict[str, Json]:
    """Returns kube-proxy's pods by Node. Where a terminating pod has a successor already, the successor counts."""
    pods = new_pods.pods_of(client, client.get(DAEMON_SET))
    pods.sort(key=lambda pod: "deletionTimestamp" not in pod["metadata"])
    return {pod["spec"]["nodeName"]: pod for pod in pods if pod["spec"].get("nodeName")}


def _next_batch(client: Client, revision: Revision, replaced: Collection[str]) -> list[str]:
    """Returns a tenth of the Nodes. They are listed anew, since an autoscaler may remove some during the rollout."""
    pods = _pods(client)
    nodes = sorted(_ready_nodes(client) & pods.keys())
    old = [node for node in nodes if Revision.of(pods[node]) != revision and node not in replaced]
    return old[: max(math.ceil(len(nodes) / 10), _SMALLEST_BATCH)]


def _keeps_running(client: Client, seconds: float) -> Callable[[Json], bool]:
    watcher = new_pods.Watcher(client, NAME)
    return lambda pod: (watcher.ready_for(pod) or 0) >= seconds


def _replace(
    api: Api, revision: Revision, nodes: Collection[str], awaited: Collection[str], is_up: Callable[[Json], bool]
) -> dict[str, Json]:
    """Evicts the pods on `nodes` that have another revision. Returns the new ones on `awaited` once they are up."""
    new: dict[str, Json] = {}

    def obstacle() -> str | None:
        late = dict.fromkeys(awaited, "has no new pod")
        for node, item in _pods(api.client).items():
            pod = Pod.parse(item)
            if node not in nodes or pod.terminating:
                continue
            if Revision.of(item) != revision:
                late[node] = "still has its old pod"
                with suppress(NotFound):
                    api.client.patient(0).post(f"{pod.path}/eviction", pod.eviction())
            elif node in awaited and is_up(item):
                new[node] = item
                del late[node]
            elif node in awaited:
                late[node] = "has a pod that does not keep running"
        return " ".join(min(late.items())) if late else None

    health.wait(obstacle, api.timeout + _STEADY_SECONDS_UNCHECKED, _FAILURE, _ADVICE)
    return new
