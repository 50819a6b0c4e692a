"""Kubespray's variables for the kubelet that it sets in terms of its own roles, or that need more than a new name."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from ..._common import address, boolean, choice, integer, strings, text
from ..components import tls_settings
from ..components.kubelet_settings import Flags, Path, Settings

_LOG_LEVEL = "kube_log_level"
_SWAP = ("memorySwap", "swapBehavior")
_SCOPES = ("kube", "system")


def _enforced(value: object) -> list[str] | None:
    """Kubespray's default is two quotation marks, which stand for the kubelet's own."""
    one_of = choice(
        "pods", "none", "kube-reserved", "system-reserved", "kube-reserved-compressible", "system-reserved-compressible"
    )
    return [one_of(name) for name in strings(value) if name != '""'] or None


def _swap_behavior(value: object) -> str:
    return {"noswap": "NoSwap", "limitedswap": "LimitedSwap"}[choice("noswap", "limitedswap")(value)]


def _suites(value: object) -> list[str] | None:
    return list(filter(None, tls_settings.cipher_suites(value).split(","))) or None


_ROWS: dict[str, tuple[tuple[str, ...], Callable[[object], Any]]] = {
    "kube_resolv_conf": (("resolvConf",), text),
    "kubelet_authorization_mode_webhook": (
        ("authorization", "mode"),
        lambda value: "Webhook" if boolean(value) else "AlwaysAllow",
    ),
    "kubelet_bind_address": (("address",), address),
    "kubelet_enforce_node_allocatable": (("enforceNodeAllocatable",), _enforced),
    "kubelet_swap_behavior": (_SWAP, _swap_behavior),
    "tls_cipher_suites": (("tlsCipherSuites",), _suites),
    "tls_min_version": (("tlsMinVersion",), tls_settings.version),
}
PARSERS: dict[str, Callable[[object], Any]] = {
    **{variable: parser for variable, (_path, parser) in _ROWS.items()},
    **{f"{scope}_reserved": boolean for scope in _SCOPES},
    **{f"{scope}_reserved_cgroups": text for scope in _SCOPES},
    **{f"{scope}_reserved_cgroups_for_service_slice": text for scope in _SCOPES},
    _LOG_LEVEL: integer,
}


def settings(given: Mapping[str, Any], others: Settings) -> Settings:
    """`others` are the settings that the other variables give."""
    wanted = {path: given[variable] for variable, (path, _parser) in _ROWS.items() if variable in given}
    if others.get(("failSwapOn",)) is not False:
        wanted.pop(_SWAP, None)
    for scope in _SCOPES:
        if given.get(f"{scope}_reserved"):
            usual = "/" + given.get(f"{scope}_reserved_cgroups_for_service_slice", f"{scope}.slice")
            wanted[f"{scope}ReservedCgroup",] = given.get(f"{scope}_reserved_cgroups", usual)
    return wanted


def flags(given: Mapping[str, Any]) -> Flags:
    """The log level is a flag, since Kubespray's own flag would override a setting."""
    return {"v": [str(given[_LOG_LEVEL])]} if _LOG_LEVEL in given else {}


def unknown_settings(untemplated: Collection[str]) -> list[Path]:
    """Returns the settings whose variables cannot be templated. Those have not been dropped."""
    unknown = [path for variable, (path, _parser) in _ROWS.items() if variable in untemplated]
    scopes = {variable.partition("_reserved")[0] for variable in untemplated if variable in PARSERS}
    return unknown + [(f"{scope}ReservedCgroup",) for scope in _SCOPES if scope in scopes]


def unknown_flags(untemplated: Collection[str]) -> list[str]:
    return ["v"] if _LOG_LEVEL in untemplated else []
