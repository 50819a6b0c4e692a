"""CoreDNS's version. It moves only when asked, and then only its image's tag does: its Corefile stays as it is."""

import re
from dataclasses import dataclass
from typing import Any

from ....module_utils._node.dry_run import DryRun
from ....module_utils._node.subjects.control_plane.kubeadm_config import PatchKubeadmConfig
from ..._common import Version, lenient_variable
from ..._kube.client import Client
from ..._plan import Cause, Cluster, Draft, Host, Level, Phase, Refusal, Role, Subject, dry_runs, proposes
from ..._plan.add_ons import service_checks
from ..._plan.add_ons.transaction import ApiJournal, waived_smoke_checks
from ..._plan.components import version_change
from ..._plan.components.images import Image
from ..._plan.components.kubeadm_config_edit import EditKubeadmConfig
from .coredns_rollout import DEPLOYMENT, UpdateCoreDns, image_of

_KUBEADM_DEFAULTS = {32: Version(1, 11, 3), 33: Version(1, 12, 0), 34: Version(1, 12, 1)}
"""By Kubernetes' minor release. It is only for the note that CoreDNS is behind, which must cost no dry run."""
_AFTER_PREFLIGHT = "control-plane,upload-config,kubelet-config,bootstrap-token,addon,post-upgrade"
_FINDING = re.compile(r"\[WARNING CoreDNS\w+\]: (.*(?:\n\[.*)?)")


def _choice(value: object) -> Version | str:
    try:
        return "kubeadm" if str(value).strip().lower() == "kubeadm" else Version.of_program(value)
    except ValueError:
        raise ValueError("give a release such as 1.12.1, or kubeadm for the one that kubeadm would choose") from None


@dataclass(frozen=True)
class Variables:
    version: Version | str | None = lenient_variable("coredns_version", _choice)


@dataclass(frozen=True)
class CoreDns:
    image: str = ""  # Empty if the cluster has none. One that only a pod on trial has does not count.
    interrupted: bool = False
    paused: bool = False


def read_cluster(client: Client) -> CoreDns:
    deployment = client.find(DEPLOYMENT)
    if deployment is None:
        return CoreDns()
    journal = ApiJournal.read(deployment, UpdateCoreDns.always_kept)
    image = journal.kept["image"] if journal and journal.on_trial else image_of(deployment["spec"]["template"])
    return CoreDns(image, interrupted=journal is not None, paused=bool(deployment["spec"].get("paused")))


@proposes
def propose(host: Host, cluster: Cluster, draft: Draft) -> None:
    if Role.CLUSTER in host.roles:
        _compare(host, cluster, draft)
        return
    _check_corefile(host, cluster, draft)
    # Only a host's plan can ask for a dry run.
    if host.wanted.of(Variables).version == "kubeadm" and cluster.of(CoreDns).image:
        _kubeadms_choice(host, cluster, draft)


def _compare(host: Host, cluster: Cluster, draft: Draft) -> None:
    dns = cluster.of(CoreDns)
    asked = host.wanted.of(Variables).version
    image = Image.parse(cluster.of(CoreDns).image)
    if image.digest or not image.release:
        why = f"its image {image} is pinned" if dns.image else "the cluster has none, and gets none"
        if asked:
            draft.note(f"CoreDNS is left as it is: {why}")
            draft.add(not_compared=("coredns_version",))
        _update(host, cluster, dns.image, draft)
        return

    running = Version(*image.release)
    wanted = asked if isinstance(asked, Version) else None
    if asked == "kubeadm":
        wanted = _following_kubeadm(host, cluster, running, draft)
    else:
        _note_if_behind(cluster, running, wanted, draft)
    if wanted and wanted != running:
        prefix = "v" if image.tag.startswith("v") else ""
        image = image._replace(tag=f"{prefix}{wanted}")
        draft.differs("coredns", Level.API, "CoreDNS", dns.image, image)
    _update(host, cluster, str(image), draft)

    pinned = (cluster.config.get("dns") or {}).get("imageTag")
    if wanted and pinned and pinned.lstrip("v") != str(wanted) and not cluster.config["dns"].get("disabled"):
        draft.differs("cluster_config", Level.API, "kubeadm-config dns.imageTag", pinned, image.tag)
        draft.step(Phase.ADD_ONS, PinCoreDns(None, image.tag), PatchKubeadmConfig())


class PinCoreDns(EditKubeadmConfig):
    tag: str

    def edited(self, config: dict[str, Any]) -> dict[str, Any]:
        return config | {"dns": config["dns"] | {"imageTag": self.tag}}


def _following_kubeadm(host: Host, cluster: Cluster, running: Version, draft: Draft) -> Version | None:
    """Returns kubeadm's choice, unless a newer release runs. None while that choice is not known."""
    choice = _kubeadms_choice(host, cluster, Draft())
    if choice is None:
        draft.note("CoreDNS stays as it is until a plan can ask kubeadm for its choice")
        return None
    return max(choice, running)


def _note_if_behind(cluster: Cluster, running: Version, wanted: Version | None, draft: Draft) -> None:
    release = min(cluster.api_servers_after.values(), default=cluster.version)
    usual = max((default for minor, default in _KUBEADM_DEFAULTS.items() if minor <= release.minor), default=running)
    ends_at = wanted or running
    if ends_at < usual:
        how = "coredns_version moves it, to a release or to `kubeadm`"
        draft.note(f"CoreDNS {ends_at} is behind the {usual} or later that kubeadm {release} installs; {how}")


def _update(host: Host, cluster: Cluster, image: str, draft: Draft) -> None:
    dns = cluster.of(CoreDns)
    if dns.interrupted and not draft.proposal.changes:
        reason = "a run was interrupted while it replaced CoreDNS's pods"
        draft.change("coredns", Level.API, reason, cause=Cause.INTERRUPTION)
    if not draft.proposal.changes:
        return
    if dns.paused:
        raise Refusal(
            "CoreDNS's Deployment is paused, so none of its pods would be replaced. Resume it with "
            "`kubectl -n kube-system rollout resume deployment coredns`."
        )
    domain_name = service_checks.api_domain_name(cluster.config)
    draft.step(Phase.ADD_ONS, UpdateCoreDns(host.node_name, waived_smoke_checks(host), image, domain_name))


def _kubeadms_choice(host: Host, cluster: Cluster, draft: Draft) -> Version | None:
    """Asks kubeadm which CoreDNS it installs. It does not get the cluster's configuration, where Kubespray pins it."""
    release = host.final or host.wanted.version or cluster.version
    listing = DryRun("kubeadm", str(release), [["config", "images", "list", f"--kubernetes-version=v{release}"]])
    outputs = dry_runs.ask(host, draft, listing, "kubeadm's choice of CoreDNS", required=False)
    match = re.search(r"/coredns:(\S+)", outputs[0].stdout if outputs else "")
    return Version.of_program(match[1]) if match else None


def _check_corefile(host: Host, cluster: Cluster, draft: Draft) -> None:
    """What kubeadm's checks find blocks nothing, since kubeadm does not move CoreDNS here."""
    change = version_change.of(host, cluster)
    first = min((node.name for node in cluster.control_planes), default="")
    if not (change and change.runs_kubeadm and cluster.version != change.target and host.node_name == first):
        return
    options = ("--dry-run", "--yes", f"--skip-phases={_AFTER_PREFLIGHT}", "--ignore-preflight-errors=all")
    preflight = DryRun("kubeadm", str(change.target), [["upgrade", "apply", f"v{change.target}", *options]], quiet=True)
    outputs = dry_runs.ask(host, draft, preflight, "kubeadm's checks of CoreDNS", required=False)
    for finding in findings(outputs[0].stderr if outputs else ""):
        draft.note(
            f"the Corefile is left as it is; were kubeadm {change.target} to migrate it, it would say: {finding}"
        )


def findings(stderr: str) -> list[str]:
    """kubeadm repeats itself for each release of CoreDNS on the way, and also checks a cluster that has none."""
    warnings = []
    for text in _FINDING.findall(stderr):
        without_releases = re.sub(r" in \d+(\.\d+)+(?=\.)", "", text)
        sentences = re.findall(r"[^][\n]+?(?:\.(?=[] ])|$)", without_releases, re.MULTILINE)
        distinct = dict.fromkeys(sentence.strip() for sentence in sentences)
        warnings.append(" ".join(distinct).rstrip(".")[:400])
    return [warning for warning in warnings if "start version ''" not in warning]


SUBJECT = Subject(
    propose,
    (Role.CONTROL_PLANE, Role.CLUSTER),
    variables=Variables,
    read_cluster=read_cluster,
    can_be_postponed=lambda _cluster: True,
)
