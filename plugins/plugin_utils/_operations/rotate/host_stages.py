"""One host's part in a rotation: its steps for this stage, and the changes of the stages that follow."""

from collections.abc import Collection
from dataclasses import replace

from ....module_utils._node import paths
from ....module_utils._node.operations.rotation import ReadKeys, ReplaceCredentials
from ....module_utils._node.smoke import SmokeCheck
from ....module_utils._node.subjects.control_plane import control_plane_checks
from ....module_utils._node.subjects.etcd.etcd_client import EtcdLetsIn
from ....module_utils._node.system.files import Write
from ....module_utils._node.transaction import RollBack
from ..._common import names, x509
from ..._kube.draining import consent
from ..._plan import KUBELET, Check, Cluster, Draft, Host, Phase, Refusal, Trait, proposes
from ..._plan.components import component_transaction, etcd_hosts, kubeadm, quorum
from ..._subjects import certificates
from ..._subjects.kubelet import restart
from . import holdings, issuing, pods, signer, wording
from .claim import RenewClaim
from .course import Course
from .holdings import Purpose
from .record import Rotation, Stage
from .rotate_options import TAKE_BACK, Thing

_SERVER = "kube-apiserver"
_READERS = {
    Thing.CA: tuple(kubeadm.PORTS),
    Thing.ETCD_CA: (_SERVER,),
    Thing.FRONT_PROXY_CA: (_SERVER,),
    Thing.SERVICE_ACCOUNT_KEY: (_SERVER, signer.COMPONENT),
    Thing.ENCRYPTION_KEY: (_SERVER,),
}
"""The components that read each thing only as they start."""


@proposes
def propose(host: Host, cluster: Cluster, draft: Draft) -> None:
    course = cluster.of(Course)
    rotation = course.rotation
    if rotation is None:
        return

    reached = holdings.reached_by_thing(host, rotation)
    _note_files(host, rotation, draft)
    later = Draft()
    for stage in course.stages:
        is_now = stage is course.stages[0]
        held = [thing for thing in rotation.things_of(stage) if thing in reached]
        things = [thing for thing in held if reached[thing] < stage]
        is_node = host.seen.kubelet_conf is not None
        if stage in (Stage.PODS, Stage.TOKENS) and is_node:
            _replace_pods(host, course, stage, draft, draft if is_now else later)
        elif stage.changes_files and things:
            wording.announce(stage, things, rotation, draft if is_now else later)
            if is_now:
                _replace_files(host, cluster, course, things, draft)
            else:
                _foresee(host, cluster, stage, things, draft)
    if not host.in_slot:
        draft.later(later)


def _foresee(host: Host, cluster: Cluster, stage: Stage, things: Collection[Thing], draft: Draft) -> None:
    """What would refuse a later stage, and what that stage interrupts, is said before the first stage."""
    with Draft() as trial:
        transaction(host, cluster, stage, things, trial)
    foreseen = trial.proposal
    draft.add(notes=foreseen.notes, interruptions=foreseen.interruptions)
    draft.add(refusals=foreseen.refusals, findings=foreseen.findings)
    draft.add(questions=foreseen.questions)


def _replace_files(host: Host, cluster: Cluster, course: Course, things: Collection[Thing], draft: Draft) -> None:
    rotation = course.under_way
    stage = course.stages[0]
    behind = [holding for holding in holdings.of_host(host, rotation) if holding.reached < stage]
    moves_signer = Thing.CA in things and not rotation.extends
    if moves_signer:
        behind = [holding for holding in behind if not signer.is_own_file(holding.credential.path)]

    draft.step(Phase.CHECK, RenewClaim(course.namespace))
    _fetch_keys(host, cluster, rotation, _needing_keys(stage, things), draft)
    found = holdings.found_on(host)
    encryption = Write(found.encryption_path, found.encryption) if Thing.ENCRYPTION_KEY in things else None
    draft.step(Phase.CHECK, issuing.IssueCredentials(rotation, stage, behind, encryption))

    change = transaction(host, cluster, stage, things, draft)
    if moves_signer:
        old, new = rotation.pair(Thing.CA)
        change = replace(change, manifests=signer.writes(host, {Stage.TRUST: old, Stage.SWITCH: new}.get(stage)))
    draft.step(Phase.APPLY, change, restarts=restarts_of(change))
    draft.step(Phase.ROLLBACK, RollBack(change))


def _note_files(host: Host, rotation: Rotation, draft: Draft) -> None:
    """Names, from the first plan on, what the rotation does not replace on this host."""
    if rotation.extends:
        return
    for holding in holdings.of_host(host, rotation):
        is_reissued = holding.purpose is Purpose.IDENTIFIES and holding.has_old
        if is_reissued and not holding.credential.key_path:
            draft.note(f"{holding.credential.path} keeps its key, as no file beside it has one")
    for stray in holdings.strays(host, rotation):
        holder = x509.load(stray.public)[0].common_name
        draft.interrupts(f"locked out: {holder}, as {stray.path} has no key beside it, and no service names that file")
    for path, blocks in holdings.also_trusted(host, rotation).items():
        draft.note(f"{path} goes on trusting {names([x509.label(block) for block in blocks])}")


def _needing_keys(stage: Stage, things: Collection[Thing]) -> list[Thing]:
    """The encryption key is written when it is first trusted, and every other private key at the switch."""
    if stage is Stage.TRUST:
        return [thing for thing in things if thing is Thing.ENCRYPTION_KEY]
    if stage is Stage.SWITCH:
        return [thing for thing in things if thing is not Thing.ENCRYPTION_KEY]
    return []


def _fetch_keys(host: Host, cluster: Cluster, rotation: Rotation, things: Collection[Thing], draft: Draft) -> None:
    by_keeper: dict[str, list[str]] = {}
    for thing in things:
        keeper = next((each for each in (host, *cluster.observed) if _keeps_keys(each, rotation, thing)), None)
        if keeper is None:
            raise Refusal(
                f"No host has the rotation's keys for {thing.value}. Copy the key and {paths.ROTATION_KEYS} from the "
                f"host that had them. If no host has switched yet, -e {TAKE_BACK}=true needs neither."
            )
        by_keeper.setdefault(keeper.name, []).append(thing.value)
    for name, kept in by_keeper.items():
        draft.step(Phase.CHECK, ReadKeys(kept), on=None if name == host.name else name)


def _keeps_keys(host: Host, rotation: Rotation, thing: Thing) -> bool:
    if not (host.facts and host.record(paths.ROTATION)):
        return False
    if thing is Thing.ENCRYPTION_KEY:
        return host.seen.control_plane is not None
    bundles = [
        each for each in holdings.of_host(host, rotation) if each.thing is thing and each.purpose is Purpose.TRUSTS
    ]
    return any(bundle.credential.key_path for bundle in bundles)


def transaction(
    host: Host, cluster: Cluster, stage: Stage, things: Collection[Thing], draft: Draft
) -> ReplaceCredentials:
    """Returns the transaction that restarts what reads these things on the host. It has no files to write yet."""
    plane = host.seen.control_plane
    readers = {name for thing in things for name in _READERS[thing]}
    components = {name: url for name, url in kubeadm.health_urls(plane).items() if name in readers}
    # etcd reads its own certificates for each connection, and only its CAs at its start.
    restarts_etcd = Thing.ETCD_CA in things and stage is not Stage.SWITCH
    is_stacked = plane is not None and "etcd" in plane.manifests
    has_service = etcd_hosts.service(host) is not None
    stops_etcd = restarts_etcd and (is_stacked or has_service)
    restarts_kubelet = host.seen.kubelet_conf is not None and (bool(components) or Thing.CA in things)

    checks = _smoke_checks(host, stage, things)
    kubelet_url = None
    if restarts_kubelet:
        kubelet_url, of_kubelet = restart.check_unchanged_restart(host, cluster, draft)
        checks += of_kubelet
    other_pods = component_transaction.other_pods(host) if plane else None
    if other_pods:
        certificates.note_other_pods(other_pods, draft)
        draft.share(Trait.DISTURBS_CONTROL_PLANE)
    if stops_etcd:
        draft.share(Trait.INTERRUPTS_ETCD)

    return ReplaceCredentials(
        checks=checks,
        stage=stage.name,
        components=components,
        restarts_kubelet=restarts_kubelet,
        kubelet_url=kubelet_url,
        restarts_stacked_etcd=stops_etcd and is_stacked,
        restarts_etcd_service=stops_etcd and not is_stacked,
        other_pods=other_pods,
        quorum=quorum.check(host, cluster, draft, stops_etcd=stops_etcd) if components or stops_etcd else None,
        timeout=host.wanted.timeout,
    )


def restarts_of(change: ReplaceCredentials) -> frozenset[str]:
    restarted = set(change.components)
    if change.restarts_kubelet:
        restarted.add(KUBELET)
    if change.restarts_stacked_etcd or change.restarts_etcd_service:
        restarted.add("etcd")
    return frozenset(restarted)


def _smoke_checks(host: Host, stage: Stage, things: Collection[Thing]) -> list[SmokeCheck]:
    checks: list[SmokeCheck] = []
    if host.seen.control_plane:
        checks += component_transaction.smoke_checks(host)
    elif host.seen.kubelet_conf:
        checks.append(control_plane_checks.KubeletIsLetIn(host.node_name, host.seen.kubelet_conf.server))
    if etcd_hosts.service(host) and Thing.ETCD_CA in things:
        checks.append(EtcdLetsIn())
    leaves_pods_running = Check.UNREPLACED_PODS in host.wanted.waived
    if stage is Stage.DROP and leaves_pods_running and host.seen.control_plane:
        # A pod that was left running has an old token, which is meant to be refused now.
        checks = [check for check in checks if not isinstance(check, control_plane_checks.TokensAreAccepted)]
        checks.append(control_plane_checks.NewTokenIsAccepted())
    return host.wanted.unless_waived(*checks)


def _replace_pods(host: Host, course: Course, stage: Stage, draft: Draft, changes: Draft) -> None:
    """`changes` is the draft itself if this is the stage. Every node has the later change, as pods may land on it."""
    outdated = course.pods_of(stage, host)
    replaced = outdated.replaceable
    left = [pod for pod in outdated.pods if pod not in replaced]
    if left:
        losses = [loss.description for loss in consent.losses(left, outdated.options) if not loss.consented]
        why = "; ".join(losses) or "drain_nodes or drain_pod_selector spares those pods"
        consenting = consent.arguments(consent.losses(outdated.pods, outdated.options), [outdated.options])
        way_out = f" To consent to the loss, add `{consenting}`." if consenting else ""
        draft.refuse(
            Check.UNREPLACED_PODS,
            f"{names([pod.key for pod in left])} cannot be replaced ({why}), and may lose the API with the old CA or "
            f"token.{way_out}",
        )
    if replaced:
        why = " once their legacy token is renewed" if stage is Stage.TOKENS else ""
        draft.interrupts(f"replaced by eviction{why}: {names(sorted({pod.application for pod in replaced}), 12)}")

    if changes is not draft or replaced:
        wording.announce(stage, course.under_way.things_of(stage), course.under_way, changes)
    if changes is draft and replaced:
        draft.step(Phase.CHECK, RenewClaim(course.namespace))
        draft.step(Phase.BEFORE_DRAIN, pods.ReplacePods([pod.uid for pod in replaced], outdated.options))
