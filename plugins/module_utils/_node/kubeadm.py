"""Staging for kubeadm, and its upgrade and reset."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import tempfile
from typing import Any, Iterator

from . import etcd, files, packages, paths
from .orders import Reset, Stage, Upgrade
from .system import NodeError, run

_SLOW = 1800
_CTR = ("ctr", "--namespace", "k8s.io", "images")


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
        return set(run(*_CTR, "list", "--quiet").stdout.split())
    except NodeError:
        return set()


def _pull(image: str) -> bool:
    """crictl goes through the runtime's mirrors and credentials; ctr knows only its hosts directory."""
    for command in (("crictl", "pull"), (*_CTR, "pull", "--hosts-dir=/etc/containerd/certs.d")):
        with contextlib.suppress(NodeError):
            run(*command, image, timeout=300)
            return True
    return False


def upgrade(order: Upgrade) -> dict[str, Any]:
    result = {}
    command = [order.kubeadm, "upgrade", *(("apply", f"v{order.version}", "--yes") if order.first else ("node",))]
    # Certificates are renewed by their expiry, and the add-ons are left as found.
    command += ["--certificate-renewal=false", "--skip-phases=addon"]
    if order.ignore_preflight:
        command.append(f"--ignore-preflight-errors={','.join(order.ignore_preflight)}")
    if order.control_plane:
        etcd.await_health(order.timeout)
        if order.first:
            result["msg"] = f"etcd snapshot: {etcd.snapshot()}"
        # kubeadm would restart etcd whenever the API server changes.
        command.append(f"--etcd-upgrade={str(_etcd_changes(order)).lower()}")
    files.Previous().keep([paths.KUBEADM_KUBELET_CONFIG, paths.KUBEADM_FLAGS])
    with scratch() as directory:
        if order.patches:
            shutil.copytree(order.patches, directory, dirs_exist_ok=True)
        if order.kubelet_patch:
            # Patches apply in the order of their names, so the operator's own come after this one.
            files.write(f"{directory}/kubeletconfiguration#local+merge.json", json.dumps(order.kubelet_patch))
        run(*command, f"--patches={directory}", timeout=_SLOW)
    if order.control_plane:
        etcd.await_health(order.timeout)
    return result


def _etcd_changes(order: Upgrade) -> bool:
    manifest = files.read(f"{paths.MANIFESTS}/etcd.yaml")
    if manifest is None:
        return False
    words = {word.strip("\"'") for word in manifest.split()}
    wanted = [image for image in _images(order.kubeadm, order.kubeadm_config) if re.search(r"/etcd[:@]", image)]
    return not words.issuperset([*wanted, *order.etcd_flags])


def reset(order: Reset) -> dict[str, Any]:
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
