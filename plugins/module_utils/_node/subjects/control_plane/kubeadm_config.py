"""Writes the ConfigMap kubeadm-config with the host's admin.conf, so that our RBAC roles need not allow that."""

from __future__ import annotations

from ... import paths
from ...protocol import UNCHANGED, NodeError, NodeTask, Result, from_earlier_step
from ...system import kubeconfig
from . import admin_access

KUBEADM_CONFIG = "/api/v1/namespaces/kube-system/configmaps/kubeadm-config"


class PatchKubeadmConfig(NodeTask):
    config_patch: dict[str, object] | None = from_earlier_step()

    def admin_rights(self) -> tuple[str, ...]:
        return admin_access.TO_EDIT_CONFIG

    def run(self) -> Result:
        if not self.config_patch:
            return UNCHANGED
        status, answer = kubeconfig.call(paths.ADMIN_KUBECONFIG, "PATCH", KUBEADM_CONFIG, self.config_patch)
        if status != 200:
            raise NodeError(f"kubeadm-config was not updated: {answer.get('message')}. Run again.")
        return Result()
