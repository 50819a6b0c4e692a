"""The Lease that lets one run at a time take a rotation further. Each host's turn begins by renewing it."""

from contextlib import suppress

from ..._common import SlotwiseError
from ..._kube import controls, holders, records
from ..._kube.client import Client, Conflict, Json, NotFound
from ..._kube.health import poll
from ..._plan import UNCHANGED, Api, ApiTask, Result

_NAME = "slotwise.rotation"
_POLL = 2.0


def _path(namespace: str) -> str:
    return f"{controls.leases_path(namespace)}/{_NAME}"


def _holder(lease: Json | None) -> str:
    return str(lease["spec"].get("holderIdentity", "")) if lease else ""


def _write(client: Client, namespace: str, lease: Json | None) -> None:
    """Raises Conflict if another run has written since `lease` was read."""
    spec = {"holderIdentity": holders.this_run(), "renewTime": records.timestamp().replace("Z", ".000000Z")}
    if lease:
        client.put(_path(namespace), {**lease, "spec": spec})
    else:
        metadata = {"name": _NAME, "labels": {records.PREFIX + "lease": "rotation"}}
        client.post(controls.leases_path(namespace), {"metadata": metadata, "spec": spec})


def _taken(holder: str) -> SlotwiseError:
    return SlotwiseError(f"{holder or 'Another run'} is rotating, so this run stops. Wait until that one has ended.")


class ClaimRotation(ApiTask):
    """Watches another run's Lease until that run shows that it is alive, or has been silent for long enough."""

    namespace: str

    def run(self, api: Api) -> Result:
        seen = api.client.find(_path(self.namespace))
        holder = _holder(seen)

        def obstacle() -> str | None:
            now = api.client.find(_path(self.namespace))
            if now != seen:
                raise _taken(_holder(now) or holder)
            return None if holders.has_ended(holder) else f"{holder} may still be rotating"

        if holder not in ("", holders.this_run()):
            poll(obstacle, holders.SILENCE, interval=_POLL)
        _renew(api.client, self.namespace, seen)
        return UNCHANGED


class RenewClaim(ApiTask):
    namespace: str

    def run(self, api: Api) -> Result:
        lease = api.client.find(_path(self.namespace))
        if _holder(lease) != holders.this_run():
            raise _taken(_holder(lease))
        _renew(api.client, self.namespace, lease)
        return UNCHANGED


def _renew(client: Client, namespace: str, lease: Json | None) -> None:
    try:
        _write(client, namespace, lease)
    except Conflict:
        # This run's other hosts renew it too.
        holder = _holder(client.find(_path(namespace)))
        if holder != holders.this_run():
            raise _taken(holder) from None


class ReleaseClaim(ApiTask):
    namespace: str

    def run(self, api: Api) -> Result:
        release(api.client, self.namespace)
        return UNCHANGED


def release(client: Client, namespace: str) -> None:
    """Removes the Lease if it is this run's, or that of a run which is known to have ended."""
    lease = client.find(_path(namespace))
    if lease and (_holder(lease) == holders.this_run() or holders.has_ended(_holder(lease))):
        with suppress(NotFound, Conflict):
            version = {key: lease["metadata"][key] for key in ("uid", "resourceVersion")}
            client.delete(_path(namespace), {"preconditions": version})
