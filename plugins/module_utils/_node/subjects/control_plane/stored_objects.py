"""How objects lie in etcd, in the clear or under which key; and having the API server store them again."""

from __future__ import annotations

import re
import secrets
import string
from collections import Counter
from urllib.parse import quote

from ... import paths
from ...protocol import NodeError, NodeTask, Result
from ...system import kubeconfig, pki
from ...system.etcd_gateway import Gateway

IN_THE_CLEAR = "identity"
ENCRYPTED = re.compile(rb"k8s:enc:(\w+):v\d+:([^:]*):")
_MOST_PASSES = 5
_KEY_LENGTH = 32


class MakeEncryptionKey(NodeTask):
    """Its value is `key`: letters and digits, since Kubespray passes a key through text."""

    def needs_lock(self) -> bool:
        return False

    def run(self) -> Result:
        key = "".join(secrets.choice(string.ascii_letters + string.digits) for _position in range(_KEY_LENGTH))
        return Result(changed=False, values={"key": key})


class CountStoredObjects(NodeTask):
    """Its value is `counts`: for each resource, how many objects are stored with each provider and key name."""

    resources: list[str]
    observed_at: float  # So that no answer outlives the observation that it belongs to.

    def needs_lock(self) -> bool:
        return False

    def run(self) -> Result:
        counts = {resource: dict(Counter(_stored(resource).values())) for resource in self.resources}
        return Result(changed=False, values={"counts": counts})


class RewriteStoredObjects(NodeTask):
    """Updates, unchanged, each object that is stored otherwise than it should be, until etcd has no such object."""

    stored_as: dict[str, str]  # By resource, the provider and key name.

    def run(self) -> Result:
        rewritten = 0
        for resource, wanted in self.stored_as.items():
            rewritten += _rewrite_all(resource, wanted)
        message = f"{rewritten} objects were stored again; etcd has none that is stored otherwise"
        return Result(changed=bool(rewritten), message=message)


def _rewrite_all(resource: str, wanted: str) -> int:
    def stored_otherwise() -> list[str]:
        return [name for name, stored_as in _stored(resource).items() if stored_as != wanted]

    rewritten: set[str] = set()
    refusals: list[str] = []
    pending = stored_otherwise()
    for _pass in range(_MOST_PASSES):
        if pending:
            group_path = _group_path(resource)
            refusals = list(filter(None, (_rewrite(group_path, resource, name) for name in pending)))
            rewritten.update(pending)
            pending = stored_otherwise()
    if not pending:
        return len(rewritten)
    cause = refusals[0] if refusals else f"{pending[0]} keeps being stored otherwise, as by another API server"
    raise NodeError(
        f"{len(pending)} {resource} could not be stored again: {cause}. All can still be read. Fix that, and run again."
    )


def _rewrite(group_path: str, resource: str, name: str) -> str | None:
    """Returns why the API server refuses. An object that has changed or gone meanwhile needs nothing more."""
    namespace, _slash, own_name = name.rpartition("/")
    scope = f"/namespaces/{quote(namespace)}" if namespace else ""
    path = f"{group_path}{scope}/{resource.partition('.')[0]}/{quote(own_name)}"
    status, answer = kubeconfig.call(paths.ADMIN_KUBECONFIG, "GET", path)
    if status == 200:
        status, answer = kubeconfig.call(paths.ADMIN_KUBECONFIG, "PUT", path, answer)
    if status in (200, 404, 409):
        return None
    return f"for {name} the API server answers {status} ({answer.get('message')})"


def _group_path(resource: str) -> str:
    group = resource.partition(".")[2]
    if not group:
        return "/api/v1"
    status, answer = kubeconfig.call(paths.ADMIN_KUBECONFIG, "GET", f"/apis/{group}")
    if status != 200:
        raise NodeError(f"etcd has {resource}, and the API server does not serve {group}. Fix that, and run again.")
    return f"/apis/{answer['preferredVersion']['groupVersion']}"


def _stored(resource: str) -> dict[str, str]:
    """Returns the provider and key name of each object, by its namespace and name."""
    name, _dot, group = resource.partition(".")
    root = (pki.api_server_flag("etcd-prefix") or "/registry").strip("/")
    prefix = f"/{root}/{group}/{name}/" if group else f"/{root}/{name}/"
    stored = {}
    for key, value in Gateway.of_host().entries(prefix):
        encrypted = ENCRYPTED.match(value)
        stored[key[len(prefix) :]] = b":".join(encrypted.groups()).decode() if encrypted else IN_THE_CLEAR
    return stored
