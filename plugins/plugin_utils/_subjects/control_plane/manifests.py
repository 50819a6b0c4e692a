"""Static pod manifests by their meaning, and the three-way merge that carries hand edits through an upgrade."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from ..._common import HIDDEN, redact, values, yaml_text
from ..._kube.objects.pods import own_container
from ..._plan import Refusal
from ..._plan.components import kubelet_settings

Tree = dict[str, Any]
"""A manifest whose lists of named things are mappings, and whose own container is under `main`, its flags parsed."""
Path = tuple[str, ...]

_KEYED = {
    **dict.fromkeys(("containers", "initContainers", "volumes", "env"), "name"),
    "volumeMounts": "mountPath",
    "ports": "containerPort",
}
_ONLY_AT_FIRST_START = (("main", "flags", "initial-cluster"), ("main", "flags", "initial-cluster-state"))
"""etcd ignores them once it has data. A member that joined has other values than kubeadm renders afterwards."""


@dataclass(frozen=True)
class Difference:
    component: str
    path: Path
    old: Any
    new: Any

    @property
    def is_flag(self) -> bool:
        return self.path[:2] == ("main", "flags")

    @property
    def is_routine(self) -> bool:
        """Whether it only names a port. On the host's network, a port is open whether or not it is declared."""
        if self.path[:2] == ("main", "ports"):
            return True
        is_port_of_probe = self.path[-2:] == ("httpGet", "port")
        return is_port_of_probe and isinstance(self.new, str) and not self.new.isdigit()

    @property
    def subject(self) -> str:
        if self.is_flag:
            return f"{self.component} --{self.path[2]}"
        return f"{self.component} {'.'.join(self.path[1:]) or self.path[0]}"

    def show(self, value: Any) -> str:
        """Returns a value as the plan shows it. Values in the environment are hidden, as credentials are put there."""
        if value is None:
            return "unset"
        if {"env", "containers", "initContainers", "httpHeaders"} & set(self.path):
            return HIDDEN
        if self.is_flag:
            return " and ".join(redact(word, self.path[-1]) for word in value) or '""'
        if isinstance(value, str):
            return redact(value, self.path[-1])
        if isinstance(value, dict):
            return values.show({key: item for key, item in value.items() if key != "name"})
        return values.show(value, name=self.path[-1])


def parse(name: str, text: str) -> Tree:
    try:
        pod = json.loads(json.dumps(yaml_text.load(text), default=str))
        main = own_container(name, pod)
        pod["spec"]["containers"].remove(main)
        program, *words = map(str, [*(main.pop("command", None) or ()), *(main.pop("args", None) or ())])
        main = {"env": [], "ports": [], "volumeMounts": [], **_without_nulls(main), "command": program}
        metadata = {"labels": {}, "annotations": {}, **_without_nulls(pod.get("metadata") or {})}
        spec = {"volumes": [], **_without_nulls(pod["spec"])}
    except (yaml.YAMLError, LookupError, TypeError, AttributeError, ValueError):
        raise Refusal(f"The manifest of {name} is not as kubeadm writes it. Restore it, then run again.") from None
    try:
        flags = kubelet_settings.parse_flags(words)
    except ValueError:
        raise Refusal(
            f"The command in the manifest of {name} is more than a program and its flags, so it cannot be carried "
            "over to another release. Make it so, then run again."
        ) from None
    return {"metadata": metadata, "spec": _keyed(spec), "main": {**_keyed(main), "flags": flags}}


def manifest(tree: Tree) -> dict[str, Any]:
    """The pod's `metadata` and `spec`."""
    main = _listed(tree["main"])
    spec = _listed(tree["spec"])
    main["command"] = [main["command"], *kubelet_settings.words_of(main.pop("flags"))]
    return {"metadata": tree["metadata"], "spec": {**spec, "containers": [main, *spec["containers"]]}}


def merge(
    name: str, running: Tree, *, default: Tree, configured: Tree, new: Tree, discards: Callable[[str], bool]
) -> tuple[Tree, list[Difference]]:
    """The manifest to write, and the hand edits that it keeps, each against what kubeadm would have written.

    `configured` and `default` are what the running release's kubeadm renders with and without the cluster's extra
    settings and patches. A value that is neither of the two was put there by hand.
    """
    kept = []

    def walk(path: Path, on_host: Any, old_default: Any, old_configured: Any, rendered: Any) -> Any:
        if _is_compared_by_key(path, on_host, old_configured, rendered):
            defaults = old_default if isinstance(old_default, dict) else {}
            merged = {}
            for key in {**on_host, **rendered}:
                value = walk(
                    (*path, key), on_host.get(key), defaults.get(key), old_configured.get(key), rendered.get(key)
                )
                if value is not None:
                    merged[key] = value
            return merged

        edit = Difference(name, path, on_host, rendered)
        # Some releases sort a repeated flag's values, and the first service-account-issuer is the one that signs.
        if path in _ONLY_AT_FIRST_START or (edit.is_flag and sorted(on_host or ()) == sorted(rendered or ())):
            return on_host
        if on_host in (old_configured, old_default, rendered) or discards(edit.subject):
            return rendered
        kept.append(edit)
        return on_host

    return walk((), running, default, configured, new), kept


def differences(name: str, old: Tree, new: Tree) -> Iterator[Difference]:
    """Yields what differs between two manifests. A port that only gets a name is the same port."""

    def walk(path: Path, before: Any, after: Any) -> Iterator[Difference]:
        if _is_compared_by_key(path, before, after):
            for key in {**before, **after}:
                yield from walk((*path, key), before.get(key), after.get(key))
        elif before != after and not (path[-1] == "port" and _port(old, before) == _port(new, after)):
            yield Difference(name, path, before, after)

    return walk((), old, new)


def _port(tree: Tree, port: Any) -> Any:
    named = tree["main"]["ports"]
    ports = named.values() if isinstance(named, dict) else named
    return next((entry["containerPort"] for entry in ports if entry.get("name") == port), port)


def _is_compared_by_key(path: Path, *sides: Any) -> bool:
    """One volume, variable or sidecar is taken or left as a whole."""
    return all(isinstance(side, dict) for side in sides) and not (len(path) > 2 and path[-2] in _KEYED)


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def _keyed(section: Tree) -> Tree:
    result = dict(section)
    for key in _KEYED.keys() & section.keys():
        entries = {str(entry.get(_KEYED[key])): entry for entry in section[key]}
        result[key] = entries if len(entries) == len(section[key]) else section[key]
    return result


def _listed(section: Tree) -> Tree:
    return {
        key: list(value.values()) if key in _KEYED and isinstance(value, dict) else value
        for key, value in section.items()
    }
