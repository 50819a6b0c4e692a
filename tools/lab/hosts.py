"""The lab as a set of machines: a network, power switches and SSH. It knows nothing of Kubernetes."""

import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from . import cgroups, debian, linux, pki
from .shape import HUB, OBSERVER, REGISTRIES, Shape
from .shell import CHECKOUT, LabError, run, wait_for, write
from .state import State, is_locked, sweep

_PROGRAMS = ("apt-ftparchive", "gpg", "ip", "mmdebstrap", "nsenter", "setpriv", "ssh", "unshare")


def obstacle() -> str | None:
    """Why this machine cannot run a lab, if it cannot."""
    if sys.platform != "linux":
        return "The lab's nodes are Linux namespaces, and this is not Linux."
    if os.geteuid():
        return "The lab creates namespaces and control groups, which takes root. Use sudo."
    if missing := [program for program in _PROGRAMS if not shutil.which(program)]:
        return f"The lab needs {', '.join(missing)}. On Debian or Ubuntu, `make setup` installs them."
    if subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode:
        return "Root may not create namespaces here, as in most containers. Use a virtual machine."
    return None


class Hosts:
    def __init__(self, name: str) -> None:
        self._state = State(name)
        self.name = name
        self.directory = self._state.directory
        self.ssh_config = self.directory / "ssh_config"

    @property
    def shape(self) -> Shape:
        return self._state.shape

    def is_up(self) -> bool:
        return is_locked(self.directory)

    def _open(self, shape: Shape, owner: int | None) -> None:
        lock = self._state.claim(shape)
        try:
            self._write_credentials()
            cgroups.create(self._state.cgroups())
            cgroups.weigh(self._state.cgroups(), 2 + 4 * shape.control_planes + shape.workers)
            command = ["setsid", "--fork", sys.executable, "-m", "tools.lab.supervisor", self.name]
            with (self.directory / "hub.log").open("w") as log:
                subprocess.run(
                    [*command, *([str(owner)] if owner else [])],
                    cwd=CHECKOUT,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=[lock],
                    check=True,
                )
        finally:
            os.close(lock)
        wait_for("the hub", lambda: (self.directory / "ready").exists() or not self.is_up(), interval=0.05)
        if not self.is_up():
            raise LabError(f"The lab's network did not start:\n{(self.directory / 'hub.log').read_text()}")

    def _write_credentials(self) -> None:
        ca = pki.issue("lab")
        registry = pki.issue("registry", ca, hosts=REGISTRIES)
        write(self.directory / "registry-ca.crt", ca.certificate_pem)
        write(self.directory / "registry.pem", registry.certificate_pem + registry.key_pem, 0o600)
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.directory / "key")
        host_key = (debian.bare_root() / "etc/ssh/ssh_host_ed25519_key.pub").read_text()
        settings = [
            "User root",
            f'IdentityFile "{self.directory / "key"}"',
            "IdentitiesOnly yes",
            f'UserKnownHostsFile "{write(self.directory / "known_hosts", f"* {host_key}")}"',
            "UpdateHostKeys no",
            "BatchMode yes",
            "LogLevel ERROR",
            # The default, post-quantum exchange costs several times the CPU.
            "KexAlgorithms curve25519-sha256",
            *(f"Host {host.name}\n  HostName {host.address}" for host in self.shape.hosts()),
        ]
        write(self.ssh_config, "\n".join(settings) + "\n")

    def down(self) -> None:
        """Remove the lab, and what is left of any that crashed."""
        if self.is_up():
            os.kill(wait_for("the lab's supervisor", lambda: self._state.pid("supervisor")), signal.SIGTERM)
            wait_for(f"the lab {self.name} to go down", lambda: not self.is_up(), interval=0.05)
        sweep()

    def inside(self, *command: str | Path) -> list[str]:
        """The command line that runs `command` on this machine, but on the lab's network."""
        if not self.is_up():
            raise LabError(f"The lab {self.name} is not up. Start it: python -m tools.lab up --name {self.name}")
        return ["nsenter", f"--net={self._state.namespace('net')}", *map(str, command)]

    def network(self) -> AbstractContextManager[None]:
        """Within this, the calling thread's new sockets are on the lab's network."""
        return linux.network(self._state.namespace("net"))

    def address(self, host: str) -> str:
        return self.shape.host(host).address

    def ssh(self, host: str, command: str, *, stdin: str = "", check: bool = True, timeout: float = 600) -> str:
        """Run a shell command as root, and return its standard output."""
        ssh = ("ssh", "-F", self.ssh_config, "-b", OBSERVER, "-oConnectTimeout=30", self.shape.host(host).name)
        return run(*self.inside(*ssh, command), stdin=stdin, check=check, timeout=timeout)

    def put(self, host: str, path: str, content: str, mode: int = 0o644) -> None:
        self.ssh(host, shlex.join(["install", "-D", f"-m{mode:o}", "/dev/stdin", path]), stdin=content)

    def disk(self, host: str) -> Path:
        """Every file written on the host, seen from outside. While the host runs, only read here."""
        return self._state.host_directory(host) / "upper"

    def is_running(self, host: str) -> bool:
        return is_locked(self._state.host_directory(self.shape.host(host).name))

    def start(self, host: str) -> None:
        """Power the host on, and wait until it has booted."""
        log = self._state.host_directory(host) / "machine.log"
        if not self.is_running(host):
            namespaces = (
                f"--mount={self._state.namespace('mnt')}",
                f"--pid={self._state.namespace('pid_for_children')}",
            )
            machine = ("setsid", "--fork", sys.executable, "-m", "tools.lab.machine", self.name, host)
            with log.open("w") as output:
                command = self.inside(*namespaces, f"--wd={CHECKOUT}", *machine)
                subprocess.run(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, check=True)

        def answers() -> bool:
            if complaint := log.read_text():
                raise LabError(f"{host} did not boot:\n{complaint}")
            with self.network(), socket.create_connection((self.address(host), 22), 0.3, (OBSERVER, 0)):
                return True

        wait_for(f"sshd on {host}", answers, 600)
        self.ssh(host, "systemctl is-system-running --wait; true")

    def stop(self, host: str) -> None:
        """Pull the plug."""

        def stopped() -> bool:
            cgroups.kill(self._state.cgroups(host)[0])
            return not self.is_running(host)

        wait_for(f"{host} to stop", stopped, interval=0.05)

    def reboot(self, host: str) -> None:
        """Reboot from inside, and wait until the host is back."""
        before = self.boot_id(host)
        self.ssh(host, "systemctl reboot", check=False)
        wait_for(f"{host} to reboot", lambda: self.boot_id(host) not in (before, ""))
        self.start(host)

    def boot_id(self, host: str) -> str:
        return (self._state.host_directory(host) / "sysctl/kernel/random/boot_id").read_text().strip()

    @contextmanager
    def unplugged(self, host: str) -> Iterator[None]:
        """Within this, the host runs on, and its packets vanish."""
        link = self.shape.host(host).link
        run(*self.inside("ip", "link", "set", link, "nomaster"))
        try:
            yield
        finally:
            run(*self.inside("ip", "link", "set", link, "master", "br0"))

    @contextmanager
    def api_cut_off(self, gid: int) -> Iterator[None]:
        """Within this, what controllers of that group send to the API vanishes."""
        self._nft(f"add rule ip lab cut meta skgid {gid} tcp dport 6443 drop")
        try:
            yield
        finally:
            self._nft("flush chain ip lab cut")

    @contextmanager
    def only_through_proxy(self) -> Iterator[str]:
        """Within this, hosts reach the download site and the package repositories only through this proxy's URL."""
        settings = write(self.directory / "proxy.conf", f"Listen {HUB}\nPort 3128\nLogLevel Connect\n")
        command = self.inside("setpriv", "--pdeathsig=KILL", *debian.tool("usr/bin/tinyproxy"), "-d", "-c", settings)
        with (self.directory / "proxy.log").open("w") as log, subprocess.Popen(command, stdout=log) as proxy:
            self._nft("add rule ip lab closed iifname br0 tcp dport 8080 reject")
            try:
                wait_for("the proxy", lambda: run(*self.inside("ss", "-Hltn", "sport", "3128")))
                yield f"http://{HUB}:3128"
            finally:
                proxy.kill()
                self._nft("flush chain ip lab closed")

    @contextmanager
    def contacts(self) -> Iterator[set[str]]:
        """A set that afterwards holds the hosts that a controller tried to reach by SSH, even in vain."""
        self.forget_contacts()
        names: set[str] = set()
        yield names
        names.update(self.contacted())

    def forget_contacts(self) -> None:
        self._state.hang_up()
        self._nft("flush set ip lab contacted")

    def contacted(self) -> set[str]:
        addresses = json.loads(self._nft("list set ip lab contacted"))["nftables"][-1]["set"].get("elem", [])
        known = {host.address: host.name for host in self.shape.hosts()}
        return {known.get(address, address) for address in addresses}

    def _nft(self, command: str) -> str:
        return run(*self.inside(*debian.tool("usr/sbin/nft"), "--json", command))

    def processes(self, host: str) -> set[int]:
        """The host's processes, as this machine numbers them."""
        return cgroups.processes(self._state.cgroups(host)[0])
