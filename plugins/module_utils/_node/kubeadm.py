"""Staging for kubeadm, and its upgrade and reset."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import tempfile
from functools import partial
from typing import Any, Callable, Iterator

from . import control_plane, etcd, files, kubeconfig, packages, paths
from .orders import Reset, Stage, Upgrade
from .system import NodeError, run, wait

_SLOW = 1800
_PHASES_ON_THE_HOST = ("control-plane", "kubelet-config", "post-upgrade")
_KUBEADM_CONFIG = "/api/v1/namespaces/kube-system/configmaps/kubeadm-config"
CTR = ("ctr", "--namespace", "k8s.io", "images")


@contextlib.contextmanager
def scratch(**contents: str) -> Iterator[str]:
    """A private directory in memory, with these files. Steps run one at a time, so an older one is a dead step's."""
    for name in os.listdir("/run"):
        if name.startswith("slotwise-scratch-"):
            shutil.rmtree(f"/run/{name}")
    with tempfile.TemporaryDirectory(dir="/run", prefix="slotwise-scratch-") as directory:
        for name, content in contents.items():
            files.write(f"{directory}/{name}", content)
        yield directory


def stage(order: Stage) -> dict[str, Any]:
    if order.package:
        packages.MANAGERS[order.package].stage(order.binaries, order.version, order.bin_dir)
    kubeadm = paths.staged(order.bin_dir, "kubeadm", order.version)
    found = run(kubeadm, "version", "--output=short").stdout.strip()
    if not re.match(rf"v{re.escape(order.version)}\b", found):
        raise NodeError(
            f"The kubeadm downloaded as {order.version} is {found}. Check the mirror and kubeadm_download_url."
        )
    present = _present_images()
    if order.kubeadm_config and set(_images(kubeadm, order.kubeadm_config)) - present:
        with scratch(config=order.kubeadm_config) as directory:
            run(kubeadm, "config", "images", "pull", f"--config={directory}/config", timeout=_SLOW)
        present = _present_images()
    failed = [image for image in order.images if image not in present and not _pull(image)]
    return {
        "warnings": [f"{image} could not be pulled ahead; the kubelet will try when it is needed." for image in failed]
    }


def _images(kubeadm: str, config: str) -> list[str]:
    with scratch(config=config) as directory:
        return run(kubeadm, "config", "images", "list", f"--config={directory}/config").stdout.split()


def _present_images() -> set[str]:
    try:
        return set(run(*CTR, "list", "--quiet").stdout.split())
    except NodeError:
        return set()


def _pull(image: str) -> bool:
    """crictl goes through the runtime's mirrors and credentials; ctr knows only its hosts directory."""
    for command in (("crictl", "pull"), (*CTR, "pull", "--hosts-dir=/etc/containerd/certs.d")):
        with contextlib.suppress(NodeError):
            run(*command, image, timeout=300)
            return True
    return False


def upgrade(order: Upgrade) -> dict[str, Any]:
    """kubeadm does only its work on this host. In the API it would put back all that an operator has changed."""
    result = {}
    command = [order.kubeadm, "upgrade", *(("apply", f"v{order.version}", "--yes") if order.first else ("node",))]
    if order.ignore_preflight:
        command.append(f"--ignore-preflight-errors={','.join(order.ignore_preflight)}")
    skipped = ["addon", *(("upload-config", "bootstrap-token") if order.first else ())]
    if order.spare:
        _require_images(order.images)
        etcd.await_health(order.timeout)
        if order.first:
            result["msg"] = f"etcd snapshot: {etcd.snapshot()}"
        # By themselves, since they take a while, and the quorum is to be checked after them.
        run(*command, f"--skip-phases={','.join([*skipped, *_PHASES_ON_THE_HOST])}", timeout=_SLOW)
        skipped.append("preflight")
        # The certificates are renewed already. Left to itself, kubeadm restarts etcd whenever the API server changes.
        command += ["--certificate-renewal=false", f"--etcd-upgrade={str('etcd' in order.manifests).lower()}"]
    for path, item in order.create.items():
        _await_api(order, partial(_create, path, item))
    files.Previous().keep([paths.KUBEADM_KUBELET_CONFIG, paths.KUBEADM_FLAGS])
    with scratch(**_patches(order)) as directory:
        if order.patches:
            shutil.copytree(order.patches, directory, dirs_exist_ok=True)
        control_plane.prepare_to_stop(order.spare)
        try:
            run(*command, f"--skip-phases={','.join(skipped)}", f"--patches={directory}", timeout=_SLOW)
        finally:
            if order.kubelet_flags is not None:
                files.write(paths.KUBEADM_FLAGS, order.kubelet_flags)
    if order.first:
        _await_api(order, partial(_store_version, order.version))
    if order.spare:
        etcd.await_health(order.timeout)
    return result


def _require_images(images: list[str]) -> None:
    for image in set(images) - _present_images() if images else ():
        if not _pull(image):
            raise NodeError(
                f"The image {image} cannot be pulled, so nothing was upgraded. Its registry is a hand edit of the "
                "manifest. Put the image there, or give the edit up with slotwise_discard_edits."
            )


def _patches(order: Upgrade) -> dict[str, str]:
    """kubeadm applies them in the order of their names, so `#` comes before the operator's own, and `~` after."""
    patches: dict[str, object] = {
        f"{name}~planned+json.json": [
            {"op": "replace", "path": f"/{part}", "value": manifest[part]} for part in ("metadata", "spec")
        ]
        for name, manifest in order.manifests.items()
    }
    if order.kubelet_patch:
        patches["kubeletconfiguration#local+merge.json"] = order.kubelet_patch
    return {name: json.dumps(patch) for name, patch in patches.items()}


def _await_api(order: Upgrade, attempt: Callable[[], str | None]) -> None:
    def obstacle() -> str | None:
        try:
            return attempt()
        except NodeError as error:
            return str(error)

    wait(obstacle, order.timeout, interval=1)


def _create(path: str, item: dict[str, object]) -> str | None:
    status, answer = kubeconfig.call(paths.ADMIN_KUBECONFIG, "POST", path.rpartition("/")[0], item)
    return None if status in (201, 409) else f"{path} cannot be created: {answer.get('message')}"


def _store_version(version: str) -> str | None:
    """The other nodes' kubeadm takes it from there. All else in the ConfigMap stays as it was typed."""
    status, answer = kubeconfig.call(paths.ADMIN_KUBECONFIG, "GET", _KUBEADM_CONFIG)
    if status == 200:
        patch = {
            "metadata": {"resourceVersion": answer["metadata"]["resourceVersion"]},
            "data": {"ClusterConfiguration": with_version(answer["data"]["ClusterConfiguration"], version)},
        }
        status, answer = kubeconfig.call(paths.ADMIN_KUBECONFIG, "PATCH", _KUBEADM_CONFIG, patch)
    return None if status == 200 else f"kubeadm-config does not have the new version: {answer.get('message')}"


def with_version(config: str, version: str) -> str:
    return re.sub(r"""(?m)^([^#\n]*\bkubernetesVersion["']?\s*:\s*["']?)[^\s"',}]+""", rf"\g<1>v{version}", config)


def reset(order: Reset) -> dict[str, Any]:
    control_plane.prepare_to_stop(order.spare)
    # The etcd member is gone already. kubeadm would only warn if it could not remove it, and wipe its data regardless.
    run(order.kubeadm, "reset", "--force", "--skip-phases=remove-etcd-member", timeout=600)
    run("systemctl", "disable", "--now", "kubelet")
    for path in [*order.remove, paths.PREVIOUS, *paths.RECORDS]:
        if os.path.isdir(path):
            _empty(path)
        else:
            files.remove(path)
    for directory in (paths.PREVIOUS, paths.HOME):
        with contextlib.suppress(OSError):
            os.rmdir(directory)
    return {}


def _empty(directory: str) -> None:
    """It may be a mount point."""
    for entry in os.scandir(directory):
        if entry.is_dir(follow_symlinks=False):
            shutil.rmtree(entry.path)
        else:
            os.unlink(entry.path)
