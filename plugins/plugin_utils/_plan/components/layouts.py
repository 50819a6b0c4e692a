"""Where each way of installing Kubernetes keeps the kubelet's settings and flags, and how we change them there."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar

from ....module_utils._node import paths
from ....module_utils._node.facts import Facts
from ....module_utils._node.subjects.kubelet.kubelet import Kubelet
from ....module_utils._node.system import envfile
from ....module_utils._node.system.files import Write
from ..._common.ownership import Merge
from .. import Refusal, yaml_edit
from . import flag_edit, kubelet_settings
from .kubelet_settings import Flags, Path, Settings
from .owned_settings import Owned

DROP_IN_DIR = "/etc/kubernetes/kubelet.conf.d"
DROP_IN = "99-slotwise.conf"
CONFIG_DIR = "config-dir"
CONTAINERD_ENDPOINT = "unix:///run/containerd/containerd.sock"  # Also the kubelet's default.
_DROP_IN_HEADER = "# Written by slotwise.kube. A setting that the inventory names is set again by the next run.\n"


@dataclass(frozen=True)
class Edit:
    files: dict[str, str | None]  # The files that change, by path. None removes one.
    settings: Merge[Path]
    flags: Merge[str]

    @property
    def owned(self) -> Owned:
        """Our record once the files are written."""
        return Owned(self.settings.after, self.flags.after)

    def writes(self) -> list[Write]:
        """Returns the files between two states of our record. The first names all that may be ours meanwhile."""
        meanwhile = Owned(self.settings.meanwhile, self.flags.meanwhile)
        edits = [Write(path, text) for path, text in self.files.items()]
        return [Write(paths.OWNED, meanwhile.record()), *edits, Write(paths.OWNED, self.owned.record())]


class Layout:
    name: ClassVar[str]
    config_path: ClassVar[str]
    flags_path: ClassVar[str]
    flags_variable: ClassVar[str]
    kubeadm_writes_config: ClassVar[bool]

    def edit(self, kubelet: Kubelet, owned: Owned, settings: Settings, flags: Flags) -> Edit:
        raise NotImplementedError

    def own_flags(self, kubelet: Kubelet) -> Flags:
        """Returns the flags in the variable that we edit."""
        return self.flags_in(kubelet.files.get(self.flags_path, ""))

    def flags_in(self, text: str) -> Flags:
        try:
            return flag_edit.read(text, self.flags_variable)
        except ValueError as error:
            raise Refusal(f"In {self.flags_path}, {error}.") from None

    def with_flags(self, text: str, flags: Flags) -> str:
        return flag_edit.edited(text, self.flags_variable, flags)

    def _flags_file(self, kubelet: Kubelet, flags: Merge[str]) -> dict[str, str | None]:
        """Returns the file with the flags, if it changes."""
        if not flags.changes:
            return {}
        text = kubelet.files.get(self.flags_path, "")
        return {self.flags_path: self.with_flags(text, flags.applied(self.flags_in(text)))}


class Kubeadm(Layout):
    """`kubeadm upgrade` overwrites the kubelet's configuration, so our settings go in a drop-in beside it."""

    name = "kubeadm"
    config_path = paths.KUBEADM_KUBELET_CONFIG
    flags_path = paths.KUBEADM_FLAGS
    flags_variable = "KUBELET_KUBEADM_ARGS"
    kubeadm_writes_config = True

    def edit(self, kubelet: Kubelet, owned: Owned, settings: Settings, flags: Flags) -> Edit:
        old_path = next((path for path in kubelet.files if os.path.basename(path) == DROP_IN), "")
        old_text = kubelet.files.get(old_path, "")
        running = kubelet_settings.load(old_text)
        merged = owned.merge_settings(running, settings)
        text = self._drop_in(old_path, old_text, running, merged)

        merged_flags = owned.merge_flags(self.own_flags(kubelet), flags)
        directory = _config_dir(kubelet, {**kubelet.files, **self._flags_file(kubelet, merged_flags)})
        # Someone may have put a drop-in of their own beside ours. The kubelet goes on reading that one.
        others = [path for path in kubelet.files if path.startswith(f"{DROP_IN_DIR}/") and path != old_path]
        if not directory and (text or others):
            directory = DROP_IN_DIR
            merged_flags = owned.merge_flags(self.own_flags(kubelet), flags | {CONFIG_DIR: [directory]})

        # The directory must exist before the flag that names it does, and the flag goes before the drop-in does.
        path = f"{directory}/{DROP_IN}"
        edits: dict[str, str | None] = {}
        if text and text != kubelet.files.get(path):
            edits[path] = text
        edits |= self._flags_file(kubelet, merged_flags)
        if old_path and (not text or old_path != path):
            edits[old_path] = None
        return Edit(edits, merged, merged_flags)

    def _drop_in(self, path: str, text: str, running: Settings, merged: Merge[Path]) -> str:
        """Returns the new text of our drop-in, which is empty if the file is not needed."""
        if not merged.changes:
            return text
        settings = merged.applied(running)
        if not settings:
            return ""
        if not text:
            return _DROP_IN_HEADER + kubelet_settings.dump(settings)
        return _with_settings(path, text, merged.changes)


class Kubespray(Layout):
    """We edit Kubespray's own files. A drop-in would outlive its next run, and silently override what that sets."""

    name = "kubespray"
    config_path = "/etc/kubernetes/kubelet-config.yaml"
    flags_path = "/etc/kubernetes/kubelet.env"
    flags_variable = "KUBELET_ARGS"
    kubeadm_writes_config = False

    def edit(self, kubelet: Kubelet, owned: Owned, settings: Settings, flags: Flags) -> Edit:
        merged_flags = owned.merge_flags(self.own_flags(kubelet), flags)
        edits = self._flags_file(kubelet, merged_flags)
        text = kubelet.files.get(self.config_path, "")
        running = kubelet_settings.load(text)
        if not running:
            raise Refusal(f"{self.config_path} is empty, or is not YAML. Restore it from another node.")
        merged = owned.merge_settings(running, settings)
        if merged.changes:
            edits[self.config_path] = _with_settings(self.config_path, text, merged.changes)
        return Edit(edits, merged, merged_flags)


def _with_settings(path: str, text: str, changes: Settings) -> str:
    """Returns the text of a configuration file with these changes. None removes a setting."""
    return yaml_edit.edited(path, text, lambda config: _changed(config, kubelet_settings.nest(changes)))


def _changed(config: Any, changes: Mapping[str, Any]) -> dict[str, Any]:
    result = dict(config) if isinstance(config, dict) else {}
    for key, change in changes.items():
        result[key] = _changed(result.get(key), change) if isinstance(change, dict) else change
        if result[key] in (None, {}):
            del result[key]
    return result


def detect(facts: Facts) -> Layout:
    kubelet = facts.kubelet
    if kubelet is None:
        what = f"It runs {facts.foreign}" if facts.foreign else "It has no kubelet.service"
        raise Refusal(f"{what}, which is no layout of kubeadm's or Kubespray's. Leave the host out with --limit.")
    for layout in (Kubeadm(), Kubespray()):
        reads_flags = layout.flags_path in kubelet.environment_files and f"${layout.flags_variable}" in kubelet.command
        if reads_flags and kubelet.config_path == layout.config_path:
            return layout

    foreign = f" ({facts.foreign})" if facts.foreign else ""
    raise Refusal(
        f"Its layout is unknown{foreign}: {kubelet.unit_files[0]} starts "
        f"{kubelet.binary} with --config={kubelet.config_path}, and flags from "
        f"{', '.join(kubelet.environment_files) or 'no file'}. Leave the host out with --limit."
    )


def describe(facts: Facts | None) -> str | None:
    layout = _detect_or_none(facts)
    if layout is None:
        return None
    package = facts.kubelet.package if facts and facts.kubelet else None
    return f"{layout.name}-{package}" if package else layout.name


def is_kubespray(facts: Facts | None) -> bool:
    return isinstance(_detect_or_none(facts), Kubespray)


def _detect_or_none(facts: Facts | None) -> Layout | None:
    try:
        return detect(facts) if facts else None
    except Refusal:
        return None


def next_flags(kubelet: Kubelet, texts: Mapping[str, str | None]) -> Flags:
    """Returns the flags that the kubelet would start with, if its files had these texts."""
    return lenient_flags(next_arguments(kubelet, texts))


def next_arguments(kubelet: Kubelet, texts: Mapping[str, str | None]) -> list[str]:
    environment_texts = tuple(texts.get(path) or "" for path in kubelet.environment_files)
    return list(_arguments(tuple(kubelet.command), kubelet.environment, environment_texts))


@lru_cache(maxsize=32)
def _arguments(command: tuple[str, ...], environment: str, texts: tuple[str, ...]) -> tuple[str, ...]:
    """A host's plan asks for these twenty times, and splitting words as a shell does is slow."""
    return tuple(envfile.expand(command, environment, texts)[1:])


def lenient_flags(words: list[str]) -> Flags:
    try:
        return kubelet_settings.parse_flags(words)
    except ValueError:
        return kubelet_settings.parse_flags(word for word in words if word.startswith("--"))


def _config_dir(kubelet: Kubelet, texts: Mapping[str, str | None]) -> str:
    return next_flags(kubelet, texts).get(CONFIG_DIR, [""])[-1].rstrip("/")


def next_settings(kubelet: Kubelet, texts: Mapping[str, str | None]) -> Settings:
    """Returns the settings in the files alone: the base file, then the drop-ins in the order of their names."""
    directory = _config_dir(kubelet, texts)
    settings = kubelet_settings.load(texts.get(kubelet.config_path or ""))
    for path in sorted(texts):
        if directory and path.startswith(f"{directory}/") and path.endswith(".conf"):
            settings |= kubelet_settings.load(texts[path])
    return settings


def settings_on_disk(kubelet: Kubelet) -> Settings:
    """Returns what the kubelet's files and flags say together, before any edit of ours."""
    return kubelet_settings.with_flags(next_settings(kubelet, kubelet.files), next_flags(kubelet, kubelet.files))


def runtime_endpoint(kubelet: Kubelet) -> str:
    return str(settings_on_disk(kubelet).get(("containerRuntimeEndpoint",)) or CONTAINERD_ENDPOINT)
