"""Which of a host's files hold what is rotated, how far each has come, and what it holds at a later stage. Pure."""

import enum
from collections.abc import Iterator
from dataclasses import dataclass

from ....module_utils._node import paths
from ....module_utils._node.operations.credentials import Credential, HostCredentials
from ....module_utils._node.system import pki
from ..._common import x509
from ..._plan import Host, open_transactions
from . import encryption_key, signer
from .record import Pair, Rotation, Stage
from .rotate_options import AUTHORITIES, Thing


class Purpose(enum.Enum):
    TRUSTS = enum.auto()  # A bundle of CAs or of public keys. With a private key beside it, its first one signs.
    SIGNS = enum.auto()  # The controller manager's CA, which has to be alone in its file.
    IDENTIFIES = enum.auto()  # A certificate that the CA has issued.


@dataclass(frozen=True)
class Holding:
    credential: Credential
    thing: Thing
    purpose: Purpose
    reached: Stage
    has_old: bool


def found_on(host: Host) -> HostCredentials:
    return (host.facts and host.facts.find(HostCredentials)) or HostCredentials([])


def of_host(host: Host, rotation: Rotation) -> list[Holding]:
    """The files that the rotation changes."""
    return [holding for holding in _all_of_host(host, rotation) if not _is_stray(holding)]


def strays(host: Host, rotation: Rotation) -> list[Credential]:
    """The old CA's certificates that are not issued again, and so are locked out."""
    return [holding.credential for holding in _all_of_host(host, rotation) if _is_stray(holding) and holding.has_old]


def _is_stray(holding: Holding) -> bool:
    """A certificate with no key beside it would be signed again for whoever has that key, such as a leaver."""
    credential = holding.credential
    return holding.purpose is Purpose.IDENTIFIES and not (credential.key_path or credential.is_in_use)


def also_trusted(host: Host, rotation: Rotation) -> dict[str, list[str]]:
    """By path, the other CAs and public keys in the bundles that the rotation changes. They stay trusted."""
    rotated = {x509.key_hash(public) for pair in rotation.pairs.values() for public in pair}
    bundles = [holding.credential for holding in of_host(host, rotation) if holding.purpose is Purpose.TRUSTS]
    others = {
        bundle.path: [block for block in pki.public_blocks(bundle.public) if x509.key_hash(block) not in rotated]
        for bundle in bundles
    }
    return {path: blocks for path, blocks in others.items() if blocks}


def _all_of_host(host: Host, rotation: Rotation) -> Iterator[Holding]:
    signing_only = signer.own_files(host)
    for credential in found_on(host).found:
        # A restore may bring the signer's file back. Nothing reads it unless the manifest names it.
        is_signers = signer.is_own_file(credential.path)
        if is_signers and not signer.uses_own_file(host):
            continue
        only_signs = is_signers or credential.path in signing_only
        for thing in rotation.pairs.keys() - {Thing.ENCRYPTION_KEY}:
            yield from _holding(credential, thing, rotation, only_signs)


def _holding(credential: Credential, thing: Thing, rotation: Rotation, only_signs: bool) -> Iterator[Holding]:
    pair = rotation.pair(thing)
    chain = x509.load(credential.public)
    keys = list(filter(None, map(x509.key_hash, pki.public_blocks(credential.public))))
    has_old_key = x509.key_hash(pair.old) in keys
    has_new_key = x509.key_hash(pair.new) in keys
    is_leaf = bool(chain) and not chain[0].is_authority
    if rotation.extends:
        if has_old_key and not is_leaf:
            is_extended = x509.has_authority(credential.public, pair.new)
            yield Holding(
                credential, thing, Purpose.TRUSTS, Stage.SWITCH if is_extended else Stage.BEGIN, not is_extended
            )
    elif is_leaf:
        if thing in AUTHORITIES and (reached := _reached_by_leaf(chain, pair)):
            yield Holding(credential, thing, Purpose.IDENTIFIES, reached, has_old=reached < Stage.SWITCH)
    elif has_old_key or has_new_key:
        if only_signs:
            yield Holding(credential, thing, Purpose.SIGNS, Stage.TRUST if has_old_key else Stage.RENAME, has_old_key)
        else:
            yield Holding(credential, thing, Purpose.TRUSTS, _reached_by_bundle(keys, pair), has_old_key)


def _reached_by_leaf(chain: list[x509.Certificate], pair: Pair) -> Stage | None:
    if chain[0].signed_by(x509.load(pair.old)):
        return Stage.TRUST
    if not chain[0].signed_by(x509.load(pair.new)):
        return None
    leads_to_old = any(link.signed_by(x509.load(pair.old)) for link in chain[1:])
    return Stage.SWITCH if leads_to_old else Stage.RENAME


def _reached_by_bundle(keys: list[str], pair: Pair) -> Stage:
    old = x509.key_hash(pair.old)
    new = x509.key_hash(pair.new)
    if new not in keys:
        return Stage.BEGIN
    if old not in keys:
        return Stage.RENAME
    new_signs = keys.index(new) < keys.index(old)
    return Stage.SWITCH if new_signs else Stage.TRUST


def bundle_at(stage: Stage, public: str, pair: Pair) -> str:
    """Returns a bundle as it is after `stage`. Its other CAs and keys stay, in their places."""
    ours = {x509.key_hash(pair.old), x509.key_hash(pair.new)}
    is_extension = len(ours) == 1
    if is_extension or stage >= Stage.DROP:
        wanted = [pair.new]
    elif stage is Stage.TRUST:
        wanted = [pair.old, pair.new]
    else:
        wanted = [pair.new, pair.old]
    had = pki.public_blocks(public)
    position = next(index for index, block in enumerate(had) if x509.key_hash(block) in ours)
    others = [block for block in had[position:] if x509.key_hash(block) not in ours]
    return "".join([*had[:position], *wanted, *others])


def interrupted_at(host: Host) -> Stage | None:
    """The stage of a transaction that is still open, so that its files may not be what runs."""
    return Stage.__members__.get(open_transactions.open_mark(host, paths.PREVIOUS_ROTATION))


def reached_by_thing(host: Host, rotation: Rotation) -> dict[Thing, Stage]:
    """The last stage that all the host's files have come through, for each thing that it holds."""
    reached: dict[Thing, Stage] = {}
    for holding in of_host(host, rotation):
        reached[holding.thing] = min(holding.reached, reached.get(holding.thing, holding.reached))
    config = found_on(host).encryption
    if Thing.ENCRYPTION_KEY in rotation.pairs and config:
        reached[Thing.ENCRYPTION_KEY] = encryption_key.reached(config, rotation)
    if stage := interrupted_at(host):
        earlier_writes = [each for each in Stage if each < stage and each.changes_files]
        before = max(earlier_writes, default=Stage.BEGIN)
        return {thing: min(own, before) for thing, own in reached.items()}
    return reached
