"""Where a host must differ from the backup for the restored cluster to work: its etcd's quota and endpoints."""

import math
from base64 import b64decode
from collections.abc import Sequence
from dataclasses import dataclass

from ....module_utils._node import paths
from ....module_utils._node.operations.host_files import RewriteFiles
from ....module_utils._node.system.etcd_state import NOSPACE
from ..._common import mebibytes
from ..._plan import Draft, Host, Level, Phase, Refusal
from ..._plan.components import etcd_hosts
from ..._plan.components.etcd_health import NEARLY_FULL
from ..backup.backup import BackupFile, SavedHost
from . import options_files
from .left_out import LeftOut
from .options_files import EtcdEnvironment, Manifest, OptionsFile
from .snapshot import SnapshotContents

_QUOTA = "quota-backend-bytes"
_DEFAULT_QUOTA = 2 << 30
_ROOM_FOR_OBJECTS = 1.5  # A raised quota is this many times what the objects take.
_MEBIBYTE = 1 << 20


@dataclass(frozen=True)
class RestoredHost:
    """A control plane or an etcd host, with the files that it has once those of the backup are back."""

    host: Host
    saved: SavedHost | None

    def manifest(self, component: str) -> Manifest | None:
        plane = self.host.seen.control_plane
        running = plane.manifests.get(component) if plane else None
        text = self._saved_texts().get(f"{paths.MANIFESTS}/{component}.yaml") or running
        return Manifest(component, text) if text else None

    def etcd_servers(self) -> list[str]:
        manifest = self.manifest("kube-apiserver")
        return options_files.etcd_servers(manifest) if manifest else []

    def etcd_options(self) -> OptionsFile | None:
        """None if it has no member, or if the options of its etcd.service are not all in one file."""
        if manifest := self.manifest("etcd"):
            return manifest
        if etcd_hosts.service(self.host):
            return options_files.of_etcd(self.host)
        saved = (EtcdEnvironment(path, text) for path, text in self._saved_texts().items() if "ETCD_NAME=" in text)
        return next(saved, None)

    def etcd_option(self, name: str) -> str | None:
        if options := self.etcd_options():
            return options.option(name)
        service = etcd_hosts.service(self.host)
        return service.options.get(name) if service else None

    @property
    def quota(self) -> int:
        """etcd takes 0 for its default. A negative value turns the quota off."""
        typed = self.etcd_option(_QUOTA) or ""
        if typed.startswith("-"):
            return 1 << 62
        given = int(typed) if typed.isdecimal() else 0
        return given or _DEFAULT_QUOTA

    def _saved_texts(self) -> dict[str, str]:
        entries = self.saved.files if self.saved else {}
        contents = {path: entry["content"] for path, entry in entries.items() if "content" in entry}
        return {path: b64decode(content).decode(errors="surrogateescape") for path, content in contents.items()}


def raise_quota(member: RestoredHost, source: BackupFile, contents: SnapshotContents, aside: str, draft: Draft) -> None:
    """Only where the objects themselves have filled it. If history has, a defragmentation is enough."""
    is_full = NOSPACE in contents.alarms or source.size >= member.quota
    if not is_full or contents.live_size <= member.quota * NEARLY_FULL:
        return
    wanted = math.ceil(contents.live_size * _ROOM_FOR_OBJECTS / _MEBIBYTE) * _MEBIBYTE
    why = f"objects take {mebibytes(contents.live_size)}, and its etcd's quota is {mebibytes(member.quota)}"
    options = member.etcd_options()
    if options is None:
        raise Refusal(f"The snapshot's {why}, so it would take no writes. Give etcd.service --{_QUOTA}={wanted}.")
    reason = f"the snapshot's {why}: {options.path} gets --{_QUOTA}={wanted}"
    draft.change("restore", Level.RESTART, reason)
    draft.step(Phase.APPLY, RewriteFiles({options.path: options.with_options({_QUOTA: str(wanted)})}, aside))


def drop_endpoints(
    plane: RestoredHost, members: Sequence[RestoredHost], left_out: LeftOut, aside: str, draft: Draft
) -> None:
    """An API server that still listed a left-out member would write to the old cluster once that is back."""
    manifest = plane.manifest("kube-apiserver")
    listed = plane.etcd_servers()
    kept = [url for url in listed if not left_out.leads_to(url)]
    if manifest is None or kept == listed:
        return
    advertised = [url for member in members if (url := member.etcd_option("advertise-client-urls"))]
    wanted = ",".join(kept or advertised)
    if not wanted:
        raise Refusal("Its API server's --etcd-servers has no member that is restored. Include one of those hosts.")
    draft.differs("restore", Level.RESTART, "kube-apiserver --etcd-servers", ",".join(listed), wanted)
    draft.step(Phase.APPLY, RewriteFiles({manifest.path: manifest.with_options({"etcd-servers": wanted})}, aside))
