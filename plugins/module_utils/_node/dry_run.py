"""Runs a release's programs in a private directory, to learn what they would do. Nothing outside it is changed."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Iterator, Mapping, Sequence

from . import paths
from .protocol import NodeError, NodeTask, Result
from .redaction import one_line
from .system import download, files, images, kubeconfig
from .system.commands import SEARCH_PATH, proxied, run
from .system.packages import package_managers
from .system.packages.package_manager import private_directory
from .system.processes import host_processes

_PACKAGED = ("kubeadm", "kubelet")
_DOWNLOAD_TIMEOUT = 15
_NOT_STARTED = (125, 126, 127)  # The statuses of env and chroot themselves.


@dataclass(frozen=True)
class DryRun:
    """Commands of one release's program, run in a private directory. They change nothing outside it."""

    program: str
    version: str
    commands: list[list[str]]
    files: dict[str, str] = field(default_factory=dict)  # By their paths in the private directory.
    image: str = ""  # An image that has the program, for when it cannot be downloaded.
    reads_api: bool = False  # Then it finds admin.conf in its output directory, and a failure may be only the API's.
    quiet: bool = False  # Whether to drop its standard output, which may list every Node.


class RunDryRuns(NodeTask):
    """Returns an outcome for each dry run. It uses the installed, staged or running program, or else fetches one."""

    dry_runs: Mapping[str, DryRun]
    bin_dir: str
    package: str | None
    downloads: Mapping[str, Sequence[str]]  # A URL and a checksum for each `program version` that may be downloaded.
    proxies: Mapping[str, str]

    def needs_lock(self) -> bool:
        return False

    def run(self) -> Result:
        # A lost connection must not leave the directory behind.
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        outcomes: dict[str, Any] = {}
        try:
            with proxied(self.proxies), private_directory() as directory:
                for key, dry_run in self.dry_runs.items():
                    try:
                        with self._command(dry_run, directory) as command:
                            outcomes[key] = {"results": _run_all(command, dry_run, f"{directory}/{key}")}
                    except NodeError as error:
                        outcomes[key] = {"unavailable": one_line(error)}
        except OSError as error:
            unusable = {"unavailable": f"/var/tmp cannot be used ({error})"}
            outcomes = {key: outcomes.get(key, unusable) for key in self.dry_runs}
        return Result(changed=False, values=outcomes)

    @contextlib.contextmanager
    def _command(self, dry_run: DryRun, directory: str) -> Iterator[list[str]]:
        try:
            binary = self._binary(dry_run.program, dry_run.version, directory)
        except NodeError as error:
            if not dry_run.image:
                raise
            with contextlib.ExitStack() as stack:
                try:
                    root = stack.enter_context(images.mounted(dry_run.image, f"{directory}/image"))
                except NodeError as other:
                    raise NodeError(f"{error}, and {other}") from None
                if dry_run.files:
                    # A chroot would hide the files. Kubernetes' programs are linked statically, and run anywhere.
                    yield [f"{root}/usr/local/bin/{dry_run.program}"]
                else:
                    yield ["chroot", root, dry_run.program]
        else:
            yield [binary]

    def _binary(self, program: str, version: str, directory: str) -> str:
        private = f"{directory}/{version}"
        fetched = f"{private}/usr/bin/{program}"
        for path in (f"{self.bin_dir}/{program}", paths.staged(self.bin_dir, program, version), fetched):
            if program in _PACKAGED and _is_release(path, program, version):
                return path
        running = host_processes(program).get(program)
        if running and _is_release(running.exe, program, version):
            return running.exe

        os.makedirs(os.path.dirname(fetched), exist_ok=True)
        if self.package and program in _PACKAGED:
            package_managers.MANAGERS[self.package].fetch([program], version, private)
        elif f"{program} {version}" in self.downloads:
            url, checksum = self.downloads[f"{program} {version}"]
            download.fetch(download.RemoteFile(url, checksum, fetched), 0o700, _DOWNLOAD_TIMEOUT)
        else:
            raise NodeError(f"{program} {version} is not on the host")
        if not _is_release(fetched, program, version):
            raise NodeError(f"what was fetched as {program} {version} is another release, or cannot be run in /var/tmp")
        return fetched


def _run_all(program: list[str], dry_run: DryRun, directory: str) -> list[dict[str, Any]]:
    os.makedirs(directory)
    for name, text in dry_run.files.items():
        files.write(f"{directory}/{name}", text)
    results = []
    for number, arguments in enumerate(dry_run.commands):
        output = f"{directory}/{number}"
        os.makedirs(output)
        if dry_run.reads_api:
            files.write(f"{output}/admin.conf", kubeconfig.admin() or "")
        output_variables = [f"KUBEADM_{command}_DRYRUN_DIR={output}" for command in ("INIT", "UPGRADE")]
        # kubeadm would copy the proxy variables of its environment into the manifests.
        clean_environment = ("env", "-i", "-C", directory, f"PATH={SEARCH_PATH}", *output_variables)
        done = run(*clean_environment, *program, *arguments, check=dry_run.reads_api)
        if done.returncode in _NOT_STARTED:
            raise NodeError(f"{dry_run.program} cannot be run: {done.stderr}")
        # kubeadm 1.31 writes into a directory of its own inside the one that it is given.
        written = {path.stem: path.read_text(encoding="utf-8") for path in Path(output).rglob("*.yaml")}
        stdout = "" if dry_run.quiet else done.stdout
        stderr = done.stderr.replace(f"{directory}/", "")
        results.append({"status": done.returncode, "stdout": stdout, "stderr": stderr, "written": written})
        shutil.rmtree(output)
    return results


def _is_release(path: str, program: str, version: str) -> bool:
    arguments = ("version", "--output=short") if program == "kubeadm" else ("--version",)
    try:
        reported = run(path, *arguments).stdout.split()[-1]
    except (NodeError, IndexError):
        return False
    return reported.replace("+", "-").partition("-")[0] == f"v{version}"
