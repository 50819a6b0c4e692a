"""The lab as tests use it: a cluster, an inventory, and ways to watch from outside."""

import http.client
import json
import os
import shlex
import ssl
import threading
import uuid
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, Self

import yaml

from . import audit, debian, disks, images, pki, releases
from .audit import Json
from .flavours import FLAVOURS
from .hosts import Hosts, obstacle
from .inventory import Inventory
from .playbook import Run, environment
from .shape import MIRROR, Kind, Shape
from .shell import CHECKOUT, LabError, in_parallel, run, wait_for, write
from .snapshot import Snapshot, unsettled
from .workload import Workload


def build_cache() -> None:
    downloads = [partial(releases.binaries, version) for version in releases.VERSIONS]
    builds: list[Callable[[], Path]] = [*downloads, debian.runtime_root, images.storage]
    in_parallel(lambda build: build(), builds)


class Lab(Hosts):
    """`Lab(name)` is a lab that is already up; `with Lab.up(name, shape) as lab` makes one."""

    def __init__(self, name: str = "default") -> None:
        super().__init__(name)
        self.kubeconfig = self.directory / "kubeconfig"
        self._runs: list[Run] = []
        self.follows_rotations = False
        """Whether the lab's own credentials are issued again whenever cp1's CAs change."""
        self._issuing = threading.Lock()

    @classmethod
    def up(cls, name: str, shape: Shape, *, keep: bool = False) -> Self:
        """Unless `keep` is set, the lab goes down when this process ends, however that happens."""
        if reason := obstacle():
            raise LabError(reason)
        lab = cls(name)
        if lab.is_up():
            raise LabError(f"The lab {name} is already up. Take it down first, or choose another name.")
        build_cache()
        flavour = FLAVOURS[shape.flavour](lab, shape)
        layers = flavour.layers()
        images.storage(shape.coredns, shape.version)
        if shape.containerd_2:
            debian.containerd_2()
        lab._open(shape, None if keep else os.getpid())
        try:
            key, ca = ((lab.directory / file).read_text() for file in ("key.pub", "registry-ca.crt"))
            members = shape.hosts(Kind.CONTROL_PLANE, Kind.WORKER)
            for host in shape.hosts():
                own = layers if host in members else []
                disks.prepare(lab._state.host_directory(host.name), shape, host, own, key, ca)
            lab.reset_inventory()
            flavour.build()
        except BaseException:
            lab.down()
            raise
        return lab

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.down()

    def down(self) -> None:
        for started in self._runs:
            started.kill()
        super().down()

    @property
    def inventory(self) -> Inventory:
        return Inventory(self.directory / "inventory", self.shape)

    def reset_inventory(self) -> None:
        """Back to the hosts that the lab made a cluster of, with no variables but its own."""
        self.inventory.clear(
            {
                "ansible_ssh_common_args": shlex.join(["-F", str(self.ssh_config)]),
                # Every lab uses the same addresses, so they must not share connections.
                "ansible_control_path_dir": str(self.directory / "ssh"),
                "ansible_pipelining": True,
                "ansible_python_interpreter": "/usr/bin/python3",
                "dl_k8s_io_url": MIRROR,
            }
        )
        FLAVOURS[self.shape.flavour](self, self.shape).describe(self.inventory)

    def playbook(self, name: str | Path, *arguments: str, check: bool = True, timeout: float = 900, **how: Any) -> Run:
        """Run a playbook to its end. The other options are those of `start_playbook`."""
        return self.start_playbook(name, *arguments, **how).wait(check=check, timeout=timeout)

    def start_playbook(
        self,
        name: str | Path,
        *arguments: str,
        vars: Mapping[str, object] | None = None,
        env: Mapping[str, str] | None = None,
        cwd: Path = CHECKOUT,
        gid: int | None = None,
    ) -> Run:
        """Start `playbooks/NAME.yml`; a name with a dot in it goes to ansible-playbook as it is."""
        playbook = name if "." in str(name) else f"playbooks/{name}.yml"
        extra = ["--extra-vars", json.dumps(vars, default=str)] if vars else []
        command = self.inside("ansible-playbook", playbook, "-i", self.inventory.path, *extra, *arguments)
        self._runs.append(Run(command, self.directory / f"run-{uuid.uuid4().hex[:8]}.log", cwd, env, gid))
        return self._runs[-1]

    def plan(self, *arguments: str, vars: Mapping[str, object] | None = None) -> Json:
        """The `hosts` of the plan's JSON."""
        file = self.directory / f"plan-{uuid.uuid4().hex[:8]}.json"
        self.playbook("plan", *arguments, vars={**(vars or {}), "slotwise_plan_file": file})
        return dict(json.loads(file.read_text())["hosts"])

    def issue_credentials(self) -> None:
        """The lab's user is not the one in `lab.kubeconfig`, so the audit log tells its requests from a playbook's."""
        directory = self._certificates()
        bundle = (directory / "ca.crt").read_text()
        ca = pki.load(bundle.encode(), (directory / "ca.key").read_bytes())
        user = pki.issue(audit.OBSERVER, ca, groups=["system:masters"])
        write(self.directory / "observer.pem", user.certificate_pem + user.key_pem, 0o600)
        server = f"https://{self.shape.endpoint}:6443"
        write(self.directory / "observer.conf", pki.kubeconfig(server, ca, user, bundle), 0o600)
        operator = pki.issue("operator", ca, groups=["system:masters"])
        write(self.kubeconfig, pki.kubeconfig(server, ca, operator, bundle), 0o600)
        write(self.directory / "ca.crt", bundle)

    def _certificates(self) -> Path:
        return self.disk("cp1") / FLAVOURS[self.shape.flavour].certificates_dir[1:]

    def _follow_rotation(self) -> None:
        if not self.follows_rotations:
            return
        if (self._certificates() / "ca.crt").read_text() != (self.directory / "ca.crt").read_text():
            self.issue_credentials()

    def kubectl(self, *arguments: str, stdin: str = "", check: bool = True) -> str:
        with self._issuing:
            self._follow_rotation()
        options = (f"--kubeconfig={self.directory / 'observer.conf'}", f"--cache-dir={self.directory / 'kubectl'}")
        command = self.inside(releases.binaries(releases.NEW) / "kubectl", *options, *arguments)
        return run(*command, stdin=stdin, check=check, env=environment())

    def json(self, *arguments: str) -> Any:
        return json.loads(self.kubectl(*arguments, "--output=json"))

    def apply(self, *objects: Json) -> None:
        self.kubectl("apply", "--validate=false", "--filename=-", stdin=yaml.safe_dump_all(objects))

    def get(self, path: str, timeout: float = 30) -> Any:
        """Read from the API without starting kubectl: cheap enough to poll. Any failure is an OSError."""
        return self.request("GET", path, timeout=timeout)

    def request(self, method: str, path: str, body: Json | None = None, *, host: str = "", timeout: float = 30) -> Any:
        """Ask the cluster's endpoint, or else the API server on `host`. A body is a merge patch."""
        with self._issuing:
            self._follow_rotation()
            tls = ssl.create_default_context(cafile=self.directory / "ca.crt")
            tls.load_cert_chain(self.directory / "observer.pem")
        server = self.address(host) if host else self.shape.endpoint
        connection = http.client.HTTPSConnection(server, 6443, timeout=timeout, context=tls)
        with self.network(), closing(connection):
            try:
                if body:
                    connection.request(method, path, json.dumps(body), {"Content-Type": "application/merge-patch+json"})
                else:
                    connection.request(method, path)
                response = connection.getresponse()
                answer = response.read()
            except http.client.HTTPException as error:
                raise OSError(f"{method} {path}: {error!r}") from error
        if response.status != 200:
            raise OSError(f"{method} {path}: {response.status} {answer[:300]!r}")
        return json.loads(answer)

    def nodes(self) -> dict[str, Json]:
        return {node["metadata"]["name"]: node for node in self.get("/api/v1/nodes")["items"]}

    def versions(self) -> dict[str, str]:
        """Each Node's kubelet version, without the `v`."""
        return {name: node["status"]["nodeInfo"]["kubeletVersion"][1:] for name, node in self.nodes().items()}

    def cordoned(self) -> set[str]:
        return {name for name, node in self.nodes().items() if node["spec"].get("unschedulable")}

    def settle(self, timeout: float = 300, but_for: str | None = None) -> None:
        """Wait until every Node is Ready, and every pod outside the namespace `but_for` is Ready or has finished."""
        waiting = ["the API"]

        def settled() -> bool:
            waiting[:] = (name for name in unsettled(self) if not name.startswith(f"{but_for}/"))
            return not waiting

        try:
            wait_for("the cluster to settle", settled, timeout, interval=0.5)
        except LabError as error:
            raise LabError(f"{error}. Not ready: {', '.join(waiting)}") from None

    def audit(self, since: str = "") -> list[Json]:
        """The requests that all API servers have finished, since an `audit.now()`."""
        return audit.events((self.disk(host.name) / audit.NODE_LOG for host in self.shape.hosts()), since)

    def writes(self, since: str = "") -> list[Json]:
        """The writes that took effect, less those of the cluster's own components and of the lab."""
        return [event for event in self.audit(since) if audit.is_write(event) and audit.is_foreign(event)]

    def snapshot(self, *hosts: str) -> Snapshot:
        return Snapshot.take(self, hosts or [host.name for host in self.shape.hosts()])

    def workload(self, name: str = "web", **options: Any) -> Workload:
        """Start a budgeted Deployment and wait for it. The options are those of `Workload`."""
        workload = Workload(self, name, **options)
        workload.create()
        return workload
