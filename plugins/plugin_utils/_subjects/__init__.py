"""What can differ between what runs and what is wanted. No package here imports another."""

from collections.abc import Collection
from dataclasses import replace
from importlib import import_module

from .._common import variable_names
from .._plan import Subject
from .._plan.components import etcd_settings
from .._plan.inventory import wanted

# They are asked in this order, which is also that of their steps within a phase. Each sees what earlier ones share.
NAMES = [
    "version",
    "reboot",
    "os_packages",
    "kubelet",
    "kubelet.kubelet_certificate",
    "kubelet.serving_certificate",
    "file_owners",
    "load_balancer",
    "node_labels",
    "containerd",
    "etcd.etcd_version",
    "control_plane.kubeadm_upgrade",
    "certificates",
    "control_plane.component_config",
    "etcd.etcd_client",
    "etcd.etcd_certificates",
    "control_plane.stored_objects",
    "control_plane.kubeadm_config",
    "control_plane.anonymous_access",
    "kube_proxy",
    "coredns",
]
SUBJECTS: list[Subject] = [
    replace(import_module(f"{__name__}.{name}").SUBJECT, name=name.partition(".")[0]) for name in NAMES
]
_VARIABLE_CLASSES = [etcd_settings.Variables, *(subject.variables for subject in SUBJECTS if subject.variables)]
VARIABLES = (*wanted.VARIABLES, *(name for kind in _VARIABLE_CLASSES for name in variable_names(kind)))


def read_wanted(read: wanted.VariableReader, names: Collection[str]) -> wanted.Wanted:
    return wanted.parse(read, names, _VARIABLE_CLASSES)
