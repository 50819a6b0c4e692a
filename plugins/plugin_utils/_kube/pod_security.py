"""Which pods the Pod Security Standards would not admit. Pure. A test holds this to a real API server.

The API server can say so too, in a dry run of a namespace's label, but it names only one pod of those that are alike.
"""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from .client import Json

LEVELS = ("privileged", "baseline", "restricted")
ENFORCE_LABEL = "pod-security.kubernetes.io/enforce"
_BIND = "NET_BIND_SERVICE"
_USUAL_CAPABILITIES = {
    *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD", _BIND),
    *("SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
}
_SAFE_SYSCTLS_SINCE = {
    "kernel.shm_rmid_forced": 0,
    "net.ipv4.ip_local_port_range": 0,
    "net.ipv4.tcp_syncookies": 0,
    "net.ipv4.ping_group_range": 0,
    "net.ipv4.ip_unprivileged_port_start": 0,
    "net.ipv4.ip_local_reserved_ports": 27,
    "net.ipv4.tcp_keepalive_time": 29,
    "net.ipv4.tcp_fin_timeout": 29,
    "net.ipv4.tcp_keepalive_intvl": 29,
    "net.ipv4.tcp_keepalive_probes": 29,
    "net.ipv4.tcp_rmem": 32,
    "net.ipv4.tcp_wmem": 32,
}
_SELINUX_TYPES_SINCE = {"": 0, "container_t": 0, "container_init_t": 0, "container_kvm_t": 0, "container_engine_t": 31}
_RESTRICTED_VOLUMES = {
    *("configMap", "csi", "downwardAPI", "emptyDir", "ephemeral", "image", "persistentVolumeClaim", "projected"),
    "secret",
}
_CONFINING = ("RuntimeDefault", "Localhost")
_APPARMOR = "container.apparmor.security.beta.kubernetes.io/"


@dataclass(frozen=True)
class PodSecurityDefault:
    """What an API server enforces in a namespace that has no label of its own."""

    level: str = "privileged"
    version: str = "latest"
    exempt_namespaces: tuple[str, ...] = ()
    exempt_runtime_classes: tuple[str, ...] = ()

    @classmethod
    def of(cls, configuration: Any) -> "PodSecurityDefault":
        """Reads a PodSecurityConfiguration. With one that is not as it should be, no API server starts."""
        try:
            defaults = configuration.get("defaults") or {}
            exemptions = configuration.get("exemptions") or {}
            return cls(
                level=str(defaults.get("enforce") or cls.level),
                version=str(defaults.get("enforce-version") or cls.version),
                exempt_namespaces=tuple(map(str, exemptions.get("namespaces") or ())),
                exempt_runtime_classes=tuple(map(str, exemptions.get("runtimeClasses") or ())),
            )
        except (AttributeError, TypeError):
            return cls()

    @property
    def enforces(self) -> bool:
        return self.level in LEVELS[1:]

    def applies_to(self, namespace: Json) -> bool:
        metadata = namespace["metadata"]
        has_own_level = ENFORCE_LABEL in (metadata.get("labels") or {})
        return self.enforces and not has_own_level and metadata["name"] not in self.exempt_namespaces

    def violations(self, pod: Json, release: int) -> list[str]:
        """Returns why a pod like this one is not admitted by an API server of that minor release."""
        if not self.enforces or pod["spec"].get("runtimeClassName") in self.exempt_runtime_classes:
            return []
        pinned = re.fullmatch(r"v1\.(\d+)", self.version)
        minor = min(release, int(pinned[1]) if pinned else math.inf)
        found = list(_against_baseline(pod, minor))
        if self.level == "restricted":
            found += _against_restricted(pod["spec"], minor)
        return list(dict.fromkeys(found))


def _containers(spec: Json) -> list[Json]:
    """An ephemeral container is no part of the pod that replaces this one."""
    return [*spec.get("initContainers", ()), *spec["containers"]]


def _context(holder: Json) -> Mapping[str, Any]:
    return holder.get("securityContext") or {}


def _has_own_users(spec: Json, minor: float) -> bool:
    return minor >= 35 and spec.get("hostUsers") is False


def _against_baseline(pod: Json, minor: float) -> Iterator[str]:
    spec = pod["spec"]
    yield from (name for name in ("hostNetwork", "hostPID", "hostIPC") if spec.get(name))
    if any("hostPath" in volume for volume in spec.get("volumes", ())):
        yield "a hostPath volume"
    for sysctl in _context(spec).get("sysctls", ()):
        if _SAFE_SYSCTLS_SINCE.get(sysctl["name"], math.inf) > minor:
            yield f"the sysctl {sysctl['name']}"
    for key, profile in (pod["metadata"].get("annotations") or {}).items():
        if (
            key.startswith(_APPARMOR)
            and profile not in ("", "runtime/default")
            and not profile.startswith("localhost/")
        ):
            yield "no AppArmor profile"

    for holder in (spec, *_containers(spec)):
        yield from _unconfined(_context(holder), minor)
    for container in _containers(spec):
        yield from _privileges(container, minor)
        if _context(container).get("procMount", "Default") != "Default" and not _has_own_users(spec, minor):
            yield "an unmasked /proc"


def _unconfined(context: Mapping[str, Any], minor: float) -> Iterator[str]:
    for field, name in (("seccompProfile", "seccomp"), ("appArmorProfile", "AppArmor")):
        if field in context and context[field]["type"] not in _CONFINING:
            yield f"no {name} profile"
    selinux = context.get("seLinuxOptions") or {}
    if (
        selinux.get("user")
        or selinux.get("role")
        or _SELINUX_TYPES_SINCE.get(selinux.get("type", ""), math.inf) > minor
    ):
        yield "its seLinuxOptions"
    if (context.get("windowsOptions") or {}).get("hostProcess"):
        yield "hostProcess"


def _privileges(container: Json, minor: float) -> Iterator[str]:
    context = _context(container)
    if context.get("privileged"):
        yield "privileged"
    added = set((context.get("capabilities") or {}).get("add", ()))
    yield from (f"the capability {name}" for name in sorted(added - _USUAL_CAPABILITIES))
    if any(port.get("hostPort") for port in container.get("ports", ())):
        yield "a hostPort"

    handlers = [container.get(f"{kind}Probe") or {} for kind in ("liveness", "readiness", "startup")]
    handlers += [(container.get("lifecycle") or {}).get(moment) or {} for moment in ("postStart", "preStop")]
    actions = [handler.get(kind) or {} for handler in handlers for kind in ("httpGet", "tcpSocket")]
    if minor >= 34 and any(action.get("host") for action in actions):
        yield "a probe or a hook with a host"


def _against_restricted(spec: Json, minor: float) -> Iterator[str]:
    for volume in spec.get("volumes", ()):
        yield from (f"a {kind} volume" for kind in volume.keys() - {"name", *_RESTRICTED_VOLUMES})

    of_pod = _context(spec)
    contexts = [_context(container) for container in _containers(spec)]
    if any(context.get("procMount", "Default") != "Default" for context in contexts):
        yield "an unmasked /proc"
    if not _has_own_users(spec, minor):
        is_non_root = all(context.get("runAsNonRoot", of_pod.get("runAsNonRoot")) for context in contexts)
        if not is_non_root or of_pod.get("runAsNonRoot") is False:
            yield "runAsNonRoot is not true"
        if any(context.get("runAsUser") == 0 for context in (of_pod, *contexts)):
            yield "runAsUser 0"
    if (spec.get("os") or {}).get("name") != "windows":
        yield from _against_restricted_on_linux(of_pod, contexts)


def _against_restricted_on_linux(of_pod: Mapping[str, Any], contexts: list[Mapping[str, Any]]) -> Iterator[str]:
    for context in contexts:
        if context.get("allowPrivilegeEscalation") is not False:
            yield "allowPrivilegeEscalation is not false"
        if "seccompProfile" not in context and "seccompProfile" not in of_pod:
            yield "no seccomp profile"
        capabilities = context.get("capabilities") or {}
        if "ALL" not in capabilities.get("drop", ()):
            yield "capabilities are not all dropped"
        yield from (f"the capability {name}" for name in capabilities.get("add", ()) if name != _BIND)
