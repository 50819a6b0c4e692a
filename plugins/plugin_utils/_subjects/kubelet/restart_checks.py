"""Whether a restarted kubelet will come back as the same Node: its name, credentials, settings and static pods."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from ....module_utils._node import paths
from ....module_utils._node.dry_run import DryRun
from ....module_utils._node.subjects.kubelet.kubelet import RepairKubelet
from ..._common import Version, x509
from ..._kube.objects.nodes import Node
from ..._plan import Draft, Host, Level, Phase, Refusal, TransientRefusal, dry_runs
from ..._plan.components import kubelet_settings, layouts
from ..._plan.components.layouts import CONFIG_DIR, Layout
from ..._plan.components.static_pod_files import static_pod
from .next_start import NextStart

_OVERRIDE = "hostname-override"
_PER_HOST_FLAGS = (_OVERRIDE, "node-ip", "provider-id")
_PER_HOST_SETTINGS = (("address",), ("healthzBindAddress",), ("providerID",))
_NO_LOCK_FILE = "no lock file specified"
_NO_KUBECONFIG = "no-kubeconfig"
_VALIDATE_ONLY = (
    "--exit-on-lock-contention",
    "--lock-file=",
    f"--kubeconfig={_NO_KUBECONFIG}",
    "--bootstrap-kubeconfig=",
    "--cert-dir=pki",
    "--root-dir=root",
)
"""The kubelet has no dry run. With the first two it checks all its settings, and exits as it is about to start work.
Should a release get past that, it has no cluster to join."""
_API_VOLUMES = {"configMap", "secret", "projected", "persistentVolumeClaim"}


def pinned_name(host: Host, layout: Layout, reboots: bool) -> dict[str, str]:
    """The flags file with the Node's name in it, if the kubelet would otherwise take another from the host."""
    given = {*layouts.next_flags(host.kubelet, host.kubelet.files), *host.wanted.flags}
    if _OVERRIDE in given or not _other_hostname(host, reboots):
        return {}
    flags = layout.own_flags(host.kubelet) | {_OVERRIDE: [host.node_name]}
    return {layout.flags_path: layout.with_flags(host.kubelet.files.get(layout.flags_path, ""), flags)}


def check(
    host: Host, node: Node, start: NextStart, pin: Mapping[str, str], starts: Version | None, draft: Draft
) -> None:
    """Refuses a restart that the kubelet would not survive, or plans its repair. `pin` is from `pinned_name`."""
    reboots = draft.proposal.level is Level.REBOOT
    name = start.flags.get(_OVERRIDE, [""])[-1].strip().lower()
    if not name:
        name = _other_hostname(host, reboots) or host.node_name
    if name != host.node_name:
        raise Refusal(
            f"A restarted kubelet would call itself {name}, and its certificate is for the Node {host.node_name}. "
            f"Give it --{_OVERRIDE}={host.node_name}, or remove the node and add it again under the new name."
        )
    if pin:
        hostname = _other_hostname(host, reboots)
        reason = f"the host is now called {hostname}, so --{_OVERRIDE}={name} is added to {min(pin)}"
        draft.change("kubelet_repair", Level.RESTART, reason, binding=True)

    certificate = _credentials(host, node, draft)
    if pin or certificate:
        draft.step(Phase.REPAIR, RepairKubelet(dict(pin), certificate))
    _check_static_pods(host, start, starts)

    system = host.seen.system
    has_swap = system.swap_after_boot if reboots else system.swap
    if has_swap and refuses_swap(start.settings):
        raise Refusal(
            f"Its swap {'would be on after a reboot' if reboots else 'is on'}, and then the kubelet does not start. "
            "Turn it off (swapoff -a, and in /etc/fstab), or set kubelet_fail_swap_on: false."
        )


def refuses_swap(settings: kubelet_settings.Settings) -> bool:
    return str(settings.get(("failSwapOn",))).lower() != "false"


def rejection(host: Host, start: NextStart, version: Version, draft: Draft) -> str | None:
    """Why that release's kubelet rejects its settings and flags. None if it accepts them, or has not been asked."""
    directory = start.flags.get(CONFIG_DIR, [""])[-1].rstrip("/")
    files = {
        f"conf.d{path.removeprefix(directory)}": text
        for path, text in start.texts.items()
        if directory and path.startswith(f"{directory}/") and text is not None
    }
    files |= {"conf.d/.keep": "", "config": start.texts.get(host.kubelet.config_path or "") or ""}
    base = kubelet_settings.load(files["config"])
    if base.keys() & _PER_HOST_SETTINGS:
        files["config"] = kubelet_settings.dump({key: base[key] for key in base if key not in _PER_HOST_SETTINGS})

    words = layouts.next_arguments(host.kubelet, start.texts)
    with contextlib.suppress(ValueError):
        flags = kubelet_settings.parse_flags(words)
        words = kubelet_settings.words_of({flag: flags[flag] for flag in flags if flag not in _PER_HOST_FLAGS})
    words.append("--config=config")
    if directory:
        words.append(f"--{CONFIG_DIR}=conf.d")
    words += _VALIDATE_ONLY

    dry_run = DryRun("kubelet", str(version), [words], files)
    results = dry_runs.ask(host, draft, dry_run, f"whether the {version} kubelet accepts its settings")
    if results is None or _NO_LOCK_FILE in results[0].stderr or _NO_KUBECONFIG in results[0].complaint:
        return None
    return results[0].complaint


def unknown_gate(complaint: str) -> str | None:
    match = re.search(r"unrecognized feature gate: (\w+)|cannot set feature gate (\w+)", complaint)
    if match is None:
        return None
    return match[1] or match[2]


def _other_hostname(host: Host, reboots: bool) -> str:
    candidates = [host.seen.hostname_at_boot if reboots else "", host.seen.hostname]
    return next((name.lower() for name in candidates if name and name.lower() != host.node_name), "")


def _credentials(host: Host, node: Node, draft: Draft) -> str | None:
    """The file to point the kubeconfig at, if its own certificate would not do for a start."""
    kubelet_conf = host.seen.kubelet_conf
    now = host.seen.now
    if kubelet_conf is None or host.expired_kubelet_certificate:
        return None

    def flaw(pem: str | None) -> str | None:
        certificate = next(iter(x509.load(pem)), None)
        if certificate is None:
            return "is missing"
        # The rest of the run has to fit in.
        return certificate.life(now) if certificate.expires - now < 3600 else None

    certificate_flaw = flaw(kubelet_conf.certificate) if kubelet_conf.certificate else None
    lost = kubelet_conf.missing
    if not certificate_flaw and not lost:
        if kubelet_conf.unusable and node.ready:
            raise TransientRefusal(
                f"A restarted kubelet could not connect: {kubelet_conf.unusable}. Correct that file first."
            )
        return None

    what = f"names {lost[0]}, which is missing" if lost else f"has a certificate that {certificate_flaw}"
    rotated = x509.load(kubelet_conf.rotated)
    if kubelet_conf.ca and not flaw(kubelet_conf.rotated) and rotated[0].common_name == f"system:node:{host.node_name}":
        reason = f"{paths.KUBELET_KUBECONFIG} {what}, so it is pointed at the rotated one, {kubelet_conf.rotated_path}"
        draft.change("kubelet_repair", Level.RESTART, reason, binding=True, outcome="the rotated certificate")
        return kubelet_conf.rotated_path
    if kubelet_conf.can_bootstrap:
        return None
    raise Refusal(
        f"A restarted kubelet could not log in: {paths.KUBELET_KUBECONFIG} {what}, and there is no rotated one to use "
        f"instead. Replace that file with what `kubeadm kubeconfig user --org system:nodes --client-name "
        f"system:node:{host.node_name}` prints on a control plane."
    )


def _check_static_pods(host: Host, start: NextStart, starts: Version | None) -> None:
    pods = {}
    for path, text in host.kubelet.static_pods.items():
        if pod := static_pod(text):
            pods[path] = pod
    _check_unique_names(pods)
    _check_static_pod_path(host, start)
    _check_api_references(host, pods, start, starts)


def _check_unique_names(pods: Mapping[str, Mapping[str, Any]]) -> None:
    by_name = defaultdict(list)
    for path, pod in pods.items():
        by_name[pod["metadata"].get("namespace") or "default", pod["metadata"].get("name")].append(path)
    for (_namespace, name), twins in by_name.items():
        if len(twins) > 1:
            raise Refusal(
                f"{' and '.join(twins)} both define the static pod {name}. The kubelet loads every file in that "
                "directory, whatever its ending, so either may win. Move the copy out of the directory."
            )


def _check_static_pod_path(host: Host, start: NextStart) -> None:
    running = layouts.settings_on_disk(host.kubelet)
    if host.configz:
        running = kubelet_settings.flatten(host.configz)
    old = os.path.normpath(running.get(("staticPodPath",)) or "unset")
    new = os.path.normpath(start.settings.get(("staticPodPath",)) or "unset")
    if old != new and any(pod.static for pod in host.pods):
        raise Refusal(
            f"kubelet staticPodPath: running {old}, wanted {new}. A restarted kubelet would stop the static pods that "
            "it runs now. Keep the path, or move the pods by hand."
        )


def _check_api_references(
    host: Host, pods: Mapping[str, Mapping[str, Any]], start: NextStart, starts: Version | None
) -> None:
    is_on_by_default = starts is not None and starts.minor >= 34
    gate = start.settings.get(("featureGates", "PreventStaticPodAPIReferences"), is_on_by_default)
    running = Version.find(host.kubelet.version)
    if not (str(gate).lower() == "true" and running and running.minor < 34):
        return
    for path, pod in pods.items():
        if _refers_to_api(pod["spec"]):
            raise Refusal(
                f"The {starts} kubelet admits no static pod that refers to a Secret, a ConfigMap or a service account, "
                f"as {path} does. Take the reference out."
            )


def _refers_to_api(spec: Mapping[str, Any]) -> bool:
    containers = [*(spec.get("containers") or ()), *(spec.get("initContainers") or ())]
    sources = [variable.get("valueFrom") or {} for container in containers for variable in container.get("env") or ()]
    return bool(
        spec.get("serviceAccountName")
        or spec.get("imagePullSecrets")
        or any(container.get("envFrom") for container in containers)
        or any(source.keys() & {"secretKeyRef", "configMapKeyRef"} for source in sources)
        or any(volume.keys() & _API_VOLUMES for volume in spec.get("volumes") or ())
    )
