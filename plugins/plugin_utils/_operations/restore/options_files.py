"""Reads and changes the options of etcd and the API server, in the text of a manifest or of an environment file."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ....module_utils._node import paths
from ....module_utils._node.system import envfile
from ....module_utils._node.system.commands import flag
from ..._common import yaml_text
from ..._kube.objects.pods import own_container
from ..._plan import Host, yaml_edit
from ..._plan.components import etcd_hosts


@dataclass(frozen=True)
class Manifest:
    component: str
    text: str

    @property
    def path(self) -> str:
        return f"{paths.MANIFESTS}/{self.component}.yaml"

    def option(self, name: str) -> str | None:
        container = own_container(self.component, yaml_text.load(self.text))
        return flag([str(word) for word in (*container.get("command", ()), *container.get("args", ()))], name)

    def with_options(self, options: Mapping[str, str]) -> str:
        def change(had: Mapping[str, Any]) -> Mapping[str, Any]:
            pod = copy.deepcopy(had)
            container = own_container(self.component, pod)
            words = container.get("args") or container["command"]
            for name, value in options.items():
                _set_flag(words, name, value)
            return pod

        return yaml_edit.edited(self.path, self.text, change)


@dataclass(frozen=True)
class EtcdEnvironment:
    """The file that has all the options of etcd.service."""

    path: str
    text: str

    def option(self, name: str) -> str | None:
        return envfile.parse(self.text).get(_variable(name))

    def with_options(self, options: Mapping[str, str]) -> str:
        text = self.text
        for name, value in options.items():
            text = envfile.assign(text, _variable(name), value)
        return text


OptionsFile = Manifest | EtcdEnvironment


def of_etcd(host: Host) -> OptionsFile | None:
    """None if the host has no member, or if the options of its etcd.service are not all in one file."""
    plane = host.seen.control_plane
    if plane and "etcd" in plane.manifests:
        return Manifest("etcd", plane.manifests["etcd"])
    service = etcd_hosts.service(host)
    if service and service.environment_file:
        return EtcdEnvironment(service.environment_file, service.files[service.environment_file])
    return None


def etcd_servers(api_server: Manifest) -> list[str]:
    return [url for url in (api_server.option("etcd-servers") or "").split(",") if url]


def _set_flag(words: list[Any], name: str, value: str) -> None:
    """The last of a repeated flag counts."""
    places = [at for at, word in enumerate(words) if str(word).startswith(f"--{name}=")]
    if places and f"--{name}" not in words:
        words[places[-1]] = f"--{name}={value}"
    else:
        words.append(f"--{name}={value}")


def _variable(option: str) -> str:
    return f"ETCD_{option.upper().replace('-', '_')}"
