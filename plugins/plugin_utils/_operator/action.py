"""The base of the actions `status` and `steer`."""

from __future__ import annotations

from typing import Any

from .._cluster.action import ACCESS_ARGUMENTS, ClusterAction
from .._cluster.client import Client
from .._steps import session
from .._values import Problems

ARGUMENTS = ACCESS_ARGUMENTS | {"namespace": {"type": "str"}}
# Someone is waiting at a terminal.
_PATIENCE = 20


class OperatorAction(ClusterAction):
    def reach(self, args: dict[str, Any], problems: Problems) -> tuple[Client, str]:
        """The cluster, as the role `connect` found it if that has run, and the namespace of its Leases."""
        link = None if args["kubeconfig"] else session.LINK.find()
        access = link.access if link else self.access(args, problems)
        namespace = args["namespace"] or self.setting("rolling_slots_namespace", problems) or "kube-system"
        problems.check()
        return Client(access).patient(_PATIENCE), namespace
