"""A backup from before a rotation. The hosts keep their own CAs and keys, since someone may have the earlier keys."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from ....module_utils._node import paths
from ....module_utils._node.operations.host_files import Entry, RewriteFiles
from ..._common import names, x509
from ..._plan import Draft, Host, Phase, Refusal
from .. import offline
from ..backup import backup
from ..backup.backup import BackupFile, SavedHost
from ..rotate import published, signer
from ..rotate.rotate_options import Thing
from . import bundles
from .adjustments import RestoredHost
from .bundles import HostBundles


def describe(source: BackupFile, restored: Sequence[HostBundles], hosts: Sequence[Host], draft: Draft) -> None:
    """`hosts` are all of the run's, with the workers."""
    saved = bundles.of_backup(source)
    later = {
        thing: host.name
        for host in restored
        for thing, own in host.own.items()
        if thing in saved and bundles.has_moved_on(own, saved[thing])
    }
    with_later_ca = {host.name for host in hosts if backup.is_from_before_rotation(source, host)}
    if later or any(host.name in with_later_ca for host in restored):
        draft.interrupts(
            "the backup is from before a rotation: the hosts keep today's CAs and service-account key, and old "
            "kubeconfigs stay locked out"
        )
    elif with_later_ca:
        draft.interrupts(
            "the backup is from before a rotation, and no control plane has the later CAs: the earlier ones come back, "
            "with every kubeconfig and token of that time; remove and add each worker again, and then rotate again"
        )
    if any(backup.encryption_config_of(each) for each in source.hosts.values()):
        draft.note("the encryption key goes back to the backup's; if it was rotated since, rotate it again")
    draft.note(*_also_trusted(restored))

    for host in restored:
        if mixed := [thing for thing in host.from_backup if thing in later]:
            raise Refusal(
                f"{host.name} would get the backup's {mixed[0].value}, and {later[mixed[0]]} has a later one. Leave "
                f"{host.name} out with --limit, and add it with scale afterwards."
            )


def _also_trusted(restored: Sequence[HostBundles]) -> Iterator[str]:
    for thing in Thing:
        afterwards = [(host.from_backup | host.own).get(thing, []) for host in restored]
        if others := sorted({x509.label(block) for blocks in afterwards for block in blocks[1:]}):
            yield f"{thing.value}: besides the first of its bundle, this stays trusted: {names(others)}"


def files_for(saved: SavedHost, restored: Sequence[Host]) -> Mapping[str, Entry]:
    """The saved host's files, without the record and the keys of a rotation if the hosts are in another by now."""
    recorded = backup.text_in(saved.files, paths.ROTATION)
    todays = [host.seen.records.get(paths.ROTATION) for host in restored if host.facts]
    if any(text and text != recorded for text in todays):
        return {path: entry for path, entry in saved.files.items() if path not in backup.OF_A_ROTATION}
    return saved.files


def note_resumed(put_back: Collection[str], draft: Draft) -> None:
    if paths.ROTATION in put_back:
        draft.note("the backup was taken during a rotation, which is under way again; finish it with rotate")


def keep_signer(plane: RestoredHost, aside: str, draft: Draft) -> None:
    """The backup's manifest, from another stage, may name a CA's file that the controller manager cannot sign with."""
    manifest = plane.manifest(signer.COMPONENT)
    own = plane.host.seen.control_plane
    if manifest is None or own is None or signer.COMPONENT not in own.manifests:
        return
    running = own.manifests[signer.COMPONENT]
    has_own_file = running != signer.pointed(running, at_own_file=False)
    wanted = signer.pointed(manifest.text, at_own_file=has_own_file)
    if wanted != manifest.text:
        draft.step(Phase.APPLY, RewriteFiles({manifest.path: wanted}, aside))


def publish_authorities(host: Host, draft: Draft) -> None:
    """The restored API knows the CAs of the backup's time, and aggregated servers would trust those CAs."""
    plane = host.seen.control_plane
    if plane is None:
        return
    draft.step(Phase.FINISH, published.PublishAuthority(offline.ca_of(host)))
    if replaced := x509.replaced_hashes("".join(plane.authorities.values())):
        draft.step(Phase.FINISH, published.WithdrawAuthorities(replaced))
