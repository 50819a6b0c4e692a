"""The copies of the CAs, and the tokens, that the API itself keeps."""

import base64
import json
import math
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime

from ..._common import names, x509
from ..._kube import health, records
from ..._kube.client import Client, Json, NotFound
from ..._kube.system_objects import cluster_info, config_map_path
from ..._plan import UNCHANGED, Api, ApiTask, Result

_CLUSTER_INFO = config_map_path("cluster-info", "kube-public")
_OF_AGGREGATED_SERVERS = config_map_path("extension-apiserver-authentication")
_LEGACY_TOKENS = "type=kubernetes.io/service-account-token"
_RENEWED = f"{records.PREFIX}token-renewed"


class PublishAuthority(ApiTask):
    """Gives cluster-info the bundle, which joining nodes and every plan know the cluster by."""

    bundle: str

    def run(self, api: Api) -> Result:
        _endpoint, published = cluster_info(api.client)
        if published == self.bundle:
            return UNCHANGED
        stored = api.client.get(_CLUSTER_INFO)
        kubeconfig = stored["data"]["kubeconfig"].replace(_encoded(published), _encoded(self.bundle))
        api.client.patch(_CLUSTER_INFO, {"data": {"kubeconfig": kubeconfig}})
        return Result()


def _encoded(pem: str) -> str:
    return base64.b64encode(pem.encode()).decode()


class AwaitPodsAuthority(ApiTask):
    """Waits until the controller manager has given the CA to every namespace, for the pods that start from now on."""

    authority: str

    def run(self, api: Api) -> Result:
        def obstacle() -> str | None:
            copies = api.client.list("/api/v1/configmaps", fieldSelector="metadata.name=kube-root-ca.crt")
            lacking = [copy["metadata"]["namespace"] for copy in copies if not self._is_in(copy)]
            lacking = [namespace for namespace in lacking if not _is_being_deleted(api.client, namespace)]
            return f"it is not in {names(lacking)}" if lacking else None

        advice = "See the controller manager's log, and whether its --root-ca-file is the cluster's ca.crt."
        health.wait(obstacle, api.timeout, "The new CA has not reached each kube-root-ca.crt", advice)
        return UNCHANGED

    def _is_in(self, copy: Json) -> bool:
        return x509.has_authority((copy.get("data") or {}).get("ca.crt"), self.authority)


def _is_being_deleted(client: Client, namespace: str) -> bool:
    stored = client.find(f"/api/v1/namespaces/{namespace}")
    return stored is None or "deletionTimestamp" in stored["metadata"]


class WithdrawAuthorities(ApiTask):
    """The API servers only ever add to what aggregated servers, schedulers and controller managers trust."""

    key_hashes: list[str]

    def run(self, api: Api) -> Result:
        data = (api.client.find(_OF_AGGREGATED_SERVERS) or {}).get("data") or {}
        patch = {}
        for key, bundle in data.items():
            trusted = x509.load(bundle)
            kept = [authority.pem for authority in trusted if authority.key_hash not in self.key_hashes]
            if len(kept) < len(trusted):
                patch[key] = "".join(kept)
        if patch:
            api.client.patch(_OF_AGGREGATED_SERVERS, {"data": patch})
        return Result(changed=bool(patch))


def legacy_tokens(client: Client, valid_keys: Collection[str]) -> dict[str, float]:
    """Returns, by namespace/name, when each token Secret was renewed.

    The time is infinite for a Secret that has yet to be, as none of these public keys has signed its token.
    """
    valid = {_key_id(public_key) for public_key in valid_keys}
    found = {}
    for secret in client.list("/api/v1/secrets", fieldSelector=_LEGACY_TOKENS):
        token = (secret.get("data") or {}).get("token")
        is_due = token and _signed_with(token) not in valid
        name = f"{secret['metadata']['namespace']}/{secret['metadata']['name']}"
        found[name] = math.inf if is_due else _renewed_at(secret)
    return found


def _renewed_at(secret: Json) -> float:
    with suppress(KeyError, ValueError):
        return datetime.fromisoformat(secret["metadata"]["annotations"][_RENEWED]).timestamp()
    return 0.0


def _key_id(public_key: str) -> str:
    """A token's header names its signing key by the key's hash, in base64url."""
    digest = bytes.fromhex(x509.key_hash(public_key).removeprefix("sha256:"))
    return base64.urlsafe_b64encode(digest).decode().rstrip("=")


def _signed_with(stored_token: str) -> str:
    with suppress(ValueError, LookupError, TypeError):
        header = base64.b64decode(stored_token).partition(b".")[0]
        return str(json.loads(base64.urlsafe_b64decode(header + b"=="))["kid"])
    return ""


class RenewLegacyTokens(ApiTask):
    """The controller manager fills a token that has been emptied. Copies outside the cluster end at once."""

    secrets: list[str]

    def run(self, api: Api) -> Result:
        by_path = {"/api/v1/namespaces/{}/secrets/{}".format(*secret.split("/")): secret for secret in self.secrets}
        for path in by_path:
            # By this time, a later run tells which pods started with the old token.
            with suppress(NotFound):
                api.client.get(path)  # The server's time is that of its last answer.
                annotations = {_RENEWED: records.timestamp(api.client.server_time())}
                api.client.patch(path, {"metadata": {"annotations": annotations}, "data": {"token": None}})

        def obstacle() -> str | None:
            empty = [secret for path, secret in by_path.items() if _lacks_token(api.client.find(path))]
            return f"there is none in {names(empty)}" if empty else None

        advice = "See the controller manager's log, and run again."
        health.wait(obstacle, api.timeout, "The legacy token Secrets have no new token", advice)
        return Result()


def _lacks_token(secret: Json | None) -> bool:
    return secret is not None and not (secret.get("data") or {}).get("token")
