"""Whether containerd runs, and with its present files."""

from .. import CONTAINERD, Cluster, Draft, Host, Level, Subject, proposes
from ..runtime import runtimes


@proposes
def propose(host: Host, _cluster: Cluster, draft: Draft) -> None:
    containerd = host.seen.containerd
    if not containerd or not runtimes.uses_containerd(host):
        return
    for path in containerd.newer:
        draft.change("containerd", Level.RESTART, f"{path} changed after containerd started")
    if not containerd.running:
        draft.change("containerd", Level.RESTART, "containerd is not running")
    if draft.proposal.changes:
        draft.restart(CONTAINERD)


SUBJECT = Subject(propose)
