"""Each file here is one subject. They are asked in this order, which is also that of their steps within a phase."""

from __future__ import annotations

from collections.abc import Collection

from ..inventory import wanted
from . import (
    certificates,
    containerd,
    etcd_client,
    kube_proxy,
    kubeadm_upgrade,
    kubelet,
    load_balancer,
    node_labels,
    reboot,
    version,
)

SUBJECTS = (
    version.SUBJECT,
    kubelet.SUBJECT,
    load_balancer.SUBJECT,
    node_labels.SUBJECT,
    containerd.SUBJECT,
    reboot.SUBJECT,
    kubeadm_upgrade.SUBJECT,
    certificates.SUBJECT,
    etcd_client.SUBJECT,
    kube_proxy.SUBJECT,
)
_OWN = [subject.variables for subject in SUBJECTS if subject.variables]
VARIABLES = (*wanted.VARIABLES, *(name for kind in _OWN for name in wanted.variable_names(kind)))


def read_wanted(read: wanted.VariableReader, names: Collection[str]) -> wanted.Wanted:
    return wanted.parse(read, names, _OWN)
