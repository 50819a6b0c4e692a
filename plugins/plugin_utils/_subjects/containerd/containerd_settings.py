"""The settings in containerd's configuration that the inventory has a say in."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ....module_utils._node import paths
from ....module_utils._node.subjects.containerd.containerd import ContainerdSetup
from ....module_utils._node.system.files import Write
from ..._common import mapping, names, sequence, text
from ..._plan import Draft, Level, Refusal
from ..._plan.owned_values import Key, OwnedValues, converge
from . import containerd_config, plain_settings, toml_edit
from .containerd_config import Config

SANDBOX = ("sandbox image",)
_LOGIN = ("username", "password", "auth")


def parse_logins(value: object) -> dict[str, dict[str, str]]:
    """Returns each registry's login. No error quotes a value."""
    by_registry = {}
    for entry in map(mapping, sequence(value)):
        given = {name: item for name, item in entry.items() if item is not None and item != ""}
        uses_auth = "auth" in given and not {"username", "password"} <= given.keys()
        fields = ("auth",) if uses_auth else ("username", "password")
        if missing := [name for name in ("registry", *fields) if name not in given]:
            raise ValueError(
                f"an entry's {missing[0]} is missing or empty; give each entry a registry, and a username and a "
                "password or else auth"
            )
        for name in fields:
            if isinstance(given[name], bool) or not isinstance(given[name], str | int):
                raise ValueError(f"put each {name} in quotes, since YAML does not read it as text")
        by_registry[text(given["registry"])] = {name: str(given[name]) for name in fields}
    return by_registry


@dataclass(frozen=True)
class ConfigFile:
    """The file that has the last word on images. containerd 1 takes a plugin's whole table from the last import."""

    path: str
    text: str
    config: Config  # With the version that it is read as.
    ambiguous: bool  # containerd 1 ignores its plugins' tables for want of a version, and containerd 2 does not.
    registry_dirs: frozenset[str]  # Each registry's directory that has a file, in any place that config_path names.

    @classmethod
    def of(cls, setup: ContainerdSetup) -> "ConfigFile":
        loaded = {path: containerd_config.load(content, path) for path, content in setup.configs.items()}
        main = next(iter(loaded))

        # A file with no version is of version 1, unless nothing in it says so.
        keys = [key for config in loaded.values() for key in config]
        plugins = {key[1] for key in keys if key[0] == "plugins" and len(key) > 1}
        is_old = any("." not in name for name in plugins) or ("disabled_plugins",) in loaded[main]
        ambiguous = any("." in name for name in plugins) and ("version",) not in keys
        version: Config = {("version",): loaded[main].get(("version",), 1 if is_old else 2)}

        table = containerd_config.images(version)
        path = next((name for name in reversed(loaded) if any(key[:2] == table for key in loaded[name])), main)
        registry_dirs = frozenset(map(os.path.dirname, [*setup.hosts, *setup.registry_files]))
        return cls(path, setup.configs[path], version | loaded[path], ambiguous, registry_dirs)

    @property
    def registry(self) -> Key:
        return (*containerd_config.images(self.config), "registry")

    @property
    def config_path(self) -> str:
        return str(self.config.get((*self.registry, "config_path"), ""))

    @property
    def hosts_dirs(self) -> list[str]:
        return [os.path.normpath(directory) for directory in self.config_path.split(":") if directory]

    @property
    def hosts_dir(self) -> str | None:
        """The directory for our files. Of several, it is the first that has files, so that those stay in use."""
        in_use = [directory for directory in self.hosts_dirs if self.registries_in(directory)]
        return next(iter(in_use or self.hosts_dirs), None)

    def registries_in(self, directory: str) -> set[str]:
        return {os.path.basename(path) for path in self.registry_dirs if os.path.dirname(path) == directory}

    def place(self, key: Key) -> Key:
        """Returns where a setting is in this file. Our record goes by meaning, so that it outlasts a migration."""
        if key == SANDBOX:
            return containerd_config.sandbox_image(self.config)
        if key[0] == "login":
            return (*self.registry, "configs", key[1], "auth", key[2])
        return plain_settings.place(key, self.config)

    def after(self, changes: Config) -> Config:
        return {path: value for path, value in (self.config | changes).items() if value is not None}

    def with_hosts_dir(self) -> Config:
        """Returns the change that sets config_path. It is never undone: by then, others may keep their files there."""
        legacy = [path for path in self.config if path[: len(self.registry) + 1] == (*self.registry, "mirrors")]
        return {**dict.fromkeys(legacy), (*self.registry, "config_path"): paths.CONTAINERD_HOSTS}


def with_one_hosts_dir(file: ConfigFile, level: Level, draft: Draft) -> Config:
    """Returns the change that reduces a config_path with colons to one directory. It is never undone.

    From 2.1 on, containerd takes the whole list for the name of one directory, and so finds no mirror.
    """
    directory = file.hosts_dir
    if directory is None or ":" not in file.config_path:
        return {}
    kept = file.registries_in(directory)
    # A registry that the chosen directory has too is hidden by it already.
    stranded = [f"{other}/{name}" for other in file.hosts_dirs for name in sorted(file.registries_in(other) - kept)]
    if stranded:
        raise Refusal(
            f"Mirrors need one directory as config_path in {file.path}, since containerd 2.1 and later ignores a list. "
            f"With only {directory}, it would not read {names(stranded)}. Copy or link each into {directory}."
        )
    draft.differs("containerd_setting", level, "containerd's config_path for mirrors", file.config_path, directory)
    if kept:
        draft.note(f"containerd 2.1 and later has ignored the files in {directory}; they count from its restart on")
    return {(*file.registry, "config_path"): directory}


def logins(given: Mapping[str, Mapping[str, str]]) -> dict[Key, Any]:
    return {("login", registry, name): login.get(name) for registry, login in given.items() for name in _LOGIN}


def compare(
    file: ConfigFile, owned: OwnedValues, wanted: Mapping[Key, Any], more: Config, level: Level, draft: Draft
) -> tuple[list[Write], Config]:
    """Returns the writes, and the configuration after them.

    The settings in `more` are written too, but not recorded as ours, and so never undone.
    """
    running = {key: file.config.get(file.place(key)) for key in {*wanted, *owned.entries}}
    merge = converge(running, owned, wanted, plain_settings.same)
    if SANDBOX in merge.changes:
        old = running[SANDBOX] or "its default"
        new = merge.changes[SANDBOX] or "its default"
        draft.differs("containerd_setting", level, "containerd's sandbox image", old, merge.show(SANDBOX, new))
    for registry in dict.fromkeys(key[1] for key in merge.changes if key[0] == "login"):
        what = "changes" if ("login", registry, "auth") in wanted else "was dropped from the inventory"
        login = [wanted.get(("login", registry, name)) for name in _LOGIN]
        draft.change(
            "containerd_setting", level, f"containerd's login for {registry} {what}", binding=True, exact=login
        )
    for key, new in merge.changes.items():
        if key[0] in ("setting", "runtime"):
            subject = f"containerd {plain_settings.name_of(key)}"
            of_change = level if level is Level.JOIN else plain_settings.level_of(key)
            draft.differs("containerd_setting", of_change, subject, _shown(running[key]), merge.show(key, _shown(new)))

    changes = {file.place(key): value for key, value in merge.changes.items()} | more
    if not changes:
        return [], file.config
    changes |= plain_settings.keeping_runc(file.config, changes)
    if file.path != paths.CONTAINERD_CONFIG:
        draft.note(f"containerd's settings are changed in {file.path}")
    if file.ambiguous:
        raise Refusal(
            "Its containerd's configuration has no `version = 2`, and without that containerd 1 ignores the tables "
            '[plugins."io.containerd..."] in it. See that their settings are right, and add that line.'
        )
    if file.config["version",] > 1 and ("version",) not in containerd_config.load(file.text, file.path):
        changes["version",] = file.config["version",]
    content = toml_edit.edited(file.path, file.text, changes)
    secret = any(key[0] == "login" for key in merge.after.entries)
    write = Write(file.path, content, 0o600 if secret else 0o644, private=secret)
    return merge.recorded("containerd", [write]), file.after(changes)


def _shown(value: Any) -> str:
    return "its default" if value is None else containerd_config.typed(value)
