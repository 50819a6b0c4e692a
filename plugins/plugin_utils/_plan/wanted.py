"""What the inventory wants of one host. A variable that is not set means: keep what runs."""

from __future__ import annotations

import dataclasses
import ipaddress
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from .. import _values
from .._values import Problems, boolean, choice, duration, integer, mapping, strings, text
from . import kubelet_schema, kubelet_settings
from .kubelet_settings import Flags, Settings
from .labels import Metadata, TaintKey, parse_labels, parse_taints
from .release import Version

Lookup = Callable[[str], Any]
BINARIES = ("kubeadm", "kubectl", "kubelet")
VERSION_MARK, ARCH_MARK = "@VERSION@", "@ARCH@"
"""Stand in a download URL until the version and the architecture are known."""
GATES = "slotwise_gates"
_DAY = 86400


@dataclass(frozen=True)
class Gate:
    name: str
    command: str
    delegate_to: str | None
    timeout: float


def _address(value: object) -> str:
    try:
        return str(ipaddress.ip_address(text(value)))
    except ValueError:
        raise ValueError("give an IP address") from None


def _node_name(value: object) -> str | None:
    name = text(value).lower()
    if name and not re.fullmatch(r"(?=.{1,253}$)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*", name):
        raise ValueError("a Node's name takes letters, digits, '-' and '.'")
    return name or None


def _directory(value: object) -> str:
    if not text(value).startswith("/"):
        raise ValueError("give an absolute path")
    return text(value).rstrip("/")


def _url(value: object) -> str:
    if not re.match(r"(https?|ftp|file)://\S+$", text(value)):
        raise ValueError("give a URL such as https://dl.k8s.io")
    return text(value).rstrip("/")


def _names(value: object) -> tuple[str, ...]:
    names = tuple(name.lower() for name in strings(value))
    for name in names:
        if not re.fullmatch(r"(\*\.)?[a-z0-9:][-a-z0-9.:]*", name):
            raise ValueError(f"{_values.show(name)} is neither an address nor a DNS name")
    return names


def _flags(value: object) -> Flags:
    items = [value] if isinstance(value, str) and value.lstrip().startswith("-") else _values.sequence(value)
    words = [word for item in items for word in text(item).split()]
    if any(re.search(r"""["'\\$`]""", word) for word in words):
        raise ValueError("a flag cannot hold a quote, a backslash or a $; use kubelet_config_extra_args for that")
    return kubelet_settings.parse_flags(words)


def _gates(value: object) -> tuple[Gate, ...]:
    gates = []
    for entry in [value] if isinstance(value, str) and not value.lstrip().startswith("[") else _values.sequence(value):
        given = {"command": entry} if isinstance(entry, str) else mapping(entry)
        if "command" not in given or given.keys() - {"name", "command", "delegate_to", "timeout"}:
            raise ValueError("give each gate a command, and at most a name, a delegate_to and a timeout")
        command = text(given["command"])
        delegate = text(given["delegate_to"]) if given.get("delegate_to") else None
        gates.append(Gate(text(given.get("name", command)), command, delegate, duration(given.get("timeout", 600))))
    return tuple(gates)


def _renewal_window(value: object) -> float:
    if re.fullmatch(r"[1-9]\d*", str(value).strip()):
        raise ValueError("give the unit too, such as 30d")
    return duration(value)


def _from(variable: str, parser: Callable[[object], Any], default: Any = None) -> Any:
    metadata = {"variable": variable, "parser": parser}
    return field(default_factory=lambda: default, metadata=metadata)  # pylint: disable=invalid-field-call


@dataclass(frozen=True)
class Wanted:
    version: Version | None = _from("kube_version", Version.parse)  # noqa: RUF009
    version_change: str = _from("slotwise_version_change", choice("auto", "restart", "drain"), "auto")
    force: str = _from("slotwise_force_level", choice("none", "restart", "drain", "reboot"), "none")
    reboot: bool = _from("slotwise_reboot", boolean, False)
    drain: bool = _from("drain_nodes", boolean, True)
    timeout: float = _from("slotwise_ready_timeout", duration, 300.0)
    ignored_daemonsets: tuple[str, ...] = _from("slotwise_ignore_daemonsets", strings, ())
    flags: Flags = _from("kubelet_custom_flags", _flags, {})  # noqa: RUF009
    labels: Mapping[str, str] = _from("node_labels", parse_labels, {})
    taints: Mapping[TaintKey, str] = _from("node_taints", parse_taints, {})
    relabel: str = _from("slotwise_label_change", choice("patch", "drain", "reregister"), "patch")

    node_name: str | None = _from("kube_override_hostname", _node_name)
    ip: str | None = _from("ip", _address)
    access_ip: str | None = _from("access_ip", _address)
    bin_dir: str | None = _from("bin_dir", _directory)
    packages: tuple[str, ...] | None = _from("slotwise_packages", strings)
    join_timeout: float = _from("kubeadm_join_timeout", duration, 120.0)
    ignore_preflight: tuple[str, ...] = _from("kubeadm_ignore_preflight_errors", strings, ())
    patches_dir: str = _from("kubeadm_patches_dir", _directory, "/etc/kubernetes/patches")
    discard_edits: tuple[str, ...] = _from("slotwise_discard_edits", strings, ())
    join_like: str | None = _from("slotwise_join_like", text)

    mirror: str = _from("dl_k8s_io_url", _url, "https://dl.k8s.io")
    download_here: bool = _from("download_localhost", boolean, False)
    download_cache: str = _from("download_cache_dir", text, "~/.cache/slotwise")
    http_proxy: str = _from("http_proxy", text, "")
    https_proxy: str = _from("https_proxy", text, "")
    no_proxy: tuple[str, ...] = _from("no_proxy", strings, ())

    renewal_window: float = _from("slotwise_certificate_renewal_window", _renewal_window, 30.0 * _DAY)
    sans: tuple[str, ...] = _from("supplementary_addresses_in_ssl_keys", _names, ())
    etcd_client: bool | None = _from("slotwise_etcd_client", boolean)
    calico_datastore: str = _from("calico_datastore", text, "")
    cilium_identities: str = _from("cilium_identity_allocation_mode", text, "")
    network_plugin: str = _from("kube_network_plugin", text, "")
    etcd_cert_dir: str = _from("etcd_cert_dir", _directory, "/etc/ssl/etcd/ssl")
    key_bits: int = _from("certificates_key_size", lambda value: integer(value, 2048), 2048)
    certificate_days: int = _from("certificates_duration", lambda value: integer(value, 1), 36500)
    refresh_etcd_client: bool = _from("force_etcd_cert_refresh", boolean, False)

    before: tuple[str, ...] = _from("slotwise_before_tasks", strings, ())
    after: tuple[str, ...] = _from("slotwise_after_tasks", strings, ())
    hooks: tuple[str, ...] = _from("post_upgrade_hooks", strings, ())

    reset: bool = _from("reset_nodes", boolean, True)
    ungraceful: bool = _from("allow_ungraceful_removal", boolean, False)

    settings: Settings = field(default_factory=dict)
    gates: tuple[Gate, ...] = ()
    urls: Mapping[str, str] = field(default_factory=dict)
    checksums: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    @property
    def metadata(self) -> Metadata:
        return Metadata(self.labels, self.taints)

    @property
    def proxies(self) -> dict[str, str]:
        given = {"http_proxy": self.http_proxy, "https_proxy": self.https_proxy, "no_proxy": ",".join(self.no_proxy)}
        return {name: value for name, value in given.items() if value}


_FIELDS = {spec.metadata["variable"]: spec for spec in dataclasses.fields(Wanted) if spec.metadata}
VARIABLES = (
    *_FIELDS,
    *kubelet_schema.VARIABLES,
    *(f"{binary}_{suffix}" for binary in BINARIES for suffix in ("download_url", "checksums")),
    *("kubelet_config_extra_args", "slotwise_kubelet_new_keys", "kubelet_feature_gates", "kube_feature_gates", GATES),
)


class Reader:
    """Reads variables, noting each that is bad."""

    def __init__(self, lookup: Lookup, problems: Problems) -> None:
        self.lookup, self.problems = lookup, problems

    def __call__(self, name: str, parser: Callable[[object], Any], default: Any = None) -> Any:
        return self.problems.read(self.lookup, name, parser, default)


def parse(read: Reader, names: Collection[str]) -> Wanted:
    """`names` are those of all the host's variables."""
    plain = {
        spec.name: value for name, spec in _FIELDS.items() if (value := read(name, spec.metadata["parser"])) is not None
    }
    gates = sorted(name for name in names if name == GATES or name.startswith(f"{GATES}_"))
    return Wanted(
        **plain,
        settings=_settings(read),
        gates=tuple(gate for name in gates for gate in read(name, _gates, ())),
        urls={binary: url for binary in BINARIES if (url := read(f"{binary}_download_url", _url))},
        checksums={binary: pins for binary in BINARIES if (pins := read(f"{binary}_checksums", mapping))},
    )


def _settings(read: Reader) -> Settings:
    new_keys = read("slotwise_kubelet_new_keys", strings, ())
    settings: Settings = {}

    def take(variable: str, given: Mapping[str, Any]) -> None:
        within_limits: Mapping[str, Any] = read.problems.parse(
            variable, given, lambda _given: kubelet_settings.bounded(given), {}
        )
        for path, value in kubelet_settings.flatten(within_limits).items():
            try:
                settings[path] = value if path[0] in new_keys else kubelet_settings.coerce(path, value)
            except ValueError as error:
                read.problems.add(f"{variable}: {error}{'' if str(error).endswith('?') else '.'}")

    for variable, setting in kubelet_schema.VARIABLES.items():
        path = tuple(setting.split("/"))
        is_mapping = isinstance(kubelet_settings.kind_of(path), dict)
        take(variable, kubelet_settings.nest({path: read(variable, mapping if is_mapping else lambda value: value)}))
    for variable in ("kubelet_feature_gates", "kube_feature_gates"):
        if gates := read(variable, strings):
            take(variable, {"featureGates": {gate.partition("=")[0].strip(): gate.partition("=")[2] for gate in gates}})
            break
    take("kubelet_config_extra_args", read("kubelet_config_extra_args", mapping, {}))
    try:
        return kubelet_settings.with_parallel_pulls(settings)
    except ValueError as error:
        read.problems.add(f"kubelet_config_extra_args: {error}.")
        return settings
