"""What a node reports of itself. Certificates are PEM; no private key is among these."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Kubelet:
    binary: str
    version: str | None
    """Of the process; None if none runs."""
    binary_version: str | None
    flags: list[str]
    """Of the process."""
    command: list[str]
    """This and the next two give the flags of the next start."""
    environment: str
    environment_files: list[str]
    unit_files: list[str]
    config_path: str | None
    config_dir: str | None
    files: dict[str, str]
    """The text of each file above that exists, and of the drop-ins in `config_dir`."""
    newer: list[str] = field(default_factory=list)
    """What changed after the process started."""
    package: str | None = None
    """`deb` or `rpm`, if a package owns the binary."""
    tools: list[str] = field(default_factory=list)
    """Which of kubeadm and kubectl lie beside it."""
    staged: list[str] = field(default_factory=list)
    static_pods: dict[str, str] = field(default_factory=dict)
    """The text of each file that it loads as a static pod."""


@dataclass(frozen=True)
class Membership:
    """From the kubelet's kubeconfig."""

    server: str
    ca: str
    certificate: str | None
    rotated_path: str = ""
    rotated: str | None = None
    """The certificate that the kubelet renews by itself. It starts with the one above, and then goes on with this."""
    missing: list[str] = field(default_factory=list)
    """The files that the kubeconfig names, and that are not there."""
    can_bootstrap: bool = False
    unusable: str | None = None
    """Why the API cannot be reached with it. That is tried only in the slot."""


@dataclass(frozen=True)
class Containerd:
    running: bool
    config: str
    newer: list[str] = field(default_factory=list)
    copies: dict[str, str] = field(default_factory=dict)
    """Its configuration, packed for a new host."""


@dataclass(frozen=True)
class ControlPlane:
    manifests: dict[str, str]
    certificates: dict[str, str]
    """By kubeadm's names for them."""
    authorities: dict[str, str]
    signs: list[str]
    """The authorities whose keys are here."""
    newer: dict[str, list[str]] = field(default_factory=dict)
    """Per component, the certificates that it reads only at its start, and that changed since."""
    patches: str | None = None
    patch_files: dict[str, str] = field(default_factory=dict)
    """The text of each in that directory, by its name."""
    not_embedded: list[str] = field(default_factory=list)
    """The kubeconfigs whose certificate is in a file of its own."""


@dataclass(frozen=True)
class Pair:
    """An etcd client's files."""

    certificate_path: str
    key_path: str
    ca_path: str
    certificate: str | None = None
    public_key: str | None = None
    ca: str | None = None
    linked: list[str] = field(default_factory=list)
    """The consumers' directories that hold the same three files."""


@dataclass(frozen=True)
class Signer:
    certificate_path: str
    key_path: str
    certificate: str | None
    has_key: bool


@dataclass(frozen=True)
class Balancer:
    """Kubespray's static pod between a worker and the API servers."""

    program: str
    config_path: str
    config: str
    manifest_path: str
    manifest: str
    newer: bool = False


@dataclass(frozen=True)
class Vacancy:
    """What matters of a host that has not joined."""

    addresses: list[str]
    swap: bool
    package_manager: str | None
    missing: list[str]
    """Of the programs that a node needs, and `cni` for the plugins."""
    directories: list[str]
    """The usual ones for binaries that exist."""


@dataclass(frozen=True)
class Facts:
    now: float
    arch: str
    cgroup_v2: bool
    vacancy: Vacancy
    hostname: str = ""
    hostname_at_boot: str = ""
    foreign: str | None = None
    """A distribution of Kubernetes that kubeadm did not set up."""
    reboot: str | None = None
    """How the OS asks for one."""
    kubelet: Kubelet | None = None
    membership: Membership | None = None
    containerd: Containerd | None = None
    other_runtime: str | None = None
    control_plane: ControlPlane | None = None
    balancer: Balancer | None = None
    etcd_clients: dict[str, Pair] = field(default_factory=dict)
    etcd_signers: dict[str, Signer] = field(default_factory=dict)
    repository: dict[str, str] = field(default_factory=dict)
    """The package sources of Kubernetes and their keys, packed for a new host."""
    free: dict[str, list[int]] = field(default_factory=dict)
    """By eviction signal, what is left and what there is in all."""
    records: dict[str, str] = field(default_factory=dict)
    """The text of each of paths.RECORDS that exists."""
