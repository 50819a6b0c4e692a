"""Finds the API server's audit policy. Every observation runs this, so it is apart from the code that restarts."""

from __future__ import annotations

import os
from dataclasses import dataclass

from ... import paths
from ...protocol import Probe
from ...system import files, pki
from ...system.processes import host_processes
from ...undo_log import UndoLog


@dataclass(frozen=True)
class AuditPolicies:
    looked_for: list[str]
    texts: dict[str, str]  # By path, the policy files that are there.
    newer: list[str]  # The policy files that changed after the API server started.


class FindAuditPolicies(Probe):
    """Reads the policy file that the API server names, and those in `names`."""

    names: list[str]

    def observe(self) -> AuditPolicies | None:
        if not os.path.exists(f"{paths.MANIFESTS}/kube-apiserver.yaml"):
            return None
        names = list(filter(None, [pki.api_server_flag("audit-policy-file"), *self.names]))
        texts = files.read_all(names)
        server = host_processes("kube-apiserver").get("kube-apiserver") if texts else None
        log = UndoLog(paths.PREVIOUS_COMPONENTS)
        newer = [path for path in texts if server and log.has_changed_under(server, path)]
        return AuditPolicies(names, texts, newer)
