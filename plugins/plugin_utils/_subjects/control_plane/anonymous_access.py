"""With remove_anonymous_access, strangers no longer read cluster-info. Our joins find the cluster from a file."""

from dataclasses import dataclass

from ....module_utils._node.subjects.control_plane.anonymous_access import (
    BINDING,
    AnonymousBinding,
    DeleteAnonymousBinding,
    FindAnonymousBinding,
)
from ..._common import boolean, lenient_variable
from ..._plan import Cluster, Draft, Host, Level, Phase, Probe, Role, Subject, proposes
from ..._plan.inventory import groups

_VARIABLE = "remove_anonymous_access"


@dataclass(frozen=True)
class Variables:
    removes: bool = lenient_variable(_VARIABLE, boolean, default=False)


@proposes
def propose(host: Host, _cluster: Cluster, draft: Draft) -> None:
    if not host.wanted.of(Variables).removes:
        return
    binding = host.seen.find(AnonymousBinding)
    if binding is None:
        draft.note(f"{_VARIABLE} is ignored: admin.conf on {host.name} cannot read the RoleBinding {BINDING}")
        draft.add(not_compared=(_VARIABLE,))
    elif binding.exists:
        draft.change("rbac", Level.API, f"the RoleBinding {BINDING} is deleted, so strangers cannot read cluster-info")
        draft.step(Phase.ADD_ONS, DeleteAnonymousBinding())


def probe(host: Host) -> Probe | None:
    if host.wanted.of(Variables).removes and groups.CONTROL_PLANE in host.groups:
        return FindAnonymousBinding()
    return None


SUBJECT = Subject(propose, roles=(Role.CLUSTER,), variables=Variables, probe=probe)
