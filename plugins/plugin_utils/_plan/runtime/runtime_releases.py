"""Moving containerd or runc to another release: from where, at what level, and what stands in the way."""

import os
import shlex

from ....module_utils._node import paths
from ....module_utils._node.subjects.containerd import ContainerdSetup
from ....module_utils._node.system.files import Write
from ....module_utils._node.system.programs import Release
from ..._common import Version
from .. import Draft, Host, Level, Refusal, downloads
from ..kubelet import layouts
from . import containerd_config

_BESIDE_PACKAGES = "/usr/local/bin"  # It comes before /usr/bin in a service's PATH.
_LONG_TERM_STEPS = {((1, 7), (2, 0)), ((1, 7), (2, 3))}
_GONE_IN_2 = ("runtime-v1", "runtime-runc-v1", "aufs", "cri-api-v1alpha2", "pull-schema-1-image")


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
    package, directory, writes = program.package, os.path.dirname(program.path) or _BESIDE_PACKAGES, []
    if package and (layouts.is_kubespray(host.facts) or downloads.names_a_download(host, name)):
        if name == "runc" and program.path in "".join(setup.configs.values()):
            raise Refusal(
                f"containerd's configuration names {program.path}, which is a package's. Take that out first."
            )
        draft.note(f"{name} goes into {_BESIDE_PACKAGES}, and the package {package.name} is no longer used for it")
        package, directory = None, _BESIDE_PACKAGES
        if name == "containerd":
            command = shlex.join([f"{directory}/containerd", *setup.command[1:]])
            writes = [Write(paths.CONTAINERD_DROP_IN, f"[Service]\nExecStart=\nExecStart={command}\n", 0o644)]
    elif package:
        draft.note(f"{name} {wanted} comes from the host's repositories, as the package {package.name}")
    release = Release(name, str(wanted), directory, package, host.wanted.proxies)
    downloads.stage(host, release, draft)
    return [release], writes


def _check_step(setup: ContainerdSetup, running: Version, wanted: Version, draft: Draft) -> None:
    """The configuration is not migrated: newer releases read old ones, and a migration would bar the way back."""
    for path, text in setup.configs.items():
        version = containerd_config.version(containerd_config.load(text, path))
        if version > containerd_config.newest_read_by(str(wanted)):
            raise Refusal(f"containerd {wanted} cannot read {path}, which is of version {version}. Keep a newer one.")
    gone = [each for each in setup.deprecations if each.rpartition("/")[2].startswith(_GONE_IN_2)]
    if gone and running.major < 2 <= wanted.major:
        raise Refusal(f"containerd {wanted} lacks what is in use here: {', '.join(gone)}. See `ctr deprecations list`.")
    if running.major < 2 <= wanted.major:
        draft.note("under containerd 2, containers cannot use io_uring, and may get a lower limit on open files")
    is_next = running.major == wanted.major and wanted.minor <= running.minor + 1
    if wanted > running and not is_next and (running[:2], wanted[:2]) not in _LONG_TERM_STEPS:
        draft.note(f"containerd's maintainers do not test the step from {running} to {wanted}, which skips a release")
