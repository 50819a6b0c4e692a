"""An etcd that runs on hosts, as etcd.service: what it is, and giving one member another release or other settings."""

from __future__ import annotations

import contextlib
import os
import time
from dataclasses import dataclass, field, replace
from typing import Iterator

from ... import paths
from ...protocol import NodeError, NodeTask, Probe, Result, empty
from ...system import envfile, etcd, etcd_gateway, etcd_snapshots, files, pki, programs
from ...system.commands import run
from ...system.etcd import Member
from ...system.etcd_gateway import Gateway
from ...system.files import Write
from ...system.processes import listeners
from ...system.programs import Program, Release
from ...system.systemd import Unit, journal, units
from ...transaction import Transaction, Values
from ...undo_log import UndoLog
from ..control_plane import control_plane
from ..control_plane.control_plane import CheckQuorum


@dataclass(frozen=True)
class EtcdService:
    program: Program
    running: bool
    options: dict[str, str]  # By the names of their flags.
    files: dict[str, str] = field(default_factory=dict)  # The unit, its drop-ins and its environment files.
    environment_file: str = ""  # That holds all of its options, if one does.
    member_id: str | None = None  # If it answers.
    has_data: bool = False
    certificates: dict[str, str] = field(default_factory=dict)  # By path: its own, and etcdctl's.
    ca: str | None = None
    obstacle: str = ""  # Why its program and its members cannot be changed.


@dataclass(frozen=True)
class EtcdOnHosts:
    """As this host's API server sees it; or else its member."""

    service: EtcdService | None
    listens: bool = False  # Without that service, whether something has etcd's port or its data all the same.
    members: list[Member] = field(default_factory=list)  # Empty if it does not answer.
    leader: str = ""
    versions: dict[str, str] = field(default_factory=dict)  # By id, if this host's is to change.
    silent: list[str] = field(default_factory=list)  # The API server's endpoints that are no member's, and dead.


class FindEtcdOnHosts(Probe):
    version: str | None  # The wanted one.

    def observe(self) -> EtcdOnHosts | None:
        if os.path.exists(f"{paths.MANIFESTS}/etcd.yaml"):
            return None
        found = units("etcd", "etcd-events")
        gateway = Gateway.of_host()
        service = _service(found["etcd"], "etcd-events" in found, self.version) if "etcd" in found else None
        listens = not service and (os.path.isdir("/var/lib/etcd/member") or any(listeners(2380)))
        try:
            members = etcd.listed(gateway)
            status = gateway.ask("/v3/maintenance/status", {})
        except NodeError:
            return EtcdOnHosts(service, listens)
        moves = service and self.version and service.program.version != self.version
        versions = {each.id: gateway.status(each.url).get("version", "") for each in members} if moves else {}
        others = set(gateway.endpoints) - {each.url for each in members}
        silent = sorted(url for url in others if not gateway.status(url))
        return EtcdOnHosts(service, listens, members, status.get("leader", ""), versions, silent)


def _service(unit: Unit, has_events: bool, wanted: str | None) -> EtcdService:
    options = etcd_gateway.options(unit)
    binary = unit.command[0]
    own = Gateway.of_member(options)
    texts = files.read_all(unit.environment_files)
    status = own.status(next(iter(own.endpoints), None)) if unit.process else {}
    client = envfile.variables(unit.environment, texts.values()).get("ETCDCTL_CERT")
    pems = files.read_all(filter(None, [options.get("cert-file"), options.get("peer-cert-file"), client]))
    obstacle = "etcd-events.service is a second etcd there" if has_events else ""
    if _is_script(binary) or os.path.basename(binary) != "etcd":
        obstacle = f"etcd.service runs {binary}, which is not etcd itself"
    program = Program(binary, None, None)
    if not obstacle:
        program = programs.observe(binary, unit.process, wanted)
    holders = [path for path, text in texts.items() if "ETCD_NAME" in envfile.parse(text)]
    return EtcdService(
        program=program,
        running=unit.process is not None,
        options=options,
        files={**files.read_all(unit.files), **texts},
        environment_file=holders[0] if len(holders) == 1 and not unit.command[1:] else "",
        member_id=status.get("header", {}).get("member_id"),
        has_data=os.path.isdir(f"{options.get('data-dir')}/member"),
        certificates={path: pki.certificates_in(text) or "" for path, text in pems.items()},
        ca=pki.certificates_in(files.read(options.get("trusted-ca-file", ""))),
        obstacle=obstacle,
    )


def _is_script(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(2) == b"#!"


class CheckV2Store(NodeTask):
    """Its value is `complaint`: etcdutl's own line if the check fails, for whatever reason, and else empty."""

    etcdutl: str
    data_dir: str
    wal_dir: str = ""

    def needs_lock(self) -> bool:
        return False

    def run(self) -> Result:
        program = self.etcdutl if os.path.exists(self.etcdutl) else "etcdutl"
        options = [f"--data-dir={self.data_dir}"]
        if self.wal_dir:
            options.append(f"--wal-dir={self.wal_dir}")
        done = run("env", program, "check", "v2store", *options, check=False)
        if done.returncode == 0:
            return Result(changed=False, values={"complaint": ""})
        lines = done.stderr.strip().splitlines() or [f"it exits with status {done.returncode}"]
        errors = [line for line in lines if line.startswith(("Error: ", "panic: "))]
        return Result(changed=False, values={"complaint": (errors or lines)[-1].strip()[:400]})


class UpgradeEtcd(Transaction):
    """The old release opens the data until every member has come up with the new one."""

    directory = paths.PREVIOUS_ETCD
    service = "etcd"

    release: Release
    installs: bool  # Or its program is on the disk already.
    snapshot: bool
    quorum: CheckQuorum
    writes: list[Write] = empty(list)  # Of its settings.

    def run(self) -> Result:
        self.quorum.run()
        message = f"etcd snapshot: {etcd_snapshots.keep_snapshot()}" if self.snapshot else ""
        try:
            return replace(super().run(), message=message)
        except NodeError as error:
            failure = error.result
            raise NodeError(f"{failure.error}\n{message}".strip(), failure.recovery, **failure.values) from None
        finally:
            self.release.unstage()

    def replaced_files(self) -> list[str]:
        of_release = self.release.replaced_files() if self.installs else []
        return [*of_release, *(write.path for write in self.writes)]

    def apply(self) -> Values:
        if self.installs:
            self.release.install()
        files.apply(self.writes)
        control_plane.prepare_to_stop(self.quorum)
        start(self.quorum.timeout)
        if self.writes and not self.installs:
            return {"kept": "its etcd keeps its new settings"}
        return {"kept": f"its etcd stays at {self.release.version}"}

    def await_service(self) -> Values:
        if not self.is_in_effect():
            control_plane.prepare_to_stop(self.quorum if units("etcd")["etcd"].process else None)
            start(self.quorum.timeout)
        return {}

    def is_in_effect(self) -> bool:
        unit = units("etcd")["etcd"]
        if unit.process is None or not unit.process.runs(unit.command[0]):
            return False
        changed = set(UndoLog(self.directory).changed_paths()).intersection(unit.environment_files)
        return not any(map(unit.process.predates, changed))

    @contextlib.contextmanager
    def reverting(self, log: UndoLog) -> Iterator[Values]:
        kept = programs.version_of(log.kept_copy(os.path.realpath(f"{self.release.directory}/etcd")))
        if kept and _minor(_cluster_version()) > _minor(kept):
            raise NodeError(f"Every member has the new minor release by now, so etcd {kept} could not open the data.")
        yield {}
        running = units("etcd")["etcd"].process
        if running is None or running.started > log.began:
            start(self.quorum.timeout)

    def after_commit(self) -> None:
        etcd.await_health(self.quorum.timeout)


def _cluster_version() -> str:
    """It rises once all members have a new minor release. Empty if no member says."""
    for gateway in (Gateway.of_service(), Gateway.of_host()):
        for url in gateway.endpoints:
            with contextlib.suppress(NodeError):
                return str(next(gateway.call(url, "/version", None)).get("etcdcluster", ""))
    return ""


def _minor(version: str) -> list[int]:
    return [int(part) for part in version.split(".")[:2] if part.isdigit()]


def start(timeout: float) -> None:
    began = time.time()
    run("systemctl", "daemon-reload")
    run("systemctl", "reset-failed", "etcd", check=False)
    try:
        run("systemctl", "restart", "etcd", timeout=timeout)
    except NodeError:
        raise NodeError("\n  ".join(["etcd does not start. From its journal:", *journal("etcd", began)])) from None
