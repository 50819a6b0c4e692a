"""What an operator can tell the runs on a cluster: pause, resume, stop, and let go of one node."""

import uuid
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from .._common import Problems, SlotwiseError, boolean, choice, near_miss, span, text
from .._kube import controls, events, health, identity, records, soak, unfinished
from .._kube.client import Client, Conflict, Json, NotFound
from .._kube.controls import EVERYONE, Controls, PauseOrStop
from .._kube.draining import surge, waiting_taint
from .._slots.model import slot_name
from .._slots.stores import lease_store
from .status import slot_of

ORDERS = ("pause", "resume", "stop", "release")
VARIABLES = {
    "order": "slotwise_steer",
    "group": "slotwise_steer_group",
    "node": "slotwise_steer_node",
    "reason": "slotwise_steer_reason",
    "force": "slotwise_steer_force",
}
"""The playbook's variable for each option of the action."""
_ORDERS_BY_OPTION = {"group": ("pause", "resume"), "node": ("release",), "force": ("release",)}


@dataclass(frozen=True)
class SteerRequest:
    order: str
    group: str
    node: str
    reason: str
    force: bool


def parse(options: Mapping[str, object], groups: Collection[str], problems: Problems) -> SteerRequest:
    """Reads the action's options. One that the order does not take is refused: ignoring it would widen the order."""
    given = {option: options[option] for option in VARIABLES if options.get(option) is not None}
    request = SteerRequest(
        order=problems.parse(VARIABLES["order"], given.get("order", ""), choice(*ORDERS), ""),
        group=problems.parse(VARIABLES["group"], given.get("group"), text, EVERYONE),
        node=problems.parse(VARIABLES["node"], given.get("node"), text, ""),
        reason=str(given.get("reason", "")),
        force=problems.parse(VARIABLES["force"], given.get("force"), boolean, default=False),
    )

    for option, orders in _ORDERS_BY_OPTION.items():
        if option in given and request.order and request.order not in orders:
            problems.add(
                f"{VARIABLES[option]} goes with {' and '.join(orders)}, not with {request.order}. Leave it out."
            )
    if request.order == "release" and not request.node:
        problems.add(f"{VARIABLES['node']} is not set. Name the Node or the inventory host to release.")
    # A group that has left the inventory can still be resumed.
    if request.order == "pause" and request.group not in (EVERYONE, *groups):
        meant = near_miss(request.group, groups, 0.6)
        advice = f"Did you mean {meant}?" if meant else "Give the inventory of the run with -i."
        problems.add(f"{VARIABLES['group']} is {request.group!r}, which is no group of the inventory. {advice}")
    return request


def check_names(names: Iterable[str], problems: Problems) -> None:
    known = list(VARIABLES.values())
    for name in names:
        if name.startswith(VARIABLES["order"]) and name not in known:
            problems.add(f"{name} is not a variable of steer; did you mean {near_miss(name, known, 0)}?")


@dataclass(frozen=True)
class SteerResult:
    changed: bool
    message: str


@dataclass(frozen=True)
class SteerCommands:
    client: Client
    namespace: str
    check_mode: bool = False

    def run(self, request: SteerRequest, inventory: identity.Inventory) -> SteerResult:
        match request.order:
            case "pause":
                return self.pause(request.group, request.reason)
            case "resume":
                return self.resume(request.group)
            case "stop":
                return self.stop(request.reason)
        return self.release(self._node_called(request.node, inventory), request.force)

    def pause(self, group: str, reason: str) -> SteerResult:
        order = _order(reason)
        before = self._update(lambda current: replace(current, pauses={group: order, **current.pauses}))
        subject = _group_in_words(group)
        if group in before.pauses:
            return SteerResult(changed=False, message=f"{subject} was already paused {before.pauses[group]}.")
        message = f"{subject} is paused: running hosts finish, and none takes a slot until you resume."
        return SteerResult(changed=True, message=message)

    def resume(self, group: str) -> SteerResult:
        """Resuming everyone lifts the groups' pauses too, and removes the record of a stop."""

        def change(current: Controls) -> Controls:
            if group == EVERYONE:
                return Controls()
            kept = {name: order for name, order in current.pauses.items() if name != group}
            return replace(current, pauses=kept)

        before = self._update(change)
        after = change(before)
        lifted = [name for name in before.pauses if name not in after.pauses]
        message = f"Resumed: {', '.join(lifted)}." if lifted else f"{_group_in_words(group)} was not paused."
        if after.pauses:
            message += f" Still paused: {', '.join(after.pauses)}."
        return SteerResult(changed=after != before, message=message)

    def stop(self, reason: str) -> SteerResult:
        order = replace(_order(reason), id=uuid.uuid4().hex)
        self._update(lambda current: replace(current, stop=order))
        message = "Every run that has begun lets its running hosts finish, and fails if any host still needs a slot."
        return SteerResult(changed=True, message=f"{message} The stop does not hold for new runs.")

    def release(self, node: str, force: bool) -> SteerResult:
        """Removes all that we hold on one node: its Lease, our cordon, the steering taint and the unfinished mark."""
        path = self._lease_path(node)
        lease = self.client.find(path)
        done = []
        if lease:
            done.append(self._check_deletable(node, lease, force))

        node_object = self.client.find(records.node_path(node))
        if not (node_object or lease):
            raise SlotwiseError(
                f"The cluster has no Node {node}, and no Lease for one. `kubectl get nodes` lists the names; "
                "to name a host instead, give its inventory with -i."
            )
        pods = [pod for pod in surge.surged(self.client) if pod.node == node]
        if node_object:
            done += _removals(node_object, [pod.key for pod in pods])

        if not self.check_mode:
            if lease:
                self._delete(node, path, lease, force)
            if node_object:
                records.uncordon(self.client, node)
                surge.give_back(self.client, pods)
                waiting_taint.clear(self.client, [node])
                unfinished.clear(self.client, node)
                soak.clear(self.client, node)
            if node_object and done:
                events.emit(self.client, node, "Released", f"{events.operator()} {', '.join(done)}", warning=True)

        message = f"{node}: {', '.join(done) or 'nothing of ours to release'}."
        if node_object:
            message += _caveats(node, node_object)
        return SteerResult(changed=bool(done), message=message)

    def _lease_path(self, node: str) -> str:
        return f"{controls.leases_path(self.namespace)}/{slot_name(node)}"

    def _node_called(self, name: str, inventory: identity.Inventory) -> str:
        """Returns the Node's name. A name that `status` shows is taken as it is, whatever the inventory says."""
        nodes = identity.read_nodes(self.client)
        if name in nodes or self.client.find(self._lease_path(name)):
            return name
        return inventory.node_called(name, nodes)

    def _check_deletable(self, node: str, lease: Json, force: bool) -> str:
        """Raises SlotwiseError if the Lease must stay. Otherwise returns its deletion in words."""
        slot = slot_of(lease, self.client.server_time())
        if lease_store.parse(lease).newer:
            raise SlotwiseError(f"A newer slotwise.kube wrote the Lease {slot.lease}. Upgrade the collection here.")
        if not (slot.stale or force):
            raise SlotwiseError(
                f"{slot.holder} is working on {node} (step: {slot.step}, last heard {span(slot.silent_seconds)} ago). "
                "Wait for it, end that run with Ctrl-C twice, or set slotwise_steer_force=true: the run then fails the "
                "host once it next renews the Lease. A task that is running goes on."
            )
        return f"deleted the {'stale' if slot.stale else 'live'} Lease of {slot.holder}"

    def _delete(self, node: str, path: str, lease: Json, force: bool) -> None:
        keys = ("uid",) if force else ("uid", "resourceVersion")
        try:
            self.client.delete(path, {"preconditions": {key: lease["metadata"][key] for key in keys}})
        except NotFound:
            return
        except Conflict:
            raise SlotwiseError(
                f"A run has just taken or renewed the slot of {node}. Look at `status` again."
            ) from None

    def _update(self, change: Callable[[Controls], Controls]) -> Controls:
        if self.check_mode:
            return controls.read(self.client, self.namespace)
        return controls.update(self.client, self.namespace, change)


def _removals(node_object: Json, surged_pods: Iterable[str]) -> list[str]:
    """Says in words what a release removes from the Node."""
    records.read(node_object, records.CORDON)  # A damaged or newer record raises here, before anything is removed.
    removals = []
    if records.cordon_of(node_object) is records.Cordon.OURS:
        removals.append("lifted our cordon")
    if waiting_taint.marked_by(node_object) is not None:
        removals.append("removed the steering taint")
    removals += [f"gave the surged pod {pod} back" for pod in surged_pods]

    labels = node_object["metadata"].get("labels") or {}
    if unfinished.read(node_object) is not None:
        removals.append("accepted it as it is, though its last check has not passed")
    elif unfinished.LABEL in labels:
        removals.append(f"removed the leftover label {unfinished.LABEL}")
    if soak.LABEL in labels:
        removals.append("accepted it as it is, though its soak has not passed")
    return removals


def _caveats(node: str, node_object: Json) -> str:
    """Says what a release does not put right. `node_object` is the Node from before the release."""
    caveats = ""
    if unfinished.is_marked(node_object):
        caveats += " No run will repeat its checks, gates or hooks for that change."
    if records.cordon_of(node_object) is records.Cordon.OPERATOR:
        caveats += f" Someone else cordoned it; `kubectl uncordon {node}` lifts that."
    if why := health.unready(node_object):
        caveats += f" It still uses a slot, since {why}. Fix it, or list it in rolling_slots_exempt_nodes."
    return caveats


def _order(reason: str) -> PauseOrStop:
    one_line = " ".join(reason.split())
    return PauseOrStop(events.operator(), records.timestamp(), one_line[:200])


def _group_in_words(group: str) -> str:
    return "The rollout" if group == EVERYONE else f"Group {group}"
