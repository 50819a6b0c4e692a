"""The ways in which people's clusters were built."""

from .binaries import Binaries
from .kubeadm import Kubeadm
from .kubespray import Kubespray
from .packages import Packages
from .rpm import Rpm

FLAVOURS: dict[str, type[Kubeadm]] = {"binaries": Binaries, "packages": Packages, "rpm": Rpm, "kubespray": Kubespray}
