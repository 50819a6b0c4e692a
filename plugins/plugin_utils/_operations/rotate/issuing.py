"""The steps that work with private keys, on the controller. Only the host's next step gets their values."""

import base64
import time
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from typing import Any, Self

from ....module_utils._node.operations.credentials import Replacement
from ....module_utils._node.operations.rotation import Keys, keys_name
from ....module_utils._node.protocol import empty
from ....module_utils._node.system import pki
from ....module_utils._node.system.files import Write
from ..._common import SlotwiseError, x509
from ..._kube import events, records
from ..._plan import ControllerTask, Result, from_earlier_step
from . import encryption_key, holdings, signing
from .holdings import Holding, Purpose
from .record import Pair, Rotation, Stage
from .rotate_options import Thing
from .signing import Signed


def _keys_among(values: Mapping[str, Any]) -> dict[Thing, Keys]:
    return {thing: values[keys_name(thing.value)] for thing in Thing if keys_name(thing.value) in values}


class MakeKeys(ControllerTask):
    """Its values are the `rotation` with its new certificates, the text of its `record`, and the `new_keys`."""

    rotation: Rotation
    now: float
    keys: Mapping[Thing, Keys] = empty(dict)
    key: str | None = from_earlier_step()  # The new encryption key.

    def with_values(self, values: Mapping[str, Any]) -> Self:
        return replace(super().with_values(values), keys=_keys_among(values))

    def run(self) -> Result:
        made = {thing: self._make(thing, pair) for thing, pair in self.rotation.pairs.items()}
        pairs = {thing: Pair(self.rotation.pairs[thing].old, new.public) for thing, new in made.items()}
        since = records.timestamp(datetime.fromtimestamp(self.now, UTC))
        begun = replace(self.rotation, pairs=pairs, by=events.operator(), since=since)
        new_keys = {thing.value: new.key for thing, new in made.items()}
        return Result(changed=False, values={"rotation": begun, "record": begun.text(), "new_keys": new_keys})

    def _make(self, thing: Thing, pair: Pair) -> Signed:
        if thing is Thing.ENCRYPTION_KEY:
            if not self.key:
                raise SlotwiseError("No step has made the new encryption key. This is a bug.")
            secret = base64.b64encode(self.key.encode()).decode()
            return Signed(encryption_key.hash_of(secret), secret)
        if self.rotation.extends and pair.new:
            return Signed(pair.new, None)

        old_key = self.keys[thing].old or ""
        signing.check_fits(old_key, pair.old)
        if self.rotation.extends:
            return Signed(signing.extended_authority(pair.old, old_key, self.now), None)
        if thing is Thing.SERVICE_ACCOUNT_KEY:
            return signing.new_key_pair(pair.old)
        return signing.new_authority(pair.old, self.now)


class IssueCredentials(ControllerTask):
    """Its values are the `replacements` and the `key_files` that take one host through a stage."""

    rotation: Rotation
    stage: Stage
    holdings: list[Holding]
    encryption: Write | None  # The API server's file as it is, if the file has to change.
    keys: Mapping[Thing, Keys] = empty(dict)

    def with_values(self, values: Mapping[str, Any]) -> Self:
        return replace(super().with_values(values), keys=_keys_among(values))

    def run(self) -> Result:
        return Result(changed=False, values={"replacements": self.replacements(), "key_files": self._key_files()})

    def replacements(self) -> list[Replacement]:
        # Copies of one certificate, such as root's of admin.conf, stay copies.
        reissued = cache(self._reissued)
        by_place: dict[tuple[str, str], Replacement] = {}
        for holding in self.holdings:
            credential = holding.credential
            place = (credential.path, credential.setting)
            # One bundle may have several of the CAs.
            earlier = by_place.get(place, Replacement(credential, credential.public))
            if holding.purpose is not Purpose.IDENTIFIES:
                new = self._bundle(holding, earlier.public)
            elif holding.has_old:
                new = reissued(holding.thing, pki.public_blocks(credential.public)[0], bool(credential.key_path))
            else:
                new = Signed(pki.public_blocks(credential.public)[0], None)
            by_place[place] = Replacement(credential, new.public, new.key or earlier.key)
        return list(by_place.values())

    def _bundle(self, holding: Holding, public: str) -> Signed:
        pair = self.rotation.pair(holding.thing)
        bundle = holdings.bundle_at(self.stage, public, pair) if holding.purpose is Purpose.TRUSTS else pair.new
        new_is_first = x509.key_hash(bundle) == x509.key_hash(pair.new)
        keys_change = self.stage is Stage.SWITCH and not self.rotation.extends
        if holding.credential.key_path and new_is_first and keys_change:
            return Signed(bundle, self._key(holding.thing, "new"))
        return Signed(bundle, None)

    def _reissued(self, thing: Thing, leaf: str, with_new_key: bool) -> Signed:
        old, new = self.rotation.pair(thing)
        issued = signing.reissued(leaf, Signed(new, self._key(thing, "new")), time.time(), with_new_key=with_new_key)
        if self.rotation.is_taken_back:
            # Nobody has stopped trusting the CA that comes back.
            return issued
        return Signed(issued.public + signing.cross_signed(new, Signed(old, self._key(thing, "old"))), issued.key)

    def _key_files(self) -> list[Write]:
        if self.encryption is None:
            return []
        path = self.encryption.path
        secret = self._key(Thing.ENCRYPTION_KEY, "new") if self.stage is Stage.TRUST else ""
        text = encryption_key.at(self.stage, path, str(self.encryption.content), self.rotation, secret)
        return [Write(path, text, private=True)]

    def _key(self, thing: Thing, which: str) -> str:
        kept = self.keys.get(thing, Keys())
        if self.rotation.is_taken_back:
            kept = Keys(old=kept.new, new=kept.old)
        key = kept.new if which == "new" else kept.old
        if not key:
            raise SlotwiseError(f"The rotation's key for {thing.value} is gone from the host that kept it.")
        return key


class ExtendBundles(ControllerTask):
    """Follows `MakeKeys` at once, where the plan could not know the extended CAs. Its value is `replacements`."""

    holdings: list[Holding]
    rotation: Rotation | None = from_earlier_step()

    def run(self) -> Result:
        if self.rotation is None:
            raise SlotwiseError("No step has extended the CAs. This is a bug.")
        return IssueCredentials(self.rotation, Stage.TRUST, self.holdings, None).run()
