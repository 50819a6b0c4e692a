"""Kubespray's defaults as they hold on the layout that a host has."""

import os
from collections.abc import Mapping

from ....module_utils._node import paths
from ....module_utils._node.facts import Facts
from ..._common import kubespray_defaults
from .. import Refusal
from ..components import kubeadm, layouts, runtimes

_CONTAINER_MANAGERS = {"containerd": "containerd", "crio": "crio", "cri-docker": "docker"}


def has_layout(facts: Facts | None) -> bool:
    """A host that has not joined has none of its own, even with a kubelet installed."""
    return bool(facts and facts.kubelet_conf and layouts.describe(facts))


def of(facts: Facts | None) -> Mapping[str, object]:
    """Returns Kubespray's own defaults, unless the facts show another layout."""
    if not (facts and facts.kubelet and has_layout(facts)):
        return kubespray_defaults.ALL
    bin_dir = os.path.dirname(facts.kubelet.binary)
    if layouts.is_kubespray(facts):
        return {**kubespray_defaults.ALL, "bin_dir": bin_dir}
    has_etcd_elsewhere = facts.control_plane is not None and "etcd" not in facts.control_plane.manifests
    return {
        **kubespray_defaults.ON_ANY_LAYOUT,
        "bin_dir": bin_dir,
        "kube_cert_dir": _certificates_dir(facts),
        "container_manager": _CONTAINER_MANAGERS[runtimes.of_endpoint(layouts.runtime_endpoint(facts.kubelet))],
        "etcd_deployment_type": "host" if has_etcd_elsewhere else "kubeadm",
    }


def _certificates_dir(facts: Facts) -> str:
    usual = f"{paths.KUBERNETES}/pki"
    try:
        return kubeadm.certificates_dir(facts.control_plane) if facts.control_plane else usual
    except Refusal:
        # The plan names a manifest that cannot be read.
        return usual
