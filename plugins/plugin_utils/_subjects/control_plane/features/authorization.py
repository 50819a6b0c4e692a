"""An authorization webhook, and the file that can replace --authorization-mode."""

from collections.abc import Callable
from typing import Any

from ...._common import boolean, mapping, sequence
from ...._plan import Refusal
from ...._plan.owned_values import Key
from .. import config_files
from . import webhook_files
from .inputs import Inputs, as_file

CONFIG_FLAG = "authorization-config"
WEBHOOK_FLAG = "authorization-webhook-config-file"
_USE_FILE = "kube_apiserver_use_authorization_config_file"
_AUTHORIZERS = "kube_apiserver_authorization_config_authorizers"
_USUAL = [{"type": "Node", "name": "node"}, {"type": "RBAC", "name": "rbac"}]
_WEBHOOK = "kube_webhook_authorization"


def _authorizers(value: object) -> list[dict[str, Any]]:
    authorizers = [mapping(entry) for entry in sequence(value)]
    for entry in authorizers:
        if not (entry.get("type") and entry.get("name")):
            raise ValueError("give each authorizer a type and a name")
        if (entry["type"] == "Webhook") != ("webhook" in entry):
            raise ValueError("give each authorizer of the type Webhook, and no other, a webhook")
    return authorizers


PARSERS: dict[str, Callable[[object], Any]] = {
    **dict.fromkeys(
        (_USE_FILE, "kube_webhook_authorization", "kube_webhook_authorization_url_skip_tls_verify"), boolean
    ),
    "kube_webhook_authorization_url": webhook_files.url,
    _AUTHORIZERS: _authorizers,
}


def wanted(inputs: Inputs) -> dict[Key, Any]:
    values = {}
    if inputs.is_on(_WEBHOOK, _WEBHOOK):
        values = webhook_files.wanted(
            inputs, _WEBHOOK, WEBHOOK_FLAG, file_name="webhook-authorization-config", name="webhook-token-authz"
        )
    if inputs.is_on(_USE_FILE, _AUTHORIZERS):
        return values | _with_file(inputs)
    if inputs.given.get(_AUTHORIZERS):
        inputs.ignore(_AUTHORIZERS, f"it needs {_USE_FILE}")
    if inputs.flag(CONFIG_FLAG) and inputs.given.get("authorization_modes"):
        inputs.ignore("authorization_modes", f"the API server has --{CONFIG_FLAG}")
        values["flag", "authorization-mode"] = None
    return values


def _with_file(inputs: Inputs) -> dict[Key, Any]:
    values, path, header = inputs.structured_file(CONFIG_FLAG, "AuthorizationConfiguration", inputs.release.minor >= 32)
    authorizers = inputs.given.get(_AUTHORIZERS) or config_files.load(inputs.text_before_ours(path)).get("authorizers")
    if not authorizers and inputs.flag("authorization-mode") not in (None, "Node,RBAC"):
        raise Refusal(
            f"{_USE_FILE} replaces --authorization-mode={inputs.flag('authorization-mode')}. Set {_AUTHORIZERS}."
        )
    document = {**header, "authorizers": authorizers or _USUAL}

    flags = [key[1] for key in (*inputs.has, ("flag", WEBHOOK_FLAG)) if key[0] == "flag"]
    displaced = [flag for flag in flags if flag == "authorization-mode" or flag.startswith("authorization-webhook-")]
    return values | {("flag", flag): None for flag in displaced} | as_file(path, document)
