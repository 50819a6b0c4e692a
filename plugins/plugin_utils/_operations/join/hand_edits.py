"""The manifests of a new control plane: what kubeadm writes for it, with the hand edits that its peers share."""

import copy
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any

from ....module_utils._node import paths
from ....module_utils._node.dry_run import DryRun, RunDryRuns
from ....module_utils._node.subjects.control_plane.component_config import ReadEncryptionProviders
from ....module_utils._node.subjects.control_plane.config_files import ENCRYPTION
from ....module_utils._node.subjects.control_plane.control_plane import ControlPlane
from ..._common import names
from ..._plan import Cluster, Draft, Host, Level, Refusal, questions
from ..._plan.components import kubeadm
from ..._plan.dry_runs import CommandOutput
from ..._plan.owned_values import OwnedValues, Values
from ..._subjects.control_plane import component_settings, manifest_upgrade, manifests
from ..._subjects.control_plane.manifests import Difference, Tree
from . import static_pods
from .renaming import Renaming

_NEVER_COPIED = ("etcd --name", "etcd --initial-advertise-peer-urls", "etcd --force-new-cluster")
"""The first two must be what kubeadm adds the member with. With the last, it would start a cluster of its own."""
_ETCD_CLIENT = ("kube-apiserver --etcd-certfile", "kube-apiserver --etcd-keyfile")
_MAY_DIFFER = re.compile(
    r"\S+ (annotations|labels)\..*|\S+ image"
    # A list of the nodes follows a join only at the next upgrade.
    r"|\S+ env\.(NO_PROXY|no_proxy)"
    # kubeadm mounts those of these directories that its host has.
    r"|\S+ (volumes\.|volumeMounts\./)(etc.(pki|ca-certificates)|usr.(local.)?share.ca-certificates).*"
    # An upgrade leaves etcd's manifest as an older kubeadm spelled it, unless it has to restart the member anyway.
    r"|etcd (\w+Probe|ports|--experimental-|--feature-gates|--watch-progress-notify-interval|--snapshot-count).*"
)
_Texts = dict[str, str]  # By component.


@dataclass(frozen=True)
class NewManifests:
    trees: dict[str, Tree] = field(default_factory=dict)  # By component. Empty until the peer has answered.
    edited: list[str] = field(default_factory=list)  # The components that kubeadm would write otherwise.


@dataclass(frozen=True)
class _Renderings:
    new: _Texts
    configured: dict[str, _Texts]  # By peer.
    default: dict[str, _Texts]  # Without the cluster's extra settings and the patches.


def propose(renaming: Renaming, peers: Sequence[Host], endpoint: Mapping[str, Any]) -> NewManifests:
    """`peers` begin with the one that the host is made like. `endpoint` is that of its API server."""
    rendered = _render(renaming, peers, endpoint)
    only_decrypts = _only_decrypts(renaming)
    if rendered is None:
        return NewManifests()
    trees = {}
    edits: list[Difference] = []
    for name, text in rendered.new.items():
        plain = manifests.parse(name, text)
        trees[name] = _like(renaming, name, rendered)
        for other in peers[1:]:
            theirs = _like(replace(renaming, peer=other, draft=Draft()), name, rendered)
            _check_agreement(name, {renaming.peer.name: trees[name], other.name: theirs}, peers)
        edits += manifests.differences(name, plain, trees[name])
    _check_encryption(renaming.peer, trees["kube-apiserver"], only_decrypts)
    if edits:
        sharers = names([peer.name for peer in peers])
        reason = f"it gets the hand edits of {sharers}: {names([edit.subject for edit in edits], 30)}"
        exact = [[edit.subject, edit.new] for edit in edits]
        renaming.draft.change("join", Level.JOIN, reason, outcome="its peers' hand edits", exact=exact)
    return NewManifests(trees, sorted({edit.component for edit in edits}))


def running(peer: Host, name: str) -> Tree:
    """One of a peer's manifests."""
    text = _control_plane(peer).manifests.get(name)
    if text is None:
        raise Refusal(f"Its peer {peer.name} has no {paths.MANIFESTS}/{name}.yaml to compare. Put that back.")
    try:
        return manifests.parse(name, text)
    except Refusal as refusal:
        raise Refusal(f"The hand edits of its peer {peer.name} cannot be read. {refusal}") from None


def configured(cluster: Cluster, name: str) -> Values:
    """The flags and volumes that kubeadm-config gives a component, with kubeadm's volume of certificates."""
    pki = kubeadm.cluster_certificates_dir(cluster.config)
    values = component_settings.of_section(name, component_settings.section_of(cluster.config, name))
    return {("volume", "k8s-certs"): component_settings.volume(pki, pki, read_only=True), **values}


def _control_plane(peer: Host) -> ControlPlane:
    if peer.seen.control_plane is None:
        raise Refusal(f"{peer.name} is no control plane, to make this one like it. Name another in slotwise_join_like.")
    return peer.seen.control_plane


def _render(renaming: Renaming, peers: Sequence[Host], endpoint: Mapping[str, Any]) -> _Renderings | None:
    """One peer's kubeadm renders them all, since it takes each host's name and address from the configuration."""
    model = renaming.peer
    cluster = renaming.cluster
    configs = {"new": _for_new_host(kubeadm.documents(cluster.config, model, "patches"), renaming.host, endpoint)}
    for peer in peers:
        configs[f"configured-{peer.name}"] = kubeadm.documents(cluster.config, peer, "patches")
        configs[f"default-{peer.name}"] = kubeadm.documents(manifest_upgrade.without_extras(cluster.config), peer)
    commands = [
        ["init", "phase", *phase, "--dry-run", "--config=config"] for phase in manifest_upgrade.phases_of(cluster)
    ]
    patches = kubeadm.patch_files(_control_plane(model))
    dry_runs = {
        key: DryRun("kubeadm", str(cluster.version), commands, {**patches, "config": config}, quiet=True)
        for key, config in configs.items()
    }
    task = RunDryRuns(dry_runs, os.path.dirname(model.kubelet.binary), model.kubelet.package, {}, {})
    answer = questions.ask(renaming.host, renaming.draft, task, of=model)
    if answer is None:
        return None
    written = {key: _written(outcome, model) for key, outcome in answer.items()}
    return _Renderings(
        new=written["new"],
        configured={peer.name: written[f"configured-{peer.name}"] for peer in peers},
        default={peer.name: written[f"default-{peer.name}"] for peer in peers},
    )


def _for_new_host(documents: str, host: Host, endpoint: Mapping[str, Any]) -> str:
    first_line, _newline, rest = documents.partition("\n")
    init = json.loads(first_line)
    init["localAPIEndpoint"] = dict(endpoint)
    init["nodeRegistration"]["name"] = host.node_name
    return f"{json.dumps(init)}\n{rest}"


def _written(outcome: Mapping[str, Any], model: Host) -> _Texts:
    results = [CommandOutput(**result) for result in outcome.get("results", ())]
    problems = [result.complaint for result in results if result.status]
    if problems or not results:
        raise Refusal(
            f"Its peers' hand edits cannot be told, as kubeadm on {model.name} does not render their manifests: "
            f"{outcome.get('unavailable') or problems[0]}. Fix that, or name another peer in slotwise_join_like."
        )
    return {name: text for result in results for name, text in result.written.items()}


def _like(renaming: Renaming, name: str, rendered: _Renderings) -> Tree:
    """The new host's manifest, were `renaming.peer` its only peer."""
    peer = renaming.peer
    theirs = running(peer, name)
    as_configured = manifests.parse(name, rendered.configured[peer.name][name])
    default = manifests.parse(name, rendered.default[peer.name][name])
    new = manifests.parse(name, rendered.new[name])
    discarded = [*_NEVER_COPIED, *renaming.host.wanted.discard_edits]
    if name == "kube-apiserver" and _has_own_etcd_certificate(theirs, as_configured):
        discarded += _ETCD_CLIENT

    def discards(subject: str) -> bool:
        return any(fnmatchcase(subject, pattern) for pattern in discarded)

    _merged, kept = manifests.merge(name, theirs, default=default, configured=as_configured, new=new, discards=discards)
    result = copy.deepcopy(new)
    for edit in kept:
        _assign(result, edit.path, _adapted(renaming, edit))
    return result


def _has_own_etcd_certificate(theirs: Tree, as_configured: Tree) -> bool:
    """Kubespray gives each API server a file with its host's name, beside the one that kubeadm-config names."""
    own, shared = (tree["main"]["flags"].get("etcd-certfile", [""])[-1] for tree in (theirs, as_configured))
    return os.path.dirname(own) == os.path.dirname(shared) and str(os.path.basename(own)).startswith("node-")


def _adapted(renaming: Renaming, edit: Difference) -> Any:
    if edit.subject == "kube-apiserver --etcd-servers" and renaming.cluster.external_etcd:
        # These are etcd's addresses, also where they are those of the control planes.
        return edit.old
    key = f"--{edit.path[-1]}" if edit.is_flag else edit.path[-1]
    return static_pods.renamed(renaming, f"{paths.MANIFESTS}/{edit.component}.yaml", key, edit.old)


def _assign(tree: Tree, path: manifests.Path, value: Any) -> None:
    """None removes what is there."""
    section = tree
    for key in path[:-1]:
        section = section[key]
    if value is None:
        section.pop(path[-1], None)
    else:
        section[path[-1]] = value


def _check_agreement(name: str, by_peer: Mapping[str, Tree], peers: Sequence[Host]) -> None:
    first, second = by_peer
    disputed = [
        difference
        for difference in manifests.differences(name, by_peer[first], by_peer[second])
        if not _may_differ(difference, peers)
    ]
    if disputed:
        sides = [
            f"{each.subject} is {each.show(each.old)} on {first}, and {each.show(each.new)} on {second}"
            for each in disputed
        ]
        raise Refusal(
            f"Its peers disagree, so it cannot be the equal of all: {'; '.join(sides)}. Make their manifests alike, "
            "or name in slotwise_discard_edits what it is not to get."
        )


def _may_differ(difference: Difference, peers: Sequence[Host]) -> bool:
    """Then it gets what the peer has that it is made like."""
    if difference.is_flag and difference.path[-1] == ENCRYPTION:
        return False
    if difference.subject == "kube-apiserver --etcd-servers":
        # The lists follow etcd's members one API server at a time.
        return bool(_items(difference.old) & _items(difference.new))
    return bool(_MAY_DIFFER.fullmatch(difference.subject)) or any(_is_ours(difference, peer) for peer in peers)


def _items(values: Sequence[str] | None) -> set[str]:
    return set(",".join(values or ()).split(","))


def _is_ours(difference: Difference, peer: Host) -> bool:
    """Whether the inventory has set it on that peer. It is then no hand edit, and may be meant for that host alone."""
    if difference.component not in paths.OWNED_OF:
        return False
    keys = OwnedValues.on(peer, difference.component).entries
    if difference.is_flag:
        return any(key[0] in ("flag", "item") and key[1] == difference.path[2] for key in keys)
    if difference.path[1:2] in (("volumes",), ("volumeMounts",)):
        volume = difference.old or difference.new
        return isinstance(volume, dict) and ("volume", volume["name"]) in keys
    return False


def _keys_of(api_server: Tree) -> str | None:
    return component_settings.on_host(component_settings.of_manifest(api_server), ENCRYPTION)


def _only_decrypts(renaming: Renaming) -> bool:
    """Whether the peer has no encryption yet, and the file that kubeadm-config names writes with `identity`."""
    path = component_settings.on_host(configured(renaming.cluster, "kube-apiserver"), ENCRYPTION)
    if not path or _keys_of(running(renaming.peer, "kube-apiserver")):
        return False
    answer = questions.ask(renaming.host, renaming.draft, ReadEncryptionProviders(path), of=renaming.peer)
    return answer is None or set(answer["providers"]) <= {"identity"}


def _check_encryption(peer: Host, new: Tree, only_decrypts: bool) -> None:
    """A discarded edit, or an entry of kubeadm-config that the peers do not run with yet, could make it differ."""
    theirs = _keys_of(running(peer, "kube-apiserver"))
    own = _keys_of(new)
    if own != theirs and not only_decrypts:
        raise Refusal(
            f"Its API server would have {own or 'no file'} for --{ENCRYPTION}, and that of {peer.name} has "
            f"{theirs or 'none'}. One of them could not read the other's Secrets. Make the ConfigMap "
            "kube-system/kubeadm-config say what the peers run with, and take that flag and its volume out of "
            "slotwise_discard_edits."
        )
