"""Steps on a control plane use its own admin.conf, whichever kubeconfig the controller has."""

from ....module_utils._node import paths
from ....module_utils._node.protocol import NodeTask
from ....module_utils._node.subjects.control_plane.admin_access import TO_SMOKE_CHECK, AdminDenied
from ....module_utils._node.subjects.control_plane.control_plane import COMPONENTS
from ..._common import names
from .. import Check, Cluster, Draft, Host
from ..components import certificate_dates

_BIND = (
    "If its binding was removed, put that back for the run: `kubectl create clusterrolebinding kubeadm:cluster-admins "
    "--clusterrole=cluster-admin --group=kubeadm:cluster-admins`."
)
_REPLACE = "Copy it from another control plane, or make a new one with `kubeadm init phase kubeconfig admin`."


def check(host: Host, cluster: Cluster, draft: Draft) -> None:
    """Checks that admin.conf has the rights which the host's steps need. `draft` must have all of those steps."""
    for step in draft.proposal.steps:
        needed = step.task.admin_rights() if isinstance(step.task, NodeTask) else ()
        if not needed:
            continue
        runs_on = next((each for each in cluster.observed_planes if each.name == step.on), host)
        if problem := _problem(runs_on, needed, "a step of this run would fail there"):
            draft.refuse(Check.ADMIN_CONF, problem)
    if host.is_control_plane and draft.proposal.restarts & set(COMPONENTS):
        # A check that does not pass before a change does not count after it.
        problem = _problem(host, TO_SMOKE_CHECK, "most smoke checks cannot prove the change")
        if problem and not any(each.check is Check.ADMIN_CONF for each in draft.proposal.findings):
            draft.warn(Check.ADMIN_CONF, problem)


def _problem(host: Host, needed: tuple[str, ...], consequence: str) -> str | None:
    denied = host.facts.find(AdminDenied) if host.facts else None
    # An admin.conf that has expired is renewed before it is used.
    if denied is None or "admin.conf" in certificate_dates.expired(host):
        return None
    lacking = [right for right in needed if right in denied.rights]
    if not lacking:
        return None
    subject = f"{paths.ADMIN_KUBECONFIG} on {host.name}"
    if denied.unusable:
        return f"{subject} {denied.unusable}, so {consequence}. {_REPLACE}"
    return f"{subject} may not {names(lacking, 4)}, so {consequence}. {_BIND}"
