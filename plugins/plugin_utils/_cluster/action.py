"""The base of the actions that speak to the API."""

from __future__ import annotations

from typing import Any

from .._action import Action
from .._slots.fence import Fence
from .._values import Problems, strings, text
from .client import Access, Client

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

    def node(self, args: dict[str, Any], problems: Problems) -> str:
        named = args["node"] or self.setting("rolling_slots_node_name", problems)
        return named or (self.setting("kube_override_hostname", problems) or self.host).lower()

    def setting(self, name: str, problems: Problems) -> str:
        return problems.parse(name, self.variable(name), text, "")
