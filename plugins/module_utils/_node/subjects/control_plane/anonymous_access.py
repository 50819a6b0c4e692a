"""The RoleBinding by which kubeadm lets anyone read the ConfigMap cluster-info."""

from __future__ import annotations

from dataclasses import dataclass

from ... import paths
from ...protocol import NodeError, NodeTask, Probe, Result
from ...system import kubeconfig

BINDING = "kubeadm:bootstrap-signer-clusterinfo"
_PATH = f"/apis/rbac.authorization.k8s.io/v1/namespaces/kube-public/rolebindings/{BINDING}"


@dataclass(frozen=True)
class AnonymousBinding:
    exists: bool


class FindAnonymousBinding(Probe):
    """Finds nothing if this host cannot tell."""

    def observe(self) -> AnonymousBinding | None:
        try:
            status, _answer = kubeconfig.ask(paths.ADMIN_KUBECONFIG, "GET", _PATH)
        except NodeError:
            return None
        return AnonymousBinding(exists=status == 200) if status in (200, 404) else None


class DeleteAnonymousBinding(NodeTask):
    def run(self) -> Result:
        status, answer = kubeconfig.call(paths.ADMIN_KUBECONFIG, "DELETE", _PATH)
        if status not in (200, 404):
            raise NodeError(f"The RoleBinding {BINDING} was not deleted: {answer.get('message')}. Run again.")
        return Result(changed=status == 200)
