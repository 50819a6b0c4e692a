"""What changes in one component of a control plane: the inventory and our record, against its manifest and files."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ....module_utils._node.subjects.control_plane.config_files import (
    AUDIT_POLICY,
    FLAGS_READ_AGAIN,
    FLAGS_READ_AT_START,
)
from ....module_utils._node.system.files import Write
from ..._common import names
from ..._plan import Cluster, Draft, Goal, Host, Refusal, node_lists
from ..._plan.components import etcd_hosts
from ..._plan.owned_values import Convergence, Key, OwnedValues, Values, converge
from . import component_settings, encryption, manifests, wanted_settings
from .component_settings import NOT_OF_THE_HOST, SECTIONS, SERVER
from .config_files import HostFiles, NotYetKnown
from .encryption import Encryption
from .features import admission, kubelet_verification
from .features.inputs import Inputs
from .manifests import Tree
from .wanted_settings import Variables

ETCD_SERVERS: Key = ("flag", "etcd-servers")


@dataclass(frozen=True)
class Reconfiguration:
    name: str
    wanted: Values  # By the inventory.
    running: Values
    convergence: Convergence
    changes: Values  # Those of `convergence`, etcd's endpoints, and NO_PROXY.
    later: Values = field(default_factory=dict)  # The flags that a later step of the run changes.
    encryption: Encryption = field(default_factory=Encryption)
    edited_files: tuple[str, ...] = ()  # That changed after it started, and that it reads only then.
    missing_files: tuple[str, ...] = ()  # That it would not start again without.

    @property
    def after(self) -> Values:
        return {key: value for key, value in {**self.running, **self.changes}.items() if value is not None}

    @property
    def restarts(self) -> bool:
        return bool(self.changes or self.edited_files or self.encryption.write)

    def applied(self, tree: Tree) -> Tree:
        """Returns the manifest with these changes. It may be the one that runs, or one that an upgrade would write."""
        has = component_settings.of_manifest(tree)
        unmet = {key: new for key, new in self.wanted.items() if not component_settings.same(key, new, has.get(key))}
        return component_settings.in_manifest(tree, {**unmet, **self.changes})

    def writes(self, *manifest: Write) -> list[Write]:
        files = [Write(key[1], text) for key, text in self.changes.items() if key[0] == "file"]
        # No record of ours has the keys.
        written = [file for file in (*files, self.encryption.write) if file and file.content]
        removed = [file for file in files if not file.content]
        # A file comes before the flag that names it, and goes after it.
        ordered = [*written, *manifest, *removed]
        return self.convergence.recorded(self.name, ordered) if self.convergence.changes else ordered


def planned(host: Host, cluster: Cluster, draft: Draft) -> list[Reconfiguration]:
    """Returns the reconfiguration of each component, unless it awaits an answer. `draft` gets notes and questions."""
    texts = host.seen.control_plane.manifests if host.seen.control_plane else {}
    components = []
    for name in SECTIONS:
        if name in texts and not (name == "etcd" and cluster.external_etcd):
            with suppress(NotYetKnown):
                components.append(_plan(host, cluster, name, texts[name], draft))
    return [component for component in components if component]


def _plan(host: Host, cluster: Cluster, name: str, text: str, draft: Draft) -> Reconfiguration | None:
    following = _etcd_servers(host, cluster, name)
    if cluster.goal is Goal.UPDATE_ENDPOINTS:
        if not following:
            return None
        return Reconfiguration(name, {}, _values(name, text), Convergence(), following)

    following |= _exemptions(host, cluster, name, text)
    owned = OwnedValues.on(host, name)
    files = HostFiles(host, name, draft)
    given = host.wanted.of(Variables).given
    try:
        running = _values(name, text)
    except Refusal:
        # A manifest that we cannot read is no fault while nothing is asked of it.
        asked = wanted_settings.of_component(Inputs(host, cluster, name, given, {}, owned, files, draft))
        if asked or following or owned.entries or (name == SERVER and given.get(encryption.SWITCH)):
            raise
        return None

    running |= {key: files.text(key[1]) for key in owned.entries if key[0] == "file"}
    inputs = Inputs(host, cluster, name, given, owned.original(running), owned, files, draft)
    at_rest = Encryption()
    later: dict[Key, Any] = {}
    if name == SERVER:
        # First, since only the first plan can ask the other control planes.
        at_rest = wanted_settings.encryption_of(inputs, running)
        later = at_rest.later_flags | kubelet_verification.wanted_later(inputs)
    wanted = wanted_settings.of_component(inputs) | at_rest.flags
    running |= {key: files.text(key[1]) for key in wanted if key[0] == "file"}

    convergence = _converge(inputs, running, wanted)
    changes = {key: value for key, value in following.items() if key not in wanted} | dict(convergence.changes)
    edited, missing = _unplanned(name, files, running, changes, at_rest)
    if policy := component_settings.on_host({**running, **changes}, AUDIT_POLICY):
        # It is checked before any restart.
        restarts = changes or edited
        running.setdefault(("file", policy), files.text(policy) if restarts else None)
    return Reconfiguration(name, wanted, running, convergence, changes, later, at_rest, edited, missing)


def _values(name: str, text: str) -> dict[Key, Any]:
    return component_settings.of_manifest(manifests.parse(name, text))


def _converge(inputs: Inputs, running: Values, wanted: Values) -> Convergence:
    name = inputs.component
    unknown = wanted_settings.unknown(inputs.host, name)

    def stays(key: Key) -> bool:
        return bool(unknown) or component_settings.holds_the_keys(running, key)

    # A file of ours that someone has edited is written again, and must not become the one to go back to.
    repaired = {
        key: entry._replace(value=running.get(key))
        for key, entry in inputs.owned.entries.items()
        if key[0] == "file" and key in wanted
    }
    convergence = converge(
        running, OwnedValues({**inputs.owned.entries, **repaired}), wanted, component_settings.same, stays
    )
    entries = convergence.after.entries
    if kept := [key[-1] for key, entry in entries.items() if key not in wanted and entry.value is not None]:
        why = f"{names(unknown)} cannot be templated" if unknown else "Secrets are encrypted with its keys"
        inputs.draft.note(f"{name} keeps {names(kept)}, which we set, since {why}")
    return convergence


def _unplanned(
    name: str, files: HostFiles, running: Values, changes: Values, at_rest: Encryption
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Returns, of the files that the component goes on reading and we do not write, the edited and the missing ones."""
    after = {key: value for key, value in {**running, **changes}.items() if value is not None}
    read_at_start = {}
    for flag in (*FLAGS_READ_AT_START.get(name, ()), *FLAGS_READ_AGAIN.get(name, ())):
        path = component_settings.on_host(after, flag)
        if path and path == component_settings.on_host(running, flag):
            # Each step of the encryption counts on what a server has loaded, and only a restart makes that sure.
            read_at_start[path] = path == at_rest.path or not _is_read_again(name, flag, after)
    if name == SERVER:
        of_plugins = admission.plugin_files(running, files.text)
        read_at_start |= {path: True for plugin, path in of_plugins.items() if admission.is_enabled(plugin, after)}

    written = {key[1] for key in changes if key[0] == "file"}
    if at_rest.write:
        written.add(at_rest.write.path)
    kept = [path for path in read_at_start if path not in written and not path.startswith(NOT_OF_THE_HOST)]
    edited = [path for path in kept if files.look_at(path).is_newer and read_at_start[path]]
    missing = [path for path in kept if not files.look_at(path).exists]
    return tuple(edited), tuple(missing)


def _is_read_again(name: str, flag: str, values: Values) -> bool:
    """A file that is mounted by itself is never read again: an editor replaces it, and the mount keeps the old one."""
    path = values["flag", flag][-1]
    mount = component_settings.mount_of(values, path)
    if mount and values[mount]["mountPath"] == path:
        return False
    reloads = values.get(("flag", f"{flag}-automatic-reload")) or ["false"]
    return flag in FLAGS_READ_AGAIN.get(name, ()) or reloads[-1].lower() == "true"


def _etcd_servers(host: Host, cluster: Cluster, name: str) -> dict[Key, Any]:
    """Returns the API server's new --etcd-servers, if a member of an external etcd has come or gone."""
    if name != SERVER or not cluster.external_etcd:
        return {}
    listed = etcd_hosts.servers_of(host)
    servers = etcd_hosts.endpoints(host, cluster, listed)
    return {ETCD_SERVERS: [",".join(servers)]} if servers != listed else {}


def _exemptions(host: Host, cluster: Cluster, name: str, text: str) -> dict[Key, Any]:
    """The entries that the API server's NO_PROXY lacks. No other component connects to kubelets."""
    if name != SERVER or "no_proxy" not in text.lower():
        return {}
    try:
        environment = manifests.parse(name, text)["main"]["env"]
    except Refusal:
        return {}
    lacking: dict[Key, Any] = {}
    for variable, listed in node_lists.proxy_exemptions(environment).items():
        if entries := node_lists.lacking(listed, host, cluster):
            lacking["env", variable] = entries
    return lacking
