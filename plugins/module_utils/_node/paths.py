"""Where things are on a node."""

from __future__ import annotations

KUBERNETES = "/etc/kubernetes"
MANIFESTS = "/etc/kubernetes/manifests"
ADMISSION_CONTROLS = "/etc/kubernetes/admission-controls"
ADMIN_KUBECONFIG = "/etc/kubernetes/admin.conf"
ROOTS_KUBECONFIG = "/root/.kube/config"
KUBELET_KUBECONFIG = "/etc/kubernetes/kubelet.conf"
BOOTSTRAP_KUBECONFIG = "/etc/kubernetes/bootstrap-kubelet.conf"
KUBELET_ROOT = "/var/lib/kubelet"
KUBEADM_KUBELET_CONFIG = "/var/lib/kubelet/config.yaml"
KUBEADM_FLAGS = "/var/lib/kubelet/kubeadm-flags.env"
KUBEADM_INSTANCE_CONFIG = "/var/lib/kubelet/instance-config.yaml"
KUBELET_FIREWALL = "/etc/systemd/system/kubelet.service.d/30-slotwise-addresses.conf"
CNI_DIRECTORIES = ("/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni")
RESOLVED_CONF = "/run/systemd/resolve/resolv.conf"
CACHE = "/var/cache"
OS_UPDATES = "/var/cache/slotwise-updates"  # From their download until they are installed.
CRIO_ROOT = "/var/lib/containers/storage"
CONTAINERD_CONFIG = "/etc/containerd/config.toml"
CONTAINERD_HOSTS = "/etc/containerd/certs.d"
CONTAINERD_DROP_IN = "/etc/systemd/system/containerd.service.d/slotwise.conf"

HOME = "/var/lib/slotwise"
OWNED = "/var/lib/slotwise/owned.json"
JOIN = "/var/lib/slotwise/join.json"
REJOIN = "/var/lib/slotwise/rejoin.json"
ROTATION = "/var/lib/slotwise/rotation.json"
ROTATION_KEYS = "/var/lib/slotwise/rotation-keys.json"  # Never among the facts.
SAVED_NODE = "/var/lib/slotwise/node.json"
PREVIOUS = "/var/lib/slotwise/previous"
SNAPSHOTS = "/var/lib/slotwise/snapshots"
PREVIOUS_COMPONENTS = "/var/lib/slotwise/previous-components"
PREVIOUS_ETCD = "/var/lib/slotwise/previous-etcd"
PREVIOUS_ETCD_CERTIFICATES = "/var/lib/slotwise/previous-etcd-certificates"
PREVIOUS_ETCD_CLIENT = "/var/lib/slotwise/previous-etcd-client"
PREVIOUS_MIRRORS = "/var/lib/slotwise/previous-mirrors"
PREVIOUS_BALANCER = "/var/lib/slotwise/previous-balancer"
PREVIOUS_ROTATION = "/var/lib/slotwise/previous-rotation"
UNDO_LOGS = (
    PREVIOUS,
    PREVIOUS_COMPONENTS,
    PREVIOUS_ETCD,
    PREVIOUS_ETCD_CERTIFICATES,
    PREVIOUS_ETCD_CLIENT,
    PREVIOUS_MIRRORS,
    PREVIOUS_BALANCER,
    PREVIOUS_ROTATION,
)
_OWNERS = (
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "etcd",
    "certificate",
    "containerd",
    "mirrors",
)
OWNED_OF = {name: f"{HOME}/owned-{name}.json" for name in _OWNERS}
SET_ASIDE = "/var/lib/slotwise/set-aside"
DISPLACED = "/var/lib/slotwise/displaced"  # Files of others that were in our way. No run deletes these.
COPIES_OF_SECRETS = (SNAPSHOTS, SET_ASIDE)
RECOVERY_LOCK = "/run/slotwise-recovery.json"
RECORDS = (
    OWNED,
    *OWNED_OF.values(),
    JOIN,
    REJOIN,
    ROTATION,
    SAVED_NODE,
    RECOVERY_LOCK,
    *(f"{log}/index.json" for log in UNDO_LOGS),
)
FORMAT = 1  # Of each of the RECORDS.

STAGED = ".slotwise-"


def staged(bin_dir: str, name: str, version: str) -> str:
    """Beside its destination, so that installing it is one rename and the file system allows executing it."""
    return f"{bin_dir}/{STAGED}{name}-{version}"
