"""The settings in containerd's configuration that the inventory has a say in."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ....module_utils._node import paths
from ....module_utils._node.subjects.containerd import ContainerdSetup
from ....module_utils._node.system.files import Write
from ..._common import mapping, sequence, text
from .. import Draft, Level, Refusal
from ..owned_values import Key, OwnedValues, converge
from . import containerd_config, toml_edit
from .containerd_config import Config

SANDBOX = ("sandbox image",)
_LOGIN = ("username", "password", "auth")


def parse_logins(value: object) -> dict[str, dict[str, str]]:
    found = {}
    for entry in map(mapping, sequence(value)):
        fields = _LOGIN[:2] if set(_LOGIN[:2]) <= entry.keys() else _LOGIN[2:]
        if not {"registry", *fields} <= entry.keys():
            raise ValueError("give each entry a registry, and a username and a password or else auth")
        found[text(entry["registry"])] = {name: str(entry[name]) for name in fields}
    return found


@dataclass(frozen=True)
class ConfigFile:
    """The one that has the last word on images. containerd 1 takes a plugin's whole table from the last import."""

    path: str
    text: str
    config: Config  # With the version that it is read as.
    ambiguous: bool  # containerd 1 ignores its plugins' tables for want of a version, and containerd 2 does not.

    @classmethod
    def of(cls, setup: ContainerdSetup) -> "ConfigFile":
        loaded = {path: containerd_config.load(content, path) for path, content in setup.configs.items()}
        main = next(iter(loaded))
        # A file with no version is of version 1, unless nothing in it says so.
        plugins = {key[1] for config in loaded.values() for key in config if key[0] == "plugins" and key[1:]}
        is_old = any("." not in name for name in plugins) or ("disabled_plugins",) in loaded[main]
        ambiguous = any("." in name for name in plugins) and not any(("version",) in one for one in loaded.values())
        version: Config = {("version",): loaded[main].get(("version",), 1 if is_old else 2)}
        table = containerd_config.images(version)
        path = next((name for name in reversed(loaded) if any(key[:2] == table for key in loaded[name])), main)
        return cls(path, setup.configs[path], version | loaded[path], ambiguous)

    @property
    def registry(self) -> Key:
        return (*containerd_config.images(self.config), "registry")

    @property
    def hosts_dir(self) -> str | None:
        return str(self.config.get((*self.registry, "config_path"), "")).partition(":")[0].rstrip("/") or None

    def place(self, key: Key) -> Key:
        """Our record goes by meaning, so that it outlasts a migration to another version."""
        if key == SANDBOX:
            return containerd_config.sandbox_image(self.config)
        return (*self.registry, "configs", key[1], "auth", key[2])

    def with_hosts_dir(self) -> Config:
        """This is never undone: by then, others may keep their files there."""
        legacy = [path for path in self.config if path[: len(self.registry) + 1] == (*self.registry, "mirrors")]
        return {**dict.fromkeys(legacy), (*self.registry, "config_path"): paths.CONTAINERD_HOSTS}


def logins(given: Mapping[str, Mapping[str, str]]) -> dict[Key, Any]:
    return {("login", registry, name): login.get(name) for registry, login in given.items() for name in _LOGIN}


def compare(
    file: ConfigFile, owned: OwnedValues, wanted: Mapping[Key, Any], more: Config, level: Level, draft: Draft
) -> list[Write]:
    """The settings in `more` are written too, but not recorded as ours, and so never undone."""
    running = {key: file.config.get(file.place(key)) for key in {*wanted, *owned.entries}}
    found = converge(running, owned, wanted)
    if SANDBOX in found.changes:
        old, new = (image or "its default" for image in (running[SANDBOX], found.changes[SANDBOX]))
        draft.differs("containerd_setting", level, "containerd's sandbox image", old, found.show(SANDBOX, new))
    for registry in dict.fromkeys(key[1] for key in found.changes if key != SANDBOX):
        what = "changes" if ("login", registry, "auth") in wanted else "was dropped from the inventory"
        login = [wanted.get(("login", registry, name)) for name in _LOGIN]
        draft.change(
            "containerd_setting", level, f"containerd's login for {registry} {what}", binding=True, exact=login
        )
    changes = {file.place(key): value for key, value in found.changes.items()} | more
    if not changes:
        return []
    if file.ambiguous:
        raise Refusal(
            "Its containerd's configuration has no `version = 2`, and without that containerd 1 ignores the tables "
            '[plugins."io.containerd..."] in it. See that their settings are right, and add that line.'
        )
    if file.config["version",] > 1 and ("version",) not in containerd_config.load(file.text, file.path):
        changes["version",] = file.config["version",]
    content = toml_edit.edited(file.text, changes)
    if content is None:
        draft.note(f"{file.path} is rewritten, without its comments; the old one is kept in {paths.PREVIOUS}")
        content = containerd_config.dump({key: one for key, one in (file.config | changes).items() if one is not None})
    secret = any(key != SANDBOX for key in found.after.entries)
    return found.recorded("containerd", [Write(file.path, content, 0o600 if secret else 0o644, private=secret)])
