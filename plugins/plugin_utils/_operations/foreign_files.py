"""Tells what we wrote on a host from what we did not. Only the former is deleted or overwritten."""

import base64
import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from ...module_utils._node import paths
from ...module_utils._node.operations.foreign_files import Survey, SurveyFiles, digest
from ...module_utils._node.subjects.control_plane.control_plane import COMPONENTS, certificate_paths
from ...module_utils._node.subjects.load_balancer import LoadBalancer
from ...module_utils._node.system.etcd import is_restores_copy
from .._common import names
from .._plan import Draft, Host, Refusal, questions
from .._plan.components import layouts

Writes = dict[str, str | None]
"""By path, the fingerprint that a file gets. None where kubeadm or a service decides on the content."""

PKI = f"{paths.KUBERNETES}/pki"
KUBESPRAYS_PKI = f"{paths.KUBERNETES}/ssl"
_KUBELET_PKI = f"{paths.KUBELET_ROOT}/pki"
_KUBELETS_CERTIFICATE = re.compile(rf"{_KUBELET_PKI}/kubelet-(client|server)-[\w-]+\.pem")
_KUBELETS_STATE = re.compile(
    rf"{paths.KUBELET_ROOT}/(pods|plugins(_registry)?|pod-resources|device-plugins|checkpoints|image_manager|\w+_state"
    rf"|pki)|{_KUBELETS_CERTIFICATE.pattern}|.*/(\.kubelet-keep|lost\+found)"
)
_SERVING_PAIR = (f"{_KUBELET_PKI}/kubelet.crt", f"{_KUBELET_PKI}/kubelet.key")
"""The kubelet makes these, unless the operator has put a pair there."""
_OF_EVERY_NODE = (
    paths.KUBELET_KUBECONFIG,
    paths.BOOTSTRAP_KUBECONFIG,
    paths.KUBEADM_KUBELET_CONFIG,
    paths.KUBEADM_FLAGS,
    paths.KUBEADM_INSTANCE_CONFIG,
)
_SHARED_KEYS = ("ca.key", "sa.key", "sa.pub", "front-proxy-ca.crt", "front-proxy-ca.key", "etcd/ca.crt", "etcd/ca.key")
_ETCD_MANIFEST = f"{paths.MANIFESTS}/etcd.yaml"
_MOST_NAMES = 30


@dataclass(frozen=True)
class Displacement:
    set_aside: list[str]
    wrote: Writes  # For the join's record. A file that was there with the right content stays someone else's.


def of_texts(texts: Mapping[str, str]) -> Writes:
    return {path: digest(text.encode(errors="surrogateescape")) for path, text in texts.items()}


def of_packed(packed: Mapping[str, str]) -> Writes:
    return {path: digest(base64.b64decode(entry.partition(":")[2])) for path, entry in packed.items()}


def default_pki(like: Host) -> str:
    """Where kubeadm's default directory leads: Kubespray makes it a link."""
    return KUBESPRAYS_PKI if layouts.is_kubespray(like.facts) else PKI


def of_any_node(pki: str) -> list[str]:
    """What kubeadm writes on every node."""
    return [*_OF_EVERY_NODE, f"{pki}/ca.crt"]


def manifests_and_keys(pki: str) -> list[str]:
    """What kubeadm writes on a control plane, whatever that has already."""
    manifests = [f"{paths.MANIFESTS}/{name}.yaml" for name in COMPONENTS]
    return [*manifests, *(f"{pki}/{name}" for name in ("ca.crt", *_SHARED_KEYS))]


def certificates(pki: str) -> list[str]:
    """The certificates, their keys and the kubeconfigs that kubeadm signs for one control plane."""
    signed = list(certificate_paths(pki).values())
    return [*signed, *(f"{path.removesuffix('.crt')}.key" for path in signed if path.endswith(".crt"))]


def survey(
    host: Host, draft: Draft, files: Collection[str], trees: Sequence[str] = (), directories: Sequence[str] = ()
) -> Survey:
    """It is empty until the host has answered."""
    answer = questions.ask(host, draft, SurveyFiles(sorted(files), list(trees), list(directories), host.in_slot))
    return answer["survey"] if answer else Survey()


def was_interrupted(host: Host) -> bool:
    """Whether our join of this host began, and did not run to its end."""
    record = host.record(paths.JOIN)
    return record is not None and not record["done"]


def has_recorded_files(host: Host) -> bool:
    """Earlier releases did not record what a join wrote."""
    return "wrote" in (host.record(paths.JOIN) or {})


def recorded(host: Host) -> Writes:
    """What our join wrote."""
    return dict((host.record(paths.JOIN) or {}).get("wrote") or {})


def of_join(host: Host, writes: Writes, data_dir: str | None, draft: Draft) -> Displacement:
    """`data_dir` is that of the stacked etcd member which the host is to get."""
    seen = survey(host, draft, writes, directories=[_KUBELET_PKI, *filter(None, [data_dir])])
    foreign = _not_written_by_us(host, seen)
    earlier = host.record(paths.JOIN)
    if _ETCD_MANIFEST in foreign and _ETCD_MANIFEST in writes and not earlier:
        raise Refusal(
            f"It has {_ETCD_MANIFEST}, and so an etcd that is not ours. Stop that, and move its manifest away."
        )
    if data_dir:
        # Once a join has finished, its member holds the cluster's data, and maybe the last copy of it.
        _check_data_dir(host, data_dir, foreign if was_interrupted(host) else list(seen.found))
        writes = {**writes, f"{data_dir}/member": None}
    kept = {path for path in foreign if writes.get(path) == seen.found[path]}
    in_the_way = [path for path in foreign if path in writes and path not in kept]
    if not earlier:
        in_the_way += filter(_KUBELETS_CERTIFICATE.fullmatch, foreign)
    _refuse_mounts(in_the_way, seen)
    announce(in_the_way, draft)
    wrote = {path: content for path, content in writes.items() if path not in kept}
    wrote |= {path: None for path in _SERVING_PAIR if path not in foreign}
    return Displacement(in_the_way, wrote)


def replaced(host: Host, writes: Writes, draft: Draft) -> list[str]:
    """Those of these files that the host has with another content."""
    seen = survey(host, draft, writes)
    in_the_way = [path for path, content in seen.found.items() if content != writes[path]]
    _refuse_mounts(in_the_way, seen)
    announce(in_the_way, draft)
    return in_the_way


def announce(in_the_way: Sequence[str], draft: Draft) -> None:
    if in_the_way:
        listed = names(sorted(in_the_way), _MOST_NAMES)
        draft.note(f"set aside in {paths.DISPLACED}, as they are in the way and not ours: {listed}")


def within_reach_of_reset(host: Host, draft: Draft, *, only_recorded: bool) -> list[str]:
    """What `kubeadm reset` would delete, though neither we, nor kubeadm, nor the kubelet wrote it.

    With `only_recorded`, a file does not count as kubeadm's for its name alone: it may be older than our join.
    """
    pki = default_pki(host)
    kubeadms = {*of_any_node(pki), *_SERVING_PAIR}
    of_control_plane = {*manifests_and_keys(pki), *certificates(pki)}
    kubeconfigs = [path for path in kubeadms | of_control_plane if os.path.dirname(path) == paths.KUBERNETES]
    if host.is_control_plane or host.seen.control_plane:
        kubeadms |= of_control_plane
    seen = survey(host, draft, kubeconfigs, [paths.MANIFESTS, pki, _KUBELET_PKI], [paths.KUBELET_ROOT])
    foreign = [path for path in _not_written_by_us(host, seen) if not _KUBELETS_STATE.fullmatch(path)]
    if not only_recorded:
        balancer = host.seen.find(LoadBalancer)
        foreign = [
            path for path in foreign if path not in kubeadms and not (balancer and path == balancer.manifest_path)
        ]
    _refuse_mounts(foreign, seen)
    return foreign


def _not_written_by_us(host: Host, seen: Survey) -> list[str]:
    """A file of ours that someone has edited since is theirs."""
    wrote = recorded(host)
    return [path for path, content in seen.found.items() if path not in wrote or wrote[path] not in (None, content)]


def _refuse_mounts(moved: Sequence[str], seen: Survey) -> None:
    if mounted := [path for path in moved if path in seen.mounts]:
        raise Refusal(
            f"{names(mounted)} must be set aside, and a file system is mounted there. Unmount it, and run again."
        )


def _check_data_dir(host: Host, data_dir: str, foreign: Sequence[str]) -> None:
    entries = {os.path.basename(path) for path in foreign if os.path.dirname(path) == data_dir}
    entries = {name for name in entries if name != "lost+found" and not is_restores_copy(name)}
    if was_interrupted(host) and not has_recorded_files(host):
        # An earlier release's join may have written it, or may have failed on it. It is set aside.
        entries.discard("member")
    if {"all", emptiness_check(data_dir).lower()}.intersection(map(str.lower, host.wanted.ignore_preflight)):
        entries &= {"member"}
    if entries:
        raise Refusal(
            f"Its etcd member is to have {data_dir}, which holds {names(sorted(entries))}. That is not ours to delete. "
            "Move it out of that directory, and run again."
        )


def emptiness_check(directory: str) -> str:
    """kubeadm's name for its check that the directory is empty, which even lost+found fails."""
    return f"DirAvailable-{directory.replace('/', '-')}"
