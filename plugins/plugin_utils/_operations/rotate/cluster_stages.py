"""The cluster's part in a rotation: the record, what the API keeps, and the objects that are stored again."""

from collections.abc import Sequence

from ....module_utils._node import paths
from ....module_utils._node.operations import rotation as on_node
from ....module_utils._node.operations.credentials import FindCredentials
from ....module_utils._node.subjects.control_plane.stored_objects import MakeEncryptionKey, RewriteStoredObjects
from ..._common import names, x509
from ..._plan import Cluster, Draft, Host, Level, Phase, Refusal, Trait, open_transactions, proposes
from ..._subjects.etcd import etcd_client
from . import beginning, encryption_key, holdings, issuing, published, wording
from .claim import ClaimRotation, ReleaseClaim, RenewClaim
from .course import Course
from .record import Rotation, Stage
from .rotate_options import AUTHORITIES, KEEP_OLD, TAKE_BACK, Thing

_FIRST = Phase.EARLY_ADD_ONS
_LAST = Phase.ADD_ONS


def finder(host: Host) -> FindCredentials:
    return FindCredentials(host.wanted.of(etcd_client.Variables).etcd_cert_dir)


@proposes
def propose(host: Host, cluster: Cluster, draft: Draft) -> None:
    course = cluster.of(Course)
    rotation = course.rotation
    if rotation is None:
        return
    _describe(course, rotation, draft)
    if not course.stages:
        return

    stage = course.stages[0]
    servers = [each for each in cluster.observed if each.name in course.servers]
    _claim(host, course, servers, draft)
    if stage is Stage.BEGIN:
        make_keys(host, rotation, servers, _FIRST, draft)
        for server in servers:
            kept = {} if rotation.extends else _key_paths(server, rotation)
            draft.step(_FIRST, on_node.BeginRotation(kept), on=_other(server, host))
    elif stage is Stage.TURN_BACK:
        for server in servers:
            draft.step(_FIRST, on_node.RecordRotation(rotation.text()), on=_other(server, host))
    elif stage is not Stage.TRUST:
        _publish(host, course, rotation, draft)

    if stage is Stage.FINISH:
        _finish(host, course, rotation, [*_workers_with_log(course, cluster), *servers], draft)
    if stage is not Stage.FINISH or rotation.extends:
        draft.share(Trait.HAS_NEXT_STEP)


def _claim(host: Host, course: Course, servers: Sequence[Host], draft: Draft) -> None:
    """Another run may have begun a stage on any server while this run waited for its confirmation."""
    draft.step(_FIRST, ClaimRotation(course.namespace))
    for server in servers:
        as_planned = on_node.RequireUnchanged(server.seen.records, finder(server), holdings.found_on(server))
        draft.step(_FIRST, as_planned, on=_other(server, host))


def _other(server: Host, own: Host) -> str | None:
    return None if server.name == own.name else server.name


def _describe(course: Course, rotation: Rotation, draft: Draft) -> None:
    if course.absent and not course.stops_before_drop:
        held = (
            f"{names(course.absent)} does not answer, or is outside --limit or the inventory, and would be locked out. "
            "So the old and the new keys stay trusted. Bring it back, or remove it with remove_node; then run the "
            "same command again."
        )
        if not course.stages:
            raise Refusal(f"The rotation cannot end: {held}")
        draft.note(f"the run will stop before the last stage: {held}")
    if course.stops_before_drop:
        state = "stops" if course.stages else "has stopped"
        draft.note(
            f"the rotation {state} with the old and the new keys trusted; run it without {KEEP_OLD} to drop the "
            f"old keys, or with {TAKE_BACK} to take it back"
        )
    if rotation.extends:
        draft.note("only the CAs are compared now; upgrade extends them, and then plans the rest")
    if Stage.FINISH not in course.stages[:1]:
        draft.interrupts(*wording.locked_out(rotation, course.legacy_tokens))

    later = Draft()
    for stage in course.stages:
        things = rotation.things_of(stage)
        wording.announce(stage, things, rotation, draft if stage is course.stages[0] else later, Level.API)
    draft.later(later)


def make_keys(own: Host, rotation: Rotation, servers: Sequence[Host], phase: Phase, draft: Draft) -> None:
    """The controller makes the new keys, once it has checked each old key. Each may be on another host."""
    unread = {thing.value for thing in rotation.pairs if thing is not Thing.ENCRYPTION_KEY}
    for server in servers:
        held = {name: path for name, path in _key_paths(server, rotation).items() if name in unread}
        if held:
            draft.step(phase, on_node.ReadAuthorityKeys(held), on=_other(server, own))
            unread -= held.keys()
    if Thing.ENCRYPTION_KEY in rotation.pairs:
        draft.step(phase, MakeEncryptionKey())
    draft.step(phase, issuing.MakeKeys(rotation, max(server.seen.now for server in servers)))


def _key_paths(server: Host, rotation: Rotation) -> dict[str, str]:
    found = {}
    for thing, pair in rotation.pairs.items():
        if thing is Thing.ENCRYPTION_KEY and server.seen.control_plane:
            found[thing.value] = ""
        elif credential := beginning.with_key(server, pair.old):
            found[thing.value] = credential.key_path
    return found


def _publish(host: Host, course: Course, rotation: Rotation, draft: Draft) -> None:
    """Brings the API to the stage that all hosts have reached. Each step does so again, so no kill can skip it."""
    stage = course.stages[0]
    plane = host.seen.control_plane
    if Thing.CA in rotation.pairs and plane:
        draft.step(_FIRST, published.AwaitPodsAuthority(rotation.pair(Thing.CA).new))
        draft.step(_FIRST, published.PublishAuthority(plane.authorities["ca"]))

    config = holdings.found_on(host).encryption
    # Before the drop all servers write with the new key; before the end, all write under the key's last name.
    if Thing.ENCRYPTION_KEY in rotation.pairs and config and stage in (Stage.DROP, Stage.FINISH):
        draft.step(_FIRST, RewriteStoredObjects(encryption_key.written_as(config, rotation)))
    # A renewal voids the old token at once. Where no pod uses one, it can wait for the drop.
    if stage in (Stage.TOKENS, Stage.DROP) and course.legacy_tokens:
        draft.step(_FIRST, published.RenewLegacyTokens(list(course.legacy_tokens)))


def _workers_with_log(course: Course, cluster: Cluster) -> list[Host]:
    """A worker's undo log has a copy of its kubelet's key."""
    workers = [each for each in cluster.members if each.facts and each.name not in course.servers]
    return [worker for worker in workers if open_transactions.has_log(worker, paths.PREVIOUS_ROTATION)]


def _finish(host: Host, course: Course, rotation: Rotation, with_files: Sequence[Host], draft: Draft) -> None:
    draft.step(_LAST, RenewClaim(course.namespace))
    old = "".join(rotation.pair(thing).old for thing in AUTHORITIES if thing in rotation.pairs)
    if old and not rotation.extends:
        draft.step(_LAST, published.WithdrawAuthorities(x509.key_hashes(old)))
    # Control planes last, since every other run looks for the record there.
    for each in sorted(with_files, key=lambda each: each.seen.control_plane is not None):
        draft.step(_LAST, on_node.EndRotation(), on=_other(each, host))
    draft.step(_LAST, ReleaseClaim(course.namespace))
