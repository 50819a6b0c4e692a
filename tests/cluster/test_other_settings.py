"""Kubespray's variables outside its hardening guide, each by its effect. A layout's tests run in order."""

import pytest
import yaml

from tests.cluster.outside import (
    assert_converged,
    failed,
    kubeadm_config,
    levels,
    manifest,
    own_lab,
    refused,
    restarted_by_us,
    running_flags,
    watching,
)
from tools.lab import images, wait_for
from tools.lab.inspection import configz
from tools.lab.shell import CHECKOUT

pytestmark = pytest.mark.long
HOOK = "http://127.0.0.1:9999"
SELECTOR_FILE = "/etc/kubernetes/admission-controls/podnodeselector.yaml"
TOKENS = "/etc/kubernetes/tokens/known.csv"
OF_THE_API = {
    "kubernetes_audit_webhook": True,
    "audit_webhook_server_url": f"{HOOK}/audit",
    "kube_webhook_token_auth": True,
    "kube_webhook_token_auth_url": f"{HOOK}/who",
    "kube_webhook_authorization": True,
    "kube_webhook_authorization_url": f"{HOOK}/may",
    "authorization_modes": ["Node", "RBAC", "Webhook"],
    "kube_api_anonymous_auth": False,
    "kube_apiserver_node_port_range": "30000-30100",
    "kube_apiserver_pod_eviction_not_ready_timeout_seconds": 41,
    "kube_apiserver_pod_eviction_unreachable_timeout_seconds": 42,
    "kube_apiserver_enable_admission_plugins": ["PodNodeSelector"],
    "kube_apiserver_admission_control_config_file": True,
    "kube_apiserver_admission_plugins_podnodeselector_default_node_selector": "kubernetes.io/os=linux",
    "apiserver_extra_volumes": [{"name": "tokens", "hostPath": "/etc/kubernetes/tokens", "mountPath": "/tokens"}],
    "kube_kubeadm_apiserver_extra_args": {"token-auth-file": "/tokens/known.csv"},
}
ONLY_FLAGS = {
    "event_ttl_duration": ("2h", "kube-apiserver", "event-ttl"),
    "kube_api_aggregator_routing": (True, "kube-apiserver", "enable-aggregator-routing"),
    "kube_apiserver_bind_address": ("::", "kube-apiserver", "bind-address"),
    "kube_apiserver_etcd_compaction_interval": ("7m", "kube-apiserver", "etcd-compaction-interval"),
    "kubelet_preferred_address_types": ("InternalIP,Hostname", "kube-apiserver", "kubelet-preferred-address-types"),
    "kube_controller_node_monitor_grace_period": ("55s", "kube-controller-manager", "node-monitor-grace-period"),
    "kube_controller_node_monitor_period": ("4s", "kube-controller-manager", "node-monitor-period"),
    "kube_controller_manager_leader_elect_lease_duration": (
        "30s",
        "kube-controller-manager",
        "leader-elect-lease-duration",
    ),
    "kube_log_level": (3, "kubelet", "v"),
}
"""Each with its value, and the program and the flag that get it."""
WANTED = {
    **OF_THE_API,
    **{variable: value for variable, (value, _program, _flag) in ONLY_FLAGS.items()},
    "kube_scheduler_profiles": [{"schedulerName": "default-scheduler"}, {"schedulerName": "second"}],
    "kube_cert_validity_period": "4000h",
    "etcd_quota_backend_bytes": 3_000_000_000,
    "etcd_metrics": "extensive",
    "etcd_listen_metrics_urls": "http://127.0.0.1:2381,http://127.0.0.1:2382",
    "etcd_heartbeat_interval": 150,
    "etcd_election_timeout": 1500,
    "etcd_compaction_retention": 8,
    "etcd_extra_vars": {"ETCD_MAX_WALS": 7},
    "containerd_metrics_address": "127.0.0.1:1338",
    "containerd_max_container_log_line_size": 100,
    "containerd_enable_unprivileged_ports": True,
    "containerd_image_pull_progress_timeout": "7m",
    "containerd_additional_runtimes": [{"name": "second", "type": "io.containerd.runc.v2"}],
    "kubelet_enforce_node_allocatable": "none",
    "kubelet_bind_address": "::",
    "kube_resolv_conf": "/etc/other-resolv.conf",
}


@pytest.fixture(scope="module", params=["binaries", "kubespray"])
def lab(request):
    yield from own_lab(control_planes=1, workers=1, flavour=request.param)


@pytest.fixture(scope="module")
def original(lab):
    lab.put("cp1", "/opt/webhooks.py", (CHECKOUT / "tests/cluster/plays/webhooks.py").read_text())
    lab.ssh("cp1", "systemctl is-active webhooks || systemd-run --unit=webhooks python3 /opt/webhooks.py")
    lab.put("cp1", TOKENS, "first,known,1\n", 0o600)
    for host in lab.nodes():
        lab.put(host, "/etc/other-resolv.conf", "nameserver 10.77.0.53\n")
    return configuration(lab)


def configuration(lab):
    components = ("kube-apiserver", "kube-controller-manager", "kube-scheduler")
    commands = [set(manifest(lab, "cp1", name)["spec"]["containers"][0]["command"]) for name in components]
    return commands, kubeadm_config(lab), configz(lab, "w1")


def answer(lab, path, token=None):
    login = f"--header 'Authorization: Bearer {token}'" if token else ""
    return int(lab.ssh("cp1", f"curl -sk -o /dev/null -w %{{http_code}} {login} https://127.0.0.1:6443{path}"))


def admitted_pod(lab):
    return lab.json("run", "tried", f"--image={images.BUSYBOX}", "--dry-run=server")["spec"]


def test_one_run_applies_them_all(lab, original):
    lab.playbook("upgrade", vars=WANTED)
    assert_converged(lab, **WANTED)
    for value, program, flag in ONLY_FLAGS.values():
        typed = str(value).lower() if value is True else value
        assert f"--{flag}={typed}" in running_flags(lab, "cp1", program)
    assert kubeadm_config(lab)["certificateValidityPeriod"] == "4000h"


def test_the_webhooks_are_asked_and_strangers_get_only_the_health_checks(lab):
    assert [answer(lab, f"/api/v1/{resource}", "letmein") for resource in ("namespaces", "pods")] == [200, 403]
    assert [answer(lab, path) for path in ("/readyz", "/version")] == [200, 401]
    wait_for("the audit event", lambda: lab.ssh("cp1", "ls /run/audited", check=False))


def test_new_pods_and_services_get_the_new_defaults(lab):
    pod = admitted_pod(lab)
    assert [toleration["tolerationSeconds"] for toleration in pod["tolerations"]] == [41, 42]
    assert pod["nodeSelector"] == {"kubernetes.io/os": "linux"}
    service = "kubectl --kubeconfig=/etc/kubernetes/admin.conf create service nodeport tried --tcp=80 --node-port=31000"
    assert "30000-30100" in lab.ssh("cp1", f"{service} 2>&1 || true")


def test_a_pod_runs_by_the_new_scheduler_and_runtime_with_their_settings(lab):
    script = "cat /proc/sys/net/ipv4/ip_unprivileged_port_start /etc/resolv.conf; printf '%0150d\\n' 0"
    container = {"name": "main", "image": images.BUSYBOX, "command": ["sh", "-c", script]}
    choices = {"schedulerName": "second", "runtimeClassName": "second", "dnsPolicy": "Default"}
    lab.apply(
        {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "second"}, "handler": "second"},
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": "second"},
            "spec": {"containers": [container], "restartPolicy": "Never", **choices},
        },
    )
    lab.kubectl("wait", "pod/second", "--for=jsonpath={.status.phase}=Succeeded", "--timeout=120s")
    assert lab.kubectl("logs", "second").splitlines()[:2] == ["0", "nameserver 10.77.0.53"]
    assert f" P {'0' * 100}\n" in lab.ssh("w1", "cat /var/log/pods/default_second_*/main/0.log")
    assert "containerd_" in lab.ssh("w1", "curl -s 127.0.0.1:1338/v1/metrics")
    assert configz(lab, "w1")["enforceNodeAllocatable"] == ["none"]
    lab.kubectl("delete", "pod", "second")


def test_etcd_runs_with_its_settings(lab):
    metrics = lab.ssh("cp1", "curl -s 127.0.0.1:2382/metrics")
    assert "etcd_server_quota_backend_bytes 3e+09" in metrics
    assert "grpc_server_handling_seconds" in metrics


def test_a_tampered_file_of_ours_is_drift_and_is_undone(lab):
    ours = lab.ssh("cp1", f"cat {SELECTOR_FILE}")
    lab.ssh("cp1", f"sed -i s/linux/windows/ {SELECTOR_FILE}")
    assert levels(lab.plan(vars=WANTED)) == {"cp1": "restart"}
    lab.playbook("upgrade", vars=WANTED)
    assert yaml.safe_load(lab.ssh("cp1", f"cat {SELECTOR_FILE}")) == yaml.safe_load(ours)
    assert admitted_pod(lab)["nodeSelector"] == {"kubernetes.io/os": "linux"}


def test_the_operators_own_file_must_exist_and_its_change_restarts_its_reader(lab):
    lab.ssh("cp1", f"rm {TOKENS}")
    assert f"{TOKENS} is no longer on this host" in refused(lab, "upgrade", **WANTED)
    lab.put("cp1", TOKENS, "second,known,1\n", 0o600)
    with watching(lab) as effects:
        lab.playbook("upgrade", vars=WANTED)
    assert restarted_by_us(lab, effects) == ["cp1 kube-apiserver"]
    assert [answer(lab, "/version", token) for token in ("first", "second")] == [401, 200]


def test_an_etcd_that_does_not_start_gets_its_settings_back(lab):
    output, _effects = failed(lab, "upgrade", **WANTED | {"etcd_extra_vars": {"ETCD_LOG_OUTPUTS": "/nowhere/log"}})
    assert "rolled back" in output, output
    lab.settle()
    assert_converged(lab, **WANTED)


def test_structured_files_replace_the_flags(lab):
    connection = {"type": "KubeConfigFile", "kubeConfigFile": "/etc/kubernetes/webhook-authorization-config.yaml"}
    webhook = {
        "timeout": "3s",
        "failurePolicy": "NoOpinion",
        "subjectAccessReviewVersion": "v1",
        "matchConditionSubjectAccessReviewVersion": "v1",
        "matchConditions": [{"expression": "request.user != 'hooked'"}],
        "connectionInfo": connection,
    }
    issuer = {"url": "https://registry.lab/oidc", "audiences": ["kubernetes"]}
    variables = WANTED | {
        "kube_apiserver_use_authorization_config_file": True,
        "kube_apiserver_authorization_config_authorizers": [
            {"type": "Node", "name": "node"},
            {"type": "RBAC", "name": "rbac"},
            {"type": "Webhook", "name": "hook", "webhook": webhook},
        ],
        "kube_apiserver_use_authentication_config_file": True,
        "kube_apiserver_authentication_config_jwt": [
            {"issuer": issuer, "claimMappings": {"username": {"claim": "sub", "prefix": "oidc:"}}}
        ],
    }
    lab.playbook("upgrade", vars=variables)
    assert [answer(lab, "/api/v1/namespaces", "letmein"), answer(lab, "/version")] == [403, 401]
    assert "registry.lab/oidc" in lab.ssh("cp1", "cat /etc/kubernetes/apiserver-authentication-config-*")
    assert_converged(lab, **variables)


def test_dropping_the_variables_undoes_them_all(lab, original):
    lab.playbook("upgrade", vars={"slotwise_waive_checks": "anonymous-access"})
    assert configuration(lab) == original
    assert lab.ssh("cp1", "curl -s 127.0.0.1:2382/metrics 127.0.0.1:1338/v1/metrics", check=False) == ""
    assert_converged(lab)
