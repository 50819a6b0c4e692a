"""The controller manager exits if the CA that it signs with is in a bundle. During a rotation it has its own file."""

import os
import re

from ....module_utils._node import paths
from ....module_utils._node.system.files import Write
from ..._plan import Host
from ..._plan.components import kubeadm

COMPONENT = "kube-controller-manager"
MANIFEST = f"{paths.MANIFESTS}/{COMPONENT}.yaml"
_FLAG = re.compile(r"""(--cluster-signing-(?:[\w-]+-)?cert-file(?:=|["']?\s+-\s+["']?))(/[^\s"',\]]+)""")
_BUNDLE = "ca.crt"
_OWN_FILE = "ca-signer.crt"


def own_files(host: Host) -> set[str]:
    """The files that only the controller manager's signers read."""
    plane = host.seen.control_plane
    named = [match[2] for match in _FLAG.finditer(plane.manifests.get(COMPONENT, ""))] if plane else []
    return {path for path in named if os.path.basename(path) != _BUNDLE}


def uses_own_file(host: Host) -> bool:
    return any(map(is_own_file, own_files(host)))


def is_own_file(path: str) -> bool:
    return os.path.basename(path) == _OWN_FILE


def pointed(manifest: str, *, at_own_file: bool) -> str:
    """Returns the manifest with its signers at our file, or at ca.crt. A file of the operator's stays."""

    def point(match: re.Match[str]) -> str:
        directory, name = os.path.split(match[2])
        if name not in (_BUNDLE, _OWN_FILE):
            return match[0]
        return f"{match[1]}{directory}/{_OWN_FILE if at_own_file else _BUNDLE}"

    return _FLAG.sub(point, manifest)


def writes(host: Host, signing: str | None) -> list[Write]:
    """`signing` is the CA that signs while ca.crt has two, and None once ca.crt has one."""
    plane = host.seen.control_plane
    if plane is None or COMPONENT not in plane.manifests:
        return []
    manifest = plane.manifests[COMPONENT]
    if pointed(manifest, at_own_file=True) == pointed(manifest, at_own_file=False):
        return []
    own_file = Write(f"{kubeadm.certificates_dir(plane)}/{_OWN_FILE}", signing, 0o644)
    if signing:
        return [own_file, Write(MANIFEST, pointed(manifest, at_own_file=True))]
    return [Write(MANIFEST, pointed(manifest, at_own_file=False)), own_file]
