"""For each subject: a change that works, and one that starts and then does not work."""

import json
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass

from tests.cluster import hardening
from tests.cluster.outside import edit_configmap, kubeadm_config, running_flags
from tools.lab import archives, audit, pki, releases, updates, wait_for
from tools.lab.flavours.host_etcd import CERTIFICATES
from tools.lab.inspection import configz
from tools.lab.operations import PKI, age, authority

PLANES, WORKERS = ("cp1", "cp2"), ("w1", "w2")
APPS = "/apis/apps/v1/namespaces/kube-system"
KUBELET_PEM = "/var/lib/kubelet/pki/kubelet-client-current.pem"
NGINX = "/etc/nginx/nginx.conf"
NO_KUBELET_API = {"kubelet_config_extra_args": {"enableServer": False}}
SERVING = {"kubelet_rotate_server_certificates": True}
ENCRYPTED = {"kube_encrypt_secret_data": True}
NO_NODE_AUTHORIZER = {"kube_kubeadm_apiserver_extra_args": {"authorization-mode": "RBAC"}}


@dataclass
class Case:
    subjects: tuple[str, ...]
    hosts: tuple[str, ...]
    state: Callable
    """Of a lab and a host: what the good change alters, and what a rollback has to leave as it was."""
    says: str
    bad: dict
    good: dict
    """These two are the variables of `hosts`."""
    prepare: Callable = lambda lab: None
    fault: Callable | None = None
    """A context in which the bad change is made."""
    leaves: set | None = None
    """If a part cannot be undone: the kinds of change that the next plan has for the first host."""
    reached: Callable | None = None
    """Of a lab and a time: who has got the change since, where that does not show on the hosts."""
    is_long: bool = False
    """Only for a subject that another test of `make test` changes too."""


def read(path):
    return lambda lab, host: lab.ssh(host, f"cat {path} 2>/dev/null || true")


def mirror(server):
    entry = {"prefix": "registry.k8s.io", "server": server, "mirrors": [{"host": "https://127.0.0.1:2"}]}
    return {"containerd_registries_mirrors": [entry]}


def list_servers(lab, *servers):
    lines = "".join(f"server {server};\\n" for server in servers)
    for host in WORKERS:
        lab.ssh(host, f"sed -i -e '/^ *server 10/d' -e 's/least_conn;/&\\n{lines}/' {NGINX}")


def list_a_server_that_is_gone(lab):
    list_servers(lab, *(f"{lab.address(host)}:6443" for host in PLANES), "10.77.0.98:6443")


@contextmanager
def only_an_unknown_server_works(lab):
    """The plan drops that address, since it is no control plane's."""
    lab.ssh("cp1", "ip address add 10.77.0.99/24 dev eth0")
    list_servers(lab, *(f"{lab.address(host)}:1" for host in PLANES), "10.77.0.99:6443")
    yield
    list_a_server_that_is_gone(lab)
    lab.ssh("cp1", "ip address delete 10.77.0.99/24 dev eth0")


def denying(operation, group, resource, unless="false"):
    """A fault: an admission policy denies that operation."""

    @contextmanager
    def fault(lab):
        header = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": "deny"}}
        rule = {"apiGroups": [group], "apiVersions": ["v1"], "operations": [operation], "resources": [resource]}
        check = {"expression": unless, "message": "not here"}
        policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": [check]}
        lab.apply(
            {**header, "kind": "ValidatingAdmissionPolicy", "spec": policy},
            {
                **header,
                "kind": "ValidatingAdmissionPolicyBinding",
                "spec": {"policyName": "deny", "validationActions": ["Deny"]},
            },
        )
        yield
        lab.kubectl("delete", "validatingadmissionpolicybinding,validatingadmissionpolicy", "deny")

    return fault


SECRETS_STAY = denying("UPDATE", "", "secrets", unless="object.metadata.name != 'stuck'")


def encrypt_but_leave_a_secret_in_the_clear(lab):
    """The controller is killed as the first API server gets the key."""
    hardening.create_secret(lab)
    lab.kubectl("create", "secret", "generic", "stuck")
    variables = ENCRYPTED | {"rolling_slots_lease_seconds": 10}
    with SECRETS_STAY(lab), hardening.secrets_read_throughout(lab, PLANES):
        run = lab.start_playbook("upgrade", vars=variables)
        key_files = [lab.disk(host) / "etc/kubernetes/ssl/secrets_encryption.yaml" for host in PLANES]
        wait_for("the key", lambda: run.returncode is not None or any(file.exists() for file in key_files), 600)
        run.kill()
        run.wait(check=False)
        assert "not here" in lab.playbook("upgrade", vars=variables, check=False).output


def give_away_the_manifests(lab):
    for host in WORKERS:
        lab.ssh(host, "chown nobody /etc/kubernetes/manifests")


@contextmanager
def the_first_workers_manifests_are_read_only(lab):
    lab.ssh("w1", "mount --bind -o ro /etc/kubernetes/manifests /etc/kubernetes/manifests")
    yield
    lab.ssh("w1", "umount /etc/kubernetes/manifests")


def owner_of_the_manifests(lab, host):
    return lab.ssh(host, "stat -c %U /etc/kubernetes/manifests").strip()


def hosts_that_failed_or_changed(lab, _since):
    is_read_only = "findmnt /etc/kubernetes/manifests || true"
    return {host for host in WORKERS if lab.ssh(host, is_read_only) or owner_of_the_manifests(lab, host) == "root"}


def the_cluster_if_denied(resource):
    def reached(lab, since):
        events = (event for event in lab.audit(since) if audit.resource(event) == resource)
        return {"cluster" for event in events if event["responseStatus"]["code"] == 422}

    return reached


def ask_for_a_reboot(lab):
    for host in WORKERS:
        lab.ssh(host, "touch /run/reboot-required")


@contextmanager
def a_firewall_comes_with_the_next_boot(lab):
    rules = "table inet fault {\n chain input {\n type filter hook input priority 0\n tcp dport 10250 reject\n }\n}\n"
    unit = "[Unit]\nBefore=kubelet.service\n[Service]\nType=oneshot\nExecStart=/usr/sbin/nft -f /etc/fault.nft\n"
    for host in WORKERS:
        lab.put(host, "/etc/fault.nft", rules)
        lab.put(host, "/etc/systemd/system/fault.service", f"{unit}[Install]\nWantedBy=multi-user.target\n")
        lab.ssh(host, "systemctl enable fault")
    yield
    for host in WORKERS:
        lab.ssh(host, "systemctl disable fault; nft destroy table inet fault")


def install_a_tool(lab):
    updates.publish(lab, "lab-tool", "1")
    for host in WORKERS:
        updates.subscribe(lab, host, "lab-tool")


@contextmanager
def its_update_is_broken(lab):
    updates.publish(lab, "lab-tool", "2", postinst="exit 1")
    yield
    updates.publish(lab, "lab-tool", "3")


@contextmanager
def new_certificates_expire_at_once(lab):
    def shorten(config):
        config["certificateValidityPeriod"] = "1ns"

    undo = edit_configmap(lab, "kubeadm-config", "ClusterConfiguration", shorten)
    yield
    undo()


def age_the_api_servers_certificates(lab):
    for host in PLANES:
        age(lab, "apiserver", "ca", 5, host)


def expire_the_kubelets_certificates(lab):
    authorities = [authority(lab)]
    for host in WORKERS:
        pem = lab.ssh(host, f"cat {KUBELET_PEM}")
        certificate = "".join(pem.partition("-----END CERTIFICATE-----")[:2])
        lab.ssh(host, f"cat >{KUBELET_PEM}", stdin=pem.replace(certificate, pki.expired(certificate, authorities)))


def age_etcds(stem, hosts):
    def prepare(lab):
        sign = f"openssl x509 -CA {CERTIFICATES}/ca.pem -CAkey {CERTIFICATES}/ca-key.pem -days 5 -set_serial 5"
        for host in hosts:
            path = f"{CERTIFICATES}/{stem}-{host}.pem"
            lab.ssh(host, f"cat >{path}", stdin=lab.ssh("cp1", sign, stdin=lab.ssh(host, f"cat {path}")))

    return prepare


@contextmanager
def the_signer_issues_expired_certificates(lab):
    """As one with a wrong clock would. The lab's hosts cannot have clocks of their own."""
    past = "-not_before 20200101000000Z -not_after 20200102000000Z"
    script = f'#!/bin/sh\ncase "$*" in *-CAkey*) set -- "$@" {past};; esac\nexec /usr/bin/openssl "$@"\n'
    for host in PLANES:
        lab.put(host, "/usr/local/bin/openssl", script, 0o755)
    yield
    for host in PLANES:
        lab.ssh(host, "rm /usr/local/bin/openssl")


def publish_etcd(lab):
    """Both are the lab's own etcd under another number. The first takes only clients of a name that none has."""
    for host in PLANES:
        lab.ssh(host, "mkdir -p /opt/real && cp /usr/local/bin/etcd /opt/real")
    starts = "exec /opt/real/etcd --client-cert-allowed-hostname=nonesuch"
    archives.publish_broken(lab, "etcd", "3.5.99", starts)
    return {"etcd_version": archives.publish(lab)["etcd"][1]}


def etcd_runs(lab, host):
    return lab.ssh(host, "/proc/$(pidof etcd)/exe --version")


def flags_and_kubeadm_config(lab, host):
    return [running_flags(lab, host, name) for name in ("kube-apiserver", "kube-scheduler")], kubeadm_config(lab)


def kubelet_runs(lab, host):
    return lab.ssh(host, "/proc/$(pidof kubelet)/exe --version; cat /etc/kubernetes/kubelet-config.yaml")


def kube_proxy_runs(lab, host):
    stored = lab.get("/api/v1/namespaces/kube-system/configmaps/kube-proxy")["data"]
    strategy = lab.get(f"{APPS}/daemonsets/kube-proxy")["spec"]["updateStrategy"]
    return lab.ssh(host, "curl -s 127.0.0.1:10249/configz"), stored, strategy


def pods_of_the_broken_coredns(lab, since):
    reports = [event for event in lab.audit(since) if audit.resource(event) == "pods/status"]
    return {event["objectRef"]["name"] for event in reports if f":v{releases.COREDNS_BROKEN}" in json.dumps(event)}


CASES = [
    Case(
        ("kubelet",),
        WORKERS,
        configz,
        "smoke check kubelet-logs failed",
        bad=NO_KUBELET_API,
        good={"kubelet_max_pods": 150},
    ),
    Case(
        ("containerd",),
        WORKERS,
        read("/etc/containerd/config.toml /etc/containerd/certs.d/*/*"),
        "smoke check image-pull failed",
        bad=mirror("https://127.0.0.1:1"),
        good=mirror("https://registry.lab"),
    ),
    Case(
        ("containerd",),
        WORKERS,
        read("/etc/containerd/certs.d/*/*"),
        "connection refused",
        bad=mirror("https://127.0.0.1:1"),
        good=mirror("https://registry.lab:443"),
        is_long=True,
    ),
    Case(
        ("load_balancer",),
        WORKERS,
        read(NGINX),
        "smoke check kubelet-login failed",
        bad={},
        good={},
        fault=only_an_unknown_server_works,
    ),
    Case(
        ("node_labels",),
        WORKERS,
        lambda lab, host: lab.nodes()[host]["metadata"]["labels"],
        "not here",
        bad={"node_labels": {"rack": "a"}},
        good={"node_labels": {"row": "a"}},
        fault=denying("UPDATE", "", "nodes", unless="!('rack' in object.metadata.labels)"),
        is_long=True,
    ),
    Case(
        ("reboot",),
        WORKERS,
        read("/run/reboot-required; ls /run/reboot-required"),
        "smoke check kubelet-logs failed",
        bad={"slotwise_reboot": True},
        good={"slotwise_reboot": True},
        prepare=ask_for_a_reboot,
        fault=a_firewall_comes_with_the_next_boot,
        leaves={"open_transaction", "unfinished"},
    ),
    Case(
        ("etcd_client",),
        WORKERS,
        read(f"{CERTIFICATES}/node-*.pem /etc/calico/certs/*"),
        "smoke check etcd-login failed",
        bad={},
        good={},
        prepare=age_etcds("node", WORKERS),
        fault=the_signer_issues_expired_certificates,
    ),
    Case(
        ("etcd_certificates",),
        PLANES,
        read(f"{CERTIFICATES}/member-*"),
        "smoke check etcd-login failed",
        bad={},
        good={},
        prepare=age_etcds("member", PLANES),
        fault=the_signer_issues_expired_certificates,
    ),
    Case(
        ("etcd_version",),
        PLANES,
        etcd_runs,
        "smoke check etcd-login failed",
        bad={"etcd_version": "3.5.99", "github_url": archives.GITHUB},
        good={"github_url": archives.GITHUB},
        prepare=publish_etcd,
    ),
    Case(
        ("certificates",),
        PLANES,
        read(f"{PKI}/apiserver.crt"),
        "smoke check admin-login failed",
        bad={},
        good={},
        prepare=age_the_api_servers_certificates,
        fault=new_certificates_expire_at_once,
    ),
    Case(
        ("component_config", "kubeadm_config"),
        PLANES,
        flags_and_kubeadm_config,
        "list both",
        bad={"kube_kubeadm_apiserver_extra_args": {"service-account-issuer": "https://new.example"}},
        good={"kube_kubeadm_scheduler_extra_args": {"v": 3}},
    ),
    Case(
        ("serving_certificate",),
        WORKERS,
        lambda lab, host: configz(lab, host).get("serverTLSBootstrap"),
        "not here",
        bad=SERVING,
        good=SERVING,
        fault=denying("UPDATE", "certificates.k8s.io", "certificatesigningrequests/approval"),
    ),
    Case(
        ("file_owners",),
        WORKERS,
        owner_of_the_manifests,
        "Read-only file system",
        bad={"kube_owner": "root"},
        good={"kube_owner": "root"},
        prepare=give_away_the_manifests,
        fault=the_first_workers_manifests_are_read_only,
        reached=hosts_that_failed_or_changed,
    ),
    Case(
        ("anonymous_access",),
        PLANES,
        lambda lab, _host: lab.kubectl("get", "rolebindings", "--namespace=kube-public", "--output=name"),
        "not here",
        bad={"remove_anonymous_access": True},
        good={"remove_anonymous_access": True},
        fault=denying("DELETE", "rbac.authorization.k8s.io", "rolebindings"),
        reached=the_cluster_if_denied("rolebindings"),
    ),
    Case(
        ("stored_objects",),
        PLANES,
        hardening.encryptions,
        "could not be stored again",
        bad=ENCRYPTED,
        good=ENCRYPTED,
        prepare=encrypt_but_leave_a_secret_in_the_clear,
        fault=SECRETS_STAY,
        reached=the_cluster_if_denied("secrets"),
    ),
    Case(
        ("kube_proxy",),
        PLANES,
        kube_proxy_runs,
        "smoke check service failed",
        bad={"kube_proxy_client_burst": 1, "kube_proxy_client_qps": 0.001},
        good={"kube_proxy_client_burst": 33},
    ),
    Case(
        ("coredns",),
        PLANES,
        lambda lab, _host: lab.get(f"{APPS}/deployments/coredns")["spec"],
        "smoke check dns failed",
        bad={"coredns_version": releases.COREDNS_BROKEN},
        good={"coredns_version": releases.COREDNS_AGAIN},
        reached=pods_of_the_broken_coredns,
    ),
    Case(
        ("kubeadm_upgrade",),
        PLANES,
        flags_and_kubeadm_config,
        "smoke check kubelet-login failed",
        bad={"kube_version": releases.NEW, **NO_NODE_AUTHORIZER},
        good={"kube_version": releases.NEW, "kube_kubeadm_apiserver_extra_args": {"event-ttl": "2h"}},
        leaves={"version", "control_plane", "component_config", "unfinished"},
        is_long=True,
    ),
    Case(
        ("version",),
        WORKERS,
        kubelet_runs,
        "smoke check kubelet-logs failed",
        bad={"kube_version": releases.NEW, **NO_KUBELET_API},
        good={"kube_version": releases.NEW},
        is_long=True,
    ),
    Case(
        ("kubelet_certificate",),
        WORKERS,
        read(KUBELET_PEM),
        "smoke check kubelet-logs failed",
        bad=NO_KUBELET_API,
        good={},
        prepare=expire_the_kubelets_certificates,
        leaves={"kubelet_setting"},
    ),
    Case(
        ("os_packages",),
        WORKERS,
        updates.installed,
        "The updates could not be installed",
        bad={"slotwise_os_updates": "security"},
        good={"slotwise_os_updates": "security"},
        prepare=install_a_tool,
        fault=its_update_is_broken,
        leaves={"os_repair", "reboot", "unfinished"},
        is_long=True,
    ),
]
