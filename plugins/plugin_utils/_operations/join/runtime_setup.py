"""A new node's container runtime: the one that it has, or containerd from its distribution, set up like the peer's."""

import base64
import os
from dataclasses import dataclass, field
from typing import Any

from ....module_utils._node import paths
from ....module_utils._node.operations.join import FindFiles, FindPackageVersion
from ....module_utils._node.subjects.containerd.containerd import Containerd, ContainerdFiles, ReadContainerdFiles
from ....module_utils._node.system.packages.package_managers import FORMATS
from ..._common import names
from ..._plan import Draft, Host, Refusal, questions
from ..._plan.components import layouts, runtimes
from ..._subjects.containerd import containerd_config
from ..._subjects.containerd.containerd_config import RUNC, Config
from . import peer_units
from .renaming import Renaming


@dataclass(frozen=True)
class Runtime:
    name: str
    endpoint: str


@dataclass(frozen=True)
class RuntimeSetup:
    cni_dir: str = "/opt/cni/bin"
    copies: dict[str, str] = field(default_factory=dict)  # By path, each as "mode:content in base64".


def choose(host: Host, peer: Host, draft: Draft) -> Runtime:
    endpoint = layouts.runtime_endpoint(peer.kubelet)
    installed = runtimes.installed(host.seen)
    theirs = runtimes.of_endpoint(endpoint)
    if not installed and theirs != "containerd":
        raise Refusal(
            f"Its peer {peer.name} uses {theirs} ({endpoint}), and slotwise.kube installs only containerd. Install "
            "a container runtime on it first."
        )
    name = theirs if theirs in installed or not installed else installed[0]
    if name != theirs:
        draft.note(f"it uses its own {name}, and its peer {theirs}")
        endpoint = runtimes.SOCKETS[name]
    if name == "containerd" and host.seen.containerd:
        own = containerd_config.socket(_settings(host.seen.containerd))
        # /var/run is /run.
        endpoint = endpoint if not own or endpoint.endswith(own.removeprefix("unix://")) else own
    return Runtime(name, endpoint)


def propose(renaming: Renaming, runtime: Runtime, driver: str) -> RuntimeSetup:
    """`driver` is the kubelet's cgroup driver."""
    containerd = renaming.host.seen.containerd
    if runtime.name != "containerd":
        return RuntimeSetup()
    if containerd:
        _check(containerd, driver)
        return RuntimeSetup(containerd_config.cni_dir(_settings(containerd)))
    answer = questions.ask(renaming.host, renaming.draft, ReadContainerdFiles(), of=renaming.peer)
    return _like_the_peers(renaming, answer["files"], driver) if answer else RuntimeSetup()


def _settings(containerd: Containerd) -> Config:
    return containerd_config.load_dump(containerd.settings or "")


def _check(containerd: Containerd, driver: str) -> None:
    """An existing one is kept as it is, so it has to fit."""
    if containerd.complaint:
        raise Refusal(f"Its containerd rejects its configuration: {containerd.complaint}. Correct that.")
    if containerd.settings is None:
        return
    settings = _settings(containerd)
    if not containerd_config.has_cri(settings):
        raise Refusal("Its containerd has the CRI plugin disabled. Take `cri` out of disabled_plugins, and restart it.")
    has = "systemd" if containerd_config.uses_systemd(settings) else "cgroupfs"
    if has != driver:
        raise Refusal(
            f"Its containerd uses the {has} cgroup driver, and the cluster {driver}. Set SystemdCgroup = "
            f"{str(driver == 'systemd').lower()} in {containerd.config_file}, and restart it."
        )


def _like_the_peers(renaming: Renaming, theirs: ContainerdFiles, driver: str) -> RuntimeSetup:
    peer = renaming.peer.name
    main = theirs.configs[0]
    units = peer_units.UnitRewriter(renaming, {})
    texts = {path: _unpacked(entry) for path, entry in theirs.packed.items()}
    new = {path: units.unit(path, texts[path]) for path in theirs.drop_ins if path in texts}
    programs = peer_units.needed_programs(new)
    new |= {path: units.environment_file(path, texts[path]) for path in theirs.environment_files if path in texts}
    tomls = {*theirs.configs, *(path for path in texts if os.path.basename(path) == "hosts.toml")}
    read = {path: containerd_config.load(texts.get(path, ""), f"{path} on {peer}") for path in sorted(tomls)}
    configs = {path: _renamed(renaming, path, config) for path, config in read.items()}
    configs |= _downgraded(renaming, {path: configs[path] for path in theirs.configs})
    configs[main] = configs[main] or {("version",): 2}
    whole = {key: value for path in theirs.configs for key, value in configs[path].items()} | {
        ("version",): containerd_config.version(configs[main])
    }
    if driver == "systemd" and not containerd_config.uses_systemd(whole):
        runtime = containerd_config.default_runtime(whole)
        configs[main] = (
            {(*runtime, "runtime_type"): RUNC} | configs[main] | {(*runtime, "options", "SystemdCgroup"): True}
        )
    _check_programs(renaming, whole, programs)
    new |= {path: containerd_config.dump(config) for path, config in configs.items() if config != read[path]}
    copies = theirs.packed | {path: _packed(theirs.packed.get(path, "644:"), text) for path, text in new.items()}
    if not any(main in texts.get(path, "") for path in (*theirs.drop_ins, *theirs.environment_files)):
        copies[paths.CONTAINERD_CONFIG] = copies.pop(main)
    if theirs.too_large:
        renaming.draft.note(f"not copied from {peer}, for being over 1 MiB: {names(theirs.too_large)}")
    return RuntimeSetup(containerd_config.cni_dir(whole), copies)


def _unpacked(entry: str) -> str:
    return base64.b64decode(entry.partition(":")[2]).decode(errors="surrogateescape")


def _packed(old: str, text: str) -> str:
    return f"{old.partition(':')[0]}:{base64.b64encode(text.encode(errors='surrogateescape')).decode()}"


def _renamed(renaming: Renaming, path: str, config: Config) -> Config:
    def own(key: containerd_config.Path, value: Any) -> Any:
        if isinstance(value, list):
            return [own(key, item) for item in value]
        return renaming.value(path, key[-1], value) if isinstance(value, str) and "auth" not in key else value

    for mirror in {key[1] for key in config if key[0] == "host" and key[1:]}:
        renaming.value(path, "a mirror", mirror if "://" in mirror else f"https://{mirror}")
    # The distribution's runc is on the PATH, wherever the peer's is.
    runc = [key for key, value in config.items() if key[-1].lower() == "binaryname" and str(value).endswith("/runc")]
    return {key: own(key, value) for key, value in config.items() if key not in runc}


def _downgraded(renaming: Renaming, configs: dict[str, Config]) -> dict[str, Config]:
    """The distribution's containerd may be older than the peer's."""
    host = renaming.host
    draft = renaming.draft
    version = max(map(containerd_config.version, configs.values()))
    package = FORMATS.get(host.seen.system.package_manager or "")
    if version <= 2 or not package:
        return configs
    name = next((name for name in host.wanted.packages or () if "containerd" in name), "containerd")
    answer = questions.ask(host, draft, FindPackageVersion(package, name.partition("=")[0], host.wanted.proxies))
    release = name.partition("=")[2] or (answer or {}).get("version")
    newest = containerd_config.newest_read_by(release)
    if version <= newest:
        return configs
    main = next(iter(configs))
    results = {path: containerd_config.downgraded(config, newest, path == main) for path, config in configs.items()}
    lost = [containerd_config.dotted(key) for _config, keys in results.values() for key in keys]
    draft.note(
        f"its containerd ({release or 'of a release that cannot be told'}) gets the configuration of "
        f"{renaming.peer.name} in version {newest}, and not {version}; "
        + (f"that has no place for {names(lost, 30)}" if lost else "no setting is lost")
    )
    return {path: config for path, (config, _lost) in results.items()}


def _check_programs(renaming: Renaming, config: Config, of_units: dict[str, str]) -> None:
    table = (*containerd_config.cri(config), "containerd", "runtimes")
    default = containerd_config.default_runtime(config)
    of_runtimes = {}
    for key, value in ((key, str(value)) for key, value in config.items() if key[:4] == table and value):
        if key[-1].lower() in ("binaryname", "runtime_path") and value != "runc":
            of_runtimes[value] = key[4]
        elif key[5:] == ("runtime_type",) and ".runc." not in value and not config.get((*key[:5], "runtime_path")):
            of_runtimes["containerd-shim-" + "-".join(value.split(".")[-2:])] = key[4]
    directories = renaming.host.seen.system.directories
    places = {name: [os.path.join(place, name) for place in directories] for name in {**of_units, **of_runtimes}}
    asked = sorted({path for some in places.values() for path in some})
    found = questions.ask(renaming.host, renaming.draft, FindFiles(asked)) if asked else None
    for program in (name for name in places if found is not None and found.keys().isdisjoint(places[name])):
        runtime = of_runtimes.get(program)
        if runtime in (None, default[-1]) and not (runtime and renaming.host.wanted.packages):
            user = of_units.get(program) or f"its default runtime {runtime}"
            raise Refusal(
                f"A containerd like that of {renaming.peer.name} needs {program} for {user}, and programs are not "
                "copied. Install it on this host, or name another peer in slotwise_join_like."
            )
        renaming.draft.note(f"pods of the runtime {runtime} cannot run on it until {program} is installed")
