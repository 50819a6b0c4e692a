"""The kubeconfigs by which an API server calls its webhooks."""

import re
from collections.abc import Mapping
from typing import Any

from .....module_utils._node import paths
from ...._common import text
from ...._plan import Refusal
from ...._plan.owned_values import Key
from .inputs import Inputs, as_file


def url(value: object) -> str:
    if not re.fullmatch(r"https?://\S+", text(value)):
        raise ValueError("give a URL such as https://hook.example.org/path")
    return text(value)


def kubeconfig(cluster: Mapping[str, Any], *, cluster_name: str, user: str, context: str) -> dict[str, Any]:
    """The names are Kubespray's, so that a file which it wrote means the same."""
    return {
        "clusters": [{"name": cluster_name, "cluster": dict(cluster)}],
        "users": [{"name": user}] if user else [],
        "contexts": [{"name": context, "context": {"cluster": cluster_name, "user": user}}],
        "current-context": context,
    }


def wanted(inputs: Inputs, switch: str, flag: str, *, file_name: str, name: str) -> dict[Key, Any]:
    """Returns the flag, the volume and the file of a webhook, whose variables begin with the name of its switch."""
    given = inputs.given
    if f"{switch}_url" not in given:
        raise Refusal(f"{switch} is on, and nothing says whom to ask. Set {switch}_url.")
    skips_verification = given.get(f"{switch}_url_skip_tls_verify", False)
    cluster = {"server": given[f"{switch}_url"], "insecure-skip-tls-verify": skips_verification}
    if ca := given.get(f"{switch}_ca_data"):
        cluster["certificate-authority-data"] = ca
    values, path = inputs.file_of(flag, f"{paths.KUBERNETES}/{file_name}.yaml", file_name)
    document = kubeconfig(cluster, cluster_name=f"{name}-cluster", user=f"{name}-user", context=name)
    return values | as_file(path, document)
