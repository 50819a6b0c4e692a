"""Whom an API server lets in: OIDC, a token webhook, anonymous requests, and the file that can replace their flags."""

from collections.abc import Callable, Mapping
from typing import Any

from ...._common import boolean, mapping, sequence, text
from ...._plan import Refusal
from ...._plan.components import kubeadm
from ...._plan.owned_values import Key
from .. import component_settings, config_files
from ..component_settings import volume
from . import webhook_files
from .inputs import Inputs, as_file

CONFIG_FLAG = "authentication-config"
WEBHOOK_FLAG = "authentication-token-webhook-config-file"
_USE_FILE = "kube_apiserver_use_authentication_config_file"
_WEBHOOK = "kube_webhook_token_auth"
_JWT = "kube_apiserver_authentication_config_jwt"
_ANONYMOUS = "kube_apiserver_authentication_config_anonymous"
_ANONYMOUS_AUTH = "kube_api_anonymous_auth"
_OIDC = {
    "kube_oidc_url": "oidc-issuer-url",
    **{
        f"kube_oidc_{name}": f"oidc-{name.replace('_', '-')}"
        for name in ("client_id", "ca_file", "username_claim", "username_prefix", "groups_claim", "groups_prefix")
    },
}
_HEALTH_PATHS = ("/healthz", "/livez", "/readyz")
_LIMITS_ANONYMOUS_FROM = 32  # The minor release.


def _issuers(value: object) -> list[dict[str, Any]]:
    issuers = [mapping(entry) for entry in sequence(value)]
    for entry in issuers:
        issuer = mapping(entry.get("issuer") or {})
        if not (str(issuer.get("url")).startswith("https://") and issuer.get("audiences")):
            raise ValueError("give each entry an issuer with an https url and audiences")
        if not mapping(entry.get("claimMappings") or {}).get("username"):
            raise ValueError("give each entry claimMappings with a username")
    return issuers


def _anonymous(value: object) -> dict[str, Any]:
    given = mapping(value)
    if given.keys() - {"enabled", "conditions"}:
        raise ValueError("give enabled, and at most conditions")
    conditions = [{"path": text(mapping(entry).get("path"))} for entry in sequence(given.get("conditions") or [])]
    return {"enabled": boolean(given.get("enabled", False)), "conditions": conditions}


PARSERS: dict[str, Callable[[object], Any]] = {
    **dict.fromkeys(("kube_oidc_auth", _USE_FILE, _ANONYMOUS_AUTH), boolean),
    **dict.fromkeys(("kube_webhook_token_auth", "kube_webhook_token_auth_url_skip_tls_verify"), boolean),
    **dict.fromkeys((*_OIDC, "kube_webhook_token_auth_ca_data"), text),
    "kube_webhook_token_auth_url": webhook_files.url,
    _JWT: _issuers,
    _ANONYMOUS: _anonymous,
}


def wanted(inputs: Inputs) -> dict[Key, Any]:
    values = {}
    if inputs.is_on(_WEBHOOK, _WEBHOOK):
        values = webhook_files.wanted(
            inputs, _WEBHOOK, WEBHOOK_FLAG, file_name="webhook-token-auth-config", name="webhook-token-auth"
        )
    if inputs.is_on(_USE_FILE, "kube_apiserver_authentication_config_"):
        if inputs.given.get("kube_oidc_auth"):
            inputs.ignore("kube_oidc_auth", f"with {_USE_FILE}, the issuers are those of {_JWT}")
        return values | _from_the_inventory(inputs)

    for variable in (_JWT, _ANONYMOUS):
        if inputs.given.get(variable):
            inputs.ignore(variable, f"it needs {_USE_FILE}")
    if inputs.is_on("kube_oidc_auth", "kube_oidc_"):
        values |= _oidc(inputs)
    return values | _anonymous_auth(inputs, {**inputs.has, **values})


def _oidc(inputs: Inputs) -> dict[Key, Any]:
    given = inputs.given
    if inputs.flag(CONFIG_FLAG) or not {"kube_oidc_url", "kube_oidc_client_id"} <= given.keys():
        inputs.ignore("kube_oidc_auth", f"it needs kube_oidc_url and kube_oidc_client_id, and no --{CONFIG_FLAG}")
        return {}
    values = component_settings.of_flags({flag: [given[name]] for name, flag in _OIDC.items() if name in given})
    if ca := given.get("kube_oidc_ca_file"):
        values |= inputs.mounted(ca, "oidc-ca", volume(ca, ca, read_only=True, kind="File"))
    return values


def _anonymous_auth(inputs: Inputs, has: Mapping[Key, Any]) -> dict[Key, Any]:
    is_allowed = inputs.given.get(_ANONYMOUS_AUTH)
    running = inputs.flag("anonymous-auth")
    if is_allowed is None:
        return {}
    if inputs.flag(CONFIG_FLAG):
        return {} if is_allowed and running is None else _with_file(inputs, {"anonymous": _keeping_probes(inputs)})
    if is_allowed:
        return {("flag", "anonymous-auth"): ["true"]} if running else {}
    if str(running).lower() == "false" or not _probe_paths(inputs):
        return {("flag", "anonymous-auth"): ["false"]}

    if has.get(("flag", "oidc-issuer-url")):
        raise Refusal(
            f"With {_ANONYMOUS_AUTH} false, the API server's probes need --{CONFIG_FLAG}, which does not go with the "
            f"OIDC flags. Set {_USE_FILE}, and move the issuer to {_JWT}."
        )
    return _with_file(inputs, {"anonymous": _keeping_probes(inputs)})


def _from_the_inventory(inputs: Inputs) -> dict[Key, Any]:
    issuers = inputs.given.get(_JWT, [])
    if inputs.flag("oidc-issuer-url") and not issuers:
        raise Refusal(f"{_USE_FILE} replaces the OIDC flags, and their users would be locked out. Set {_JWT}.")
    displaced = {key: None for key in inputs.has if key[0] == "flag" and key[1].startswith("oidc-")}
    return displaced | _with_file(inputs, {"jwt": issuers, "anonymous": _keeping_probes(inputs)})


def _keeping_probes(inputs: Inputs) -> dict[str, Any]:
    """Returns who may be anonymous. The kubelet probes with no credentials, and would keep restarting the server."""
    was_allowed = str(inputs.flag("anonymous-auth")).lower() != "false"
    usual = {"enabled": inputs.given.get(_ANONYMOUS_AUTH, was_allowed), "conditions": []}
    asked: dict[str, Any] = inputs.given.get(_ANONYMOUS) or usual
    allowed = [condition["path"] for condition in asked["conditions"]] if asked["enabled"] else []
    probed = _probe_paths(inputs)
    is_open_to_all = asked["enabled"] and not allowed
    if is_open_to_all or set(probed) <= set(allowed):
        return asked

    if inputs.release.minor < _LIMITS_ANONYMOUS_FROM:
        raise Refusal(
            "With no anonymous requests the API server's own probes would fail, and before Kubernetes "
            f"1.{_LIMITS_ANONYMOUS_FROM} they cannot be allowed alone. Allow anonymous requests, or upgrade first."
        )
    open_paths = dict.fromkeys([*allowed, *_HEALTH_PATHS, *probed])
    return {"enabled": True, "conditions": [{"path": path} for path in open_paths]}


def _probe_paths(inputs: Inputs) -> list[str]:
    server = kubeadm.api_server(inputs.host.seen.control_plane)
    return server.probe_paths if server else []


def _with_file(inputs: Inputs, settings: Mapping[str, Any]) -> dict[Key, Any]:
    values, path, header = inputs.structured_file(
        CONFIG_FLAG, "AuthenticationConfiguration", inputs.release.minor >= 34
    )
    document = header | config_files.load(inputs.text_before_ours(path)) | dict(settings)

    if inputs.release.minor < _LIMITS_ANONYMOUS_FROM:
        # There the flag goes on saying whether anonymous requests are allowed.
        return values | as_file(path, {key: value for key, value in document.items() if key != "anonymous"})
    return values | {("flag", "anonymous-auth"): None} | as_file(path, document)
