"""What a feature is given to say what it wants of one component."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .....module_utils._node import paths
from ...._common import Version, yaml_text
from ...._plan import Cluster, Draft, Host
from ...._plan.owned_values import Key, OwnedValues, Values
from .. import component_settings, config_files
from ..component_settings import mount_of, volume
from ..config_files import HostFiles


@dataclass(frozen=True)
class Inputs:
    host: Host
    cluster: Cluster
    component: str
    given: Mapping[str, Any]  # The variables that are set.
    has: Values  # The component's flags and volumes without ours, and with what earlier features want.
    owned: OwnedValues
    files: HostFiles
    draft: Draft

    @property
    def release(self) -> Version:
        """The release that this API server runs now."""
        return self.cluster.api_servers.get(self.host.node_name, self.cluster.version)

    def is_on(self, switch: str, *prefixes: str) -> bool:
        """Whether the switch is on, and each variable with one of these prefixes can be templated."""
        if not self.given.get(switch):
            return False
        if any(name.startswith(prefixes) for name in self.host.wanted.untemplated):
            self.draft.add(not_compared=(switch,))
            return False
        return True

    def ignore(self, variable: str, why: str) -> None:
        self.draft.note(f"{variable} is ignored: {why}")
        self.draft.add(not_compared=(variable,))

    def flag(self, name: str) -> str | None:
        given: list[str] | None = self.has.get(("flag", name))
        return given[-1] if given else None

    def has_own_file(self, path: str) -> bool:
        """Whether the host has a file there that we have not written, or that someone has edited since."""
        key = ("file", path)
        return key in self.owned.original({key: self.files.text(path)})

    def text_before_ours(self, path: str) -> str | None:
        """Returns what a file held before we first wrote it. What someone has added since is drift."""
        entry = self.owned.entries.get(("file", path))
        return entry.before if entry else self.files.text(path)

    def mounted(self, path: str, name: str, new: dict[str, Any]) -> dict[Key, Any]:
        """A volume that holds the path already stays. It is wanted too, so that kubeadm-config gets it."""
        key = mount_of(self.has, path)
        if key and not _is_kubesprays_admission_volume(self.has[key]):
            allows_writing = not self.has[key]["readOnly"]
            if new["readOnly"] or allows_writing:
                return {key: self.has[key]}
        return {("volume", name): new}

    def structured_file(self, flag: str, kind: str, is_v1: bool) -> tuple[dict[Key, Any], str, dict[str, Any]]:
        """As `file_of`, and also the file's header. A file that is there keeps its name and its version."""
        version = "v1" if is_v1 else "v1beta1"
        ours = self.owned.entries.get(("flag", flag))
        usual_path = ours.value[-1] if ours else f"{paths.KUBERNETES}/apiserver-{flag}-{version}.yaml"
        values, path = self.file_of(flag, usual_path, flag)
        api_version = config_files.load(self.files.text(path)).get("apiVersion", f"apiserver.config.k8s.io/{version}")
        return values, path, {"apiVersion": api_version, "kind": kind}

    def file_of(self, flag: str, usual_path: str, volume_name: str) -> tuple[dict[Key, Any], str]:
        """Returns the flag with its volume, and the host's path of its file. A flag that is there keeps its path."""
        path = self.flag(flag) or usual_path
        wanted = component_settings.of_flags({flag: [path]})
        wanted |= self.mounted(path, volume_name, volume(path, path, read_only=True))
        return wanted, component_settings.host_path({**self.has, **wanted}, path) or path


def _is_kubesprays_admission_volume(described: Mapping[str, Any]) -> bool:
    """It is mounted at /etc/kubernetes, and so seems to hold every file there."""
    return (described["hostPath"], described["mountPath"]) == (paths.ADMISSION_CONTROLS, paths.KUBERNETES)


def as_file(path: str, document: Mapping[str, Any]) -> dict[Key, Any]:
    return {("file", path): yaml_text.dump(dict(document))}
