"""Holds a plan to its word: all that changed was announced, and all that was announced happened.

It goes by the plan's JSON and by what the lab saw from outside. It imports nothing of the collection, on purpose.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from . import audit
from .audit import Json
from .snapshot import Snapshot

_BINARIES = ("/usr/*bin/kube*", "/usr/*bin/.slotwise-*")
_PACKAGES = (
    *("/var/lib/apt/*", "/var/cache/apt/*", "/var/lib/dpkg/*", "/usr/lib/systemd/system/kubelet.service*"),
    *("/var/lib/dnf/*", "/var/cache/dnf/*", "*rpmdb*", "*/rpm/.rpm.lock"),
)
_KUBEADM = ("/var/lib/kubelet/*config.yaml", "/var/lib/kubelet/kubeadm-flags.env", "/etc/kubernetes/tmp/*")
_KUBELET = (
    *("*/99-slotwise.conf", "/var/lib/kubelet/kubeadm-flags.env"),
    *("/etc/kubernetes/kubelet-config.yaml", "/etc/kubernetes/kubelet.env"),
)
_RUNTIME = (
    "/usr/*bin/containerd*",
    "/usr/*bin/ctr",
    "/usr/*bin/runc",
    "/usr/*bin/.slotwise.*",
    "*/containerd.service*",
)
_OF_DEBS = (*_PACKAGES, "/usr/share/*", "/var/cache/*", "/usr/lib/containerd/*", "/usr/lib/cni/*")
_OF_UPDATES = (*_OF_DEBS, "/usr/lib/lab/*", "*/lab-daemon.service", "/etc/ld.so.cache")
_ETCD = ("/usr/local/bin/etcd*", "/usr/local/bin/.slotwise.etcd*")
_FILES = {
    "containerd_version": (*_RUNTIME, *_OF_DEBS),
    "os_package": _OF_UPDATES,
    "os_repair": _OF_UPDATES,
    "containerd_setting": ("/etc/containerd/config.toml",),
    "etcd_version": _ETCD,
    "etcd_setting": ("/etc/etcd.env",),
    "serving_certificate": ("/var/lib/kubelet/pki/kubelet-server-*",),
    "etcd_member": (*_ETCD, "/etc/etcd.env", "/etc/ssl/etcd/*", "/etc/systemd/system/*etcd.service"),
    "version": (*_BINARIES, *_PACKAGES, *_KUBEADM),
    "control_plane": (*_BINARIES, *_PACKAGES, *_KUBEADM),
    "kubelet_setting": _KUBELET,
    "kubelet_flag": _KUBELET,
    "kubelet_certificate": ("/var/lib/kubelet/pki/kubelet-client-*", "/etc/kubernetes/kubelet.conf"),
    "etcd_certificate": ("/etc/ssl/etcd/*", "/etc/calico/certs/*"),
    "rotation": (
        *("/etc/kubernetes/pki/*", "/etc/kubernetes/ssl/*", "/etc/kubernetes/*.conf", "/root/.kube/config"),
        *("/var/lib/kubelet/pki/kubelet-*.pem", "/etc/ssl/etcd/*", "/etc/calico/certs/*"),
    ),
    "balancer": ("/etc/nginx/nginx.conf", "/etc/haproxy/haproxy.cfg", "/etc/kubernetes/manifests/*proxy.yml"),
}
"""What each kind of change may write, besides the files that the plan names."""
_NAME_THEIR_FILES = (
    *("kubelet_repair", "leftover", "registry_mirror", "component_config", "node_list"),
    *("encryption", "kubelet_firewall", "file_owner"),
)
_STATIC = ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "etcd", "nginx", "haproxy")
_ELECTED = ("kube-controller-manager", "kube-scheduler")
_CONFIG_MAPS = {"kubeadm-config": ("kubeadm_config", "cluster_config"), "kube-proxy": ("kube_proxy_setting",)}
_ADD_ONS = {"kube-proxy": ("kube_proxy", "kube_proxy_setting"), "coredns": ("coredns",)}
_OF_A_ROTATION = ("kube-root-ca.crt", "extension-apiserver-authentication", "cluster-info")
_OF_A_JOIN = ("secrets", "certificatesigningrequests", "roles", "rolebindings")
_CERTIFICATE = re.compile(r"/etc/kubernetes/(?:(?:pki|ssl)/(.*)\.(?:crt|key)|(.*\.conf))")


@dataclass
class Promise:
    """What the plans say of one host, or of the cluster."""

    actions: list[Json] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    restarts: set[str] = field(default_factory=set)
    drain: bool = False
    layout: str = ""

    def reasons(self, *kinds: str) -> list[str]:
        return [action["reason"] for action in self.actions if action["kind"] in kinds]

    def names(self, word: str, *kinds: str) -> bool:
        texts = self.reasons(*kinds) if kinds else [*(action["reason"] for action in self.actions), *self.notes]
        return any(re.search(rf"(?<![\w-]){re.escape(word)}(?![\w-])", text) for text in texts)

    @property
    def anything_goes(self) -> bool:
        return bool(self.reasons("join", "remove"))

    @property
    def replaces_pods(self) -> bool:
        return self.names("are replaced, within their budgets", "rotation")

    def may_restart(self, program: str) -> bool:
        static = program in _STATIC and not (program == "etcd" and self.layout == "kubespray")
        return bool(self.restarts & {program, "the host"}) or (static and "every static pod" in self.restarts)


class Verdict:
    """`plans` are those of all the runs between the two snapshots."""

    def __init__(self, plans: Sequence[Json], before: Snapshot, after: Snapshot, writes: Sequence[Json]) -> None:
        self._before, self._after, self._writes = before, after, writes
        plans = [step for plan in plans for step in (plan, *plan.get("later_steps", ()))]
        self._changes = before.changes(after)
        self._cluster = Promise([action for plan in plans for action in plan["cluster"]["actions"]])
        self._cluster.notes = [note for plan in plans for note in plan["cluster"]["notes"]]
        self._hosts: dict[str, Promise] = {}
        for entry in (
            entry for plan in plans for part in ("hosts", "balancers") for entry in plan.get(part, {}).values()
        ):
            promise = self._hosts.setdefault(entry["node"], Promise(layout=entry["layout"] or ""))
            promise.actions += entry["actions"]
            promise.notes += entry["notes"]
            promise.restarts |= set(entry["restarts"])
            promise.drain |= entry["drain"]

    def unannounced(self, by_hand: Collection[str] = ()) -> list[str]:
        """`by_hand` are the hosts that the test itself has meddled with."""
        changes = [key for key in self._changes if key.split()[0] not in by_hand and not self._covers(key)]
        return changes + [audit.describe(event) for event in self._writes if not self._covers_write(event)]

    def undone(self, by_hand: Collection[str] = ()) -> list[str]:
        found = [f"{host} {what}" for host in self._hosts if host not in by_hand for what in self._undone(host)]
        for name, kinds in _CONFIG_MAPS.items():
            said = [reason for reason in self._cluster.reasons(*kinds) if "interrupted" not in reason]
            found += [f"the ConfigMap {name}"] if said and f"configmap {name}" not in self._changes else []
        if self._cluster.reasons("coredns") and "patch deployments coredns" not in map(audit.describe, self._writes):
            found.append("CoreDNS's image")
        if self._cluster.reasons("kube_proxy") and "patch daemonsets kube-proxy" not in map(
            audit.describe, self._writes
        ):
            found.append("kube-proxy's image")
        return found

    def _any(self, *kinds: str) -> bool:
        return any(promise.reasons(*kinds) for promise in self._hosts.values())

    def _covers(self, key: str) -> bool:
        host, kind, name = [*key.split(" ", 2), ""][:3]
        if host == "configmap" and kind in _OF_A_ROTATION:
            return bool(self._cluster.reasons("rotation"))
        if host == "configmap":
            return bool(self._cluster.reasons(*_CONFIG_MAPS.get(kind, ())))
        promise = self._hosts.get(host, Promise())
        if promise.anything_goes:
            return True
        match kind:
            case "process":
                return self._may_restart(promise, {"kube-controller": "kube-controller-manager"}.get(name, name))
            case "pod":
                return self._covers_pod(promise, host, name)
            case "manifest":
                return _covers_manifest(promise, name)
            case "setting":
                # kubeadm 1.34 copies the endpoint from its flag. On Kubespray's layout nothing reads this file.
                unread = promise.layout == "kubespray" or name == "containerRuntimeEndpoint"
                return promise.names(name, "kubelet_setting") or (unread and bool(promise.reasons("version")))
        return _covers_file(promise, name)

    def _may_restart(self, promise: Promise, program: str) -> bool:
        if program == "etcd" and promise.reasons("etcd_member"):
            return True
        if program in _ELECTED and any(each.names("may lose its Lease") for each in self._hosts.values()):
            return True
        if program == "kube-apiserver" and promise.names("may be restarted by its probes"):
            return True
        if program == "kube-proxy" and promise.replaces_pods:
            return True
        if program == "kubelet" and promise.names("the kubelet is restarted"):
            return True
        return promise.may_restart(program) or bool(self._cluster.reasons(*_ADD_ONS.get(program, ())))

    def _covers_pod(self, promise: Promise, host: str, name: str) -> bool:
        """Only the end of a pod or a container is a change. Where new pods go is the scheduler's business."""
        before = self._before.facts.get(f"{host} pod {name}")
        if not isinstance(before, list) or len(before) < 2 or None in before or promise.names(name):
            return True
        if name.startswith(("kube-system/nginx-proxy-", "kube-system/haproxy-")) and self._balancer_ran_on(host):
            return True
        if program := next(
            (each for each in (*_STATIC, "kube-proxy") if name.startswith(f"kube-system/{each}-")), None
        ):
            return self._may_restart(promise, program) or bool(promise.reasons("reregister"))
        if name.startswith("kube-system/coredns-") and self._cluster.reasons("coredns"):
            return True
        return promise.drain or promise.replaces_pods or "the host" in promise.restarts

    def _balancer_ran_on(self, host: str) -> bool:
        """The kubelet reports through it, so the API may learn of its restart only during a later run."""
        processes = {f"{host} process {program}" for program in ("nginx", "haproxy")}
        return bool(processes & self._before.facts.keys()) and processes.isdisjoint(self._changes)

    def _covers_write(self, event: Json) -> bool:
        resource, name = audit.resource(event), event["objectRef"].get("name", "")
        if audit.is_of_history(event):
            return any(promise.actions for promise in (self._cluster, *self._hosts.values()))
        if resource in ("leases", "events", "selfsubjectaccessreviews", "serviceaccounts/token"):
            return resource != "leases" or name.startswith("slotwise")
        if resource == "nodes":
            return _covers_node(self._hosts.get(name, Promise()), event)
        if resource == "pods" and event["verb"] == "patch" and _only_checks_watch(event):
            return self._hosts.get(event["responseObject"]["spec"]["nodeName"], Promise()).drain
        if resource == "pods" and event["verb"] == "patch":
            return any(promise.names("replacements start first") for promise in self._hosts.values())
        if resource == "pods/eviction" and any(promise.replaces_pods for promise in self._hosts.values()):
            return True
        if resource == "configmaps" and name in _OF_A_ROTATION:
            return bool(self._cluster.reasons("rotation"))
        if resource == "secrets" and event["verb"] == "patch":
            return self._cluster.names(name)
        if resource == "pods/eviction" and name.startswith("kube-proxy-"):
            return bool(self._cluster.reasons(*_ADD_ONS["kube-proxy"]))
        if resource in ("pods", "pods/eviction"):
            return any(promise.drain for promise in self._hosts.values())
        if resource in _OF_A_JOIN and self._any("join"):
            return True
        if resource == "certificatesigningrequests/approval":
            return self._any("serving_certificate")
        if resource in ("secrets", "configmaps") and event["verb"] == "update":
            return self._cluster.names(resource, "encryption") or self._cluster.names("encryption_key", "rotation")
        if resource == "jobs":
            return bool(self._cluster.reasons("kubeadm_config"))
        if kinds := {"configmaps": _CONFIG_MAPS, "daemonsets": _ADD_ONS, "deployments": _ADD_ONS}.get(resource):
            return bool(self._cluster.reasons(*kinds.get(name, ())))
        return bool(name) and self._cluster.names(name, "rbac")

    def _undone(self, host: str) -> Iterator[str]:
        promise, changed = self._hosts[host], {key.partition(" ")[2] for key in self._changes if key.split()[0] == host}
        patches = [
            event["requestObject"]
            for event in self._writes
            if audit.describe(event) == f"patch nodes {host}" and "requestObject" in event
        ]
        may_not_happen = {"the host"} if promise.names("if its updates need one", "reboot") else set()
        for program in promise.restarts - may_not_happen:
            process = {"the host": "systemd", "kube-controller-manager": "kube-controller"}.get(program, program)
            expected = [f"process {each}" for each in _STATIC] if program == "every static pod" else []
            if changed.isdisjoint([f"process {process}", *expected]):
                yield f"restart of {program}"
        cordoned = promise.names("stays cordoned") or promise.names("left it cordoned")
        if promise.drain and not cordoned and (host, True) not in map(audit.cordon_of, self._writes):
            yield "drain"
        if promise.reasons("label", "taint") and not patches:
            yield "labels and taints"
        if promise.reasons("join") and f"{host} process kubelet" not in self._after.facts:
            yield "join"
        if promise.names("and reset", "remove") and f"{host} process kubelet" in self._after.facts:
            yield "reset"
        for reason in promise.reasons("manifest"):
            subject = reason.partition(": running")[0]
            if " labels." not in subject and " annotations." not in subject:
                yield from [] if any(key.startswith(f"manifest {subject}") for key in changed) else [reason]
        renewed = {_certificate(key.removeprefix("file ")) for key in changed}
        for reason in promise.reasons("certificate"):
            along = reason.partition("with the version: ")[2].split(", ")
            named = reason.split()[1:2] if reason.startswith("certificate ") else filter(None, along)
            yield from (f"renewal of {name}" for name in named if name not in renewed)
        settings = [key for key in changed if any(fnmatchcase(key, f"file {each}") for each in (*_KUBELET, *_KUBEADM))]
        if promise.reasons("kubelet_setting", "kubelet_flag") and not (
            settings or promise.reasons("kubelet_stale", "kubelet_stopped")
        ):
            yield "settings"


def _certificate(path: str) -> str | None:
    """kubeadm's name for the certificate at this path, if it is one."""
    match = _CERTIFICATE.fullmatch(path)
    return match and (match[2] or match[1].replace("/", "-"))


def _covers_manifest(promise: Promise, name: str) -> bool:
    component, _space, part = name.partition(" ")
    subjects = [reason.partition(": running")[0] for reason in promise.reasons("manifest", "control_plane", "etcd")]
    # A component_config reason names a flag (then perhaps an item of its list) or a volume, but not the volume's mount.
    ours = [reason.partition(": running")[0].split()[:2] for reason in promise.reasons("component_config", "node_list")]
    own = [each[1] for each in ours if each[0] == component]
    if part in own or (part.startswith("volumeMounts.") and any(each.startswith("volumes.") for each in own)):
        return True
    if name == "kube-controller-manager --cluster-signing-cert-file" and promise.names("ca", "rotation"):
        return True
    if part == "image":
        return component in subjects or name in subjects
    return any(subject != component and f"{name}.".startswith(f"{subject}.") for subject in subjects)


def _covers_file(promise: Promise, path: str) -> bool:
    if f"containerd's settings are changed in {path}" in promise.notes:
        return True
    patterns = [pattern for action in promise.actions for pattern in _FILES.get(action["kind"], ())]
    patterns += ["/var/lib/slotwise/*"] if promise.actions else []
    patterns += [f"/etc/kubernetes/manifests/{program}.yaml" for program in promise.restarts]
    name = _certificate(path)
    named = promise.names(path, *_NAME_THEIR_FILES) or any(path in note for note in promise.notes)
    return (
        any(fnmatchcase(path, each) for each in patterns) or named or bool(name and promise.names(name, "certificate"))
    )


def _only_checks_watch(event: Json) -> bool:
    """Whether a pod's patch is a drain's question to the kubelet, which sets or removes one annotation."""
    patch = event["requestObject"]
    if patch.keys() != {"metadata"} or patch["metadata"].keys() != {"uid", "annotations"}:
        return False
    return bool(patch["metadata"]["annotations"].keys() == {"slotwise.kube/watch-check"})


def _covers_node(promise: Promise, event: Json) -> bool:
    if promise.anything_goes or promise.reasons("reregister"):
        return True
    if event["verb"] != "patch":
        return False
    metadata, spec = (event["requestObject"].get(part, {}) for part in ("metadata", "spec"))
    written = [item for part in ("labels", "annotations") for item in (metadata.get(part) or {}).items()]
    # Any drain removes an earlier drain's record of evicted pods, once those are back or no longer wanted.
    keys = [key for key, value in written if (key, value) != ("slotwise.kube/evicted", None)]
    others = [key for key in keys if not key.startswith("slotwise.kube/") and not promise.names(key, "label")]
    if promise.reasons("version", "control_plane"):
        others = [key for key in others if not key.endswith("/cri-socket")]
    # The plan need not announce the removal of a dead run's steering taint, which only cleans up after that run.
    sets_taints = any(taint["key"].startswith("slotwise.kube/") for taint in spec.get("taints") or ())
    cordons = spec.get("unschedulable") or sets_taints
    return not others and (promise.drain or not cordons) and (bool(promise.actions) or not keys)
