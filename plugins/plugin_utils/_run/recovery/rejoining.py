"""The I/O of a rejoin that is no step of its plan."""

import time

from ....module_utils._node.operations.host_files import ReadFiles
from ..._common.node_calls import OnNode, ask
from ..._kube import holders
from ..._operations import offline
from ..._operations.restore import rejoin
from ..._plan import Goal, Host, Plan, PlanInput
from ..._plan.inventory.groups import Groups
from ..store import RunStore, hosts_and_others


def inspect(store: RunStore, host: Host, on_node: OnNode) -> None:
    """Only a hash of the encryption configuration is kept."""
    named = rejoin.encryption_files(host)
    entries = ask(on_node, ReadFiles(named, recursive=True))["entries"] if named else {}
    store.encryption.save(rejoin.fingerprint(entries), host.name)


def plan(store: RunStore, inventory: Groups) -> tuple[Plan, PlanInput]:
    hosts, _others = hosts_and_others(store.observations_by_host(), Goal.REJOIN, inventory)
    encryption = {host.name: store.encryption.load(host.name) for host in hosts if offline.has_lock(host)}
    given = rejoin.RejoinInput(hosts, encryption, holders.this_run(), time.time())
    return rejoin.make_plan(given), PlanInput(Goal.REJOIN, offline.cluster_of(hosts, Goal.REJOIN), hosts)
