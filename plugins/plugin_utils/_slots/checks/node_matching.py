"""A play's hosts, matched to the cluster's Nodes once, before the first is admitted. Pure."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..._common import Problems, names
from ..._kube.identity import STATED, Ambiguous, Inventory, Nodes
from ..model import Candidate
from ..play_spec import InventoryHost, PlaySpec

_MOST_PROBLEMS = 20


def match(spec: PlaySpec, nodes: Nodes) -> PlaySpec:
    """Return `spec` in terms of Nodes. Raise InputError if it is not clear which Node a host of the play is."""
    problems = Problems()
    inventory = Inventory(spec.inventory, lambda host: spec.inventory[host].identity)
    in_play = {candidate.host for candidate in spec.candidates}

    node_of: dict[str, str] = {}
    groups_of: dict[str, frozenset[str]] = {}
    for host, (identity, groups) in spec.inventory.items():
        try:
            node_of[host] = inventory.node_of(identity, nodes)
            possible_nodes: Sequence[str] = [node_of[host]]
        except Ambiguous as error:
            # Counting a broken Node in too many groups only makes hosts wait.
            possible_nodes = error.candidates
            if host in in_play and len(problems.found) < _MOST_PROBLEMS:
                problems.add(str(error))
        for node in possible_nodes:
            groups_of[node] = groups_of.get(node, frozenset()) | groups

    candidates = [
        replace(candidate, node=node_of[candidate.host]) for candidate in spec.candidates if candidate.host in node_of
    ]
    _refuse_doubles(candidates, spec.inventory, problems)

    exempt = set()
    for name in spec.settings.exempt_nodes:
        try:
            exempt.add(inventory.node_called(name, nodes))
        except Ambiguous as error:
            problems.add(f"rolling_slots_exempt_nodes lists {name}. {error}")

    problems.check()
    config = replace(spec.config, groups_of=groups_of)
    return replace(spec, config=config, candidates=candidates, exempt=frozenset(exempt), inventory={})


def _refuse_doubles(candidates: Sequence[Candidate], hosts: Mapping[str, InventoryHost], problems: Problems) -> None:
    """Note a problem for each Node that several hosts match.

    Hosts that the inventory gives the same Node name are no problem: they are meant to share it, and take turns.
    """
    by_node = defaultdict(list)
    for candidate in candidates:
        by_node[candidate.node].append(candidate.host)
    for node, sharing in by_node.items():
        inventory_names = {hosts[host].identity.default for host in sharing}
        if len(inventory_names) > 1 and len(problems.found) < _MOST_PROBLEMS:
            problems.add(
                f"More than one host matches the Node {node}: {names(sharing)}. Set {STATED} for each: "
                f"to {node} if it is that Node, and to its own name if it is not."
            )
