"""What a lab is made of, and where everything is on its network."""

from dataclasses import dataclass
from enum import Enum

from . import releases
from .shell import LabError

HUB = "10.77.0.1"
# The lab's own SSH comes from here, so that it is not counted as a playbook's contact.
OBSERVER = "10.77.0.2"
MIRROR = f"http://{HUB}:8080"
REGISTRIES = ("registry.k8s.io", "registry.lab")
FLAVOURS = ("binaries", "packages", "rpm", "kubespray")
VIRTUAL_ADDRESS = "10.77.0.10"


class Kind(Enum):
    """A host's name prefix, and the numbers that its address may end in."""

    CONTROL_PLANE = ("cp", range(11, 20))
    WORKER = ("w", range(21, 100))
    SPARE = ("new", range(101, 150))
    BARE = ("bare", range(151, 200))
    VIRTUAL = ("vm", range(201, 210))


@dataclass(frozen=True)
class Host:
    name: str
    kind: Kind
    number: int

    @property
    def address(self) -> str:
        return f"10.77.0.{self.number}"

    @property
    def pod_subnet(self) -> str:
        return f"10.244.{self.number}.0/24"

    @property
    def link(self) -> str:
        """The hub's end of the host's cable."""
        return f"v{self.number}"


@dataclass(frozen=True)
class Shape:
    control_planes: int = 1
    workers: int = 2
    spares: int = 0
    bare: int = 0
    virtual: int = 0
    version: str = releases.OLD
    flavour: str = "binaries"
    balancer: bool = False
    calico_etcd: bool = False
    local_haproxy: bool = False
    vip: bool = False
    containerd_2: bool = False
    coredns: bool = False

    def __post_init__(self) -> None:
        if self.version in releases.EARLIER and self.flavour in ("packages", "rpm"):
            raise LabError(f"The lab has no packages of {self.version}. Choose another flavour.")
        versions = (*releases.EARLIER, *releases.VERSIONS)
        if self.version not in versions:
            raise LabError(f"The lab has no version {self.version}. Choose from {', '.join(versions)}.")
        if self.flavour not in FLAVOURS:
            raise LabError(f"The lab has no flavour {self.flavour}. Choose from {', '.join(FLAVOURS)}.")
        if (self.calico_etcd or self.local_haproxy) and self.flavour != "kubespray":
            raise LabError("calico_etcd and local_haproxy need the flavour kubespray.")
        if self.vip and (self.balancer or self.flavour == "kubespray"):
            raise LabError("With vip, nothing else stands before the API servers: no balancer, and not kubespray.")
        if self.workers and not self.control_planes:
            raise LabError("Workers need a control plane. For hosts with no cluster, ask for spares.")
        for kind, count in self._counts.items():
            if not 0 <= count <= len(kind.value[1]):
                raise LabError(f"The lab holds 0 to {len(kind.value[1])} {kind.name.lower()} hosts, not {count}.")

    @property
    def _counts(self) -> dict[Kind, int]:
        return dict(zip(Kind, (self.control_planes, self.workers, self.spares, self.bare, self.virtual), strict=True))

    def hosts(self, *kinds: Kind) -> list[Host]:
        """The hosts of these kinds, or all."""
        return [
            Host(f"{kind.value[0]}{index + 1}", kind, kind.value[1][index])
            for kind in kinds or Kind
            for index in range(self._counts[kind])
        ]

    def host(self, name: str) -> Host:
        hosts = {host.name: host for host in self.hosts()}
        if name not in hosts:
            raise LabError(f"The lab has no host {name}. It has {', '.join(hosts)}.")
        return hosts[name]

    @property
    def balanced(self) -> bool:
        """Whether haproxy stands before the API servers. Kubespray balances on each worker instead."""
        return self.balancer or (self.control_planes > 1 and self.flavour != "kubespray" and not self.vip)

    @property
    def endpoint(self) -> str:
        return VIRTUAL_ADDRESS if self.vip else HUB if self.balanced else self.host("cp1").address
