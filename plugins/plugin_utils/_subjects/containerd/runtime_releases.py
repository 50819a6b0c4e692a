"""Moving containerd or runc to another release: from where, at what level, and what stands in the way."""

import os
import shlex

from ....module_utils._node import paths
from ....module_utils._node.subjects.containerd.containerd import ContainerdSetup
from ....module_utils._node.system.files import Write
from ....module_utils._node.system.programs import Release
from ..._common import Version, names
from ..._plan import Draft, Host, Level, Refusal, downloads
from ..._plan.components import layouts
from . import containerd_config

_BESIDE_PACKAGES = "/usr/local/bin"  # It comes before /usr/bin in a service's PATH.
_LONG_TERM_STEPS = {((1, 7), (2, 0)), ((1, 7), (2, 3))}
_STILL_IN_2 = (
    "cri-registry-mirrors",
    "cri-registry-auths",
    "cri-registry-configs",
    "cri-cni-bin-dir",
    "tracing-processor-config",
    "tracing-service-config",
)
"""The deprecations of containerd 1 that are known to go on working in containerd 2."""
_RUNTIME_KEYS_GONE_IN_2 = ("runtime_engine", "runtime_root", "criupath", "systemd_cgroup")
_TABLES_GONE_IN_2 = (("containerd", "default_runtime"), ("containerd", "untrusted_workload_runtime"))
_RUNTIMES_GONE_IN_2 = ("io.containerd.runtime.v1.linux", "io.containerd.runc.v1")


def compare(
    host: Host, setup: ContainerdSetup, name: str, wanted: Version, draft: Draft
) -> tuple[list[Release], list[Write]]:
    program = setup.programs[name]
    if program.version == program.version_on_disk == str(wanted):
        return [], []

    running = Version.of_program(program.version or program.version_on_disk or wanted)
    level = Level.RESTART if running[:2] == wanted[:2] else Level.DRAIN
    shown = running if running != wanted else f"{running} ({program.path} is {program.version_on_disk or 'broken'})"
    draft.differs("containerd_version", level, name, shown, wanted, outcome=f"{name} {wanted}")
    if name == "containerd":
        _check_step(setup, running, wanted, draft)
    if program.version_on_disk == str(wanted):
        return [], []

    package = program.package
    directory = os.path.dirname(program.path) or _BESIDE_PACKAGES
    writes = []
    if package and not _can_stay_packaged(host, name, package.name):
        if name == "runc" and program.path in "".join(setup.configs.values()):
            raise Refusal(
                f"containerd's configuration names {program.path}, which is a package's. Take that out first."
            )
        draft.note(f"{name} goes into {_BESIDE_PACKAGES}, and the package {package.name} is no longer used for it")
        package = None
        directory = _BESIDE_PACKAGES
        if name == "containerd":
            command = shlex.join([f"{directory}/containerd", *setup.command[1:]])
            writes = [Write(paths.CONTAINERD_DROP_IN, f"[Service]\nExecStart=\nExecStart={command}\n", 0o644)]
    elif package:
        draft.note(f"{name} {wanted} comes from the host's repositories, as the package {package.name}")
        if package.name == "containerd.io":
            draft.note(f"the package {package.name} also replaces {directory}/runc")

    release = Release(name, str(wanted), directory, package, host.wanted.proxies)
    downloads.stage(host, release, draft)
    return [release], writes


def _can_stay_packaged(host: Host, program: str, package: str) -> bool:
    # Docker's containerd.io has runc too, and its version is containerd's.
    is_numbered_alike = program in package
    return is_numbered_alike and not layouts.is_kubespray(host.facts) and not downloads.names_a_download(host, program)


def _check_step(setup: ContainerdSetup, running: Version, wanted: Version, draft: Draft) -> None:
    """The configuration is not migrated: newer releases read old ones, and a migration would bar the way back."""
    for path, text in setup.configs.items():
        version = containerd_config.version(containerd_config.load(text, path))
        if version > containerd_config.newest_read_by(str(wanted)):
            raise Refusal(f"containerd {wanted} cannot read {path}, which is of version {version}. Keep a newer one.")
    if running.major < 2 <= wanted.major:
        _check_removed_features(setup, wanted)
        draft.note("under containerd 2, containers cannot use io_uring, and may get a lower limit on open files")
    is_next = running.major == wanted.major and wanted.minor <= running.minor + 1
    if wanted > running and not is_next and (running[:2], wanted[:2]) not in _LONG_TERM_STEPS:
        draft.note(f"containerd's maintainers do not test the step from {running} to {wanted}, which skips a release")


def _check_removed_features(setup: ContainerdSetup, wanted: Version) -> None:
    """containerd 2 ignores a setting that it no longer has, so a default runtime such as gVisor would become runc."""
    reported = [feature for feature in setup.deprecations if feature.rpartition("/")[2] not in _STILL_IN_2]
    if reported:
        raise Refusal(
            f"containerd {wanted} lacks what is in use here: {', '.join(reported)}. `ctr deprecations list` says what "
            "replaces each. Change to that, and restart containerd, which keeps reporting them until then."
        )
    # A containerd that is stopped, or older than 1.6.25, reports nothing.
    for path, text in setup.configs.items():
        settings = containerd_config.load(text, path).items()
        gone = [containerd_config.dotted(key[2:]) for key, value in settings if _is_gone_in_2(key, value)]
        if gone:
            raise Refusal(
                f"containerd {wanted} would ignore or reject {names(gone)} in {path}. Put each runtime under "
                "`runtimes`, with a current shim and its `options`, and name the default in default_runtime_name."
            )


def _is_gone_in_2(key: containerd_config.Path, value: object) -> bool:
    if not value or key[:2] not in (("plugins", "cri"), ("plugins", "io.containerd.grpc.v1.cri")):
        return False
    if key[-1] == "runtime_type":
        return value in _RUNTIMES_GONE_IN_2 or key[2:4] in _TABLES_GONE_IN_2
    return key[-1].lower() in _RUNTIME_KEYS_GONE_IN_2
