"""A new node's kubelet: its peer's files, without what is the peer's own."""

import dataclasses
from dataclasses import dataclass

from ....module_utils._node import paths
from ....module_utils._node.operations.join import FindFiles
from ....module_utils._node.subjects.kubelet.kubelet import Kubelet
from ..._kube.objects.labels import Metadata
from ..._plan import Refusal, questions
from ..._plan.components import kubelet_settings, layouts
from ..._plan.components.kubelet_settings import Flags, Settings
from ..._plan.components.layouts import CONFIG_DIR, Layout
from ..._plan.components.owned_settings import Owned
from ..._subjects.kubelet.next_start import check_overrides
from . import addresses, peer, peer_units
from .renaming import Renaming

_PERSONAL_SETTINGS = ("providerID", "registerWithTaints", "podCIDR")
_BIND_ADDRESS_FLAGS = {("address",): "address", ("healthzBindAddress",): "healthz-bind-address"}
_RESOLV_CONF = ("resolvConf",)
_ENDPOINT = ("containerRuntimeEndpoint",)
_FLAGS_OF_FILES = ("cloud-config", "image-credential-provider-bin-dir", "image-credential-provider-config")
_SETTINGS_OF_FILES = (
    ("tlsCertFile",),
    ("tlsPrivateKeyFile",),
    ("authentication", "x509", "clientCAFile"),
    _RESOLV_CONF,
)
_ON_EVERY_NODE = ("/etc/resolv.conf", paths.RESOLVED_CONF, "/etc/kubernetes/pki/ca.crt", "/etc/kubernetes/ssl/ca.crt")


@dataclass(frozen=True)
class KubeletSetup:
    files: dict[str, str]
    kubeadm_flags: Flags  # For kubeadm to write.
    settings: Settings  # That the kubelet will run with.


def propose(renaming: Renaming, bin_dir: str, endpoint: str, metadata: Metadata) -> KubeletSetup:
    """`endpoint` is the container runtime's."""
    host = renaming.host
    theirs = renaming.peer.kubelet
    layout = layouts.detect(renaming.peer.seen)
    texts = _peers_files(renaming, layout, bin_dir)
    if layout.kubeadm_writes_config:
        settings = kubelet_settings.flatten(renaming.cluster.kubelet_config)
    else:
        settings = kubelet_settings.load(texts[layout.config_path])
        if metadata.taints:
            settings[("registerWithTaints",)] = metadata.taint_objects()
        if endpoint != layouts.runtime_endpoint(theirs):
            settings[_ENDPOINT] = endpoint
    texts[layout.config_path] = kubelet_settings.dump(settings)
    texts |= _adapted(renaming, layout, texts, endpoint)
    config_dir = layouts.next_flags(theirs, texts).get(CONFIG_DIR, [None])[-1]
    bare = dataclasses.replace(theirs, files=texts, config_dir=config_dir)
    edit = layout.edit(bare, Owned(), host.wanted.settings, host.wanted.flags)
    texts |= {path: text for path, text in {**edit.files, paths.OWNED: edit.owned.record()}.items() if text is not None}
    flags = layouts.next_flags(bare, texts)
    from_files = layouts.next_settings(bare, texts)
    check_overrides(host.wanted.settings, host.wanted.flags, from_files, flags)
    if CONFIG_DIR in flags:
        # The kubelet does not start without the directory.
        texts.setdefault(f"{flags[CONFIG_DIR][-1]}/.keep", "")
    kubeadm_flags: Flags = {}
    if layout.kubeadm_writes_config:
        own = layout.flags_in(texts.get(layout.flags_path, ""))
        kubeadm_flags = {flag: values for flag, values in own.items() if flag not in peer.WRITTEN_BY_KUBEADM}
        texts = {path: text for path, text in texts.items() if path not in (layout.config_path, layout.flags_path)}
    files = {path: text for path, text in texts.items() if _is_ours_to_copy(path, theirs)}
    setup = KubeletSetup(files, kubeadm_flags, kubelet_settings.with_flags(from_files, flags))
    _check_named_files(renaming, setup, flags, f"{bin_dir}/kubelet")
    return setup


def _peers_files(renaming: Renaming, layout: Layout, bin_dir: str) -> dict[str, str]:
    """Without what the inventory has set on the peer."""
    theirs = renaming.peer.kubelet
    reverted = layout.edit(theirs, Owned.of(renaming.peer.record(paths.OWNED)), {}, {}).files
    units = peer_units.UnitRewriter(renaming, {theirs.binary: f"{bin_dir}/kubelet"})

    def rewritten(path: str, text: str) -> str:
        if path in theirs.unit_files:
            return units.unit(path, text)
        if path in theirs.environment_files:
            return units.environment_file(path, text)
        return "" if path == layout.config_path and layout.kubeadm_writes_config else _config(renaming, path, text)

    return {path: rewritten(path, text) for path, text in {**theirs.files, **reverted}.items() if text is not None}


def _config(renaming: Renaming, path: str, text: str) -> str:
    def own(setting: kubelet_settings.Path, value: object) -> object:
        if isinstance(value, list):
            return [own(setting, item) for item in value]
        return renaming.value(path, kubelet_settings.name(setting), value) if isinstance(value, str) else value

    theirs = kubelet_settings.load(text)
    for setting in (setting for setting in theirs if setting[0] in _PERSONAL_SETTINGS):
        renaming.draft.note(f"{setting[0]} in {path} is {renaming.peer.name}'s own, and is left out")
    new = {setting: own(setting, value) for setting, value in theirs.items() if setting[0] not in _PERSONAL_SETTINGS}
    return text if new == theirs else kubelet_settings.dump(new)


def _adapted(renaming: Renaming, layout: Layout, texts: dict[str, str], endpoint: str) -> dict[str, str]:
    """Flags for the settings that cannot be right on this host. A flag also wins over the kubelet-config ConfigMap."""
    theirs = renaming.peer.kubelet
    system = renaming.host.seen.system
    flags = Flags()
    settings = kubelet_settings.with_flags(layouts.next_settings(theirs, texts), layouts.next_flags(theirs, texts))
    for setting, flag in _BIND_ADDRESS_FLAGS.items():
        for bound in addresses.parse([str(settings.get(setting))]):
            if not (bound.is_unspecified or bound.is_loopback or str(bound) in system.addresses):
                flags[flag] = [renaming.addresses[0]]
    resolv_conf = settings.get(_RESOLV_CONF)
    if resolv_conf == paths.RESOLVED_CONF and not system.resolved:
        flags["resolv-conf"] = ["/etc/resolv.conf"]
    elif resolv_conf == "/etc/resolv.conf" and system.resolved and not renaming.peer.seen.system.resolved:
        # There it names a stub on the loopback address, which no pod reaches.
        flags["resolv-conf"] = [paths.RESOLVED_CONF]
    flags = {
        flag: values
        for flag, values in flags.items()
        if kubelet_settings.path_of_flag(flag) not in renaming.host.wanted.settings
    }
    for flag, (value,) in flags.items():
        renaming.draft.note(f"its kubelet gets --{flag}={value}, as what the others have does not fit this host")
    text = texts.get(layout.flags_path, "")
    if "container-runtime-endpoint" in layout.flags_in(text) and endpoint != layouts.runtime_endpoint(theirs):
        flags["container-runtime-endpoint"] = [endpoint]
    return {layout.flags_path: layout.with_flags(text, layout.flags_in(text) | flags)} if flags else {}


def _check_named_files(renaming: Renaming, setup: KubeletSetup, flags: Flags, binary: str) -> None:
    units = {path: text for path, text in setup.files.items() if path in renaming.peer.kubelet.unit_files}
    needs = peer_units.needed_programs(units)
    needs |= {flags[flag][-1]: f"--{flag}" for flag in _FLAGS_OF_FILES if flag in flags}
    needs |= {str(setup.settings.get(each)): kubelet_settings.name(each) for each in _SETTINGS_OF_FILES}
    ours = (binary, *_ON_EVERY_NODE, f"{renaming.cluster.config.get('certificatesDir')}/ca.crt", *setup.files)
    wanted = [path for path in needs if path.startswith("/") and path not in ours]
    found = questions.ask(renaming.host, renaming.draft, FindFiles(wanted)) if wanted else None
    if found is not None and (missing := [f"{path} ({needs[path]})" for path in wanted if path not in found]):
        raise Refusal(
            f"A kubelet like that of {renaming.peer.name} needs {', '.join(missing)}. That may be the peer's own, and "
            "is not copied. Put it on this host, or name another peer in slotwise_join_like."
        )


def _is_ours_to_copy(path: str, theirs: Kubelet) -> bool:
    """Not what the packages bring, nor the drop-ins that a distribution gives every service."""
    if path in theirs.unit_files:
        return "/kubelet.service" in path and (path.startswith("/etc/") or not theirs.package)
    return True
