"""kube_owner and kube_cert_group: who owns Kubernetes' directories, and the file with the encryption keys."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from ....module_utils._node import paths
from ....module_utils._node.subjects.file_owners import FileOwners, FindFileOwners, SetFileOwners
from ..._common import text, variable_group
from ..._plan import Cluster, Draft, Host, Level, Phase, Probe, Subject, proposes
from ..._plan.components import layouts

_OWNER = "kube_owner"
_GROUP = "kube_cert_group"
_CNI_OWNER = "cni_bin_owner"  # Cilium needs root there, whoever has the others.
_CNI_DIRECTORY = "/opt/cni/bin"
_DIRECTORIES = [
    paths.KUBERNETES,
    paths.MANIFESTS,
    "/usr/local/bin/kubernetes-scripts",
    "/usr/libexec/kubernetes/kubelet-plugins/volume/exec",
    "/etc/cni/net.d",
    "/var/lib/calico",
]
_KEY_FILES = [f"{paths.KUBERNETES}/ssl/secrets_encryption.yaml"]


def _name(value: object) -> str:
    if not re.fullmatch(r"[a-zA-Z_][\w.-]*", text(value)):
        raise ValueError("give the name of a user or a group")
    return text(value)


@dataclass(frozen=True)
class Variables:
    given: Mapping[str, str] = variable_group(dict.fromkeys((_OWNER, _CNI_OWNER, _GROUP), _name))


@proposes
def propose(host: Host, _cluster: Cluster, draft: Draft) -> None:
    found = host.seen.find(FileOwners)
    if found is None:
        return
    has_cni_owner = _CNI_OWNER in host.wanted.of(Variables).given or _CNI_OWNER in host.wanted.untemplated
    owners: dict[str, str] = {}
    for path, owner in found.owners.items():
        variable = _CNI_OWNER if path == _CNI_DIRECTORY and has_cni_owner else _OWNER
        owners |= _to_change(host, variable, {path: owner}, found.known_users, draft)
    groups = _to_change(host, _GROUP, found.groups, found.known_groups, draft)
    for what, running, wanted in (("owner", found.owners, owners), ("group", found.groups, groups)):
        for path, name in wanted.items():
            draft.differs("file_owner", Level.FILES, f"the {what} of {path}", running[path], name)
    if owners or groups:
        draft.step(Phase.without_slot(host), SetFileOwners(owners, groups))


def _to_change(host: Host, variable: str, running: Mapping[str, str], known: list[str], draft: Draft) -> dict[str, str]:
    name = host.wanted.of(Variables).given.get(variable)
    differing = {path: name for path, has in running.items() if name and has != name}
    # Whoever owns the manifests is root in effect. Kubespray's sample inventory must not bring that to other layouts.
    may_be_given = name in known and (name == "root" or layouts.is_kubespray(host.facts))
    if differing and not may_be_given:
        draft.add(not_compared=(variable,))
        return {}
    return differing


def probe(host: Host) -> Probe | None:
    given = host.wanted.of(Variables).given
    return FindFileOwners([*_DIRECTORIES, _CNI_DIRECTORY], _KEY_FILES, list(given.values())) if given else None


SUBJECT = Subject(propose, variables=Variables, probe=probe)
