"""The encryption key's part in each stage. Pure.

    old, new  ->  new, old  ->  every object is stored again  ->  new

etcd knows a key by its name, so the new one cannot have the old key's name. Kubespray's next run would call the new
key `key` all the same, and lose the data. So on that layout it gets this name too, once the old key is gone.
"""

import hashlib
import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._plan import Refusal, yaml_edit
from ..._subjects.control_plane import config_files, encryption, encryption_steps
from ..._subjects.control_plane.encryption_steps import IDENTITY, Provider
from .record import Rotation, Stage
from .rotate_options import ROTATE, Thing


class _ListedKey(NamedTuple):
    provider: Provider  # With this one key, unless it has none of its own, as with identity and kms.
    name: str = ""
    secret: str = ""

    @property
    def hash(self) -> str:
        return hash_of(self.secret) if self.secret else ""


def hash_of(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def _key(algorithm: str, name: str, secret: str) -> _ListedKey:
    return _ListedKey({algorithm: {"keys": [{"name": name, "secret": secret}]}}, name, secret)


def _keys(providers: Sequence[Provider]) -> list[_ListedKey]:
    keys = []
    for provider in providers:
        algorithm = encryption_steps.algorithm(provider)
        listed = (provider[algorithm] or {}).get("keys")
        if listed:
            keys += [_key(algorithm, str(key.get("name")), str(key.get("secret"))) for key in listed]
        else:
            keys.append(_ListedKey(provider))
    return keys


def _by_resource(text: str) -> dict[str, list[_ListedKey]]:
    try:
        config = encryption_steps.parse(config_files.load(text))
    except ValueError:
        raise Refusal("An API server's encryption file is damaged. Copy it from another control plane.") from None
    return {resource: _keys(providers) for resource, providers in config.items()}


def _rotated(text: str, rotation: Rotation) -> dict[str, list[_ListedKey]]:
    pair = rotation.pair(Thing.ENCRYPTION_KEY)
    return {resource: keys for resource, keys in _by_resource(text).items() if keys[0].secret and keys[0].hash in pair}


def in_use(text: str | None) -> str:
    """Returns the hash of the one key that writes, or refuses."""
    without = f"Take encryption_key out of {ROTATE}"
    encrypted = {name: keys[0] for name, keys in (_by_resource(text) if text else {}).items()}
    encrypted = {resource: key for resource, key in encrypted.items() if key.provider != IDENTITY}
    if not encrypted:
        raise Refusal(f"Nothing is encrypted at rest. {without}, or first turn {encryption.SWITCH} on.")
    if not all(key.secret for key in encrypted.values()):
        raise Refusal(f"The encryption key is in a KMS, and is rotated there. {without}.")
    if len({key.hash for key in encrypted.values()}) > 1:
        raise Refusal(f"The resources are encrypted with different keys, which is not understood. {without}.")
    if others := [resource for resource in encrypted if not encryption.SUPPORTED.fullmatch(resource)]:
        raise Refusal(f"{others[0]} is encrypted too, and it cannot be proven that all is stored again. {without}.")
    return next(iter(encrypted.values())).hash


def reached(text: str, rotation: Rotation) -> Stage:
    old, new = rotation.pair(Thing.ENCRYPTION_KEY)

    def of_resource(keys: list[_ListedKey]) -> Stage:
        hashes = [key.hash for key in keys]
        if not new or new not in hashes:
            return Stage.BEGIN
        if hashes[0] != new:
            return Stage.TRUST
        if old in hashes:
            return Stage.SWITCH
        return Stage.DROP if rotation.renames_key and keys[0].name != encryption.KEY_NAME else Stage.RENAME

    rotated = _rotated(text, rotation)
    if not rotated:
        raise Refusal("An API server writes with neither the old encryption key nor the new key. Put its file back.")
    return min(map(of_resource, rotated.values()))


def written_as(text: str, rotation: Rotation) -> dict[str, str]:
    """Returns how etcd marks what is written now, by resource."""
    return {name: encryption_steps.labels(keys[0].provider)[0] for name, keys in _rotated(text, rotation).items()}


def at(stage: Stage, path: str, text: str, rotation: Rotation, new_secret: str) -> str:
    """Returns the file as it is after `stage`."""
    by_resource = _by_resource(text)
    for resource, keys in _rotated(text, rotation).items():
        by_resource[resource] = _keys_at(stage, keys, rotation, new_secret)
    config = {resource: [key.provider for key in keys] for resource, keys in by_resource.items()}
    # Through JSON, since YAML would write a provider that occurs twice as an alias.
    entries: Any = json.loads(json.dumps(encryption_steps.entries(config)))
    return yaml_edit.edited(path, text, lambda document: {**document, "resources": entries})


def _keys_at(stage: Stage, keys: list[_ListedKey], rotation: Rotation, new_secret: str) -> list[_ListedKey]:
    old_hash, new_hash = rotation.pair(Thing.ENCRYPTION_KEY)
    algorithm = encryption_steps.algorithm(keys[0].provider)
    new = [key for key in keys if key.hash == new_hash]
    others = [key for key in keys if key not in new]
    if not new:
        new = [_key(algorithm, f"key-{re.sub(r'[^0-9]', '', rotation.since)}", new_secret)]
    if stage is Stage.TRUST:
        return [others[0], *new, *others[1:]]
    if stage is Stage.SWITCH:
        return [*new, *others]

    others = [key for key in others if key.hash != old_hash]
    if not rotation.renames_key:
        return [*new, *others]
    renamed = _key(algorithm, encryption.KEY_NAME, new[0].secret)
    interim = [key for key in new if key != renamed]
    others = [key for key in others if key.name != encryption.KEY_NAME]
    return [*interim, renamed, *others] if stage is Stage.DROP else [renamed, *interim, *others]
