"""Restarts the components that other subjects ask for, with their files as they are."""

from ....module_utils._node import paths
from ..._plan import Cluster, Draft, Host, Level, Phase, Restarter, Trait, open_transactions
from ..._plan.components import component_transaction, kubeadm, quorum


def add_steps(host: Host, cluster: Cluster, asked: frozenset[str], draft: Draft) -> None:
    components = component_transaction.as_they_are(host, asked) if asked else []
    if components:
        may_restart_kubelet = Trait.MAY_RESTART_KUBELET in draft.proposal.shared
        if may_restart_kubelet:
            draft.note(
                "if the kubelet holds a restarted component back as if it kept crashing, the kubelet is restarted"
            )
        check = quorum.check(host, cluster, draft, stops_etcd=False) if "kube-apiserver" in asked else None
        draft.step(Phase.BEFORE_DRAIN, component_transaction.of(host, components, check, may_restart_kubelet))
        draft.share(Trait.CHANGES_COMPONENTS)

    is_left_open = host.is_control_plane and open_transactions.is_open(host, paths.PREVIOUS_COMPONENTS)
    if is_left_open and Trait.CHANGES_COMPONENTS not in draft.proposal.shared:
        unchanged = component_transaction.of(host, component_transaction.as_they_are(host), None)
        open_transactions.settle(draft, Level.RESTART, Phase.RESTARTED, unchanged)


RESTARTER = Restarter(frozenset(kubeadm.PORTS), add_steps)
