"""Whether an upgrade will work. A plan that changes no version asks none of this."""

from dataclasses import replace

from ....module_utils._node.system.programs import Release
from .. import Cluster, Draft, Host, Proposal
from ..shared import StagedRelease
from . import availability, cluster_state, disk_space


def run(host: Host, cluster: Cluster, draft: Draft) -> None:
    """`draft` has all that the subjects propose. Once the host is staged, there is nothing left to foresee."""
    kubernetes = draft.proposal.shared.find(StagedRelease)
    if host.staged or not (kubernetes or draft.proposal.shared.find(Release)):
        return
    needs = availability.check(host, cluster, draft)
    if kubernetes:
        needs += cluster_state.check(host, cluster, draft)
    disk_space.check(host, needs, draft)


def with_waivers(host: Host, proposal: Proposal) -> Proposal:
    """What is certain to fail, and is not waived, becomes a refusal."""
    marked = (replace(finding, waived=finding.check in host.wanted.waived) for finding in proposal.findings)
    findings = tuple(dict.fromkeys(marked))
    refusals = tuple(finding.refusal for finding in findings if finding.refuses and not finding.waived)
    return replace(proposal, findings=findings, refusals=(*refusals, *proposal.refusals))
