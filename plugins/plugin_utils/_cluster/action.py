"""The base of the actions that speak to the API."""

from __future__ import annotations

from typing import Any

from .._action import Action, plain, templating
from .._slots.fence import Fence
from .._values import Problems, strings, text
from .client import Access, Client, Forbidden
from .identity import PORTS, TARGETS, Identity, Inventory, read_nodes

ACCESS_ARGUMENTS: dict[str, Any] = {"kubeconfig": {"type": "str"}, "context": {"type": "str"}}
NODE_ARGUMENTS = {**ACCESS_ARGUMENTS, "node": {"type": "str"}}


class ClusterAction(Action):
    def access(self, args: dict[str, Any], problems: Problems) -> Access:
        """A kubeconfig given to the task may be of another cluster, so it inherits neither context nor servers."""
        if args["kubeconfig"]:
            return Access(args["kubeconfig"], args["context"])
        kubeconfig = self.setting("rolling_slots_kubeconfig", problems)
        if not kubeconfig:
            problems.add("rolling_slots_kubeconfig is not set: give the path of a kubeconfig on the controller.")
        name = "rolling_slots_api_servers"
        servers: tuple[str, ...] = problems.parse(name, self.variable(name), strings, ())
        return Access(kubeconfig, args["context"] or self.setting("rolling_slots_context", problems) or None, servers)

    def fenced(self, access: Access) -> Client:
        """A client that writes only while this host's slot, if it has one, is certainly ours."""
        return Client(access, before_write=lambda: Fence.check(self.host))

    def identity(self, args: dict[str, Any], problems: Problems) -> Identity:
        if named := (args["node"] or "").strip():
            return Identity(self.host, stated=named.lower())

        def lookup(name: str) -> object:
            # Ansible fills these in for the host that the task is delegated to.
            borrowed = self._task.delegate_to and name in (*TARGETS, *PORTS)
            return self.variable_of(self.host, name) if borrowed else self.variable(name)

        return Identity.read(self.host, lookup, problems)

    def node(self, client: Client, identity: Identity) -> str:
        if identity.stated:
            return identity.stated
        try:
            nodes = read_nodes(client)
        except Forbidden:
            # The ClusterRole slotwise:maintenance, bound on its own, may get Nodes but not list them.
            return identity.default
        return self.inventory().node_of(identity, nodes)

    def inventory(self) -> Inventory:
        return Inventory(plain(self.task_vars["groups"]["all"]), self.identity_of)

    def identity_of(self, host: str) -> Identity:
        return Identity.read(host, lambda name: self.variable_of(host, name), Problems())

    def setting(self, name: str, problems: Problems) -> str:
        return problems.parse(name, self.variable(name), text, "")

    def variable_of(self, host: str, name: str) -> object:
        with templating(name):
            return plain(self.task_vars["hostvars"][host].get(name))
