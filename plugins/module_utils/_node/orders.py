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
class DryRun:
    """Commands of one release's program, run in a private directory. They change nothing outside it."""

    program: str
    version: str
    commands: list[list[str]]
    files: dict[str, str] = field(default_factory=dict)
    """By their paths in that directory."""
    image: str = ""
    """That has the program, for when it cannot be downloaded."""
    reads_api: bool = False
    """Then it finds admin.conf in its output directory, and a failure may be only the API's."""


@dataclass(frozen=True)
class Spare:
    """What must hold at the moment that this host's API server or etcd member is stopped."""

    addresses: list[str]
    """This host's, to tell which member is its own."""
    timeout: float
    needs_etcd: bool = True
    stops_etcd: bool = False
    other_servers: list[str] = field(default_factory=list)
    """API servers, of which one must answer."""


@dataclass(frozen=True)
class Repair:
    """What lets the kubelet come back as the same Node. No rollback undoes it."""

    files: dict[str, str]
    certificate: str | None
    """A file with a certificate and its key, for the kubeconfig to name."""
    server: str | None


@dataclass(frozen=True)
class Upgrade:
    kubeadm: str
    version: str
    first: bool
    """`kubeadm upgrade apply`, and not `upgrade node`."""
    patches: str | None
    kubelet_patch: dict[str, object]
    kubelet_flags: str | None
    """The text of kubeadm-flags.env afterwards. kubeadm would drop from it what it cannot parse."""
    ignore_preflight: list[str]
    timeout: float
    spare: Spare | None
    """On a control plane, as are the next."""
    manifests: dict[str, dict[str, object]] = field(default_factory=dict)
    """What kubeadm is to write, by component. Without etcd's, etcd is left alone."""
    images: list[str] = field(default_factory=list)
    """That those name, and that kubeadm does not know of."""
    create: dict[str, dict[str, object]] = field(default_factory=dict)
    """RBAC objects that are new in this release, by their paths in the API."""


@dataclass(frozen=True)
class Renew:
    kubeadm: str
    kubeadm_config: str
    certificates: list[str]
    reissue_config: str
    """If not empty, the API server's certificate is made anew from it."""
    restart: dict[str, str]
    """Components, each with the URL that tells that it is back."""
    may_restart_kubelet: bool
    spare: Spare | None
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
    spare: Spare | None
    """If an API server or an etcd member goes down with the kubelet or the host."""
    timeout: float


@dataclass(frozen=True)
class Steady:
    """A control plane's components answer, and etcd is whole."""

    components: dict[str, str]
    """Each with the URL that tells that it is well."""
    seconds: float
    """For which the same processes must have done so."""
    addresses: list[str]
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
    spare: Spare | None
