"""CoreDNS is never moved, so what kubeadm's checks find in it blocks nothing. It is a note."""

import re

from ....module_utils._node.dry_run import DryRun
from .. import Cluster, Draft, Host, Role, Subject, dry_runs, proposes
from . import version

CHECKS = ("CoreDNSUnsupportedPlugins", "CoreDNSMigration")
_AFTER_PREFLIGHT = "control-plane,upload-config,kubelet-config,bootstrap-token,addon,post-upgrade"
_FINDING = re.compile(r"\[WARNING CoreDNS\w+\]: (.*(?:\n\[.*)?)")


@proposes
def propose(host: Host, cluster: Cluster, draft: Draft) -> None:
    change, first = version.change(host, cluster), min((node.name for node in cluster.control_planes), default="")
    if not (change and change.runs_kubeadm and cluster.version != change.target and host.node_name == first):
        return
    options = ("--dry-run", "--yes", f"--skip-phases={_AFTER_PREFLIGHT}", "--ignore-preflight-errors=all")
    preflight = DryRun("kubeadm", str(change.target), [["upgrade", "apply", f"v{change.target}", *options]], quiet=True)
    outputs = dry_runs.ask(host, draft, preflight, "kubeadm's checks of CoreDNS", required=False)
    for finding in findings(outputs[0].stderr if outputs else ""):
        draft.note(f"CoreDNS is left as it is; were kubeadm {change.target} to move it, it would say: {finding}")


def findings(stderr: str) -> list[str]:
    """kubeadm repeats itself for each release of CoreDNS on the way, and also checks a cluster that has none."""
    found = []
    for text in _FINDING.findall(stderr):
        sentences = re.findall(r"[^][\n]+?(?:\.(?=[] ])|$)", re.sub(r" in \d+(\.\d+)+(?=\.)", "", text), re.MULTILINE)
        found.append(" ".join(dict.fromkeys(sentence.strip() for sentence in sentences)).rstrip(".")[:400])
    return [text for text in found if "start version ''" not in text]


SUBJECT = Subject(propose, roles=(Role.CONTROL_PLANE,))
