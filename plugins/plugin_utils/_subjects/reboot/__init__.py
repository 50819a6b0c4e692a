"""A reboot that the OS asks for; and a restart, a drain or a reboot that the operator forces."""

from dataclasses import dataclass

from ....module_utils._node.subjects.reboot import FindRebootRequest, RebootRequest
from ..._common import boolean, choice, variable
from ..._plan import KUBELET, Cluster, Draft, Host, Level, Probe, Subject, Trait, proposes


@dataclass(frozen=True)
class Variables:
    reboot: bool = variable("slotwise_reboot", boolean, default=False)
    force: str = variable("slotwise_force_level", choice("none", "restart", "drain", "reboot"), "none")


@proposes
def propose(host: Host, _cluster: Cluster, draft: Draft) -> None:
    if request := _request(host):
        draft.change("reboot", Level.REBOOT, f"the OS asks for a reboot: {request.sign}", outcome="a reboot")
    force = host.wanted.of(Variables).force
    if force != "none" and not host.has_had_turn:
        draft.change("forced", Level[force.upper()], f"slotwise_force_level is {force}", heading="forced")
    if draft.proposal.changes:
        draft.restart(KUBELET)
    if draft.proposal.level is Level.REBOOT:
        draft.share(Trait.REBOOTS)


def _request(host: Host) -> RebootRequest | None:
    return host.seen.find(RebootRequest) if host.wanted.of(Variables).reboot else None


def probe(host: Host) -> Probe | None:
    return FindRebootRequest() if host.wanted.of(Variables).reboot else None


SUBJECT = Subject(propose, variables=Variables, probe=probe)
