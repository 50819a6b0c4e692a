"""The plan that brings a cluster up from its hosts alone: what has expired is renewed, and what is down is started."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace

from ...module_utils._node import paths
from ...module_utils._node.operations.lock import HoldLock
from ...module_utils._node.operations.startup import AwaitControlPlane, RenewWithoutApi, StartEtcd, StartKubelet
from ...module_utils._node.subjects.control_plane.control_plane import READ_AT_START, STACKED_ETCD
from ...module_utils._node.subjects.etcd.etcd_client import EtcdCertificates, ReplaceCertificate, SignCertificate
from ...module_utils._node.subjects.kubelet.kubelet import RepairKubelet
from .._common import x509
from .._plan import (
    KUBELET,
    Cause,
    Draft,
    Finding,
    Goal,
    Host,
    Level,
    Phase,
    Plan,
    PlanInput,
    Proposal,
    Refusal,
    open_transactions,
)
from .._plan.components import certificate_dates, component_transaction, etcd_health, etcd_hosts, kubeadm
from .._plan.verification.node_health import WaitForNode
from .._subjects import certificates
from .._subjects.etcd import etcd_client, upkeep
from .._subjects.kubelet import kubelet_certificate
from . import offline
from .restore import after_rotation
from .rotate import beginning, without_api
from .rotate.record import Rotation
from .rotate.rotate_options import Thing

_NOTE = "the API cannot be used, so only what keeps it down is compared; upgrade repairs that, and then plans the rest"


def make_plan(given: PlanInput, holder: str) -> Plan:
    """`holder` is this run, as the hosts' lock names it."""
    observed = [host for host in (*given.hosts, *given.others) if host.facts]
    extension = without_api.extension_of(observed)
    proposals = {}
    etcd = etcd_health.assess([*given.others, *given.hosts], given.cluster)
    patients: list[upkeep.Patient] = []
    with Draft() as whole:
        whole.note(_NOTE)
        if etcd.state.is_full and given.goal is not Goal.RESTORE:
            patients = upkeep.patients(etcd, given.hosts)
            upkeep.announce_cure(patients, whole)
    for host in given.hosts:
        with Draft() as draft:
            if host.facts:
                _propose(host, observed, given, holder, extension, draft)
                upkeep.cure(host, patients, holder, draft)
        # No worker is a reason to leave a restored control plane stopped.
        is_left = given.goal is Goal.RESTORE and draft.proposal.refusals and not offline.has_lock(host)
        proposals[host.name] = Proposal(notes=draft.proposal.refusals) if is_left else draft.proposal
    plan = offline.plan_of(given.goal, given.hosts, proposals, whole.proposal)
    if not etcd.state.is_full:
        return plan
    findings = (Finding(problem.check, problem.message, of_cluster=True) for problem in etcd.problems)
    return replace(plan, cluster_findings=tuple(findings))


def expired(host: Host) -> dict[str, str]:
    """All of a host's expired certificates, each with how long ago it expired."""
    pems = {**_of_etcd(host), "the kubelet's": host.expired_kubelet_certificate}
    return certificate_dates.expired(host) | {
        name: chain[0].life(host.seen.now)
        for name, pem in pems.items()
        if (chain := x509.load(pem)) and chain[0].expires <= host.seen.now
    }


def _of_etcd(host: Host) -> dict[str, str | None]:
    """The certificates that kubeadm does not renew, by path: a member's on a host, and its clients'."""
    service = etcd_hosts.service(host)
    pems: dict[str, str | None] = dict(service.certificates) if service else {}
    if seen := host.seen.find(EtcdCertificates):
        pems |= {
            files.certificate_path: files.certificate for place, files in seen.clients.items() if place != "shared"
        }
    return pems


def _propose(
    host: Host, observed: Sequence[Host], given: PlanInput, holder: str, extension: Rotation | None, draft: Draft
) -> None:
    ca = offline.ca_of(host)
    restores = given.goal is Goal.RESTORE
    if ca and not x509.same_authority(ca, given.cluster.ca):
        raise Refusal(
            "It belongs to another cluster than the first control plane: its CA differs. Check the inventory."
        )
    if offline.has_lock(host):
        for phase in (Phase.REPAIR, Phase.RESTARTED, Phase.VERIFY):
            draft.step(phase, HoldLock(holder))
    _announce_interrupted_work(host, draft)
    certificates.note_authorities(host, draft)

    extended: Collection[Thing] = ()
    if extension:
        without_api.extend(host, observed, extension, draft)
        extended = extension.pairs
    renewed = _renew_etcd_certificates(host, observed, extended, draft)
    service = etcd_hosts.service(host)
    has_new_ca = Thing.ETCD_CA in extended
    can_start_again = service and not service.running and (restores or renewed)
    if service and (has_new_ca or can_start_again):
        draft.step(Phase.RESTARTED, StartEtcd(even_if_running=has_new_ca))
        draft.restart("etcd")
    if host.seen.kubelet and host.seen.kubelet_conf:
        _bring_up_node(host, observed, holder, extended, draft, restores=restores)
    if restores:
        after_rotation.publish_authorities(host, draft)
    else:
        without_api.settle(host, given.cluster, draft)


def _announce_interrupted_work(host: Host, draft: Draft) -> None:
    if offline.locked_for(host) == offline.RENEWAL and not expired(host):
        reason = "a renewal is under way or was interrupted; what is down is started"
        draft.change("certificate", Level.RESTART, reason, cause=Cause.INTERRUPTION)
    if offline.locked_for(host) == offline.CURE:
        reason = f"{offline.CURE} is under way or was interrupted; what is down is started"
        draft.change("etcd_alarm", Level.RESTART, reason, cause=Cause.INTERRUPTION)


def _bring_up_node(
    host: Host, observed: Sequence[Host], holder: str, extended: Collection[Thing], draft: Draft, *, restores: bool
) -> None:
    """Renews the expired certificates of the kubelet and the control plane, and starts both."""
    stale = _renew_kubeadm_certificates(host, observed, extended, draft)
    has_new = kubelet_certificate.renew(host, observed, Phase.RESTARTED, draft)
    urls = kubeadm.health_urls(host.seen.control_plane)
    renews = any(change.cause is not Cause.INTERRUPTION for change in draft.proposal.changes)
    to_stop = {name: url for name, url in urls.items() if extended or name in stale}
    if Thing.ETCD_CA in extended and host.seen.control_plane and "etcd" in host.seen.control_plane.manifests:
        to_stop["etcd"] = STACKED_ETCD
    starts_at_once = has_new or Thing.CA in extended or bool(urls and (renews or restores))
    starts_last = not starts_at_once and restores and restarts_after_restore(host)
    if starts_at_once:
        repairs = list(kubelet_certificate.keep_name(host))
        if not has_new:
            repairs += _use_rotated(host)
        if urls:
            _restart_other_pods(host, draft)
        draft.step(Phase.RESTARTED, *repairs, StartKubelet(to_stop))
        draft.restart(KUBELET, *to_stop)
    if starts_last:
        draft.step(Phase.FINISH, StartKubelet())
    if urls and open_transactions.is_open(host, paths.PREVIOUS_COMPONENTS) and not (restores or renews):
        unchanged = component_transaction.of(host, component_transaction.as_they_are(host), None)
        open_transactions.settle(draft, Level.RESTART, Phase.RESTARTED, unchanged)
    if urls:
        draft.step(Phase.VERIFY, AwaitControlPlane(urls, host.wanted.timeout))
        if offline.has_lock(host):
            draft.step(Phase.VERIFY, HoldLock(holder))
    if starts_at_once or starts_last:
        draft.step(Phase.FINISH, WaitForNode(None, {}, was_broken=True))


def has_open_change(host: Host) -> bool:
    """Whether a run died while it changed this control plane or etcd host, which may be why the API is down."""
    if not host.facts:
        return False
    if host.facts.control_plane and open_transactions.is_open(host, paths.PREVIOUS_COMPONENTS):
        return True
    return offline.has_lock(host) and open_transactions.is_open(host, paths.PREVIOUS_ROTATION)


def _restart_other_pods(host: Host, draft: Draft) -> None:
    """kube-vip would go on with its expired admin.conf, and the API's address would stay down."""
    restart = component_transaction.other_pods(host)
    if restart.mounted:
        certificates.note_other_pods(restart, draft)
        draft.step(Phase.RESTARTED, restart)


def restarts_after_restore(host: Host) -> bool:
    """A worker's kubelet restarts after a restore, unless it would come back with something that nobody has checked."""
    kubelet = host.seen.kubelet
    kubelet_conf = host.seen.kubelet_conf
    if not (kubelet and kubelet.version and kubelet_conf) or kubelet.newer or kubelet_conf.missing:
        return False
    return not (kubelet_certificate.keep_name(host) or _use_rotated(host))


def _use_rotated(host: Host) -> list[RepairKubelet]:
    """A kubelet does not start with an expired certificate in its kubeconfig, though it has rotated that one since."""
    conf = host.seen.kubelet_conf
    own = x509.load(conf.certificate) if conf else []
    return [RepairKubelet(certificate=conf.rotated_path)] if conf and own and own[0].expires <= host.seen.now else []


def _renew_kubeadm_certificates(
    host: Host, observed: Sequence[Host], extended: Collection[Thing], draft: Draft
) -> list[str]:
    """Returns the components that have to restart."""
    plane = host.seen.control_plane
    found = certificate_dates.expired(host)
    if not (plane and found):
        return []
    names = [name for name in found if name in plane.certificates]
    for name in names:
        draft.change("certificate", Level.RESTART, f"certificate {name} {found[name]}", outcome=f"a new {name}")
    certificate_dates.check_clocks(host, *(one for one in observed if one.seen.control_plane))
    being_extended = {beginning.KUBEADM_NAMES[thing] for thing in extended}
    staying_expired = [name for name in sorted(found) if name in plane.authorities and name not in being_extended]
    if staying_expired:
        raise _expired_authority(staying_expired[0], found[staying_expired[0]])
    if "etcd" not in plane.manifests and _of_etcd(host):
        names = [name for name in names if name != "apiserver-etcd-client"]
    for name in names:
        if obstacle := certificates.renewal_obstacle(name, x509.load(plane.certificates[name])[0], plane):
            raise Refusal(
                f"Its certificate {name} has expired, and cannot be renewed: {obstacle}. Have its signer issue "
                "another; `kubeadm certs generate-csr` writes the requests."
            )
    if "admin.conf" in names and plane.root_has_admin_conf:
        draft.note(certificates.ROOTS_COPY)
    config = {"apiVersion": kubeadm.API_VERSION, "kind": "ClusterConfiguration"}
    # Given a version, kubeadm does not ask the internet for one.
    config |= {
        "certificatesDir": kubeadm.certificates_dir(plane),
        "kubernetesVersion": host.kubelet.binary_version or "",
    }
    program = f"{os.path.dirname(host.kubelet.binary)}/kubeadm"
    draft.step(Phase.RESTARTED, RenewWithoutApi(program, kubeadm.documents(config, host), names))
    return sorted({READ_AT_START[name] for name in names if name in READ_AT_START} | plane.newer.keys())


def _renew_etcd_certificates(host: Host, observed: Sequence[Host], extended: Collection[Thing], draft: Draft) -> bool:
    """etcd and its clients read their certificates for each new connection."""
    found = expired(host)
    pems = _of_etcd(host)
    known = [
        (one, ca) for one in observed if (seen := one.seen.find(EtcdCertificates)) for ca in seen.authorities.values()
    ]
    for path in (path for path in pems if path in found):
        draft.change(
            "etcd_certificate", Level.FILES, f"etcd's certificate {path} {found[path]}", outcome=f"a new {path}"
        )
        theirs = [(one, ca) for one, ca in known if x509.load(pems[path])[0].signed_by(x509.load(ca.certificate))]
        signer, ca = next(((one, ca) for one, ca in theirs if ca.has_key), (None, None))
        if not (signer and ca):
            raise Refusal(
                f"{path} has expired, and no host that answered has its CA's key in etcd_cert_dir. If that CA is "
                "external, have it issue another."
            )
        certificate_dates.check_clocks(host, signer)
        last = max(x509.load(ca.certificate), key=lambda certificate: certificate.expires)
        if last.expires <= host.seen.now and Thing.ETCD_CA not in extended:
            raise _expired_authority(ca.certificate_path, last.life(host.seen.now))
        days = host.wanted.of(etcd_client.Variables).certificate_days
        sign = SignCertificate(ca.certificate_path, ca.key_path, days, expiring=str(pems[path]))
        draft.step(Phase.REPAIR, sign, on=signer.name)
        draft.step(Phase.REPAIR, ReplaceCertificate([], path, str(ca.certificate), etcd_client.linked_with(host, path)))
    return bool(pems.keys() & found.keys())


def _expired_authority(name: str, life: str) -> Refusal:
    return Refusal(
        f"The certificate authority {name} {life}, so nothing that it signs is valid. It is not extended here, since "
        "no host has its key or another CA has issued it. Have its owner extend it, and put that in its place."
    )
