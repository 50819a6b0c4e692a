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
    metadata = lease["metadata"]
    spec = lease.get("spec") or {}
    claim = Claim(
        name=metadata["name"],
        holder=spec.get("holderIdentity") or "",
        seconds=spec.get("leaseDurationSeconds") or _UNSTATED_SECONDS,
        uid=metadata["uid"],
        revision=metadata["resourceVersion"],
    )
    annotations = metadata.get("annotations") or {}
    try:
        return claim.described_by(json.loads(annotations[ANNOTATION]))
    except (KeyError, ValueError):
        return claim


@contextmanager
def outages() -> Iterator[None]:
    """Turn any error of the API into StoreUnavailable, so that none costs a slot at once.

    Any refusal in mid-run may pass: a token is being refreshed, or a webhook is restarting.
    """
    try:
        yield
    except ApiError as error:
        raise StoreUnavailable(str(error)) from None


def _names(leases: list[Json]) -> set[str]:
    return {lease["metadata"]["name"] for lease in leases}


class LeaseStore:
    def __init__(self, client: Client, namespace: str) -> None:
        self._client = client
        self._namespace = namespace
        self._path = leases_path(namespace)
        self._acquire_times: dict[str, str] = {}  # By the Lease's UID.
        self._clashed: set[str] = set()  # The names of Leases that existed when we tried to create them.

    def claims(self) -> list[Claim]:
        with outages():
            leases = list(self._client.list(self._path, labelSelector=SELECTOR, limit=0))
            # A Lease that has lost its label would otherwise block its host unseen, and for ever.
            for name in self._clashed - _names(leases):
                unlabelled = self._client.find(f"{self._path}/{name}")
                if unlabelled:
                    leases.append(unlabelled)

        self._clashed &= _names(leases)
        self._acquire_times = {lease["metadata"]["uid"]: lease.get("spec", {}).get("acquireTime") for lease in leases}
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
        self._acquire_times[lease["metadata"]["uid"]] = lease["spec"]["acquireTime"]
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
                "acquireTime": self._acquire_times.get(claim.uid) or moment,
                "renewTime": moment,
            },
        }
