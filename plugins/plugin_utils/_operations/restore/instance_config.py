"""From 1.34 on, kubeadm upgrades no node without the file that names its runtime's socket. Older backups lack it."""

import re
from base64 import b64decode, b64encode
from dataclasses import replace

from ....module_utils._node import paths
from ..._common import Version
from ..._plan.components.layouts import CONTAINERD_ENDPOINT
from ..backup.backup import FileKind, SavedHost

_NEEDED_FROM = Version(1, 34, 0)
# The flag comes first, as it overrides the setting.
_ENDPOINTS = (
    re.compile(r"""(?m)^[^#\n]*--container-runtime-endpoint[= ]["']?([^\s"']+)"""),
    re.compile(r"""(?m)^containerRuntimeEndpoint: *["']?([^\s"']+)"""),
)
_TEXT = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\ncontainerRuntimeEndpoint: {}\n"


def completed(saved: SavedHost) -> SavedHost:
    """Returns the backup's part with that file. Its kind is one that never replaces a file that the host has."""
    version = Version.find(saved.kubelet)
    if version is None or version < _NEEDED_FROM or paths.KUBEADM_INSTANCE_CONFIG in saved.files:
        return saved
    content = b64encode(_TEXT.format(_endpoint(saved)).encode()).decode()
    entry = {"mode": 0o644, "uid": 0, "gid": 0, "content": content, "kind": FileKind.CREDENTIAL.value}
    return replace(saved, files={**saved.files, paths.KUBEADM_INSTANCE_CONFIG: entry})


def _endpoint(saved: SavedHost) -> str:
    of_kubelet = [entry for entry in saved.files.values() if entry["kind"] == FileKind.KUBELET and "content" in entry]
    text = "\n".join(b64decode(entry["content"]).decode(errors="replace") for entry in of_kubelet)
    for pattern in _ENDPOINTS:
        if found := pattern.findall(text):
            return str(found[-1])
    return CONTAINERD_ENDPOINT
