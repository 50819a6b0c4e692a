"""The files that a new control plane's components read, such as an audit policy. They come from its peers."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ....module_utils._node.operations.component_files import ComponentFiles, FindComponentFiles
from ....module_utils._node.operations.host_files import LOG_FILE, SHARED_DIRECTORIES
from ....module_utils._node.operations.join import FindFiles
from ....module_utils._node.subjects.control_plane.config_files import ENCRYPTION
from ..._common import names
from ..._plan import Check, Cluster, Host, Refusal, questions
from ..._plan.components import kubeadm
from ..._plan.owned_values import Values
from ..._subjects.control_plane import component_settings
from ..._subjects.control_plane.component_settings import NOT_OF_THE_HOST, OUTPUT_FLAG_ENDINGS, SECTIONS
from ..._subjects.control_plane.manifests import Tree
from .. import foreign_files
from . import hand_edits
from .renaming import Renaming

_NEVER_COPIED_WHOLE = re.compile(rf"{SHARED_DIRECTORIES.pattern}|/etc/kubernetes(/pki|/ssl)?(/etcd)?|/dev(/.*)?")
"""Directories that hold more than a component's configuration. Unlike a backup, a join leaves a peer's own files."""
_OF_THE_HOST = ("/etc/localtime", "/etc/hosts", "/etc/resolv.conf", "/etc/machine-id")


@dataclass
class _Needs:
    named: dict[str, str] = field(default_factory=dict)  # The files without which it would not start, with their users.
    trees: set[str] = field(default_factory=set)  # Volumes that hold nothing but configuration.
    directories: set[str] = field(default_factory=set)  # That the kubelet wants to find.
    outputs: set[str] = field(default_factory=set)  # Files that the kubelet wants to find, and that start empty.
    mounts: dict[str, str] = field(default_factory=dict)
    keys: str | None = None  # The encryption configuration.


@dataclass(frozen=True)
class Copies:
    fingerprints: dict[str, str] = field(default_factory=dict)  # Of the files to copy from the peer.
    directories: list[str] = field(default_factory=list)  # To be made.
    empty_files: list[str] = field(default_factory=list)


def propose(renaming: Renaming, peers: Sequence[Host], trees: Mapping[str, Tree], also: Sequence[str]) -> Copies:
    """`trees` are the new host's manifests, once they are known. `also` is what its other static pods mount."""
    cluster = renaming.cluster
    question = _question(cluster, peers, also)
    answers = {peer.name: questions.ask(renaming.host, renaming.draft, question, of=peer) for peer in peers}
    by_peer: dict[str, ComponentFiles] = {name: answer["files"] for name, answer in answers.items() if answer}
    if not trees or len(by_peer) < len(peers):
        return Copies()

    theirs = by_peer[renaming.peer.name]
    needs = _needs(cluster, _values_of(trees))
    needs.trees.update(path for path in also if not _is_shared(path, cluster))
    named = _with_references(needs.named, theirs, _of_kubeadm(cluster))
    beside = [path for path in theirs.fingerprints if _is_configuration(path, needs, cluster) and path not in named]
    obstacles = {path: why for path in named if (why := _obstacle(path, by_peer, renaming.peer.name))}
    # A file may lie beside the others on one peer only, as a backup does.
    shared = [path for path in beside if all(each.fingerprints.get(path) for each in by_peer.values())]
    obstacles |= {path: why for path in shared if (why := _obstacle(path, by_peer, renaming.peer.name))}
    _require_on_host(renaming, obstacles, named, needs.keys, theirs.sockets)
    if large := [path for path in beside if not theirs.fingerprints[path]]:
        renaming.draft.note(f"not copied from {renaming.peer.name}, for being over 1 MiB: {names(large)}")
    copied = [path for path in [*named, *beside] if path not in obstacles and theirs.fingerprints.get(path)]
    directories = needs.directories | (needs.trees | named.keys()).intersection(theirs.directories)
    return Copies(
        {path: theirs.fingerprints[path] for path in sorted(copied)}, sorted(directories), sorted(needs.outputs)
    )


def _question(cluster: Cluster, peers: Sequence[Host], also: Sequence[str]) -> FindComponentFiles:
    """A peer is asked before it is known which of its edits count, so this covers all that may be needed."""
    components = [name for name in SECTIONS if not (name == "etcd" and cluster.external_etcd)]
    candidates = [(name, hand_edits.configured(cluster, name)) for name in components]
    for peer in sorted(peers, key=lambda peer: peer.name):
        present = [name for name in components if peer.seen.control_plane and name in peer.seen.control_plane.manifests]
        candidates += _values_of({name: hand_edits.running(peer, name) for name in present})
    needs = _needs(cluster, candidates)
    trees = [path for path in {*needs.trees, *also} if not _is_shared(path, cluster)]
    return FindComponentFiles(sorted(needs.named), sorted(trees), needs.mounts)


def _values_of(trees: Mapping[str, Tree]) -> list[tuple[str, Values]]:
    return [(name, component_settings.of_manifest(tree)) for name, tree in trees.items()]


def _needs(cluster: Cluster, components: Sequence[tuple[str, Values]]) -> _Needs:
    needs = _Needs()
    for name, values in components:
        written_to = _add_flags(needs, name, values)
        for key, volume in values.items():
            if key[0] == "volume" and not volume["hostPath"].startswith(NOT_OF_THE_HOST):
                _add_volume(needs, name, volume, key in written_to)
        needs.keys = component_settings.on_host(values, ENCRYPTION) or needs.keys
    not_copied = {*_of_kubeadm(cluster), *_OF_THE_HOST}
    needs.named = {path: user for path, user in needs.named.items() if path not in not_copied}
    needs.trees = {path for path in needs.trees if path not in not_copied and not _is_shared(path, cluster)}
    return needs


def _add_flags(needs: _Needs, name: str, values: Values) -> set[object]:
    """Returns the volumes that the component only writes to."""
    read = set[object]()
    written = set[object]()
    for key, given in values.items():
        if key[0] != "flag":
            continue
        # One flag has certificate,key:domain,domain.
        for path in re.findall(r"(?:^|,)(/[^,:]+)", ",".join(given)):
            volume = component_settings.mount_of(values, path)
            on_host = component_settings.host_path(values, path)
            if key[1].endswith(OUTPUT_FLAG_ENDINGS):
                written.add(volume)
            elif on_host and not on_host.startswith(NOT_OF_THE_HOST):
                read.add(volume)
                needs.named[on_host] = f"{name} --{key[1]}"
    return written - read


def _add_volume(needs: _Needs, name: str, volume: Mapping[str, str], is_output: bool) -> None:
    path = volume["hostPath"]
    kind = volume.get("pathType")
    needs.mounts[volume["mountPath"]] = path
    if kind == "Directory":
        needs.directories.add(path)
    elif kind == "FileOrCreate":
        needs.directories.add(os.path.dirname(path))
    if is_output and kind == "File":
        needs.outputs.add(path)
    elif kind in ("File", "Socket"):
        needs.named.setdefault(path, f"a volume of {name}")
    elif not is_output:
        needs.trees.add(path)


def _with_references(named: Mapping[str, str], theirs: ComponentFiles, of_kubeadm: set[str]) -> dict[str, str]:
    found = dict(named)
    while more := {path: by for path, by in theirs.named_by.items() if by in found and path not in found}:
        found |= more
    return {path: user for path, user in found.items() if path not in of_kubeadm}


def _is_configuration(path: str, needs: _Needs, cluster: Cluster) -> bool:
    is_in_tree = any(f"{path}/".startswith(f"{tree}/") for tree in needs.trees)
    return is_in_tree and not LOG_FILE.fullmatch(path) and path not in _of_kubeadm(cluster)


def _obstacle(path: str, by_peer: Mapping[str, ComponentFiles], model: str) -> str | None:
    """Why the file cannot be copied."""
    theirs = by_peer[model]
    if path in theirs.directories:
        return None
    if path not in theirs.fingerprints:
        return f"{model} does not have it"
    if path in theirs.sockets:
        return "it is a socket or a device"
    if not theirs.fingerprints[path]:
        return "it is over 1 MiB"
    others = [name for name, each in by_peer.items() if each.fingerprints.get(path) != theirs.fingerprints[path]]
    return f"it differs between {model} and {names(others)}" if others else None


def _require_on_host(
    renaming: Renaming, obstacles: Mapping[str, str], users: Mapping[str, str], keys: str | None, sockets: Sequence[str]
) -> None:
    """What cannot be copied may be each host's own, but for the encryption keys."""
    found = questions.ask(renaming.host, renaming.draft, FindFiles(sorted(obstacles))) if obstacles else None
    if found is None:
        return
    problems = []
    missing = []
    for path, why in sorted(obstacles.items()):
        user = f" ({users[path]})" if path in users else ""
        if path == keys:
            problems.append(
                f"It needs the encryption keys in {keys}, and {why}. With other keys than its peers, it could not "
                "read their Secrets. Give all control planes the same file first."
            )
        elif path in found:
            renaming.draft.note(f"it keeps its own {path}, which is not copied, as {why}")
        elif path in sockets:
            advice = "Start what listens there on this host first."
            renaming.draft.refuse(Check.FLAGS, f"It needs {path}{user}, which cannot be copied, as {why}. {advice}")
        else:
            missing.append(f"{path}{user}, as {why}")
    if missing:
        problems.append(
            f"Its components need files that cannot be copied: {'; '.join(missing)}. Give all control planes the same "
            "file, or put this host's own in place."
        )
    if problems:
        raise Refusal(" ".join(problems))


def _pki(cluster: Cluster) -> str:
    return kubeadm.cluster_certificates_dir(cluster.config)


def _is_shared(path: str, cluster: Cluster) -> bool:
    return bool(_NEVER_COPIED_WHOLE.fullmatch(path)) or path in (_pki(cluster), f"{_pki(cluster)}/etcd")


def _of_kubeadm(cluster: Cluster) -> set[str]:
    """What kubeadm makes for the new host, or brings to it."""
    external = (cluster.config.get("etcd") or {}).get("external") or {}
    found = {external[key] for key in ("caFile", "certFile", "keyFile") if key in external}
    for pki in (_pki(cluster), foreign_files.PKI):
        found.update(foreign_files.of_any_node(pki), foreign_files.manifests_and_keys(pki))
        found.update(foreign_files.certificates(pki))
    return found
