"""Each file here is one subject."""

from collections.abc import Collection
from importlib import import_module

from .._common import variable_names
from .._plan import Subject
from .._plan.inventory import wanted

# They are asked in this order, which is also that of their steps within a phase.
_FILES = [
    "version",
    "kubelet",
    "kubelet_certificate",
    "load_balancer",
    "node_labels",
    "containerd",
    "reboot",
    "etcd_version",
    "kubeadm_upgrade",
    "certificates",
    "component_config",
    "etcd_client",
    "etcd_certificates",
    "kubeadm_config",
    "kube_proxy",
    "coredns",
]
SUBJECTS: list[Subject] = [import_module(f"{__name__}.{file}").SUBJECT for file in _FILES]
_VARIABLE_CLASSES = [subject.variables for subject in SUBJECTS if subject.variables]
VARIABLES = (*wanted.VARIABLES, *(name for kind in _VARIABLE_CLASSES for name in variable_names(kind)))


def read_wanted(read: wanted.VariableReader, names: Collection[str]) -> wanted.Wanted:
    return wanted.parse(read, names, _VARIABLE_CLASSES)
