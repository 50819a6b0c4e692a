"""What the inventory wants of one host. A variable that is not set means: keep what runs."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar
from urllib.parse import quote, unquote

from ....module_utils._node.smoke import WAIVERS, Smoke, SmokeCheck
from ..._common import (
    DAY,
    Problems,
    Version,
    address,
    boolean,
    duration,
    lenient_variable,
    mapping,
    show,
    strings,
    text,
    values,
    variable,
    variable_group,
    variable_names,
    x509,
)
from ..._common.gates import Gate, parse_gates
from ..._kube.objects.labels import Metadata, TaintKey, parse_labels, parse_taints
from ..components import kubelet_schema, kubelet_settings
from ..components.kubelet_settings import Flags, Settings
from ..findings import Check, parse_waivers
from . import kubelet_variables

T = TypeVar("T")
BINARIES = ("kubeadm", "kubectl", "kubelet")
# These marks stand in a download URL until the version and the architecture are known.
VERSION_MARK = "@VERSION@"
ARCH_MARK = "@ARCH@"
GATES = "slotwise_gates"


def _node_name(value: object) -> str | None:
    name = text(value).lower()
    if name and not re.fullmatch(r"(?=.{1,253}$)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*", name):
        raise ValueError("a Node's name takes letters, digits, '-' and '.'")
    return name or None


def directory(value: object) -> str:
    if not text(value).startswith("/"):
        raise ValueError("give an absolute path")
    return text(value).rstrip("/")


def _url(value: object) -> str:
    if not re.match(r"(https?|ftp|file)://\S+$", text(value)):
        raise ValueError("give a URL such as https://dl.k8s.io")
    return text(value).rstrip("/")


def _proxy(value: object) -> str:
    """Escapes the login. Python, apt and dnf would take what follows an @ or a / in it for the proxy's address."""
    scheme, separator, rest = text(value).rpartition("://")
    login, at, address = rest.rpartition("@")
    escaped = ":".join(quote(unquote(part), safe="") for part in login.split(":", 1))
    return f"{scheme}{separator}{escaped}{at}{address}"


def _releases(value: object) -> tuple[Version, ...]:
    releases = sorted(map(Version.parse, values.sequence(value)))
    if len({release.minor for release in releases}) < len(releases):
        raise ValueError("give one release of each minor version")
    return tuple(releases)


def _flags(value: object) -> Flags:
    items = [value] if isinstance(value, str) and value.lstrip().startswith("-") else values.sequence(value)
    words = [word for item in items for word in text(item).split()]
    if any(re.search(r"""["'\\$`]""", word) for word in words):
        raise ValueError("a flag cannot hold a quote, a backslash or a $; use kubelet_config_extra_args for that")
    return kubelet_settings.parse_flags(words)


def _certificate_names(value: object) -> tuple[str, ...]:
    names = [name.lower() for name in strings(value)]
    for name in names:
        if not re.fullmatch(r"(\*\.)?[a-z0-9:][-a-z0-9.:]*", name):
            raise ValueError(f"{show(name)} is neither an address nor a DNS name")
    return tuple(map(x509.canonical, names))


def _renewal_window(value: object) -> float:
    if re.fullmatch(r"[1-9]\d*", str(value).strip()):
        raise ValueError("give the unit too, such as 30d")
    return duration(value)


PINS = {
    "containerd": ("containerd_archive_checksum", "containerd_archive_checksums"),
    "containerd-static": ("containerd_static_archive_checksum", "containerd_static_archive_checksums"),
    "runc": ("runc_binary_checksum", "runc_checksums"),
    "etcd": ("etcd_binary_checksum", "etcd_binary_checksums"),
}
"""The variables with a download's checksum: by itself, and by architecture and version."""
_SOURCES: dict[str, Callable[[object], Any]] = {
    **dict.fromkeys(("github_url", "containerd_download_url", "runc_download_url", "etcd_download_url"), _url),
    **{name: parser for pair in PINS.values() for name, parser in zip(pair, (text, mapping), strict=True)},
    "containerd_static_binary": boolean,
}


@dataclass(frozen=True)
class Wanted:
    """The variables that several subjects read. `of` returns a subject's own variables."""

    version: Version | None = variable("kube_version", Version.parse)
    path: tuple[Version, ...] = variable("slotwise_upgrade_path", _releases, ())
    allow_downgrade: bool = variable("slotwise_allow_patch_downgrade", boolean, default=False)
    drain: bool = variable("drain_nodes", boolean, default=True)
    defragments_etcd: bool = variable("slotwise_etcd_defragment", boolean, default=True)
    timeout: float = variable("slotwise_ready_timeout", duration, 300.0)
    ignored_daemonsets: tuple[str, ...] = variable("slotwise_ignore_daemonsets", strings, ())
    waived: frozenset[Check | Smoke] = variable(WAIVERS, parse_waivers, frozenset())
    flags: Flags = variable("kubelet_custom_flags", _flags, {})
    labels: Mapping[str, str] = variable("node_labels", parse_labels, {})
    taints: Mapping[TaintKey, str] = variable("node_taints", parse_taints, {})

    node_name: str | None = variable("kube_override_hostname", _node_name)
    ip: str | None = variable("ip", address)
    ip6: str | None = variable("ip6", address)
    access_ip: str | None = variable("access_ip", address)
    ssh_address: str | None = lenient_variable("ansible_host", str)
    bin_dir: str | None = variable("bin_dir", directory)
    packages: tuple[str, ...] | None = variable("slotwise_packages", strings)
    join_timeout: float = variable("kubeadm_join_timeout", duration, 120.0)
    ignore_preflight: tuple[str, ...] = variable("kubeadm_ignore_preflight_errors", strings, ())
    patches_dir: str = variable("kubeadm_patches_dir", directory, "/etc/kubernetes/patches")
    discard_edits: tuple[str, ...] = variable("slotwise_discard_edits", strings, ())
    join_like: str | None = variable("slotwise_join_like", text)

    mirror: str = variable("dl_k8s_io_url", _url, "https://dl.k8s.io")
    sources: Mapping[str, Any] = variable_group(_SOURCES)
    download_here: bool = variable("download_localhost", boolean, default=False)
    download_cache: str = variable("download_cache_dir", text, "~/.cache/slotwise")
    http_proxy: str = variable("http_proxy", _proxy, "")
    https_proxy: str = variable("https_proxy", _proxy, "")
    no_proxy: tuple[str, ...] = variable("no_proxy", strings, ())

    renewal_window: float = variable("slotwise_certificate_renewal_window", _renewal_window, 30.0 * DAY)
    certificate_names: tuple[str, ...] = variable("supplementary_addresses_in_ssl_keys", _certificate_names, ())

    before: tuple[str, ...] = variable("slotwise_before_tasks", strings, ())
    after: tuple[str, ...] = variable("slotwise_after_tasks", strings, ())
    hooks: tuple[str, ...] = variable("post_upgrade_hooks", strings, ())

    reset: bool = variable("reset_nodes", boolean, default=True)
    ungraceful: bool = variable("allow_ungraceful_removal", boolean, default=False)

    settings: Settings = field(default_factory=dict)
    gates: tuple[Gate, ...] = ()
    urls: Mapping[str, str] = field(default_factory=dict)
    checksums: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    of_subjects: tuple[object, ...] = ()
    untemplated: frozenset[str] = frozenset()  # They are set, and what they say is not known.

    def of(self, kind: type[T]) -> T:
        return next((each for each in self.of_subjects if isinstance(each, kind)), None) or kind()

    def unless_waived(self, *checks: SmokeCheck) -> list[SmokeCheck]:
        return [check for check in checks if check.name not in self.waived]

    @property
    def metadata(self) -> Metadata:
        return Metadata(self.labels, self.taints)

    @property
    def proxies(self) -> dict[str, str]:
        given = {"http_proxy": self.http_proxy, "https_proxy": self.https_proxy, "no_proxy": ",".join(self.no_proxy)}
        return {name: value for name, value in given.items() if value}


VARIABLES = (
    *variable_names(Wanted),
    *kubelet_schema.VARIABLES,
    *kubelet_variables.PARSERS,
    *(f"{binary}_{suffix}" for binary in BINARIES for suffix in ("download_url", "checksums")),
    "kubelet_config_extra_args",
    "slotwise_kubelet_new_keys",
    "kubelet_feature_gates",
    "kube_feature_gates",
    GATES,
)


class VariableReader:
    """Reads variables, noting each that is bad."""

    def __init__(self, lookup: values.Lookup, problems: Problems) -> None:
        self.lookup = lookup
        self.problems = problems

    def __call__(self, name: str, parser: Callable[[object], Any], default: Any = None) -> Any:
        return self.problems.read(self.lookup, name, parser, default)


def parse(read: VariableReader, names: Collection[str], of_subjects: Iterable[type]) -> Wanted:
    """`names` are those of all the host's variables."""
    given = partial(read.problems.read_fields, lookup=read.lookup)
    gates = sorted(name for name in names if name == GATES or name.startswith(f"{GATES}_"))
    of_kubelet = read.problems.read_group(read.lookup, kubelet_variables.PARSERS)
    shared = given(Wanted)
    shared["flags"] = kubelet_variables.flags(of_kubelet) | shared.get("flags", {})
    return Wanted(
        **shared,
        of_subjects=tuple(kind(**given(kind)) for kind in of_subjects),
        settings=_settings(read, of_kubelet),
        gates=tuple(gate for name in gates for gate in read(name, partial(parse_gates, name), ())),
        urls={binary: url for binary in BINARIES if (url := read(f"{binary}_download_url", _url))},
        checksums={binary: pins for binary in BINARIES if (pins := read(f"{binary}_checksums", mapping))},
        untemplated=frozenset(read.problems.untemplated),
    )


def _settings(read: VariableReader, of_kubelet: Mapping[str, Any]) -> Settings:
    new_keys = read("slotwise_kubelet_new_keys", strings, ())
    settings: Settings = {}

    def take(name: str, given: Mapping[str, Any]) -> None:
        within_limits: Mapping[str, Any] = read.problems.parse(
            name, given, lambda _given: kubelet_settings.bounded(given), {}
        )
        for path, value in kubelet_settings.flatten(within_limits).items():
            try:
                settings[path] = value if path[0] in new_keys else kubelet_settings.coerce(path, value)
            except ValueError as error:
                read.problems.add(f"{name}: {error}{'' if str(error).endswith('?') else '.'}")

    for name, setting in kubelet_schema.VARIABLES.items():
        path = tuple(setting.split("/"))
        is_mapping = isinstance(kubelet_settings.kind_of(path), dict)
        parser = mapping if is_mapping else lambda value: value
        take(name, kubelet_settings.nest({path: read(name, parser)}))
    for name in ("kubelet_feature_gates", "kube_feature_gates"):
        if gates := read(name, strings):
            take(name, {"featureGates": {gate.partition("=")[0].strip(): gate.partition("=")[2] for gate in gates}})
            break
    take("kubelet_config_extra_args", read("kubelet_config_extra_args", mapping, {}))
    settings = kubelet_variables.settings(of_kubelet, settings) | settings
    try:
        return kubelet_settings.with_parallel_pulls(settings)
    except ValueError as error:
        read.problems.add(f"kubelet_config_extra_args: {error}.")
        return settings
