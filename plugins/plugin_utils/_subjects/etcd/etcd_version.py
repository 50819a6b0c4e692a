"""The version and the settings of an etcd on hosts: one member at a time, and a new version after a snapshot."""

import os
from dataclasses import dataclass

from ....module_utils._node import paths
from ....module_utils._node.smoke import SmokeCheck
from ....module_utils._node.subjects.control_plane.control_plane import CheckQuorum
from ....module_utils._node.subjects.etcd.etcd_client import EtcdLetsIn
from ....module_utils._node.subjects.etcd.etcd_service import CheckV2Store, EtcdService, FindEtcdOnHosts, UpgradeEtcd
from ....module_utils._node.system.etcd import Member
from ....module_utils._node.system.files import Write
from ....module_utils._node.system.programs import Release
from ..._common import Version, counted, lenient_variable, text
from ..._plan import (
    Cluster,
    Draft,
    Host,
    Level,
    Phase,
    Probe,
    Refusal,
    Role,
    Subject,
    Trait,
    downloads,
    open_transactions,
    proposes,
    questions,
)
from ..._plan.components import etcd_hosts
from ..._plan.components.images import ETCD_FLOORS, etcd_downgrade_note
from ..._plan.components.quorum import LEASE_NOTE
from ..._plan.inventory import groups
from . import service_settings


@dataclass(frozen=True)
class Variables:
    version: Version | None = lenient_variable("etcd_version", Version.of_program)
    name: str | None = lenient_variable("etcd_member_name", text)


def is_unmanaged_etcd_host(host: Host) -> bool:
    """Such a host may be unreachable without failing a run. Many inventories list someone else's etcd hosts."""
    return groups.runs_only_etcd(host.groups) and host.wanted.of(Variables).version is None


@proposes
def propose(host: Host, cluster: Cluster, draft: Draft) -> None:
    writes = service_settings.compare(host, cluster, draft)
    _compare(host, cluster, writes, draft)
    service = etcd_hosts.service(host)
    if service is None or draft.proposal.steps:
        return
    release = Release("etcd", service.program.version_on_disk or "", os.path.dirname(service.program.path))
    quorum = _quorum(host, etcd_hosts.member(host, cluster))
    restart = UpgradeEtcd(_smoke_checks(host), release, installs=False, snapshot=False, quorum=quorum, writes=writes)
    if writes:
        _add_restart(host, cluster, restart, draft)
    elif open_transactions.is_open(host, paths.PREVIOUS_ETCD):
        open_transactions.settle(draft, Level.RESTART, Phase.BEFORE_DRAIN, restart)


def _add_restart(host: Host, cluster: Cluster, restart: UpgradeEtcd, draft: Draft) -> None:
    _note_outage(host, cluster, draft)
    draft.step(Phase.BEFORE_DRAIN, restart, restarts=frozenset({"etcd"}))
    draft.share(Trait.INTERRUPTS_ETCD)


def _smoke_checks(host: Host) -> list[SmokeCheck]:
    return host.wanted.unless_waived(EtcdLetsIn())


def _quorum(host: Host, member: Member | None) -> CheckQuorum:
    return CheckQuorum(member.peer_hosts if member else [], host.wanted.timeout, stops_etcd=True)


def _compare(host: Host, cluster: Cluster, writes: list[Write], draft: Draft) -> None:
    wanted = host.wanted.of(Variables).version
    seen = etcd_hosts.view(host)
    service = etcd_hosts.service(host)
    member = etcd_hosts.member(host, cluster)
    if service and member and not service.running:
        draft.note("its etcd member is not running")
    if wanted is None or (Role.ETCD not in host.roles and cluster.external_etcd and cluster.etcd_in_inventory):
        return
    if not (
        seen
        and service
        and service.program.version_on_disk
        and cluster.external_etcd
        and etcd_hosts.members(host, cluster)
    ):
        draft.add(not_compared=("etcd_version",))
        return
    program = service.program
    if member is None or member.learner or program.version == program.version_on_disk == str(wanted):
        return
    if service.obstacle:
        raise Refusal(
            f"Its etcd is not upgraded here, as {service.obstacle}. Use the tool that built it, or unset etcd_version."
        )

    running = Version.of_program(program.version or service.program.version_on_disk)
    others = [Version.of_program(reported.partition("-")[0]) for reported in seen.versions.values() if reported]
    check_step([running, *others], wanted)
    if running.minor != wanted.minor:
        _check_options(host, service, wanted, draft)
        draft.note(etcd_downgrade_note(wanted))

    shown = running if running != wanted else f"{running} ({program.path} is {program.version_on_disk})"
    draft.differs("etcd_version", Level.RESTART, "etcd", shown, wanted, outcome=f"etcd {wanted}")
    is_first = wanted not in [running, *others]
    if is_first:
        draft.note(f"the first etcd member to move takes a snapshot into {paths.SNAPSHOTS}")

    release = Release("etcd", str(wanted), os.path.dirname(program.path), program.package, host.wanted.proxies)
    installs = program.version_on_disk != str(wanted)
    if installs:
        downloads.stage(host, release, draft)
    task = UpgradeEtcd(_smoke_checks(host), release, installs, is_first, _quorum(host, member), writes)
    _add_restart(host, cluster, task, draft)


def _note_outage(host: Host, cluster: Cluster, draft: Draft) -> None:
    voters = sum(not member.learner for member in etcd_hosts.members(host, cluster))
    if voters < 3:
        draft.interrupts(f"API outage: etcd has {counted(voters, 'member')}, and so no quorum while this one restarts")
        draft.note(LEASE_NOTE)


def check_step(running: list[Version], wanted: Version) -> None:
    """Refuses a version that etcd cannot move to in one step. `running` has the versions of all members."""
    oldest = min(running)
    if wanted[:2] < oldest[:2]:
        raise Refusal(
            f"etcd runs {oldest}, and cannot open its data with {wanted}. Set etcd_version to {oldest} or later."
        )
    if wanted.major != oldest.major or wanted.minor > oldest.minor + 1:
        raise Refusal(f"etcd runs {oldest}, and {wanted} would skip a minor release. Go to 3.{oldest.minor + 1} first.")
    floor = ETCD_FLOORS.get(wanted.minor, oldest)
    if wanted.minor > oldest.minor and oldest < floor:
        raise Refusal(
            f"Before {wanted}, every etcd member needs {floor} or later, and one has {oldest}. Go there first."
        )


def _check_options(host: Host, service: EtcdService, wanted: Version, draft: Draft) -> None:
    gone = [name for name in service.options if name.startswith("experimental-") and wanted.minor >= 7]
    if wanted.minor >= 6 and service.options.get("enable-v2", "").lower() == "true":
        gone.append("enable-v2")
    if gone:
        raise Refusal(f"etcd {wanted} no longer has the option {', '.join(gone)}. Take it out of etcd.service's files.")
    if wanted.minor == 6:
        _check_v2_store(host, service, wanted, draft)


def _check_v2_store(host: Host, service: EtcdService, wanted: Version, draft: Draft) -> None:
    etcdutl = f"{os.path.dirname(service.program.path)}/etcdutl"
    check = CheckV2Store(etcdutl, service.options.get("data-dir", ""), service.options.get("wal-dir", ""))
    answer = questions.ask(host, draft, check)
    if not answer or not answer["complaint"]:
        return
    if "detected custom" in answer["complaint"]:
        way_out = "Move or delete that data. What is only in the WAL goes once etcd has taken its next snapshot"
    else:
        way_out = f"Make that check pass; it needs {etcdutl} of {ETCD_FLOORS[6]} or a later 3.5 release"
    raise Refusal(
        f"etcd {wanted} does not start with data in the v2 store, and `etcdutl check v2store` fails: "
        f"{answer['complaint'].rstrip('.')}. {way_out}."
    )


def probe(host: Host) -> Probe | None:
    if not groups.runs_control_plane_or_etcd(host.groups):
        return None
    version = host.wanted.of(Variables).version
    return FindEtcdOnHosts(str(version) if version else None)


SUBJECT = Subject(propose, roles=(Role.ETCD, Role.CONTROL_PLANE), variables=Variables, probe=probe)
