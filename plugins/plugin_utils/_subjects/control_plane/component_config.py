"""The flags, volumes and files of a control plane's components. Only the component concerned restarts."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

from ....module_utils._node import paths
from ....module_utils._node.subjects.control_plane import component_config as on_node
from ....module_utils._node.subjects.control_plane.component_config import ComponentChange
from ....module_utils._node.subjects.control_plane.config_files import AUDIT_POLICY, ENCRYPTION, FindConfigFiles
from ....module_utils._node.system.files import Write
from ..._common import Version, yaml_text
from ..._kube.pod_security import PodSecurityDefault
from ..._plan import (
    Cause,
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
from ..._plan.components import component_transaction, etcd_settings, kubeadm, quorum, version_change
from ..._plan.components.images import Image
from ..._plan.owned_values import Key, Values
from . import (
    component_restart,
    component_settings,
    config_files,
    encryption,
    manifest_upgrade,
    manifests,
    named_files,
    reconfiguration,
)
from .component_settings import SERVER
from .config_files import HostFiles, NotYetKnown
from .features import admission, audit, audit_policy, authentication, authorization
from .reconfiguration import ETCD_SERVERS, Reconfiguration
from .wanted_settings import Variables

_QUOTA: Key = ("flag", "quota-backend-bytes")
_FLAGS_BY_SWITCH = {
    "kubernetes_audit_webhook": audit.WEBHOOK_FLAG,
    "kube_webhook_token_auth": authentication.WEBHOOK_FLAG,
    "kube_webhook_authorization": authorization.WEBHOOK_FLAG,
    "kube_apiserver_use_authentication_config_file": authentication.CONFIG_FLAG,
    "kube_api_anonymous_auth": authentication.CONFIG_FLAG,
    "kube_apiserver_use_authorization_config_file": authorization.CONFIG_FLAG,
    encryption.SWITCH: ENCRYPTION,
}
"""The files that may hold secrets, and are read only where the inventory has a say in them."""


@proposes
def propose(host: Host, cluster: Cluster, draft: Draft) -> None:
    upgrade = None if cluster.goal is Goal.UPDATE_ENDPOINTS else version_change.of(host, cluster)
    runs_kubeadm = bool(upgrade and upgrade.runs_kubeadm)
    changing = []
    for component in reconfiguration.planned(host, cluster, draft):
        if component.name == "etcd" and runs_kubeadm:
            # kubeadm leaves a member alone whose image stays, so its settings get a step of their own.
            afterwards = Draft()
            _describe(host, cluster, component, afterwards)
            draft.later(afterwards)
            continue
        _describe(host, cluster, component, draft)
        if component.restarts:
            changing.append(component)
        if component.restarts and component.name == SERVER and cluster.goal is not Goal.UPDATE_ENDPOINTS:
            _share_pod_security(host, component, draft)
    # `kubeadm upgrade` writes the changes with the new version, so that each component restarts once.
    if changing and not runs_kubeadm:
        _add_step(host, cluster, changing, draft)


def _add_step(host: Host, cluster: Cluster, changing: Sequence[Reconfiguration], draft: Draft) -> None:
    texts = host.seen.control_plane.manifests if host.seen.control_plane else {}
    components = [_change(host, component, texts[component.name], draft) for component in changing]
    restarted = frozenset(component.name for component in changing)
    check = None
    if restarted & {SERVER, "etcd"}:
        check = quorum.check(host, cluster, draft, stops_etcd="etcd" in restarted)
    task = component_transaction.of(host, components, check)
    draft.step(Phase.KUBEADM if host.kubelet_runs else Phase.RESTARTED, task, restarts=restarted)
    draft.share(Trait.CHANGES_COMPONENTS)
    if "etcd" in restarted:
        draft.interrupts(
            "its API server answers nothing while its etcd member restarts, and may be restarted by its probes"
        )
        draft.share(Trait.INTERRUPTS_ETCD)


def _describe(host: Host, cluster: Cluster, planned: Reconfiguration, draft: Draft) -> None:
    """Checks a component's reconfiguration, and adds its changes to the draft."""
    name = planned.name
    if planned.restarts:
        _check(host, cluster, planned, draft)
    made = component_settings.mount_points(planned.after) - component_settings.mount_points(planned.running)
    if made:
        draft.note(f"the container runtime leaves empty mount points on the host: {', '.join(sorted(made))}")
    for path in planned.missing_files:
        draft.refuse(Check.FLAGS, f"{name} would not start again: {path} is no longer on this host. Put it back.")

    for key, new in planned.changes.items():
        _describe_value(planned, key, new, draft)
    for path in planned.edited_files:
        # A run that was killed may have written the file, and an approved plan then still holds.
        cause = Cause.INTERRUPTION if path == planned.encryption.path else Cause.DIFFERENCE
        draft.change("component_config", Level.RESTART, f"{path} changed after {name} started", cause=cause)
    _describe_encryption(planned.encryption, draft)

    afterwards = Draft()
    for key, new in planned.later.items():
        _describe_value(planned, key, new, afterwards)
    draft.later(afterwards)


def _check(host: Host, cluster: Cluster, planned: Reconfiguration, draft: Draft) -> None:
    name = planned.name
    after = planned.after
    component_settings.check(name, planned.running, after, may_drop_keys=planned.encryption.drops_flag)
    named_files.check(host, name, planned.running, after, draft)
    _check_controllers(planned.running, after, draft)
    if "authorization_modes" in host.wanted.of(Variables).given:
        _check_authorizers(planned.running, after, draft)
    if encryption.FLAG in after and encryption.FLAG not in planned.running and not planned.encryption.flags:
        _check_own_encryption(host, cluster, planned, draft)
    if _QUOTA in planned.changes:
        etcd_settings.check_quota(cluster, after.get(_QUOTA, [None])[-1])

    path = component_settings.on_host(after, AUDIT_POLICY)
    policy = after.get(("file", str(path)))
    if policy and (flaw := audit_policy.flaw(policy)):
        raise Refusal(f"{name} would not start again with {path}: {flaw}. Correct that file.")


def _describe_value(planned: Reconfiguration, key: Key, new: Any, draft: Draft) -> None:
    if key[0] == "env":
        node_lists.announce(f"{planned.name} env.{key[1]}", new, draft)
    elif key[0] == "file":
        _describe_file(planned, key, new, draft)
    else:
        subject, old, wanted = component_settings.describe(planned.name, key, planned.running.get(key), new)
        shown = planned.convergence.show(key, wanted)
        draft.differs("component_config", Level.RESTART, subject, old, shown, exact=new, binding=key != ETCD_SERVERS)


def _describe_file(planned: Reconfiguration, key: Key, new: str | None, draft: Draft) -> None:
    path = key[1]
    old = planned.running.get(key)
    kind = config_files.load(new or old).get("kind")
    if kind == "Policy":
        was = _rules(old)
        will = _rules(new) if _rules(new) != was else f"{was} (others)"
        differences = [(f"{planned.name}'s audit policy {path}", was, will)]
    elif "clusters" in config_files.load(new or old):
        # A webhook's address may hold a token.
        differences = [(f"{planned.name}'s {path}", "another" if old else "none", "the inventory's" if new else "none")]
    else:
        changed = config_files.differences(old, new)
        differences = [(f"{planned.name}'s {path} {setting}", was, will) for setting, was, will in changed]
    for subject, was, will in differences or [(f"{planned.name}'s {path}", "another", "the inventory's")]:
        draft.differs("component_config", Level.RESTART, subject, was, planned.convergence.show(key, will), exact=new)


def _describe_encryption(planned: encryption.Encryption, draft: Draft) -> None:
    afterwards = Draft()
    for position, (before, after) in enumerate(pairwise(planned.states)):
        if before != after:
            reason = f"encryption at rest in {planned.path}: {encryption.shown(after)}"
            of_step = afterwards if position else draft
            of_step.change("encryption", Level.RESTART, reason, outcome=planned.outcome)
    draft.later(afterwards)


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


def _check_authorizers(running: Values, after: Values, draft: Draft) -> None:
    had, will_have = ((side.get(("flag", "authorization-mode")) or [""])[-1] for side in (running, after))
    lost = set(had.split(",")) - set(will_have.split(","))
    for mode, users in (("Node", "the kubelets"), ("RBAC", "the controllers and the administrators")):
        if will_have and mode in lost:
            draft.refuse(Check.FLAGS, f"Without {mode} in authorization_modes, {users} lose their rights. Add it.")


def _rules(text: str | None) -> str:
    return f"{len(config_files.load(text).get('rules') or ())} rules" if text else "none"


def _check_own_encryption(host: Host, cluster: Cluster, planned: Reconfiguration, draft: Draft) -> None:
    """Checks an encryption that the inventory turns on by its flag, with a file of the operator's."""
    after = planned.after
    path = component_settings.on_host(after, ENCRYPTION)
    answer = questions.ask(host, draft, on_node.ReadEncryptionProviders(path or "")) if path else {"providers": []}
    if answer and not answer["providers"]:
        raise Refusal(f"--{ENCRYPTION} names no encryption configuration of this host. Put it there, and mount it.")
    if not answer or set(answer["providers"]) == {"identity"}:
        return
    if len(cluster.control_planes) > 1:
        raise Refusal(
            f"With {path}, the first API server would write Secrets that the others cannot read yet. Put `identity` "
            f"first among its providers until all have the flag, or leave all of it to {encryption.SWITCH}."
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
    release = _release(name, before.image)
    if release and new["main"]["flags"] != tree["main"]["flags"]:
        manifest_upgrade.try_flags(host, name, new, before.image, release, draft)
    content = manifest_upgrade.text_of(new)
    url = kubeadm.component(name, content).health_url
    return ComponentChange(name, planned.writes(Write(path, content)), url, before.health_url)


def _release(name: str, image: str) -> str:
    if name == "etcd":
        return ".".join(map(str, Image.parse(image).release))
    return str(Version.of_image(image) or "")


def _share_pod_security(host: Host, server: Reconfiguration, draft: Draft) -> None:
    files = HostFiles(host, SERVER, draft)
    after = server.after
    with suppress(NotYetKnown):
        default = admission.pod_security_default(after, lambda path: after.get(("file", path)) or files.text(path))
        edited = set(server.edited_files).intersection(admission.files_of(after, files.text))
        if edited or default != admission.pod_security_default(server.running, files.text):
            draft.share(default)


def running_pod_security(host: Host) -> PodSecurityDefault:
    """Returns what a control plane's API server enforces, as far as its observation tells."""
    manifest = host.seen.control_plane.manifests.get(SERVER, "") if host.seen.control_plane else ""
    with suppress(Refusal, NotYetKnown):
        values = component_settings.of_manifest(manifests.parse(SERVER, manifest))
        return admission.pod_security_default(values, HostFiles(host, SERVER, Draft()).text)
    return PodSecurityDefault()


def may_hold_secrets(host: Host) -> bool:
    return not _FLAGS_BY_SWITCH.keys().isdisjoint(host.wanted.of(Variables).given)


def probe(host: Host) -> Probe:
    given = host.wanted.of(Variables).given
    names = []
    if given.get("kubernetes_audit") or given.get("kubernetes_audit_webhook"):
        names.append(given.get("audit_policy_file", audit.POLICY_FILE))
    return FindConfigFiles(names, [flag for switch, flag in _FLAGS_BY_SWITCH.items() if switch in given])


SUBJECT = Subject(
    propose,
    roles=(Role.CONTROL_PLANE,),
    goals=(Goal.UPGRADE, Goal.UPDATE_ENDPOINTS),
    variables=Variables,
    probe=probe,
    restarter=component_restart.RESTARTER,
)
