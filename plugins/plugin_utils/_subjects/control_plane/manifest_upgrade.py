"""What `kubeadm upgrade` will do to a control plane: rendered ahead, compared with what runs, and hand edits kept."""

import re
import textwrap
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from ....module_utils._node import paths
from ....module_utils._node.dry_run import DryRun
from ....module_utils._node.subjects.control_plane.control_plane import ControlPlane
from ..._common import Version, names, yaml_text
from ..._plan import Change, Check, Cluster, Draft, Host, Level, Refusal, dry_runs
from ..._plan.components import images, kubeadm, kubelet_settings
from ..._plan.components.images import Image
from ..._plan.dry_runs import CommandOutput
from . import manifests
from .manifests import Difference, Tree

_EXTRAS = ("extraArgs", "extraVolumes", "extraEnvs")
_RBAC = "rbac.authorization.k8s.io/v1"
_PHASES_NOT_FOR_RBAC = (
    "preflight",
    "kubelet-start",
    "control-plane",
    "etcd",
    "wait-control-plane",
    "upload-config",
    "upload-certs",
    "mark-control-plane",
    "kubelet-finalize",
    "addon",
    "show-join-command",
)
Edits = Mapping[str, Callable[[Tree], Tree]]  # By component, what the inventory changes besides.


@dataclass
class ManifestUpgrade:
    """The fields of `KubeadmUpgrade` that come from the comparison. They are empty until that can be made."""

    manifests: dict[str, dict[str, object]] = field(default_factory=dict)
    images: list[str] = field(default_factory=list)
    create: dict[str, dict[str, object]] = field(default_factory=dict)
    without_new_settings: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class _Rendered:
    version: Version
    configured: Mapping[str, str]
    default: Mapping[str, str]  # Without the cluster's extra settings, its registry and the patches.


def compare(
    host: Host, control_plane: ControlPlane, cluster: Cluster, target: Version, edits: Edits, draft: Draft
) -> ManifestUpgrade:
    written_by = {name: part.version or cluster.version for name, part in kubeadm.components(control_plane).items()}
    if missing := sorted(kubeadm.PORTS.keys() - written_by.keys()):
        raise Refusal(
            f"{paths.MANIFESTS} has no {missing[0]}.yaml, and kubeadm upgrades no control plane without it. If it was "
            "moved or renamed, put it back."
        )
    if "etcd" in control_plane.manifests and not cluster.external_etcd:
        written_by["etcd"] = min(written_by.values())

    rendered = {
        version: _render(host, control_plane, cluster, version, target, draft)
        for version in sorted({target, *written_by.values()})
    }
    outcome = ManifestUpgrade(create=_new_rbac(host, cluster, target, draft) if cluster.version != target else {})
    new = rendered[target]
    if new is None or None in rendered.values():
        return outcome
    for name, version in written_by.items():
        if old := rendered[version]:
            _compare_component(host, name, (old, new), edits.get(name, lambda tree: tree), cluster, outcome, draft)
    return outcome


def _render(
    host: Host, control_plane: ControlPlane, cluster: Cluster, version: Version, target: Version, draft: Draft
) -> _Rendered | None:
    phases = phases_of(cluster)
    files = kubeadm.patch_files(control_plane)
    for name, config, patches in (
        ("configured", cluster.config, "patches"),
        ("default", without_extras(cluster.config), ""),
    ):
        files[name] = kubeadm.documents(config, host, patches, kubernetesVersion=f"v{version}")
    commands = [
        ["init", "phase", *phase, "--dry-run", f"--config={name}"]
        for name in ("configured", "default")
        for phase in phases
    ]

    dry_run = DryRun("kubeadm", str(version), commands, files)
    if version != target and dry_runs.is_unavailable(host, dry_run):
        draft.note(f"kubeadm {version} cannot be had, so where {target} writes otherwise, that counts as a hand edit")
        dry_run = DryRun("kubeadm", str(target), commands, files)
    results = dry_runs.ask(host, draft, dry_run, f"the manifests that kubeadm {dry_run.version} writes")
    if results is None:
        return None
    if failed := next((result for result in results if result.status), None):
        raise Refusal(
            f"kubeadm {dry_run.version} cannot write the manifests: {failed.complaint}. Correct the ConfigMap "
            "kube-system/kubeadm-config, or the patches in kubeadm_patches_dir."
        )

    configured = _written(results[: len(phases)])
    default = _written(results[len(phases) :])
    expected = set(kubeadm.PORTS) if cluster.external_etcd else {*kubeadm.PORTS, "etcd"}
    if missing := sorted(expected - (configured.keys() & default.keys())):
        raise Refusal(
            f"The dry run of kubeadm {dry_run.version} wrote no manifest of {names(missing)}, so hand edits cannot be "
            "told from kubeadm's own values. Check that the host's kubeadm is an unmodified release, and that /var/tmp "
            "has room."
        )
    return _Rendered(version, configured, default)


def _written(results: Iterable[CommandOutput]) -> dict[str, str]:
    return {name: text for result in results for name, text in result.written.items()}


def phases_of(cluster: Cluster) -> list[list[str]]:
    """The phases of `kubeadm init` that write a control plane's manifests."""
    phases = [["control-plane", "all"]]
    if not cluster.external_etcd:
        phases.append(["etcd", "local"])
    return phases


def without_extras(config: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: without_extras(value) if isinstance(value, Mapping) else value
        for key, value in config.items()
        if key not in (*_EXTRAS, "imageRepository")
    }


def _compare_component(
    host: Host,
    name: str,
    releases: tuple[_Rendered, _Rendered],
    edited: Callable[[Tree], Tree],
    cluster: Cluster,
    outcome: ManifestUpgrade,
    draft: Draft,
) -> None:
    """Puts in the plan what changes in one manifest, and adds the manifest to `outcome`."""
    old, new = releases
    target = new.version
    text = host.seen.control_plane.manifests[name] if host.seen.control_plane else ""
    running, running_image = _parse(name, text)
    default, default_image = _parse(name, old.default[name])
    configured, configured_image = _parse(name, old.configured[name])
    wanted, new_image = _parse(name, new.configured[name])
    rendered_images = [default_image, configured_image]

    discards = partial(_matches_any, patterns=host.wanted.discard_edits)

    def merged(onto: Tree) -> tuple[Tree, list[Difference]]:
        return manifests.merge(name, running, default=default, configured=configured, new=onto, discards=discards)

    if discards(f"{name} image"):
        running_image = running_image._replace(digest="")
        rendered_images.append(running_image)
    if name == "etcd":
        may_move = images.etcd_may_move(running_image, new_image, draft)
        keeps_image = _keeps_image(running_image, rendered_images, new_image)
        # What a newer kubeadm merely spells otherwise is no reason to stop a member.
        if not may_move or (keeps_image and merged(configured)[0] == running):
            return
    elif Version.of_image(str(running_image)) == target:
        new_image = running_image
    else:
        of_cluster = running_image._replace(tag=str(cluster.config.get("kubernetesVersion")).replace("+", "_"))
        images.check_component(name, running_image, [*rendered_images, of_cluster], new_image, target)
    image = images.moved(name, running_image, rendered_images, new_image, draft)

    result, hand_edits = merged(wanted)
    # The inventory's changes are in the plan already.
    from_inventory = {change.path for change in manifests.differences(name, running, edited(running))}
    if from_inventory:
        outcome.without_new_settings[name] = text_of(_with_image(result, image))
    result = edited(result)
    changes = list(manifests.differences(name, edited(running), result))
    hand_edits = [edit for edit in hand_edits if edit.path not in from_inventory]
    _describe(changes, hand_edits, draft)

    if changes or from_inventory or image != running_image:
        _plan_restart(name, text, draft)
    if from_inventory or _has_untried_flags(changes, hand_edits):
        release = ".".join(map(str, image.release)) if name == "etcd" else str(target)
        try_flags(host, name, result, str(image), release, draft)

    outcome.manifests[name] = manifests.manifest(_with_image(result, image))
    if image != new_image:
        outcome.images.append(str(image))


def _parse(name: str, text: str) -> tuple[Tree, Image]:
    """Returns a manifest without its image, and the image."""
    tree = manifests.parse(name, text)
    image = Image.parse(tree["main"].pop("image"))
    return tree, image


def _matches_any(subject: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(subject, pattern) for pattern in patterns)


def _keeps_image(running: Image, rendered: list[Image], new: Image) -> bool:
    has_edited_registry = running.repository not in {image.repository for image in rendered}
    return running == new or (running.tag == new.tag and has_edited_registry)


def _describe(changes: list[Difference], hand_edits: list[Difference], draft: Draft) -> None:
    for change in changes:
        old = change.show(change.old)
        new = change.show(change.new)
        summary = "kubeadm declares the components' ports anew, which changes no behaviour" if change.is_routine else ""
        draft.differs("manifest", Level.RESTART, change.subject, old, new, change.new, summary=summary)
    for edit in hand_edits:
        instead = "has none" if edit.new is None else f"would write {edit.show(edit.new)}"
        draft.note(f"hand edit kept: {edit.subject} is {edit.show(edit.old)} (kubeadm {instead})")


def _plan_restart(name: str, manifest: str, draft: Draft) -> None:
    draft.restart(name)
    if yaml_text.has_comments(manifest):
        draft.note(f"the comments in the manifest of {name} go; kubeadm keeps the old file in /etc/kubernetes/tmp")


def _has_untried_flags(changes: list[Difference], hand_edits: list[Difference]) -> bool:
    keeps_a_flag = any(edit.is_flag and edit.old for edit in hand_edits)
    sets_a_flag = any(change.is_flag and change.new for change in changes)
    return keeps_a_flag or sets_a_flag


def _with_image(tree: Tree, image: Image) -> Tree:
    return {**tree, "main": {**tree["main"], "image": str(image)}}


def text_of(tree: Tree) -> str:
    """The manifest's file."""
    return yaml_text.dump({"apiVersion": "v1", "kind": "Pod", **manifests.manifest(tree)})


def try_flags(host: Host, name: str, tree: Tree, image: str, version: str, draft: Draft) -> None:
    """With --version a component reads its flags and feature gates, and then exits."""
    words = [*kubelet_settings.words_of(tree["main"]["flags"]), "--version"]
    dry_run = DryRun(name, version, [words], image=image if host.staged else "")
    results = dry_runs.ask(host, draft, dry_run, f"whether {name} {version} accepts its flags", required=False)
    if results and results[0].status:
        draft.refuse(
            Check.FLAGS,
            f"{name} {version} would not start with the flags that it is to have: {results[0].complaint}. Take that "
            "one out of the inventory or kubeadm-config; or, if it is a hand edit, out of the manifest, or name it in "
            "slotwise_discard_edits.",
        )


def _new_rbac(host: Host, cluster: Cluster, target: Version, draft: Draft) -> dict[str, dict[str, object]]:
    """kubeadm's phase would also put back what an operator has removed, so only what its release adds is created."""
    subject = f"which RBAC objects are new in kubeadm {target}"
    old = dry_runs.ask(host, draft, _rbac_dry_run(host, cluster, cluster.version), subject, required=False)
    new = dry_runs.ask(host, draft, _rbac_dry_run(host, cluster, target), subject, required=False)
    if old is None or new is None:
        return {}
    known = rbac_objects(old[0])
    if old[0].status or not known:
        why = old[0].complaint if old[0].status else "it lists none"
        draft.note(f"not compared: {subject} (the dry run of kubeadm {cluster.version} is of no use: {why})")
        return {}
    added = {path: item for path, item in rbac_objects(new[0]).items() if path not in known}
    for item in added.values():
        reason = f"the {item['kind']} {item['metadata']['name']} is new in kubeadm {target}, and is created if absent"
        draft.add(cluster_changes=(Change("rbac", Level.API, reason),))
    return added


def _rbac_dry_run(host: Host, cluster: Cluster, version: Version) -> DryRun:
    options = ["--dry-run", "--skip-token-print", "--config=config"]
    if version.minor >= 32:
        files = {"config": kubeadm.documents(cluster.config, host)}
        return DryRun("kubeadm", str(version), [["init", "phase", "bootstrap-token", *options]], files, reads_api=True)
    # kubeadm 1.31 looks for admin.conf in a directory with a random name. So it writes its own, with a throwaway CA.
    files = {"config": kubeadm.documents(cluster.config, host, certificatesDir="/nonexistent")}
    command = ["init", f"--skip-phases={','.join(_PHASES_NOT_FOR_RBAC)}", *options]
    return DryRun("kubeadm", str(version), [command], files)


def rbac_objects(result: CommandOutput) -> dict[str, dict[str, Any]]:
    """Returns the RBAC objects that a dry run of kubeadm says it would write, by their paths in the API."""
    objects = {}
    for text in re.findall(r"(?ms)^\[dryrun\] Attached object:\n(.*?)(?=^\[|\Z)", result.stdout):
        # kubeadm 1.31 indents each object with a tab.
        item = yaml_text.load(textwrap.dedent(text))
        if item.get("apiVersion") == _RBAC:
            namespace = item["metadata"].get("namespace")
            scope = f"/namespaces/{namespace}" if namespace else ""
            objects[f"/apis/{_RBAC}{scope}/{item['kind'].lower()}s/{item['metadata']['name']}"] = item
    return objects
