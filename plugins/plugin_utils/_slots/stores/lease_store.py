"""Claims as Kubernetes Leases."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from ..._common import SlotwiseError
from ..._kube.client import ApiError, Client, Conflict, Json, NotFound, Unavailable
from ..._kube.controls import leases_path
from ..model import Claim
from .store import ClaimConflict, StoreUnavailable

LABEL = "slotwise.kube/lease"
ANNOTATION = "slotwise.kube/slot"
SELECTOR = f"{LABEL} in (slot,queue)"
_UNSTATED_SECONDS = 60


def parse(lease: Json) -> Claim:
    metadata, spec = lease["metadata"], lease.get("spec") or {}
    claim = Claim(
        name=metadata["name"],
        holder=spec.get("holderIdentity") or "",
        seconds=spec.get("leaseDurationSeconds") or _UNSTATED_SECONDS,
        uid=metadata["uid"],
        revision=metadata["resourceVersion"],
    )
    try:
        return claim.described_by(json.loads((metadata.get("annotations") or {})[ANNOTATION]))
    except (KeyError, ValueError):
        return claim


@contextmanager
def outages() -> Iterator[None]:
    """Any refusal in mid-run may pass (a token being refreshed, a webhook restarting), so none costs a slot at once."""
    try:
        yield
    except ApiError as error:
        raise StoreUnavailable(str(error)) from None


class LeaseStore:
    def __init__(self, client: Client, namespace: str) -> None:
        self._client = client
        self._namespace = namespace
        self._path = leases_path(namespace)
        self._acquired: dict[str, str] = {}
        self._clashed: set[str] = set()

    def claims(self) -> list[Claim]:
        with outages():
            leases = list(self._client.list(self._path, labelSelector=SELECTOR, limit=0))
            # A Lease that has lost its label would otherwise block its host unseen, and for ever.
            for name in self._clashed - {lease["metadata"]["name"] for lease in leases}:
                if lease := self._client.find(f"{self._path}/{name}"):
                    leases.append(lease)
        self._clashed &= {lease["metadata"]["name"] for lease in leases}
        self._acquired = {lease["metadata"]["uid"]: lease.get("spec", {}).get("acquireTime") for lease in leases}
        return [parse(lease) for lease in leases]

    def create(self, claim: Claim) -> Claim:
        try:
            lease = self._client.post(self._path, self._lease(claim))
        except Conflict:
            self._clashed.add(claim.name)
            raise ClaimConflict(claim.name) from None
        except NotFound:
            raise SlotwiseError(
                f"The namespace {self._namespace} does not exist. Create it, or change rolling_slots_namespace."
            ) from None
        except Unavailable as error:
            raise StoreUnavailable(str(error)) from None
        self._acquired[lease["metadata"]["uid"]] = lease["spec"]["acquireTime"]
        return parse(lease)

    def update(self, claim: Claim) -> Claim:
        lease = self._lease(claim)
        # Without the uid, a PUT brings a deleted Lease back.
        lease["metadata"] |= {"uid": claim.uid, "resourceVersion": claim.revision}
        with self._unless_changed(claim):
            return parse(self._client.put(f"{self._path}/{claim.name}", lease))

    def delete(self, claim: Claim) -> None:
        preconditions = {"uid": claim.uid, "resourceVersion": claim.revision}
        with self._unless_changed(claim):
            self._client.delete(f"{self._path}/{claim.name}", {"preconditions": preconditions})

    @contextmanager
    def _unless_changed(self, claim: Claim) -> Iterator[None]:
        with outages():
            try:
                yield
            except (Conflict, NotFound):
                raise ClaimConflict(claim.name) from None

    def _lease(self, claim: Claim) -> Json:
        # The API accepts exactly six fractional digits, which isoformat() omits when they are zero.
        moment = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        return {
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {
                "name": claim.name,
                "labels": {LABEL: "slot" if claim.turn is None else "queue"},
                "annotations": {ANNOTATION: json.dumps(claim.record(), separators=(",", ":"))},
            },
            "spec": {
                "holderIdentity": claim.holder,
                "leaseDurationSeconds": claim.seconds,
                "acquireTime": self._acquired.get(claim.uid) or moment,
                "renewTime": moment,
            },
        }
