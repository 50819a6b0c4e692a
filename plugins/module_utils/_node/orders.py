"""What the controller asks of a node: one order for each step. Making them is the plan's job; a node decides nothing.

A field whose default is None may be filled from the result of an earlier step, by its name.
"""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Seed:
    """Files that must be there before packages are installed."""

    copies: dict[str, str]
    files: dict[str, str]
    directories: list[str]


@dataclass(frozen=True)
class Stage:
    version: str
    bin_dir: str
    package: str | None
    binaries: list[str]
    images: list[str] = field(default_factory=list)
    """Nice to have: the kubelet would pull them."""
    kubeadm_config: str = ""
    """On a control plane, whose images must be there."""


@dataclass(frozen=True)
class Tidy:
    remove: list[str]


@dataclass(frozen=True)
class Join:
    version: str
    bin_dir: str
    package: str | None
    binaries: list[str]
    files: dict[str, str]
    symlinks: dict[str, str]
    """Made after kubeadm has run, but for those of directories."""
    sysctls: dict[str, str]
    cni_dir: str | None
    config: dict[str, object]
    """kubeadm's JoinConfiguration, without the secrets."""
    endpoint: str
    ca: str
    server: str | None
    """Where the kubelet should connect afterwards, if not to the endpoint."""
    registered: bool
    record: str | None
    """Of a join, as the plan saw it."""
    timeout: float
    token: str | None = None
    certificate_key: str | None = None
    shared: dict[str, str] | None = None


@dataclass(frozen=True)
class Share:
    """On a control plane, for one that joins."""

    kubeadm: str
    cluster_config: str
    patches: str | None
    wanted_files: list[str]


@dataclass(frozen=True)
class Upgrade:
    kubeadm: str
    version: str
    first: bool
    """`kubeadm upgrade apply`, and not `upgrade node`."""
    kubeadm_config: str
    etcd_flags: list[str]
    """That the cluster's configuration asks for."""
    patches: str | None
    kubelet_patch: dict[str, object]
    ignore_preflight: list[str]
    control_plane: bool
    timeout: float


@dataclass(frozen=True)
class Renew:
    kubeadm: str
    kubeadm_config: str
    certificates: list[str]
    reissue_config: str
    """If not empty, the API server's certificate is made anew from it."""
    restart: dict[str, str]
    """Components, each with the URL that tells that it is back."""
    timeout: float


@dataclass(frozen=True)
class Apply:
    """All that changes on a host while its kubelet is stopped."""

    version: str | None
    bin_dir: str
    package: str | None
    binaries: list[str]
    files: list[list[str | None]]
    """Paths with their contents, in the order of writing. No content removes the file."""
    state_files: list[str]
    restart_kubelet: bool
    restart_containerd: bool
    reboot: bool
    health_url: str | None
    previous_health_url: str | None
    end_first: dict[str, str]
    """Static pods to end in this order while the kubelet is stopped, each with a URL that it listens at."""
    timeout: float


@dataclass(frozen=True)
class Spare:
    """etcd is whole, and is led from elsewhere than these addresses."""

    addresses: list[str]
    timeout: float


@dataclass(frozen=True)
class Steady:
    """A control plane's components answer, and etcd is whole."""

    components: dict[str, str]
    """Each with the URL that tells that it is well."""
    seconds: float
    """For which the same processes must have done so."""
    timeout: float


@dataclass(frozen=True)
class SaveNode:
    node: dict[str, object] | None = None


@dataclass(frozen=True)
class Rebalance:
    program: str
    files: dict[str, str]
    port: int
    timeout: float


@dataclass(frozen=True)
class Request:
    key_path: str
    common_name: str
    bits: int


@dataclass(frozen=True)
class Sign:
    ca_path: str
    ca_key_path: str
    days: int
    request: str | None = None


@dataclass(frozen=True)
class Install:
    certificate_path: str
    key_path: str
    ca_path: str
    ca: str
    consumers: list[str]
    certificate: str | None = None


@dataclass(frozen=True)
class Leave:
    """On a control plane that stays: take another's member out of etcd."""

    node: str
    addresses: list[str]
    timeout: float


@dataclass(frozen=True)
class Reset:
    kubeadm: str
    remove: list[str]
