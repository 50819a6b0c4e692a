"""The settings of Kubespray's hardening guide, and ways to see their effects from outside."""

import base64
import itertools
import json
import threading
from contextlib import contextmanager

from tests.cluster.outside import running_flags

SUITES = [
    "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256",
    "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",
    "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305",
]
PLUGINS = """EventRateLimit AlwaysPullImages ServiceAccount NamespaceLifecycle NodeRestriction LimitRanger ResourceQuota
    MutatingAdmissionWebhook ValidatingAdmissionWebhook PodNodeSelector PodSecurity"""
GUIDE = {
    "authorization_modes": ["Node", "RBAC"],
    "kube_apiserver_request_timeout": "120s",
    "kube_apiserver_service_account_lookup": True,
    "kubernetes_audit": True,
    "audit_log_maxage": 30,
    "audit_log_maxbackups": 10,
    "audit_log_maxsize": 100,
    "tls_min_version": "VersionTLS12",
    "tls_cipher_suites": SUITES,
    "kube_encrypt_secret_data": True,
    "kube_encryption_resources": ["secrets"],
    "kube_encryption_algorithm": "secretbox",
    "kube_apiserver_enable_admission_plugins": PLUGINS.split(),
    "kube_apiserver_admission_control_config_file": True,
    "kube_apiserver_admission_event_rate_limits": {
        "limit_1": {"type": "Namespace", "qps": 50, "burst": 100, "cache_size": 2000},
        "limit_2": {"type": "User", "qps": 50, "burst": 100},
    },
    "kube_profiling": False,
    "remove_anonymous_access": True,
    "kube_controller_manager_bind_address": "127.0.0.1",
    "kube_controller_terminated_pod_gc_threshold": 50,
    "kube_controller_feature_gates": ["RotateKubeletServerCertificate=true"],
    "kube_scheduler_bind_address": "127.0.0.1",
    "kubelet_authorization_mode_webhook": True,
    "kubelet_authentication_token_webhook": True,
    "kube_read_only_port": 0,
    "kubelet_rotate_server_certificates": True,
    "kubelet_protect_kernel_defaults": True,
    "kubelet_event_record_qps": 1,
    "kubelet_rotate_certificates": True,
    "kubelet_streaming_connection_idle_timeout": "5m",
    "kubelet_make_iptables_util_chains": True,
    "kubelet_feature_gates": ["RotateKubeletServerCertificate=true"],
    "kubelet_seccomp_default": True,
    "kubelet_systemd_hardening": True,
    "kubelet_secure_addresses": "localhost link-local 10.244.0.0/16 10.77.0.0/24",
    "kube_owner": "root",
    "kube_cert_group": "root",
    "kube_pod_security_use_default": True,
    "kube_pod_security_default_enforce": "restricted",
    "slotwise_fail_on_not_compared": True,
    "slotwise_ignore_variables": ["kube_apiserver_ip"],  # The lab's Kubespray inventory has it.
}
"""But for `audit_log_path`: the lab's checks read the audit log where it is."""
SECRET = "/api/v1/namespaces/default/secrets/canary"
PLAINTEXT = "only-the-api-may-read-this"


def create_secret(lab):
    lab.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "canary"}, "stringData": {"a": PLAINTEXT}})


def stored_secrets(lab, host="cp1"):
    """Each Secret's value as etcd has it."""
    flags = dict(word.removeprefix("--").partition("=")[::2] for word in running_flags(lab, host, "kube-apiserver"))
    login = f"--cacert {flags['etcd-cafile']} --cert {flags['etcd-certfile']} --key {flags['etcd-keyfile']}"
    span = {"key": b"/registry/secrets/", "range_end": b"/registry/secrets0"}
    body = json.dumps({name: base64.b64encode(key).decode() for name, key in span.items()})
    answer = lab.ssh(host, f"curl -sS {login} -d @- {flags['etcd-servers'].split(',')[0]}/v3/kv/range", stdin=body)
    return [base64.b64decode(entry["value"]) for entry in json.loads(answer)["kvs"]]


def encryptions(lab, host="cp1"):
    return {value.startswith(b"k8s:enc:secretbox:v1:key:") for value in stored_secrets(lab, host)}


@contextmanager
def secrets_read_throughout(lab, planes):
    """Keeps writing a Secret through each API server in turn, and reading it from etcd through all of them."""
    done, failures, values = threading.Event(), [], set()

    def ask(host, method, body=None):
        try:
            values.add(lab.request(method, SECRET, body, host=host, timeout=5)["data"]["a"])
        except OSError as error:
            # A server that restarts does not answer, or asks for patience. One that lacks a key answers 500.
            if f"{SECRET}: 500" in str(error):
                failures.append(f"{host}: {error}")

    def keep_asking():
        for turn, writer in enumerate(itertools.cycle(planes)):
            if done.wait(0.5):
                return
            ask(writer, "PATCH", {"metadata": {"annotations": {"turn": str(turn)}}})
            for reader in planes:
                ask(reader, "GET")

    thread = threading.Thread(target=keep_asking, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    assert (failures, values) == ([], {base64.b64encode(PLAINTEXT.encode()).decode()})
