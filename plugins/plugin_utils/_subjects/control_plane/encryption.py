"""Encryption at rest: what the inventory wants, where the keys are, and one API server's part in the next step."""

import base64
import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ....module_utils._node import paths
from ....module_utils._node.subjects.control_plane.config_files import ENCRYPTION, KEY_FILE
from ....module_utils._node.subjects.control_plane.stored_objects import (
    IN_THE_CLEAR,
    CountStoredObjects,
    MakeEncryptionKey,
)
from ....module_utils._node.system.files import Write
from ..._common import boolean, choice, names, strings, text, yaml_text
from ..._plan import Check, Host, Refusal, open_transactions, questions, yaml_edit
from ..._plan.components import kubeadm, layouts
from ..._plan.owned_values import Key, Values
from . import component_settings, config_files, encryption_steps, manifests
from .component_settings import SERVER
from .config_files import HostFiles, NotYetKnown
from .encryption_steps import IDENTITY, Config, EncryptionStep, Provider, Server, Stored
from .features.inputs import Inputs

SWITCH = "kube_encrypt_secret_data"
FLAG: Key = ("flag", ENCRYPTION)
_RELOAD: Key = ("flag", f"{ENCRYPTION}-automatic-reload")
_RESOURCES = "kube_encryption_resources"
_ALGORITHM = "kube_encryption_algorithm"
_TOKEN = "kube_encrypt_token"
KEY_NAME = "key"  # Each run of Kubespray gives the first key this name, and drops all others.
SUPPORTED = re.compile(r"secrets|configmaps|[a-z0-9]+\.(?!.*k8s\.io$)[a-z0-9-]+(\.[a-z0-9-]+)+")
"""For other resources, a key in etcd does not follow from the name."""


def _resources(value: object) -> tuple[str, ...]:
    resources = tuple(resource.lower() for resource in strings(value))
    if not all(map(SUPPORTED.fullmatch, resources)):
        raise ValueError("give secrets, configmaps, or custom resources such as widgets.example.org")
    return resources


def _token(value: object) -> str:
    if not re.fullmatch(r"[!-~]{32}", text(value)):
        raise ValueError("give 32 letters, digits or signs")
    return text(value)


PARSERS: dict[str, Callable[[object], Any]] = {
    SWITCH: boolean,
    _RESOURCES: _resources,
    _ALGORITHM: choice("secretbox", "aescbc", "aesgcm"),
    _TOKEN: _token,
}


@dataclass(frozen=True)
class Encryption:
    """One API server's part in the step that this plan takes, and what is left after it."""

    flags: dict[Key, Any] = field(default_factory=dict)
    later_flags: dict[Key, Any] = field(default_factory=dict)
    write: Write | None = None
    path: str = ""  # Of its file, on the host.
    states: Sequence[Config] = ()  # Its configuration now, and after each step that is left.
    steps: Sequence[EncryptionStep] = ()
    stored: Stored = field(default_factory=dict)
    outcome: str = ""  # The same for all steps, so that one approval covers them.

    @property
    def drops_flag(self) -> bool:
        return FLAG in self.flags and self.flags[FLAG] is None


@dataclass(frozen=True)
class _Plane:
    host: Host
    path: str  # Of its file in the container: the one that its flag names, or else the usual one.
    on_host: str
    text: str | None
    has_flag: bool
    server: Server


def plan(inputs: Inputs, running: Values, switch_of: Callable[[Host], bool | None], has_own_flag: bool) -> Encryption:
    """`has_own_flag` says that the inventory gives the flag among the API server's extra arguments."""
    is_on = inputs.given.get(SWITCH)
    if is_on is None or any(name in PARSERS for name in inputs.host.wanted.untemplated):
        if is_on is not None:
            inputs.draft.add(not_compared=(SWITCH,))
        _check_edited_file(inputs, running)
        return Encryption()

    planes = _read_all(inputs)
    _check_edited_file(inputs, running)
    own = next(plane for plane in planes if plane.host.name == inputs.host.name)
    if not is_on and not any(plane.has_flag for plane in planes):
        _check_nothing_is_stranded(inputs, planes)
        return Encryption(flags=_without_flag(inputs, running) if FLAG in inputs.owned.entries else {})
    if why := _left_alone(planes, is_on, has_own_flag):
        inputs.ignore(SWITCH, why)
        return Encryption()

    in_files = [resource for plane in planes for resource in plane.server.config]
    to_encrypt = _to_encrypt(inputs, own, in_files) if is_on else []
    stored = _stored(inputs, {*to_encrypt, *in_files})
    ciphers = {resource: _cipher(inputs, resource, planes, stored) for resource in to_encrypt}
    steps = encryption_steps.steps([plane.server for plane in planes], ciphers, stored)
    if steps:
        _check_all_take_part(inputs, planes, switch_of)

    position = planes.index(own)
    states = [own.server.config, *(step.servers[position].config for step in steps)]
    after = states[1] if steps else states[0]
    _check_readable(own.on_host, after, stored)
    loses_flag_later = bool(after) and not states[-1]
    return Encryption(
        flags={FLAG: [own.path]} if after else _without_flag(inputs, running),
        later_flags=_without_flag(inputs, running) if loses_flag_later else {},
        write=_write(own, planes, after) if after and after != states[0] else None,
        path=own.on_host,
        states=states,
        steps=steps,
        stored=stored,
        outcome=f"{names(sorted(ciphers))} encrypted at rest" if is_on else "nothing encrypted at rest",
    )


def _without_flag(inputs: Inputs, running: Values) -> dict[Key, Any]:
    """An API server does not start with the flag that reloads the file, and no file."""
    has_reload = _RELOAD in running or _RELOAD in inputs.owned.entries
    return {FLAG: None, _RELOAD: None} if has_reload else {FLAG: None}


def _read_all(inputs: Inputs) -> list[_Plane]:
    """Only the first plan can ask another host, so all are asked before any answer is waited for."""
    hosts = sorted(inputs.cluster.member_planes, key=lambda host: host.name)
    planes = []
    for host in hosts:
        with suppress(NotYetKnown):
            planes.append(_read(host, inputs))
    if len(planes) < len(hosts):
        raise NotYetKnown
    return planes


def _read(host: Host, inputs: Inputs) -> _Plane:
    control_plane = host.seen.control_plane
    if control_plane is None or SERVER not in control_plane.manifests:
        raise Refusal(f"{host.name} has no manifest of {SERVER}. If one was moved aside, put it back.")
    values = component_settings.of_manifest(manifests.parse(SERVER, control_plane.manifests[SERVER]))
    has_flag = FLAG in values
    path = values[FLAG][-1] if has_flag else f"{kubeadm.certificates_dir(control_plane)}/{KEY_FILE}"
    on_host = component_settings.host_path(values, path) or path
    file = HostFiles(host, SERVER, inputs.draft, asker=inputs.host).look_at(on_host, with_text=True)
    config = _config(on_host, host, file.text) if has_flag else {}
    # A transaction that is open may yet be rolled back.
    is_open = open_transactions.is_open(host, paths.PREVIOUS_COMPONENTS)
    is_loaded = not (is_open or (has_flag and file.is_newer))
    return _Plane(host, path, on_host, file.text, has_flag, Server(config, is_loaded))


def _config(path: str, host: Host, content: str | None) -> Config:
    try:
        return encryption_steps.parse(config_files.load(content))
    except ValueError:
        problem = "is missing" if content is None else "is no EncryptionConfiguration"
        raise Refusal(
            f"{path} on {host.name} {problem}, so its API server would not start again. Copy the file from another "
            "control plane, or from a backup."
        ) from None


def _left_alone(planes: Sequence[_Plane], is_on: bool, has_own_flag: bool) -> str | None:
    """Returns why this encryption is not the variable's to change."""
    if has_own_flag:
        return f"kube_kubeadm_apiserver_extra_args gives --{ENCRYPTION}"
    for plane in planes:
        if plane.has_flag and not is_on and os.path.basename(plane.path) != KEY_FILE:
            return f"the encryption in {plane.on_host} was set up by other means"
        if others := [resource for resource in plane.server.config if not SUPPORTED.fullmatch(resource)]:
            return f"{plane.on_host} also covers {names(others)}"
    return None


def _to_encrypt(inputs: Inputs, own: _Plane, in_files: Sequence[str]) -> list[str]:
    if resources := inputs.given.get(_RESOURCES):
        return list(resources)
    if layouts.is_kubespray(inputs.host.facts) and os.path.basename(own.path) == KEY_FILE:
        # Kubespray's next run would write that file for Secrets alone, and leave any other resource unreadable.
        return ["secrets"]
    return list(dict.fromkeys(["secrets", *in_files]))


def _cipher(inputs: Inputs, resource: str, planes: Sequence[_Plane], stored: Stored) -> Provider:
    """Returns the provider that is to write the resource."""
    writers = _writers(planes, resource)
    if not writers:
        # A resource that is added shares the key of the Secrets.
        writers = _writers(planes, "secrets")
    if not writers:
        return _earlier_key(inputs, planes) or _new_key(inputs, planes, stored)
    if any(writer != writers[0] for writer in writers):
        raise Refusal(
            f"The control planes encrypt {resource} with different keys. Give all the same {planes[0].on_host}."
        )
    in_use = encryption_steps.algorithm(writers[0])
    if inputs.given.get(_ALGORITHM, in_use) != in_use:
        raise Refusal(
            f"{resource} are encrypted with {in_use}, and {_ALGORITHM} is {inputs.given[_ALGORITHM]}. Correct that "
            f"variable; or turn {SWITCH} off, and then on again."
        )
    if _TOKEN in inputs.given and writers[0] != _provider(in_use, inputs.given[_TOKEN]):
        inputs.ignore(_TOKEN, "another key is in use; the playbook rotate replaces that")
    return writers[0]


def _writers(planes: Sequence[_Plane], resource: str) -> list[Provider]:
    return [plane.server.writer(resource) for plane in planes if plane.server.writer(resource) != IDENTITY]


def _provider(algorithm: str, token: str) -> Provider:
    return {algorithm: {"keys": [{"name": KEY_NAME, "secret": base64.b64encode(token.encode()).decode()}]}}


def _earlier_key(inputs: Inputs, planes: Sequence[_Plane]) -> Provider | None:
    """Returns a key that a control plane has already, as after an interrupted run, if it suits the inventory."""
    for plane in sorted(planes, key=lambda plane: not plane.has_flag):
        for provider in _keys_in(plane):
            algorithm = encryption_steps.algorithm(provider)
            if inputs.given.get(_ALGORITHM, algorithm) != algorithm:
                continue
            if _TOKEN in inputs.given and provider != _provider(algorithm, inputs.given[_TOKEN]):
                continue
            survives_kubespray = encryption_steps.labels(provider) == [f"{algorithm}:{KEY_NAME}"]
            if survives_kubespray or not layouts.is_kubespray(plane.host.facts):
                return provider
    return None


def _new_key(inputs: Inputs, planes: Sequence[_Plane], stored: Stored) -> Provider:
    algorithm = inputs.given.get(_ALGORITHM, "secretbox")
    label = f"{algorithm}:{KEY_NAME}"
    # Values under two keys of one name look alike in etcd, so none would be stored again.
    if any(label in counts for counts in stored.values()):
        raise Refusal(
            f"etcd has objects that are encrypted with {label}, and no control plane has that key in a form that "
            f"suits the inventory. Put back {planes[0].on_host} from a backup, and unset {_TOKEN}."
        )
    if _TOKEN in inputs.given:
        return _provider(algorithm, inputs.given[_TOKEN])
    answer = questions.ask_once(inputs.host, inputs.draft, MakeEncryptionKey(), on_controller=True)
    if answer is None:
        raise NotYetKnown
    return _provider(algorithm, answer["key"])


def _check_nothing_is_stranded(inputs: Inputs, planes: Sequence[_Plane]) -> None:
    """Kubespray drops the flag without decrypting, and leaves the file."""
    left = next((plane for plane in planes if plane.text), None)
    if left is None:
        return
    resources = filter(SUPPORTED.fullmatch, _config(left.on_host, left.host, left.text))
    if lost := encryption_steps.unreadable({}, _stored(inputs, set(resources))):
        raise Refusal(
            f"etcd has {lost[0][0]} that are encrypted, and no API server has a key to read them with. Run with "
            f"{SWITCH} true, which brings back the key in {left.on_host}; and then with false."
        )


def _keys_in(plane: _Plane) -> list[Provider]:
    """The file of a plane with no flag is left from an earlier time. Snapshots from then need its keys."""
    config = _config(plane.on_host, plane.host, plane.text) if plane.text else {}
    return [provider for providers in config.values() for provider in providers if provider != IDENTITY]


def _write(own: _Plane, planes: Sequence[_Plane], config: Config) -> Write:
    """All control planes get the same bytes, since a join compares their files."""
    earlier = own
    if not own.has_flag:
        earlier = min(planes, key=lambda plane: (not plane.has_flag, not plane.text))
        kept = _keys_in(earlier) + [key for key in _keys_in(own) if key not in _keys_in(earlier)]
        config = {name: [*given, *(key for key in kept if key not in given)] for name, given in config.items()}
    # Through JSON, since YAML would write a provider that occurs twice as an alias.
    entries = json.loads(json.dumps(encryption_steps.entries(config)))
    if earlier.text:
        content = yaml_edit.edited(own.on_host, earlier.text, lambda document: {**document, "resources": entries})
    else:
        header = {"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration"}
        content = yaml_text.dump({**header, "resources": entries})
    return Write(own.on_host, content, private=True)


def _stored(inputs: Inputs, resources: set[str]) -> Stored:
    answer = questions.ask(inputs.host, inputs.draft, CountStoredObjects(sorted(resources), inputs.host.seen.now))
    if answer is None:
        raise NotYetKnown
    counts: Stored = answer["counts"]
    return counts


def _check_all_take_part(inputs: Inputs, planes: Sequence[_Plane], switch_of: Callable[[Host], bool | None]) -> None:
    cluster = inputs.cluster
    present = {plane.host.node_name for plane in planes}
    # In its slot a host is planned for alone. The whole run's plan has passed this check by then.
    if not (inputs.host.in_slot or inputs.host.staged):
        present &= cluster.wanted_versions.keys()
    if absent := sorted({node.name for node in cluster.control_planes} - present):
        raise Refusal(
            f"All control planes take each step of {SWITCH} together, and {names(absent)} is outside --limit or does "
            "not answer."
        )
    if len({switch_of(plane.host) for plane in planes}) > 1:
        raise Refusal(f"{SWITCH} differs between the control planes. Set it in group_vars/kube_control_plane.")


def _check_edited_file(inputs: Inputs, running: Values) -> None:
    """A file that someone else has edited makes the API server restart, and no rollback could bring a key back."""
    path = component_settings.on_host(running, ENCRYPTION)
    if not (path and inputs.files.look_at(path).is_newer):
        return
    config = _config(path, inputs.host, inputs.files.text(path))
    if not any("*" in resource for resource in config):
        resources = {"secrets", "configmaps", *filter(SUPPORTED.fullmatch, config)}
        _check_readable(path, config, _stored(inputs, resources))

    is_our_edit = open_transactions.is_open(inputs.host, paths.PREVIOUS_COMPONENTS)
    is_loaded_anyway = str(running.get(_RELOAD, [""])[-1]).lower() == "true"
    if not (is_our_edit or is_loaded_anyway):
        # etcd knows a key only by its name, and the running process may have the last copy of the one before.
        inputs.draft.refuse(
            Check.ENCRYPTION_KEYS,
            f"{path} changed after its API server started. If a key or a resource has gone from it, a restart would "
            "lose that data for good. Compare it with another control plane's, or with a backup's.",
        )


def _check_readable(path: str, config: Config, stored: Stored) -> None:
    if lost := encryption_steps.unreadable(config, stored):
        resource, label = lost[0]
        how = "in the clear" if label == IN_THE_CLEAR else f"with {label}"
        raise Refusal(
            f"etcd has {resource} that are stored {how}, and with {path} its API server could not read them. Put that "
            "provider back in the file, from another control plane or from a backup."
        )


def shown(config: Mapping[str, Sequence[Provider]]) -> str:
    """Returns a configuration as the plan shows it, with no key."""
    parts = []
    for entry in encryption_steps.entries(config):
        writer, *readers = (encryption_steps.algorithm(provider) for provider in entry["providers"])
        writes = "in the clear" if writer == IN_THE_CLEAR else f"with {writer}"
        also = f", and also read with {names(readers)}" if readers and writer == IN_THE_CLEAR else ""
        parts.append(f"{names(entry['resources'])} written {writes}{also}")
    return "; ".join(parts) or "off"
