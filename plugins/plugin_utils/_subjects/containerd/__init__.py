"""containerd and runc: their releases, settings, registry mirrors and logins; and files that changed."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ....module_utils._node import paths
from ....module_utils._node.operations.join import FindFiles
from ....module_utils._node.subjects.containerd.containerd import (
    Containerd,
    ContainerdSetup,
    FindContainerdSetup,
    ReadContainerdUnit,
)
from ....module_utils._node.subjects.containerd.containerd_change import (
    ConfigureContainerd,
    ContainerdChange,
    ImagesResolve,
    WriteMirrors,
)
from ....module_utils._node.system.files import Write
from ....module_utils._node.system.programs import Release
from ..._common import Version, boolean, lenient_variable, text, variable_group
from ..._plan import (
    CONTAINERD,
    Cluster,
    Draft,
    Goal,
    Host,
    Level,
    Phase,
    Probe,
    Refusal,
    Subject,
    Trait,
    node_lists,
    open_transactions,
    proposes,
    questions,
)
from ..._plan.components import layouts, runtimes
from ..._plan.components.images import Image
from ..._plan.inventory import groups
from ..._plan.owned_values import Key, OwnedValues
from ..._plan.shared import WantedRuntime
from . import containerd_config, containerd_settings, plain_settings, registry_mirrors, runtime_releases
from .containerd_settings import SANDBOX, ConfigFile

_MIRRORS = "containerd_registries_mirrors"
_LOGINS = "containerd_registry_auth"


def _tag(value: object) -> str:
    if value == 3.1:
        raise ValueError("put it in quotes: YAML reads 3.10 as the number 3.1")
    return text(str(value) if isinstance(value, float) else value)


@dataclass(frozen=True)
class Variables:
    managed: bool = lenient_variable("deploy_container_engine", boolean, default=True)
    versions: Mapping[str, Version] = variable_group(
        dict.fromkeys(("containerd_version", "runc_version"), Version.of_program)
    )
    sandbox: Mapping[str, str] = variable_group(
        {"pod_infra_image_repo": text, "pod_infra_image_tag": _tag, "pod_infra_version": _tag}
    )
    mirrors: Mapping[str, str] = lenient_variable(_MIRRORS, registry_mirrors.parse, {})
    logins: Mapping[str, Any] = lenient_variable(_LOGINS, containerd_settings.parse_logins, {})
    settings: Mapping[str, Any] = variable_group(plain_settings.PARSERS)

    @property
    def given(self) -> tuple[str, ...]:
        names = [*self.versions, *self.sandbox, *self.settings]
        if self.mirrors:
            names.append(_MIRRORS)
        if self.logins:
            names.append(_LOGINS)
        return tuple(names)


def may_hold_passwords(host: Host) -> bool:
    return bool(host.wanted.of(Variables).given)


@proposes
def propose(host: Host, cluster: Cluster, draft: Draft) -> None:
    containerd = host.seen.containerd
    joins = host.name not in cluster.member_names
    wanted = host.wanted.of(Variables)
    has_other = host.seen.other_runtime if joins else not runtimes.uses_containerd(host)
    if has_other or not wanted.managed:
        draft.add(not_compared=wanted.given)
    elif release := wanted.versions.get("containerd_version"):
        draft.share(WantedRuntime(f"containerd://{release}"))
    if has_other or not containerd:
        return
    planned = _change(host, cluster, draft, joins)
    if joins:
        if planned.writes:
            checks = host.wanted.unless_waived(ImagesResolve(planned.socket))
            draft.step(Phase.STAGE, ConfigureContainerd(checks, planned))
        return
    # The kubelet's transaction makes this change, as it stops the kubelet around containerd's restart.
    draft.share(planned)
    if open_transactions.is_open(host, paths.PREVIOUS_MIRRORS) and Trait.CHANGES_MIRRORS not in draft.proposal.shared:
        unchanged = WriteMirrors(host.wanted.unless_waived(ImagesResolve(planned.socket)), [])
        open_transactions.settle(draft, Level.FILES, _phase_of_mirrors(host, Level.RESTART), unchanged)
    _check_restart(containerd)
    for path in containerd.newer:
        draft.change("containerd", Level.RESTART, f"{path} changed after containerd started")
    if not containerd.running:
        draft.change("containerd", Level.RESTART, "containerd is not running")
    if draft.proposal.level >= Level.RESTART:
        draft.restart(CONTAINERD)


def _check_restart(containerd: Containerd) -> None:
    """Refuses to restart containerd into bad files. Someone else changed them, so no earlier ones can be restored."""
    if containerd.complaint:
        raise Refusal(f"Its containerd would not start again: {containerd.complaint}. Correct its configuration.")
    if containerd.pods_use_systemd is None or not containerd.settings:
        return
    settings = containerd_config.load_dump(containerd.settings)
    if containerd_config.uses_systemd(settings) != containerd.pods_use_systemd:
        raise Refusal(
            "SystemdCgroup has changed in containerd's files, and that breaks the running pods. Set it back; to change "
            "the cgroup driver, remove the node and add it again."
        )


def _change(host: Host, cluster: Cluster, draft: Draft, joins: bool) -> ContainerdChange:
    """Returns the files and the releases that go with containerd's restart."""
    planned = _of_the_inventory(host, draft, joins)
    if joins or not host.wanted.of(Variables).managed:
        return planned
    return replace(planned, writes=[*_node_lists(host, cluster, draft), *planned.writes])


def _node_lists(host: Host, cluster: Cluster, draft: Draft) -> list[Write]:
    exemptions = host.seen.containerd.no_proxy if host.seen.containerd else []
    if not any(node_lists.lacking(text, host, cluster) for text in exemptions):
        return []
    answer = questions.ask(host, draft, ReadContainerdUnit(host.in_slot))
    lists = node_lists.in_unit_files(answer["texts"] if answer else {}, host, cluster)
    lists.announce(draft)
    return [Write(path, text) for path, text in lists.texts.items()]


def _of_the_inventory(host: Host, draft: Draft, joins: bool) -> ContainerdChange:
    setup = host.seen.find(ContainerdSetup)
    wanted = host.wanted.of(Variables)
    socket = runtimes.SOCKETS[CONTAINERD].removeprefix("unix://") if joins else runtimes.socket(host)
    if setup is None or not wanted.managed:
        return ContainerdChange(socket)
    file = ConfigFile.of(setup)
    level = Level.JOIN if joins else Level.RESTART
    more, mirrors = _mirrors(host, setup, file, level, draft)
    owned = OwnedValues.on(host, CONTAINERD)
    settings = _settings(host, setup, file, owned, draft)
    writes, after = containerd_settings.compare(file, owned, settings, more, level, draft)
    _check_default_runtime(host, file.config, after, draft)
    if more:
        # They count only once containerd has restarted with its config_path, so they are proven along with that.
        writes = [*mirrors, *writes]
    elif mirrors:
        checks = host.wanted.unless_waived(ImagesResolve(socket, _registries(mirrors)))
        draft.step(_phase_of_mirrors(host, level), WriteMirrors(checks, mirrors))
        draft.share(Trait.CHANGES_MIRRORS)
    releases: list[Release] = []
    if not joins:
        for variable, version in wanted.versions.items():
            staged, drop_in = runtime_releases.compare(host, setup, variable.removesuffix("_version"), version, draft)
            releases += staged
            writes = [*writes, *drop_in]
    image = settings.get(SANDBOX)
    is_new_image = image and image != file.config.get(file.place(SANDBOX))
    return ContainerdChange(socket, writes, releases, str(image) if is_new_image else "")


def _check_default_runtime(
    host: Host, before: containerd_config.Config, after: containerd_config.Config, draft: Draft
) -> None:
    """containerd starts with a runtime that is not there, and so does every smoke check. Only new pods fail."""
    plain_settings.check_default_runtime(before, after)
    had = set(plain_settings.programs_of_default_runtime(before))
    for program in plain_settings.programs_of_default_runtime(after):
        if program not in had:
            places = sorted({os.path.join(directory, program) for directory in host.seen.system.directories})
            if questions.ask(host, draft, FindFiles(places)) == {}:
                raise Refusal(f"Its new pods would need {program}, which is not on this host. Install that first.")


def _phase_of_mirrors(host: Host, level: Level) -> Phase:
    """Mirrors are written before the staging, which may pull through them."""
    return Phase.PREPARE if level is Level.JOIN else Phase.without_slot(host)


def _registries(writes: list[Write]) -> list[str] | None:
    """Returns the registries whose pulls these writes affect. None stands for all registries."""
    names = [os.path.basename(os.path.dirname(write.path)) for write in writes if write.path.endswith("/hosts.toml")]
    return None if "_default" in names else names


def _mirrors(
    host: Host, setup: ContainerdSetup, file: ConfigFile, level: Level, draft: Draft
) -> tuple[containerd_config.Config, list[Write]]:
    """Returns what the mirrors need in containerd's configuration, and the mirrors' own files."""
    given = host.wanted.of(Variables).mirrors
    more = {}
    moved = {}
    if _MIRRORS in host.wanted.untemplated:
        return {}, []
    if setup.missing:
        raise Refusal(f"{_MIRRORS} names {', '.join(setup.missing)}, and pulls would fail without it. Put it there.")
    directory = file.hosts_dir or paths.CONTAINERD_HOSTS
    wanted = {f"{directory}/{prefix}/hosts.toml": content for prefix, content in given.items()}
    if given and not file.hosts_dir:
        more = file.with_hosts_dir()
        legacy = registry_mirrors.migrated(file.config, file.registry)
        draft.differs("containerd_setting", level, "containerd's config_path for mirrors", "unset", directory)
        in_use = {f"{directory}/{name}/hosts.toml": content for name, content in legacy.items()}
        idle = {path: content for path, content in setup.hosts.items() if path.startswith(f"{directory}/")}
        moved = registry_mirrors.to_move(in_use, idle, wanted, draft)
        for path in moved:
            draft.change("registry_mirror", Level.FILES, f"mirrors move from {file.path} to {path}")
    elif given:
        more = containerd_settings.with_one_hosts_dir(file, level, draft)
    changes = registry_mirrors.compare(setup.hosts | moved, OwnedValues.on(host, "mirrors"), wanted, Level.FILES, draft)
    moves = [Write(path, content) for path, content in moved.items()]
    return more, [*moves, *changes]


def _settings(host: Host, setup: ContainerdSetup, file: ConfigFile, owned: OwnedValues, draft: Draft) -> dict[Key, Any]:
    wanted = host.wanted.of(Variables)
    unknown = host.wanted.untemplated
    settings = containerd_settings.logins(wanted.logins)
    if settings and layouts.is_kubespray(host.facts) and containerd_config.version(file.config) >= 3:
        draft.note(f"{_LOGINS} is left out of a configuration of version 3, as by Kubespray; give a mirror a header")
        draft.add(not_compared=(_LOGINS,))
        settings = {}
    if wanted.sandbox and not any(name.startswith("pod_infra_") for name in unknown):
        running = file.config.get(file.place(SANDBOX))
        had = Image.parse(owned.original({SANDBOX: running}).get(SANDBOX) or setup.sandbox_image)
        tag = wanted.sandbox.get("pod_infra_image_tag") or wanted.sandbox.get("pod_infra_version") or had.tag
        image = str(Image(wanted.sandbox.get("pod_infra_image_repo") or had.repository, tag))
        if running or image != setup.sandbox_image:
            settings |= {SANDBOX: image}
    elif wanted.sandbox:
        draft.add(not_compared=tuple(wanted.sandbox))

    def original(key: Key) -> Any:
        return owned.original({key: file.config.get(file.place(key))}).get(key)

    settings |= plain_settings.wanted(wanted.settings, original)

    # What cannot be read now has not been dropped.
    kept = {}
    for key in owned.entries:
        if any(name.startswith(_variables_prefix(key)) for name in unknown):
            kept[key] = file.config.get(file.place(key))
    return settings | kept


def _variables_prefix(key: Key) -> str:
    if key == SANDBOX:
        return "pod_infra_"
    return _LOGINS if key[0] == "login" else plain_settings.variable_of(key)


def probe(host: Host) -> Probe | None:
    wanted = host.wanted.of(Variables)
    if not wanted.managed or groups.runs_only_etcd(host.groups):
        return None
    versions = {name.removesuffix("_version"): str(version) for name, version in wanted.versions.items()}
    return FindContainerdSetup(
        bool(wanted.given), versions, bool(wanted.sandbox), registry_mirrors.named_files(wanted.mirrors)
    )


SUBJECT = Subject(propose, goals=(Goal.UPGRADE, Goal.SCALE), variables=Variables, probe=probe)
