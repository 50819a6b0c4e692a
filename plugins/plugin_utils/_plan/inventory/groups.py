"""Kubespray's groups, under their current and legacy names."""

from collections.abc import Iterable, Mapping, Sequence

CONTROL_PLANE = "kube_control_plane"
NODE = "kube_node"
ETCD = "etcd"
ROUTE_REFLECTOR = "calico_rr"
CLUSTER = "k8s_cluster"
OF_NODES = frozenset({CONTROL_PLANE, NODE, ROUTE_REFLECTOR})
Groups = Mapping[str, Sequence[str]]

# With force_valid_group_names, Ansible turns the dash of a legacy name into an underscore.
_SPELLINGS = {
    CONTROL_PLANE: (CONTROL_PLANE, "kube-master", "kube_master"),
    NODE: (NODE, "kube-node"),
    ROUTE_REFLECTOR: (ROUTE_REFLECTOR, "calico-rr"),
    ETCD: (ETCD,),
}
_SPELLINGS[CLUSTER] = (*_SPELLINGS[CONTROL_PLANE], *_SPELLINGS[NODE], *_SPELLINGS[ROUTE_REFLECTOR])


def spellings(groups: Groups, name: str) -> list[str]:
    """The inventory's groups that make up this one. Unlike `group_by`, this does not depend on --limit."""
    return [spelling for spelling in _SPELLINGS[name] if spelling in groups]


def members(groups: Groups, name: str) -> list[str]:
    return list(dict.fromkeys(host for spelling in spellings(groups, name) for host in groups[spelling]))


def canonical(names: Iterable[str]) -> frozenset[str]:
    """A host's groups, with those that they imply."""
    declared = set(names)
    implied = {name for name, known in _SPELLINGS.items() if declared.intersection(known)}
    return frozenset(declared | implied)


def runs_only_etcd(in_groups: frozenset[str]) -> bool:
    return ETCD in in_groups and not in_groups & OF_NODES


def runs_control_plane_or_etcd(in_groups: frozenset[str]) -> bool:
    return CONTROL_PLANE in in_groups or ETCD in in_groups


def undeclared(groups: Groups, hosts: Iterable[str]) -> dict[str, list[str]]:
    """For each of these hosts, the groups that it is in only by implication. Their group_vars have not loaded."""
    chosen = dict.fromkeys(hosts)
    missing: dict[str, list[str]] = {}
    for name in _SPELLINGS:
        declared = set(groups.get(name, ()))
        for host in members(groups, name):
            if host in chosen and host not in declared:
                missing.setdefault(host, []).append(name)
    return missing
