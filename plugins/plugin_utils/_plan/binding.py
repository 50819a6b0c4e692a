"""What an approval binds besides the changes: the Node, the machine, the peer, the variables and the task files. Pure.

Every variable that a run reads is bound, unless it is in MAY_DIFFER. So a new variable needs no line here.
"""

import hashlib
import hmac
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from . import Cluster, Host

ADDRESS = "ansible_host"
MAY_DIFFER = frozenset(
    {
        # Which files a run reads and writes, and what it shows.
        "slotwise_approved_plan",
        "slotwise_plan_file",
        "slotwise_plan_markdown_file",
        "slotwise_metrics_file",
        "slotwise_backup_file",
        "slotwise_backup_identity",
        "slotwise_kubeconfig_file",
        "slotwise_cluster_name",
        "slotwise_note",
        "rolling_slots_webhook_url",
        "slotwise_fail_on_drift",
        "slotwise_list_not_compared",
        "slotwise_fail_on_not_compared",
        "slotwise_ignore_variables",
        "rolling_slots_report_json",
        "rolling_slots_report_html",
        "download_cache_dir",
        "skip_confirmation",
        # How a controller reaches the cluster.
        ADDRESS,
        "rolling_slots_kubeconfig",
        "rolling_slots_context",
        "rolling_slots_api_servers",
        # How fast a run goes, and how long it waits.
        "rolling_slots_window",
        "rolling_slots_order",
        "rolling_slots_duration_hint",
        "rolling_slots_deadline",
        "rolling_slots_lease_seconds",
        "rolling_slots_wait_timeout",
        "slotwise_ready_timeout",
        "kubeadm_join_timeout",
        "drain_timeout",
        "drain_retries",
        "drain_retry_delay_seconds",
        "slotwise_drain_detach_timeout",
        # Consent to a loss, which the approved plan's own list of losses replaces.
        "slotwise_drain_force",
        "slotwise_drain_delete_emptydir_data",
        "slotwise_remove_local_volumes",
    }
)


@dataclass(frozen=True)
class Hooks:
    """A host's gates and task files, as hashes. They have no key yet, so they stay in the run."""

    variables: Mapping[str, str] = field(default_factory=dict)  # Those that list them, and those that they name.
    files: Mapping[str, str] = field(default_factory=dict)  # By a name that is the same on every controller.
    unbindable: tuple[str, ...] = ()  # Why it cannot be known what they will do.


@dataclass(frozen=True)
class Binding:
    """A host's `bound` in the plan's JSON. An empty field is not known, or does not apply."""

    offline: bool = False  # Whether the digests are keyed with the machine's ID, as they are when there is no API.
    node: str = ""
    node_uid: str = ""
    answers: bool = False
    machine: str = ""
    hostname: str = ""  # Tells apart the clones of a machine, while no kubelet's certificate does.
    hostname_digest: str = ""  # Digests are compared, as the plan hides a name or an address that came from a vault.
    groups: Sequence[str] = ()
    peer: str = ""
    peer_machine: str = ""
    node_ip: str = ""  # Of a host that joins.
    node_ip_digest: str = ""
    variables: Mapping[str, str] = field(default_factory=dict)
    hook_variables: Mapping[str, str] = field(default_factory=dict)
    hook_files: Mapping[str, str] = field(default_factory=dict)
    unbindable: Sequence[str] = ()

    @classmethod
    def parse(cls, entry: Mapping[str, Any]) -> "Binding":
        """Raises TypeError if a value is of the wrong kind. Keys that a later release has added are left out."""
        given = {}
        for key, empty in vars(cls()).items():
            given[key] = entry.get(key, empty)
            expected = list | tuple if isinstance(empty, tuple) else type(empty)
            if not isinstance(given[key], expected):
                raise TypeError(key)
        return cls(**given)

    def as_json(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value}


def hash_of(value: object) -> str:
    return hashlib.sha256(json.dumps(_in_order(value), default=str).encode()).hexdigest()


def _in_order(value: object) -> object:
    if isinstance(value, Mapping):
        return {str(key): _in_order(value[key]) for key in sorted(value, key=str)}
    if isinstance(value, list | tuple):
        return [_in_order(item) for item in value]
    return value


def digest(value: str, key: str) -> str:
    """The digest is keyed, so that a plan's reader cannot try passwords against it."""
    return hmac.new(key.encode(), value.encode(), hashlib.sha256).hexdigest()[:16]


def machine_of(host: Host) -> str:
    """systemd asks that a machine's ID be published only as a keyed hash."""
    if not (host.facts and host.facts.machine_id):
        return ""
    return digest("slotwise.kube machine", host.facts.machine_id)


def of_host(host: Host, cluster: Cluster, variables: Mapping[str, str], hooks: Hooks, offline: bool) -> Binding:
    facts = host.facts
    key = cluster.config_uid
    if offline:
        key = facts.machine_id if facts else ""
    bare = Binding(
        offline=offline,
        node=host.node_name,
        node_uid=cluster.node_of(host).uid,
        answers=facts is not None,
        machine=machine_of(host),
        hostname=facts.hostname if facts and not facts.kubelet_conf else "",
        groups=sorted(host.groups),
        unbindable=list(hooks.unbindable),
    )
    if not key:
        return bare
    if bare.hostname:
        bare = replace(bare, hostname_digest=digest(bare.hostname, key))

    def keyed(hashes: Mapping[str, str]) -> dict[str, str]:
        return {name: digest(f"{name} {hashes[name]}", key) for name in sorted(hashes)}

    bound = {name: value for name, value in variables.items() if name not in MAY_DIFFER or name == ADDRESS}
    if cluster.access_ips and not offline:
        # Other hosts set these, and they go into this host's local load balancer.
        bound["access_ip of a control plane"] = hash_of(sorted(cluster.access_ips.values()))
    return replace(bare, variables=keyed(bound), hook_variables=keyed(hooks.variables), hook_files=keyed(hooks.files))


def identity_differences(now: Binding, approved: Binding, registers: bool) -> Iterator[str]:
    """`registers` says that the approved work itself creates the Node, which then has a new UID."""
    has_api = not (now.offline or approved.offline)
    if has_api and now.node != approved.node:
        yield f"it is the Node {now.node}; approved was the Node {approved.node}"
    elif now.answers and not approved.answers:
        yield "it answers, and did not when the plan was made, so no work on that machine was approved"
    elif now.answers and now.machine != approved.machine:
        yield "it is another machine than was approved, by its machine ID; check its ansible_host"
    elif has_api and now.node_uid and now.node_uid != approved.node_uid and not registers:
        yield f"the Node {now.node} was created after the plan was made"
    elif now.offline and not approved.offline:
        yield "the API is down, and the approved plan can be compared only while it is up"
    elif now.hostname and approved.hostname and now.hostname_digest != approved.hostname_digest:
        yield f"it is the machine {now.hostname}; approved was the machine {approved.hostname}"
    elif now.offline and now.answers and not now.machine:
        yield "it has no /etc/machine-id, which a plan needs for its digests while the API is down"


def input_differences(now: Binding, approved: Binding, sentences: Mapping[str, str]) -> Iterator[str]:
    """`sentences` describes the differences of those variables whose values a plan shows."""
    for group in sorted(set(now.groups) ^ set(approved.groups)):
        yield f"it is {'now' if group in now.groups else 'no longer'} in the group {group}"
    if now.peer and now.peer != approved.peer:
        yield f"it would be made like {now.peer}; approved was {approved.peer or 'no peer'}, which has to answer"
    elif now.peer and now.peer_machine != approved.peer_machine:
        yield f"its peer {now.peer} is another machine than was approved"
    elif now.node_ip and now.node_ip_digest != approved.node_ip_digest:
        yield f"it would join with the address {now.node_ip}; approved was {approved.node_ip or 'none'}"
    for name, sentence in _variable_differences(now.variables, approved.variables).items():
        # The address counts only for a host that does not answer, as nothing else says which machine that is.
        if name != ADDRESS or not now.answers:
            yield sentences.get(name, sentence)


def hook_differences(now: Binding, approved: Binding) -> Iterator[str]:
    for reason in now.unbindable:
        yield f"its task files cannot be approved: {reason}"

    for name in _differing(now.hook_files, approved.hook_files):
        if name not in approved.hook_files:
            yield f"its gates or task files use the file {name}, which was not approved"
        elif name not in now.hook_files:
            yield f"its gates and task files no longer use the file {name}"
        else:
            yield f"the file {name} has other content than was approved"
    for sentence in _variable_differences(now.hook_variables, approved.hook_variables).values():
        yield f"for its gates or task files, {sentence}"


def _variable_differences(now: Mapping[str, str], approved: Mapping[str, str]) -> dict[str, str]:
    sentences = {}
    for name in _differing(now, approved):
        if name not in approved:
            sentences[name] = f"{name} is set, and was not when the plan was made"
        elif name not in now:
            sentences[name] = f"{name} is not set, and was when the plan was made"
        else:
            sentences[name] = f"{name} has another value than was approved"
    return sentences


def _differing(now: Mapping[str, str], approved: Mapping[str, str]) -> list[str]:
    return sorted(name for name in {*now, *approved} if now.get(name) != approved.get(name))
