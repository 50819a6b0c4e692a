"""Refuses a change after which a component of the control plane would not start, for want of a file."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath
from typing import NamedTuple

import yaml

from ....module_utils._node.subjects.control_plane.config_files import ADMISSION, ENCRYPTION
from ....module_utils._node.subjects.control_plane.named_files import DIRECTORY, FILE, SOCKET, FindNamedFiles
from ..._common import yaml_text
from ..._plan import Check, Draft, Host, questions
from ..._plan.owned_values import Values
from . import component_settings
from .component_settings import NOT_OF_THE_HOST, OUTPUT_FLAG_ENDINGS

_INPUT_FLAG = re.compile(r"(-|ca|cert|key)file$|-filepath-|(^|-|kube)config$|-(key|certificate|certificate-authority)$")
"""Goes by the names that Kubernetes gives such flags. A value says little: /registry is a prefix in etcd."""
_IN_EVERY_CONTAINER = ("/dev/", "/proc/")
_WAYS_TO_CONFIGURE = {
    "EventRateLimit": (
        "Set kube_apiserver_admission_control_config_file and kube_apiserver_admission_event_rate_limits."
    ),
    "ImagePolicyWebhook": (
        "Put an AdmissionConfiguration with an entry for it on each control plane, mount it with "
        f"apiserver_extra_volumes, and name it as {ADMISSION} in kube_kubeadm_apiserver_extra_args."
    ),
}


class _Input(NamedTuple):
    flag: str
    in_container: str
    on_host: str | None  # None if it is in no volume.


class _Need(NamedTuple):
    path: str  # On the host.
    kind: str
    named_by: str


def check(host: Host, name: str, running: Values, after: Values, draft: Draft) -> None:
    """`running` and `after` are the component's values without and with this plan's changes."""
    needs = [*_volume_needs(running, after), *_flag_needs(name, running, after, draft)]
    planned = _planned_kinds(after)
    needs = [need for need in needs if planned.get(need.path) != need.kind]
    plugins = _plugins_to_check(running, after)
    if plugins and not _admission_config(after):
        _refuse_plugins(name, plugins, f"there is no --{ADMISSION}", draft)
    to_read = component_settings.on_host(after, ADMISSION) if plugins else None
    if planned_text := after.get(("file", str(to_read))):
        _check_plugins(name, plugins, str(to_read), planned_text, draft)
        to_read = None
    names = {need.path for need in needs}
    if to_read:
        names.add(to_read)
    if not names:
        return

    answer = questions.ask(host, draft, FindNamedFiles(sorted(names), to_read))
    if answer is None:
        return
    for need in needs:
        _check_need(name, need, answer["kinds"].get(need.path), draft)
    if answer["text"] is not None:
        _check_plugins(name, plugins, str(to_read), answer["text"], draft)


def _check_plugins(name: str, plugins: list[str], path: str, text: str, draft: Draft) -> None:
    configured = _configured_plugins(text)
    _refuse_plugins(name, [plugin for plugin in plugins if plugin not in configured], f"{path} has none", draft)


def _flag_needs(name: str, running: Values, after: Values, draft: Draft) -> list[_Need]:
    """Returns the host's files that the flags newly name. Refuses a file that is in none of the volumes."""
    had = set(_inputs(running))
    needs = []
    for named in _inputs(after):
        if named in had:
            continue
        if named.on_host is None:
            draft.refuse(
                Check.FLAGS,
                f"{name} would not start: --{named.flag} names {named.in_container}, which is in none of its volumes. "
                "Mount it with the component's extra volumes, or correct the path.",
            )
        elif not named.on_host.startswith(NOT_OF_THE_HOST):
            needs.append(_Need(named.on_host, FILE, f"--{named.flag}"))
    return needs


def _inputs(values: Values) -> Iterator[_Input]:
    """Yields the files that the flags name for reading. The encryption keys have a check that cannot be waived."""
    for key, given in values.items():
        flag = key[1]
        if key[0] != "flag" or flag == ENCRYPTION or flag.endswith(OUTPUT_FLAG_ENDINGS) or not _INPUT_FLAG.search(flag):
            continue
        for value in given or ():
            # The value of --tls-sni-cert-key is certificate,key:domain,domain.
            typed = value.partition(":")[0].split(",") if flag == "tls-sni-cert-key" else [value]
            for path in filter(None, map(str.strip, typed)):
                # The container's working directory is its root.
                in_container = os.path.normpath(os.path.join("/", path))
                if not in_container.startswith(_IN_EVERY_CONTAINER):
                    yield _Input(flag, in_container, component_settings.host_path(values, in_container))


def _volume_needs(running: Values, after: Values) -> Iterator[_Need]:
    """The kubelet starts no pod while a hostPath is not what its type says."""
    for key, volume in after.items():
        if key[0] != "volume" or not volume or volume == running.get(key):
            continue
        kind = volume.get("pathType")
        if kind in (FILE, DIRECTORY, SOCKET):
            yield _Need(volume["hostPath"], kind, f"the volume {key[1]}")
        elif kind == "FileOrCreate":
            yield _Need(os.path.dirname(volume["hostPath"]), DIRECTORY, f"the volume {key[1]}")


def _planned_kinds(after: Values) -> dict[str, str]:
    """Returns the kind of each path that this plan writes or has read, so that the host need not be asked."""
    kinds = {}
    for key, text in after.items():
        if key[0] == "file" and text is not None:
            kinds[key[1]] = FILE
            kinds |= dict.fromkeys(map(str, PurePosixPath(key[1]).parents), DIRECTORY)
    return kinds


def _check_need(name: str, need: _Need, actual_kind: str | None, draft: Draft) -> None:
    if actual_kind == need.kind:
        return
    problem = f"is a {actual_kind.lower()} and not a {need.kind.lower()}" if actual_kind else "is not on this host"
    draft.refuse(
        Check.FLAGS,
        f"{name} would not start: {need.named_by} needs {need.path}, which {problem}. Put it on each control plane "
        "first, or correct the path.",
    )


def _admission_config(values: Values) -> _Input | None:
    return next((named for named in _inputs(values) if named.flag == ADMISSION), None)


def _plugins_to_check(running: Values, after: Values) -> list[str]:
    """Returns the enabled plugins that need a configuration, and are not known to run with the one they will have."""

    def is_enabled(values: Values, plugin: str) -> bool:
        return values.get(("item", "enable-admission-plugins", plugin)) is not None

    enabled = [plugin for plugin in _WAYS_TO_CONFIGURE if is_enabled(after, plugin)]
    if _admission_config(running) != _admission_config(after):
        return enabled
    return [plugin for plugin in enabled if not is_enabled(running, plugin)]


def _configured_plugins(text: str) -> list[str]:
    try:
        config = yaml_text.load(text)
    except yaml.YAMLError:
        return []
    if not isinstance(config, Mapping):
        return []
    entries = config.get("plugins") if isinstance(config.get("plugins"), list) else None
    if entries is None:
        # The API server still takes this plugin's own configuration as the whole file.
        return ["ImagePolicyWebhook"] if "imagePolicy" in config else []
    entries = [entry for entry in entries if isinstance(entry, Mapping)]
    return [str(entry.get("name")) for entry in entries if entry.get("path") or entry.get("configuration")]


def _refuse_plugins(name: str, plugins: list[str], cause: str, draft: Draft) -> None:
    for plugin in plugins:
        draft.refuse(
            Check.FLAGS,
            f"{name} would not start: the admission plugin {plugin} needs a configuration, and {cause}. "
            f"{_WAYS_TO_CONFIGURE[plugin]}",
        )
