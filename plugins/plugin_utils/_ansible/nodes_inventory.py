"""Fills Ansible's inventory from a cluster's Nodes, for the plugin `nodes`."""

import os
import sys
from collections.abc import Collection, Iterable
from typing import Any

from ansible.errors import AnsibleError
from ansible.utils.display import Display
from ansible.utils.unsafe_proxy import wrap_var

from .._common import InputError, SlotwiseError, near_miss, redact
from .._kube import kubeconfig
from .._kube.client import Access, Client
from .._kube.records import NODES
from .._plan.inventory import from_nodes, groups
from .._plan.inventory.from_nodes import NodeHost

_API_SERVER_PODS = "/api/v1/namespaces/kube-system/pods"
_PATIENCE = 10.0
_UNREADABLE = 4  # Ansible's status for an input that it cannot parse.
_SHAPES = {"compose": (dict, "a mapping"), "groups": (dict, "a mapping"), "keyed_groups": (list, "a list")}
_OPTIONS = ("plugin", "kubeconfig", "context", "strict", "use_extra_vars", "leading_separator", *_SHAPES)


def parse(plugin: Any, path: str) -> None:
    """Ends the process on an error.

    Ansible would only warn of it, and go on with the other sources. A play would then skip the cluster's nodes and
    succeed, or take its percentages of the few hosts that a file adds.
    """
    config = plugin.loader.load_from_file(path, cache="none")
    if not isinstance(config, dict) or config.get("plugin") != plugin.NAME:
        raise AnsibleError(f"{path} is not for the plugin {plugin.NAME}.")
    try:
        _check(path, config)
        plugin._read_config_data(path)
        for host in _read_hosts(_access(plugin, path)):
            _add(plugin, host)
    except (SlotwiseError, AnsibleError) as error:
        Display().error(redact(f"The inventory {path} cannot be read: {error}"), wrap_text=False)
        sys.exit(_UNREADABLE)


def _check(path: str, config: dict[str, Any]) -> None:
    """Ansible passes over an option that it does not know, and the hosts would silently lack a group."""
    problems = [_unknown(str(name)) for name in config if name not in _OPTIONS]
    if not path.endswith(("nodes.yml", "nodes.yaml")):
        problems.append("Give the file a name that ends in nodes.yml.")
    if not isinstance(config.get("kubeconfig"), str) or not config["kubeconfig"]:
        problems.append("Set kubeconfig to the path of a kubeconfig, such as ~/.kube/config.")
    for name, (kind, described) in _SHAPES.items():
        if config.get(name) is not None and not isinstance(config[name], kind):
            problems.append(f"{name} must be {described}.")
    if problems:
        raise InputError(problems)


def _unknown(name: str) -> str:
    if meant := near_miss(name, _OPTIONS):
        return f"{name} is no option; did you mean {meant}?"
    return f"{name} is no option. Variables and further hosts go in another file, beside this one."


def _access(plugin: Any, path: str) -> Access:
    typed = os.path.expanduser(plugin.get_option("kubeconfig"))
    file = os.path.join(os.path.dirname(os.path.abspath(path)), typed)
    return Access(file, _context(plugin.get_option("context"), kubeconfig.context_names(file)))


def _context(named: str | None, contexts: Collection[str]) -> str:
    """Never the current one of several: `kubectl config use-context` would aim these variables at another cluster."""
    if named in contexts:
        return str(named)
    if not named and len(contexts) == 1:
        return next(iter(contexts))
    cause = f"has no context {named!r}" if named else "does not have just one context"
    raise InputError(f"The kubeconfig {cause}. Set context; it has these: {', '.join(sorted(contexts)) or 'none'}.")


def _read_hosts(access: Access) -> Iterable[NodeHost]:
    client = Client(access).patient(_PATIENCE)
    api_servers = list(client.list(_API_SERVER_PODS, labelSelector="component=kube-apiserver", lean=True))
    return from_nodes.hosts(list(client.list(NODES, lean=True)), api_servers)


def _add(plugin: Any, host: NodeHost) -> None:
    inventory = plugin.inventory
    inventory.add_host(host.name)
    for group in host.groups:
        inventory.add_group(group)
        inventory.add_child(group, host.name)
        if group in groups.OF_NODES:
            inventory.add_group(groups.CLUSTER)
            inventory.add_child(groups.CLUSTER, group)

    earlier = dict(inventory.get_host(host.name).vars)
    # A kubelet writes its Node's status. Up to ansible-core 2.18, any text that is not marked is a template.
    inventory.set_variable(host.name, "k8s_node", wrap_var(host.node))
    if host.address:
        inventory.set_variable(host.name, "ansible_host", host.address)

    strict = plugin.get_option("strict")
    plugin._set_composite_vars(
        plugin.get_option("compose"), inventory.get_host(host.name).get_vars(), host.name, strict
    )
    # What a file says of a host wins, whether its name sorts before this source's or after.
    for name, value in earlier.items():
        inventory.set_variable(host.name, name, value)
    plugin._add_host_to_composed_groups(plugin.get_option("groups"), {}, host.name, strict)
    plugin._add_host_to_keyed_groups(plugin.get_option("keyed_groups"), {}, host.name, strict)
