"""Where each way of installing Kubernetes keeps the kubelet's settings and flags, and how we change them there."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from ....module_utils._node import paths
from ....module_utils._node.facts import Facts
from ....module_utils._node.subjects.kubelet import Kubelet
from ....module_utils._node.system import envfile, files
from .. import Refusal
from . import kubelet_settings
from .kubelet_settings import Flags, Settings

DROP_IN_DIR = "/etc/kubernetes/kubelet.conf.d"
DROP_IN = "99-slotwise.conf"
CONFIG_DIR = "config-dir"
CONTAINERD_ENDPOINT = "unix:///run/containerd/containerd.sock"  # Also the kubelet's default.


@dataclass(frozen=True)
class Owned:
    """The settings and flags that we set on a host, each with what was there before. Only these are ever reverted."""

    settings: Settings = field(default_factory=dict)
    flags: Flags = field(default_factory=dict)

    @classmethod
    def of(cls, record: Mapping[str, Any] | None) -> Owned:
        stored = record or {}
        return cls({tuple(path): before for path, before in stored.get("settings", ())}, stored.get("flags", {}))

    def record(self) -> str | None:
        if not self.settings and not self.flags:
            return None
        return files.record(settings=sorted(self.settings.items(), key=lambda entry: entry[0]), flags=self.flags)


@dataclass(frozen=True)
class Edit:
    files: dict[str, str | None]  # Those that differ. None removes one.
    owned: Owned


def _converge(
    current: Mapping[Any, Any], owned: Mapping[Any, Any], wanted: Mapping[Any, Any], same: Any
) -> tuple[Any, Any]:
    """Put back what is no longer wanted, and set what differs. Returns the result, and what is ours in it."""
    result = dict(current) | {key: before for key, before in owned.items() if key not in wanted}
    ours = {key: before for key, before in owned.items() if key in wanted}
    for key, value in wanted.items():
        if key not in current or not same(key, value, current[key]):
            ours.setdefault(key, current.get(key))
            result[key] = value
    return {key: value for key, value in result.items() if value is not None}, ours


class Layout:
    name: ClassVar[str]
    config_path: ClassVar[str]
    flags_path: ClassVar[str]
    flags_variable: ClassVar[str]
    kubeadm_writes_config: ClassVar[bool]

    def edit(self, kubelet: Kubelet, owned: Owned, settings: Settings, flags: Flags) -> Edit:
        raise NotImplementedError

    def own_flags(self, kubelet: Kubelet) -> Flags:
        """Those in the variable that we edit."""
        return self.flags_in(kubelet.files.get(self.flags_path, ""))

    def flags_in(self, text: str) -> Flags:
        value = envfile.parse(text).get(self.flags_variable, "")
        try:
            return kubelet_settings.parse_flags(envfile.words(value))
        except ValueError as error:
            raise Refusal(f"In {self.flags_path}, {error}.") from None

    def with_flags(self, text: str, flags: Flags) -> str:
        words = (f"'{word}'" if " " in word else word for word in kubelet_settings.words_of(flags))
        return envfile.assign(text, self.flags_variable, " ".join(words))

    def _edit_flags(self, kubelet: Kubelet, owned: Owned, flags: Flags) -> tuple[dict[str, str | None], Flags]:
        current = self.own_flags(kubelet)
        result, ours = _converge(current, owned.flags, flags, kubelet_settings.same_flag)
        text = kubelet.files.get(self.flags_path, "")
        return ({} if result == current else {self.flags_path: self.with_flags(text, result)}), ours


class Kubeadm(Layout):
    """`kubeadm upgrade` overwrites the kubelet's configuration, so our settings go in a drop-in beside it."""

    name = "kubeadm"
    config_path = paths.KUBEADM_KUBELET_CONFIG
    flags_path = paths.KUBEADM_FLAGS
    flags_variable = "KUBELET_KUBEADM_ARGS"
    kubeadm_writes_config = True

    def edit(self, kubelet: Kubelet, owned: Owned, settings: Settings, flags: Flags) -> Edit:
        theirs = (
            flags[CONFIG_DIR][-1] if CONFIG_DIR in flags else None if CONFIG_DIR in owned.flags else kubelet.config_dir
        )
        if settings and not theirs:
            flags = flags | {CONFIG_DIR: [DROP_IN_DIR]}
        edits, our_flags = self._edit_flags(kubelet, owned, flags)
        old = {path: None for path in kubelet.files if os.path.basename(path) == DROP_IN}
        header = "# Written by slotwise.kube from the inventory. Changes made here are lost.\n"
        new = {f"{theirs or DROP_IN_DIR}/{DROP_IN}": header + kubelet_settings.dump(settings)} if settings else {}
        # The directory must exist before the flag that names it does.
        drop_ins: dict[str, str | None] = {**old, **new}
        changed = {path: text for path, text in drop_ins.items() if kubelet.files.get(path) != text}
        return Edit(changed | edits, Owned(dict.fromkeys(settings), our_flags))


class Kubespray(Layout):
    """We edit Kubespray's own files. A drop-in would outlive its next run, and silently override what that sets."""

    name = "kubespray"
    config_path = "/etc/kubernetes/kubelet-config.yaml"
    flags_path = "/etc/kubernetes/kubelet.env"
    flags_variable = "KUBELET_ARGS"
    kubeadm_writes_config = False

    def edit(self, kubelet: Kubelet, owned: Owned, settings: Settings, flags: Flags) -> Edit:
        edits, our_flags = self._edit_flags(kubelet, owned, flags)
        current = kubelet_settings.load(kubelet.files.get(self.config_path))
        if not current:
            raise Refusal(f"{self.config_path} is empty, or is not YAML. Restore it from another node.")
        result, ours = _converge(current, owned.settings, settings, kubelet_settings.same)
        if result != current:
            edits[self.config_path] = kubelet_settings.dump(result)
        return Edit(edits, Owned(ours, our_flags))


def detect(facts: Facts) -> Layout:
    kubelet = facts.kubelet
    if kubelet is None:
        what = f"It runs {facts.foreign}" if facts.foreign else "It has no kubelet.service"
        raise Refusal(f"{what}, which is no layout of kubeadm's or Kubespray's. Leave the host out with --limit.")
    for layout in (Kubeadm(), Kubespray()):
        reads_flags = layout.flags_path in kubelet.environment_files and f"${layout.flags_variable}" in kubelet.command
        if reads_flags and kubelet.config_path == layout.config_path:
            return layout
    raise Refusal(
        f"Its layout is unknown{f' ({facts.foreign})' if facts.foreign else ''}: {kubelet.unit_files[0]} starts "
        f"{kubelet.binary} with --config={kubelet.config_path}, and flags from "
        f"{', '.join(kubelet.environment_files) or 'no file'}. Leave the host out with --limit."
    )


def describe(facts: Facts | None) -> str | None:
    layout, package = _detect_or_none(facts), facts and facts.kubelet and facts.kubelet.package
    return (f"{layout.name}-{package}" if package else layout.name) if layout else None


def is_kubespray(facts: Facts | None) -> bool:
    return isinstance(_detect_or_none(facts), Kubespray)


def _detect_or_none(facts: Facts | None) -> Layout | None:
    try:
        return detect(facts) if facts else None
    except Refusal:
        return None


def next_flags(kubelet: Kubelet, texts: Mapping[str, str | None]) -> Flags:
    """That the kubelet would start with, were its files these."""
    return lenient_flags(next_arguments(kubelet, texts))


def next_arguments(kubelet: Kubelet, texts: Mapping[str, str | None]) -> list[str]:
    environment = (texts.get(path) or "" for path in kubelet.environment_files)
    return envfile.expand(kubelet.command, kubelet.environment, environment)[1:]


def lenient_flags(words: list[str]) -> Flags:
    try:
        return kubelet_settings.parse_flags(words)
    except ValueError:
        return kubelet_settings.parse_flags(word for word in words if word.startswith("--"))


def next_settings(kubelet: Kubelet, texts: Mapping[str, str | None]) -> Settings:
    """From the files alone: the base one, then the drop-ins in the order of their names."""
    directory = next_flags(kubelet, texts).get(CONFIG_DIR, [""])[-1].rstrip("/")
    settings = kubelet_settings.load(texts.get(kubelet.config_path or ""))
    for path in sorted(texts):
        if directory and path.startswith(f"{directory}/") and path.endswith(".conf"):
            settings |= kubelet_settings.load(texts[path])
    return settings


def settings_on_disk(kubelet: Kubelet) -> Settings:
    """What its files and flags say together, before any edit of ours."""
    return kubelet_settings.with_flags(next_settings(kubelet, kubelet.files), next_flags(kubelet, kubelet.files))


def runtime_endpoint(kubelet: Kubelet) -> str:
    return str(settings_on_disk(kubelet).get(("containerRuntimeEndpoint",)) or CONTAINERD_ENDPOINT)
