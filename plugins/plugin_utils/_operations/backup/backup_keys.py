"""Whether the keys that a backup has of a control plane open the encrypted objects in its snapshot."""

import base64
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ....module_utils._node.subjects.control_plane.stored_objects import ENCRYPTED
from ....module_utils._node.system import etcd_database
from ....module_utils._node.system.etcd_database import Database
from ..._common import library
from ..._subjects.control_plane import config_files, encryption_steps

# It comes with ansible-core. Only ansible-test's import check runs without it.
with suppress(ImportError):
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_OBJECT_STARTS = (b"k8s\0", b'{"apiVersion"')
_CBC_VECTOR = 16
_GCM_NONCE = 12


@dataclass(frozen=True)
class KeyTrial:
    """How many objects there are of each outcome. Each is counted by its provider and key name."""

    opened: Counter[str]
    closed: Counter[str]
    untried: Counter[str]  # Their keys are with a KMS plugin.


def try_keys(database: Database, encryption_config: str | None) -> KeyTrial:
    keys = list(_keys_in(encryption_config))
    trial = KeyTrial(Counter(), Counter(), Counter())
    latest: dict[bytes, tuple[Counter[str], str]] = {}
    for revision, message in database.bucket(b"key"):
        name = etcd_database.key_of(message)
        value = etcd_database.value_of(message)
        latest.pop(name, None)
        prefix = None if etcd_database.is_deletion(revision, message) else ENCRYPTED.match(value)
        if prefix is None:
            continue
        algorithm = prefix[1].decode()
        label = b":".join(prefix.groups()).decode()
        if algorithm == "kms":
            latest[name] = (trial.untried, label)
        elif any(_opens(algorithm, key, name, value[prefix.end() :]) for of_key, key in keys if of_key == label):
            latest[name] = (trial.opened, label)
        else:
            latest[name] = (trial.closed, label)

    for counter, label in latest.values():
        counter[label] += 1
    return trial


def _keys_in(encryption_config: str | None) -> Iterator[tuple[str, bytes]]:
    """Yields each key with its provider and name. A file that is damaged has none."""
    with suppress(ValueError, KeyError, TypeError):
        for providers in encryption_steps.parse(config_files.load(encryption_config)).values():
            for provider in providers:
                algorithm = encryption_steps.algorithm(provider)
                settings: Mapping[str, Any] = provider[algorithm]
                for key in settings.get("keys", ()):
                    yield f"{algorithm}:{key['name']}", base64.b64decode(key["secret"])


def _opens(algorithm: str, key: bytes, name: bytes, sealed: bytes) -> bool:
    if algorithm == "secretbox":
        return _opens_secretbox(key, sealed)
    try:
        if algorithm == "aesgcm":
            AESGCM(key).decrypt(sealed[:_GCM_NONCE], sealed[_GCM_NONCE:], name)
            return True
        # CBC cannot tell a wrong key, but by what comes out.
        decryptor = Cipher(algorithms.AES(key), modes.CBC(sealed[:_CBC_VECTOR])).decryptor()
        return decryptor.update(sealed[_CBC_VECTOR:]).startswith(_OBJECT_STARTS)
    except (InvalidTag, ValueError):
        return False


def _opens_secretbox(key: bytes, sealed: bytes) -> bool:
    secret = library("nacl.secret", "Opening Secrets that are encrypted with secretbox", package="pynacl")
    try:
        secret.SecretBox(key).decrypt(sealed)
    except secret.exc.CryptoError:
        return False
    return True
