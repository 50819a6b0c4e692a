"""How a plan tells of a rotation's stages, and of those whom it locks out."""

from collections.abc import Collection, Iterator

from ..._common import names
from ..._plan import Draft, Level
from .record import Rotation, Stage
from .rotate_options import AUTHORITIES, KUBECONFIG_FILE, Thing

_FORWARD = {
    Stage.BEGIN: "new keys are made, and kept on the hosts that have the old keys",
    Stage.TRUST: "each new key is trusted beside the old key",
    Stage.SWITCH: "each new key takes over, and what the old key has issued is replaced",
    Stage.PODS: "pods that started with an old key are replaced, within their budgets",
    Stage.TOKENS: "legacy token Secrets get new tokens, and pods that use one are replaced, within their budgets",
    Stage.DROP: "each old key is dropped, for good",
    Stage.RENAME: "the new key gets the name that Kubespray keeps",
    Stage.FINISH: "each old key is removed from the API and the hosts",
}
_BACK = {
    Stage.TURN_BACK: "the rotation is taken back",
    Stage.TRUST: "each original key is trusted again",
    Stage.SWITCH: "each original key takes over again, and what the new key has issued is replaced",
    Stage.PODS: "pods that started with a new key are replaced, within their budgets",
    Stage.TOKENS: _FORWARD[Stage.TOKENS],
    Stage.DROP: "each new key is dropped",
    Stage.FINISH: "each new key is removed from the API and the hosts",
}
_EXTENSION = {
    Stage.BEGIN: "the CA is about to expire or has expired, and is signed again with the same key, for ten years",
    Stage.TRUST: "the CA's certificate is replaced by the extended one",
    Stage.PODS: "pods that started with the expiring certificate are replaced, within their budgets",
    Stage.FINISH: "the extension ends",
}
_LOCKED_OUT = {
    Thing.CA: (
        "every kubeconfig outside the hosts, whatever it logs in with, until it has the new CA; and every client "
        f"certificate from before ({KUBECONFIG_FILE} gets the new admin.conf)"
    ),
    Thing.ETCD_CA: "every client of etcd whose certificate is not in a host's usual files, such as one in a Secret",
    Thing.FRONT_PROXY_CA: "any authenticating proxy of your own, and any aggregated server that reads its CA only once",
    Thing.SERVICE_ACCOUNT_KEY: "every service-account token outside the cluster, as from `kubectl create token`",
    Thing.ENCRYPTION_KEY: (
        "the encrypted objects in every earlier etcd snapshot, which cannot be read once the old encryption key is "
        "dropped; a file from the playbook backup has its own key, and still restores"
    ),
}


def announce(
    stage: Stage, things: Collection[Thing], rotation: Rotation, draft: Draft, level: Level = Level.RESTART
) -> None:
    """A change has the same id before and after the new keys exist, so one approval covers the whole rotation."""
    texts = _FORWARD
    if rotation.extends:
        texts = _EXTENSION
    elif rotation.is_taken_back:
        texts = _BACK
    reason = f"{', '.join(thing.value for thing in things)}: {texts[stage]}"
    originals = [pair.old for pair in rotation.pairs.values()]
    draft.change("rotation", level, reason, outcome=texts[stage], exact=originals)


def locked_out(rotation: Rotation, legacy_tokens: Collection[str]) -> Iterator[str]:
    if rotation.is_taken_back:
        yield from _after_taking_back(rotation)
    elif rotation.extends:
        if Thing.CA in rotation.pairs:
            yield "kubeconfigs outside the hosts need the extended CA before the old certificate expires"
    else:
        yield from (f"locked out by the drop: {_LOCKED_OUT[thing]}" for thing in rotation.pairs if thing in _LOCKED_OUT)
    if legacy_tokens:
        listed = names(sorted(legacy_tokens), 30)
        yield f"these legacy token Secrets get new tokens just before the drop, and their copies end: {listed}"


def _after_taking_back(rotation: Rotation) -> Iterator[str]:
    if authorities := [thing.value for thing in AUTHORITIES if thing in rotation.pairs]:
        yield (
            f"still valid: every certificate that the new {', '.join(authorities)} has issued, as in an admin.conf "
            "that was fetched meanwhile, since the original CA has cross-signed the new CA; only a rotation that runs "
            "to its end locks such a certificate out"
        )
    if Thing.CA in rotation.pairs:
        yield "locked out: every kubeconfig that trusts only the new CA"
    if Thing.SERVICE_ACCOUNT_KEY in rotation.pairs:
        yield "locked out: every token outside the cluster that the new service-account key has signed"
    if Thing.ENCRYPTION_KEY in rotation.pairs:
        yield (
            "locked out: the encrypted objects in every etcd snapshot from after the switch, which cannot be read once "
            "the new encryption key is dropped; a file from the playbook backup has its own key, and still restores"
        )
