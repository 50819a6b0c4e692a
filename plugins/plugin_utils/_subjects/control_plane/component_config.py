"""The flags, volumes and audit policy of a control plane's components. Only the component concerned restarts."""

from dataclasses import dataclass
from typing import Any

from ....module_utils._node import paths
from ....module_utils._node.subjects.control_plane import component_config as on_node
from ....module_utils._node.subjects.control_plane.audit_policy import AuditPolicies, FindAuditPolicies
from ....module_utils._node.subjects.control_plane.component_config import ComponentChange
from ....module_utils._node.system.files import Write
from ..._common import Version, names, yaml_text
from ..._plan import (
    Check,
    Cluster,
    Draft,
    Goal,
    Host,
    Level,
    Phase,
    Probe,
    Refusal,
    Role,
    Subject,
    Trait,
    node_lists,
    proposes,
    questions,
)
from ..._plan.components import component_transaction, etcd_hosts, kubeadm, quorum, version_change
from ..._plan.owned_values import Convergence, Key, OwnedValues, Values, converge
from . import (
    audit_policy,
    component_restart,
    component_settings,
    manifest_upgrade,
    manifests,
    named_files,
    wanted_settings,
)
from .component_settings import ENCRYPTION, SECTIONS
from .manifests import Tree
from .wanted_settings import Variables

_ETCD_SERVERS: Key = ("flag", "etcd-servers")


@dataclass(frozen=True)
class Reconfiguration:
    """What changes in one component of a control plane."""

    name: str
    wanted: Values  # By the inventory.
    running: Values
    convergence: Convergence
    changes: Values  # Those of `convergence`, etcd's endpoints, and NO_PROXY.

    def applied(self, tree: Tree) -> Tree:
        """Returns the manifest with these changes. It may be the one that runs, or one that an upgrade would write."""
        has = component_settings.of_manifest(tree)
        unmet = {key: new for key, new in self.wanted.items() if not component_settings.same(key, new, has.get(key))}
        return component_settings.in_manifest(tree, {**unmet, **self.changes})

    def writes(self, *manifest: Write) -> list[Write]:
        files = [Write(key[1], text) for key, text in self.changes.items() if key[0] == "file"]
        written = [file for file in files if file.content]
        removed = [file for file in files if not file.content]
        # A file comes before the flag that names it, and goes after it.
        ordered = [*written, *manifest, *removed]
        return self.convergence.recorded(self.name, ordered) if self.convergence.changes else ordered


def planned(host: Host, cluster: Cluster, draft: Draft) -> list[Reconfiguration]:
    """Returns the reconfiguration of each component that has one. `draft` only gets notes and questions."""
    texts = host.seen.control_plane.manifests if host.seen.control_plane else {}
    plans = [_plan(host, cluster, name, texts[name], draft) for name in SECTIONS if name in texts]
    return [plan for plan in plans if plan]


def _plan(host: Host, cluster: Cluster, name: str, text: str, draft: Draft) -> Reconfiguration | None:
    owned = OwnedValues.on(host, name)
    only_etcd = cluster.goal is Goal.UPDATE_ENDPOINTS
    following = _etcd_servers(host, cluster, name)
    if not only_etcd:
        following |= _exemptions(host, cluster, name, text)
    # The manifest is not even read where nothing is asked of it, since we may be unable to.
    trial = Draft()
    asked = wanted_settings.of_component(host, name, {}, trial) or owned.entries or _newer_policy(host, name)
    if not (following or (asked and not only_etcd)):
        draft.add(**vars(trial.proposal))
        return None
    running = component_settings.of_manifest(manifests.parse(name, text))
    if only_etcd:
        return Reconfiguration(name, {}, running, Convergence(), following)
    policies = host.seen.find(AuditPolicies) if name == "kube-apiserver" else None
    if policies:
        running |= {("file", path): content for path, content in policies.texts.items()}
    original = owned.original(running)
    unknown = wanted_settings.unknown(host)
    wanted = wanted_settings.of_component(host, name, original, draft)
    policy = _policy(host, {**original, **wanted}, running) if name == "kube-apiserver" else {}

    def stays(key: Key) -> bool:
        return bool(unknown) or component_settings.holds_the_keys(running, key)

    convergence = converge(running, owned, wanted | policy, component_settings.same, stays)
    if kept := [key[-1] for key in convergence.after.entries if key not in wanted | policy]:
        why = f"{names(unknown)} cannot be templated" if unknown else "Secrets are encrypted with its keys"
        draft.note(f"{name} keeps {names(kept)}, which we set, since {why}")
    changes = {key: value for key, value in following.items() if key not in wanted} | dict(convergence.changes)
    return Reconfiguration(name, wanted, running, convergence, changes)


def _etcd_servers(host: Host, cluster: Cluster, name: str) -> dict[Key, Any]:
    """Returns the API server's new --etcd-servers, if a member of an external etcd has come or gone."""
    if name != "kube-apiserver" or not cluster.external_etcd:
        return {}
    listed = etcd_hosts.servers_of(host)
    servers = etcd_hosts.endpoints(host, cluster, listed)
    return {_ETCD_SERVERS: [",".join(servers)]} if servers != listed else {}


def _exemptions(host: Host, cluster: Cluster, name: str, text: str) -> dict[Key, Any]:
    """The entries that the API server's NO_PROXY lacks. No other component connects to kubelets."""
    if name != "kube-apiserver" or "no_proxy" not in text.lower():
        return {}
    try:
        environment = manifests.parse(name, text)["main"]["env"]
    except Refusal:
        return {}
    lacking: dict[Key, Any] = {}
    for variable, listed in node_lists.proxy_exemptions(environment).items():
        if entries := node_lists.lacking(listed, host, cluster):
            lacking["env", variable] = entries
    return lacking


def _policy(host: Host, after: Values, running: Values) -> dict[Key, Any]:
    """Returns the wanted audit policy's file. A policy that is there stays, unless the inventory has rules."""
    given = host.wanted.of(Variables).given
    path = component_settings.on_host(after, "audit-policy-file")
    if not (given.get("kubernetes_audit") and path) or any("audit" in name for name in wanted_settings.unknown(host)):
        return {}
    key = ("file", path)
    rules = given.get("audit_policy_custom_rules")
    policies = host.seen.find(AuditPolicies)
    if policies and path not in policies.looked_for:
        if rules:
            raise Refusal(f"Its audit policy is {path} on the host, by another name. Set audit_policy_file to that.")
        return {}
    if not rules and key in after:
        return {}
    return {key: audit_policy.with_rules(running.get(key), rules or audit_policy.USUAL_RULES)}


def _newer_policy(host: Host, name: str) -> list[str]:
    policies = host.seen.find(AuditPolicies)
    return policies.newer if policies and name == "kube-apiserver" else []


@proposes
def propose(host: Host, cluster: Cluster, draft: Draft) -> None:
    control_plane = host.seen.control_plane
    upgrade = None if cluster.goal is Goal.UPDATE_ENDPOINTS else version_change.of(host, cluster)
    changing = []
    for component in planned(host, cluster, draft):
        has_changes = _describe(host, cluster, component, draft)
        if has_changes:
            changing.append(component)
    # `kubeadm upgrade` writes the changes with the new version, so that each component restarts once.
    if not (changing and control_plane) or (upgrade and upgrade.runs_kubeadm):
        return

    components = [_change(host, component, control_plane.manifests[component.name], draft) for component in changing]
    restarted = frozenset(component.name for component in changing)
    check = quorum.check(host, cluster, draft, stops_etcd=False) if "kube-apiserver" in restarted else None
    task = component_transaction.of(host, components, check)
    draft.step(Phase.KUBEADM if host.kubelet_runs else Phase.RESTARTED, task, restarts=restarted)
    draft.share(Trait.CHANGES_COMPONENTS)


def _describe(host: Host, cluster: Cluster, planned: Reconfiguration, draft: Draft) -> bool:
    """Checks a component's reconfiguration and adds its changes to the draft. Returns whether anything changes."""
    name = planned.name
    running = planned.running
    after = {**planned.running, **planned.changes}
    component_settings.check(name, running, after)
    named_files.check(host, name, running, after, draft)
    _check_controllers(running, after, draft)
    if after.get(("flag", ENCRYPTION)) and not running.get(("flag", ENCRYPTION)):
        _check_new_encryption(host, cluster, planned, draft)
    for key, new in planned.changes.items():
        _describe_value(planned, key, new, draft)

    path = component_settings.on_host(after, "audit-policy-file")
    keeps_path = path == component_settings.on_host(running, "audit-policy-file")
    was_edited = path in _newer_policy(host, name) and keeps_path and ("file", path) not in planned.changes
    is_stale = was_edited and cluster.goal is not Goal.UPDATE_ENDPOINTS
    if is_stale:
        draft.change("component_config", Level.RESTART, f"{path} changed after {name} started")
    if not (is_stale or planned.changes):
        return False

    policy = after.get(("file", str(path)))
    flaw = audit_policy.flaw(policy) if policy else None
    if flaw:
        raise Refusal(f"{name} would not start again with {path}: {flaw}. Correct that file.")
    return True


def _describe_value(planned: Reconfiguration, key: Key, new: Any, draft: Draft) -> None:
    if key[0] == "env":
        node_lists.announce(f"{planned.name} env.{key[1]}", new, draft)
        return
    if key[0] == "file":
        subject = f"{planned.name}'s audit policy {key[1]}"
        old = _rules(planned.running.get(key))
        wanted = _rules(new)
        if wanted == old:
            wanted += " (others)"
    else:
        subject, old, wanted = component_settings.describe(planned.name, key, planned.running.get(key), new)
    shown = planned.convergence.show(key, wanted)
    draft.differs("component_config", Level.RESTART, subject, old, shown, exact=new, binding=key != _ETCD_SERVERS)


def _check_controllers(running: Values, after: Values, draft: Draft) -> None:
    """No smoke check would notice: a controller manager that stands by runs no controller either."""

    def has_the_usual(values: Values) -> bool:
        return "*" in ",".join(values.get(("flag", "controllers")) or ["*"]).split(",")

    if has_the_usual(running) and not has_the_usual(after):
        draft.refuse(
            Check.FLAGS,
            "With no `*` in --controllers, the controller manager runs only those that are named, and pods may no "
            "longer be created. Start the list with `*`, and turn single ones off as `-name`.",
        )


def _rules(text: str | None) -> str:
    return f"{len(audit_policy.load(text).get('rules') or ())} rules" if text else "none"


def _check_new_encryption(host: Host, cluster: Cluster, planned: Reconfiguration, draft: Draft) -> None:
    after = {**planned.running, **planned.changes}
    path = component_settings.on_host(after, ENCRYPTION)
    answer = questions.ask(host, draft, on_node.ReadEncryptionProviders(path or "")) if path else {"providers": []}
    if answer and not answer["providers"]:
        raise Refusal(f"--{ENCRYPTION} names no encryption configuration of this host. Put it there, and mount it.")
    if not answer or set(answer["providers"]) == {"identity"}:
        return
    if len(cluster.control_planes) > 1:
        raise Refusal(
            f"With {path}, the first API server would write Secrets that the others cannot read yet. Put `identity` "
            "first among its providers until all have the flag."
        )
    # A rollback would take away the key of the Secrets that were written meanwhile, so nothing must call for one.
    if answer.get("lacks_identity"):
        raise Refusal(f"With {path}, no Secret that exists could be read. Add `identity` as its last provider.")
    is_alone = all(component_settings.holds_the_keys(after, key) for key in planned.changes)
    if not is_alone or version_change.of(host, cluster):
        raise Refusal(
            f"Turn --{ENCRYPTION} on in a run that changes nothing else of the API server. If another change were "
            "rolled back, the Secrets that were written meanwhile could no longer be read."
        )


def _change(host: Host, planned: Reconfiguration, text: str, draft: Draft) -> ComponentChange:
    name = planned.name
    tree = manifests.parse(planned.name, text)
    new = planned.applied(tree)
    path = f"{paths.MANIFESTS}/{name}.yaml"
    before = kubeadm.component(name, text)
    if new == tree:
        return ComponentChange(name, planned.writes(), before.health_url, before.health_url)
    if yaml_text.has_comments(text):
        draft.note(f"the comments in {path} go; the old file is kept in {paths.PREVIOUS_COMPONENTS}")
    if (release := Version.of_image(before.image)) and new["main"]["flags"] != tree["main"]["flags"]:
        manifest_upgrade.try_flags(host, name, new, before.image, str(release), draft)
    content = manifest_upgrade.text_of(new)
    url = kubeadm.component(name, content).health_url
    return ComponentChange(name, planned.writes(Write(path, content)), url, before.health_url)


def probe(host: Host) -> Probe:
    given = host.wanted.of(Variables).given
    named = [given.get("audit_policy_file", wanted_settings.POLICY_FILE)] if given.get("kubernetes_audit") else []
    return FindAuditPolicies(named)


SUBJECT = Subject(
    propose,
    roles=(Role.CONTROL_PLANE,),
    goals=(Goal.UPGRADE, Goal.UPDATE_ENDPOINTS),
    variables=Variables,
    probe=probe,
    restarter=component_restart.RESTARTER,
)
