"""Kubespray's variables for the control plane: their flags and files, and the halves of pairs."""

import re
from pathlib import Path

import pytest
import yaml

from ansible_collections.slotwise.kube.plugins.module_utils._node import paths
from ansible_collections.slotwise.kube.plugins.plugin_utils._common import InputError
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.pod_security import PodSecurityDefault
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan import Goal
from ansible_collections.slotwise.kube.plugins.plugin_utils._subjects.control_plane.features import plain_flags
from tests.unit.plan import builders
from tests.unit.plan.builders import want
from tests.unit.plan.control_planes import PKI, SERVER, ControlPlanes, changes, manifest_path

MANUAL = Path(__file__).parents[3] / "docs"
ARGS = "kube_kubeadm_apiserver_extra_args"
POD_SECURITY = f"{paths.ADMISSION_CONTROLS}/podsecurity.yaml"
RESTRICTED = {
    "kube_apiserver_admission_control_config_file": True,
    "kube_pod_security_use_default": True,
    "kube_pod_security_default_enforce": "Restricted",
}
ISSUER = {"issuer": {"url": "https://id", "audiences": ["k"]}, "claimMappings": {"username": {"claim": "sub"}}}
WITH_FILES = {
    "admission": RESTRICTED
    | {
        "kube_apiserver_enable_admission_plugins": ["EventRateLimit", "PodNodeSelector"],
        "kube_apiserver_admission_event_rate_limits": {"a": {"type": "User", "qps": "5", "burst": 9, "cache_size": 7}},
        "kube_apiserver_admission_plugins_podnodeselector_default_node_selector": "a=b",
    },
    "audit webhook": {"kubernetes_audit_webhook": True, "audit_webhook_server_url": "https://sink/swordfish"},
    "token webhook": {"kube_webhook_token_auth": True, "kube_webhook_token_auth_url": "https://who/swordfish"},
    "authorization webhook": {
        "kube_webhook_authorization": True,
        "kube_webhook_authorization_url": "https://may/swordfish",
        "authorization_modes": "node,rbac,webhook",
    },
    "authentication": {
        "kube_apiserver_use_authentication_config_file": True,
        "kube_apiserver_authentication_config_jwt": [ISSUER],
    },
    "no anonymous": {"kube_api_anonymous_auth": False},
    "authorization": {"kube_apiserver_use_authorization_config_file": True, "authorization_modes": ["Node", "RBAC"]},
    "scheduler": {"kube_scheduler_profiles": [{"schedulerName": "default-scheduler"}, {"schedulerName": "second"}]},
}


def written(planes):
    return [path for path in planes.disks["cp1"] if not path.startswith((paths.MANIFESTS, paths.HOME))]


def test_the_manual_gives_each_variables_flag():
    page = (MANUAL / "variables.md").read_text()
    listed = dict(re.findall(r"(?m)^\| `(\w+)` \| [^|`]+ `--([\w-]+)` \|$", page))
    assert listed == {name: row.flag for name, row in plain_flags.ROWS.items() if not name.startswith("tls_")}


def test_a_flag_reaches_its_components_alone_and_a_default_or_another_spelling_restarts_nothing():
    planes = ControlPlanes(flags=["--request-timeout=2m0s", "--profiling=False"])
    same = {"kube_apiserver_request_timeout": 120, "event_ttl_duration": "1h0m0s", "authorization_modes": "node,RBAC"}
    assert planes.upgrade(**same, kube_apiserver_service_account_lookup=False) == []
    assert planes.upgrade(kube_profiling="no") == ["cp1 kube-scheduler", "cp1 kube-controller-manager"]
    assert planes.upgrade(kube_profiling=True) == ["cp1 kube-scheduler", "cp1 kube-controller-manager", f"cp1 {SERVER}"]
    assert (planes.flags()["profiling"], planes.flags(component="kube-scheduler").get("profiling")) == ("true", None)


@pytest.mark.parametrize("kubespray", [False, True], ids=["kubeadm", "kubespray"])
@pytest.mark.parametrize("feature", WITH_FILES)
def test_a_file_is_compared_by_meaning_and_goes_with_its_variable(feature, kubespray):
    planes, variables = ControlPlanes(kubespray=kubespray), WITH_FILES[feature]
    before = {name: planes.flags(component=name) for name in (SERVER, "kube-scheduler")}
    assert "swordfish" not in " ".join(changes(planes.plan(**variables)))
    assert len(planes.upgrade(**variables)) == 1
    disk = planes.disks["cp1"]
    assert written(planes)
    for path in (path for path in written(planes) if "audit-policy.yaml" not in path):
        ours = disk[path]
        disk[path] = "# a comment\r\n" + yaml.safe_dump(yaml.safe_load(ours), default_flow_style=True)
        assert changes(planes.plan(**variables)) == []
        disk[path] = "kind: Other\n"
        assert [reason for reason in changes(planes.plan(**variables)) if path in reason]
        disk[path] = ours
    planes.upgrade()
    assert (written(planes), {name: planes.flags(component=name) for name in before}) == ([], before)


@pytest.mark.parametrize(("kubespray", "mount"), [(False, paths.ADMISSION_CONTROLS), (True, "/etc/kubernetes")])
def test_admission_files_are_mounted_as_the_layouts_own_tool_expects_and_hide_no_other_file(kubespray, mount):
    planes = ControlPlanes(kubespray=kubespray)
    planes.upgrade(**WITH_FILES["admission"])
    planes.upgrade(**WITH_FILES["admission"], kubernetes_audit=True)
    assert planes.flags()["admission-control-config-file"] == f"{mount}/admission-controls.yaml"
    entries = planes.document(f"{paths.ADMISSION_CONTROLS}/admission-controls.yaml")["plugins"]
    assert {"name": "PodSecurity", "path": f"{mount}/podsecurity.yaml"} in entries
    limits = planes.document(f"{paths.ADMISSION_CONTROLS}/eventratelimit.yaml")["limits"]
    assert limits == [{"type": "User", "qps": 5, "burst": 9, "cacheSize": 7}]
    assert planes.flags()["audit-policy-file"] in planes.disks["cp1"]


def test_an_exemption_that_was_added_by_hand_is_drift_and_the_new_default_is_shared():
    planes = ControlPlanes()
    shared = planes.plan(**RESTRICTED).hosts["cp1"].shared.find(PodSecurityDefault)
    assert shared == PodSecurityDefault("restricted", "v1.33", ("kube-system",))
    planes.upgrade(**RESTRICTED)
    planes.disks["cp1"][POD_SECURITY] = planes.disks["cp1"][POD_SECURITY].replace("- kube-system", "- shop")
    assert changes(planes.plan(**RESTRICTED)) == [
        f'{SERVER}\'s {POD_SECURITY} exemptions.namespaces: running ["shop"], wanted ["kube-system"]'
    ]


def test_a_file_of_the_operators_restarts_only_a_component_that_reads_it_at_its_start_and_must_stay():
    tokens, who = f"{PKI}/tokens.csv", f"{PKI}/authentication.yaml"
    planes = ControlPlanes(flags=[f"--token-auth-file={tokens}", f"--authentication-config={who}"])
    planes.disks["cp1"] |= {tokens: "swordfish", who: ""}
    planes.edited["cp1"] = {who}
    assert planes.upgrade() == []
    planes.edited["cp1"] = {tokens}
    assert planes.upgrade() == [f"cp1 {SERVER}"]
    del planes.disks["cp1"][tokens]
    assert f"{tokens} is no longer on this host" in planes.refusal()


def test_with_no_anonymous_requests_the_probes_stay_open():
    planes = ControlPlanes()
    planes.upgrade(kube_api_anonymous_auth=False)
    anonymous = planes.document(planes.flags()["authentication-config"])["anonymous"]
    assert [condition["path"] for condition in anonymous["conditions"]] == ["/healthz", "/livez", "/readyz"]
    assert "probes would fail" in ControlPlanes(version="1.31.4").refusal(kube_api_anonymous_auth=False)


@pytest.mark.parametrize(
    ("variables", "why"),
    [
        ({"authorization_modes": "RBAC"}, "the kubelets lose their rights"),
        ({"authorization_modes": "Node"}, "the administrators lose their rights"),
        ({"authorization_modes": ["Node", "RBAC", "Webhook"]}, "Set kube_webhook_authorization"),
        ({"kube_webhook_authorization": True, "kube_webhook_authorization_url": "https://a"}, "needs Webhook in"),
        ({"kube_webhook_authorization": True}, "Set kube_webhook_authorization_url"),
        ({"kube_webhook_token_auth": True}, "Set kube_webhook_token_auth_url"),
        ({"kubernetes_audit_webhook": True}, "Set audit_webhook_server_url"),
        ({"kube_apiserver_enable_admission_plugins": ["EventRateLimit"], **RESTRICTED}, "event_rate_limits"),
        ({"kube_apiserver_bind_address": "127.0.0.1"}, "could not be reached"),
        ({"kube_scheduler_profiles": [{"schedulerName": "other"}]}, "no profile default-scheduler"),
        (WITH_FILES["authorization"] | {ARGS: {"authorization-mode": "RBAC"}}, "with both"),
        ({"etcd_heartbeat_interval": 250}, "at least 5 times"),
        ({"etcd_extra_vars": {"ETCD_DATA_DIR": "/elsewhere"}}, "would leave its cluster or its data"),
        ({"etcd_listen_metrics_urls": "http://10.0.0.1:2381"}, "The kubelet probes etcd at http://127.0.0.1:2381"),
    ],
)
def test_half_of_a_pair_is_refused(variables, why):
    assert why in ControlPlanes().refusal(**variables)


@pytest.mark.parametrize(
    "variables",
    [
        {"kube_pod_security_use_default": True},
        {"kube_pod_security_default_enforce": "restricted"},
        {"kube_apiserver_authentication_config_jwt": [ISSUER]},
        {"kube_apiserver_admission_plugins_podnodeselector_default_node_selector": "a=b"},
    ],
)
def test_a_variable_whose_switch_is_off_is_said_to_be_ignored(variables):
    decided = ControlPlanes().plan(**variables)
    assert (changes(decided), decided.hosts["cp1"].not_compared) == ([], tuple(variables))


def test_a_stacked_etcd_restarts_alone_and_kubeadm_config_follows():
    planes = ControlPlanes(3)
    before = planes.disks["cp1"][manifest_path("etcd")]
    variables = {"etcd_snapshot_count": 5000, "etcd_metrics": "basic", "etcd_extra_vars": {"ETCD_MAX_WALS": 7}}
    assert planes.upgrade(**variables, kube_cert_validity_period="2d") == ["cp1 etcd", "cp2 etcd", "cp3 etcd"]
    assert planes.flags(component="etcd") == {"data-dir": "/var/lib/etcd", "snapshot-count": "5000", "max-wals": "7"}
    assert {"name": "max-wals", "value": "7"} in planes.state.config["etcd"]["local"]["extraArgs"]
    assert planes.state.config["certificateValidityPeriod"] == "172800s"
    planes.upgrade()
    assert yaml.safe_load(before)["spec"]["containers"][0]["command"][1:] == [
        f"--{name}={value}" for name, value in planes.flags(component="etcd").items()
    ]
    assert "certificateValidityPeriod" not in planes.state.config


@pytest.mark.parametrize(
    "variables",
    [
        {"tls_min_version": "1.2"},
        {"kube_apiserver_enable_admission_plugins": "AlwaysPullImage"},
        {"tls_cipher_suites": ["TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305"]},
        {"authorization_modes": ["Node", "RBCA"]},
        {"kube_apiserver_node_port_range": "32767-30000"},
        {"kube_pod_security_default_enforce": "strict"},
        {"kube_pod_security_default_warn_version": 1.30},
        {"kube_apiserver_admission_event_rate_limits": {"a": {"type": "User", "qps": 1, "burst": 1, "cacheSize": 1}}},
        {"kubelet_secure_addresses": "localhost cp1.example.org"},
        {"etcd_quota_backend_bytes": "8G"},
        {"containerd_additional_runtimes": [{"name": "kata"}]},
    ],
)
def test_bad_values_are_named(variables):
    with pytest.raises(InputError, match=next(iter(variables))):
        want(**variables)


def test_an_authorizer_that_was_added_by_hand_is_taken_out_and_never_comes_back():
    planes, variables = ControlPlanes(), WITH_FILES["authorization"]
    planes.upgrade(**variables)
    path = planes.flags()["authorization-config"]
    ours = planes.disks["cp1"][path]
    planes.disks["cp1"][path] += "- {type: AlwaysAllow, name: all}\n"
    planes.upgrade(**variables)
    assert planes.disks["cp1"][path] == ours
    planes.upgrade()
    assert written(planes) == []


def test_an_admission_plugin_in_any_letter_case_gets_its_name_and_an_unknown_one_stays():
    planes = ControlPlanes()
    planes.upgrade(kube_apiserver_disable_admission_plugins="denyserviceexternalips, OfALaterRelease")
    assert planes.flags()["disable-admission-plugins"] == "DenyServiceExternalIPs,OfALaterRelease"


def test_kubeadm_config_loses_nothing_in_a_plan_whose_questions_were_not_asked():
    planes, variables = ControlPlanes(), {"kube_profiling": False, **RESTRICTED}
    planes.upgrade(**variables)
    unanswered = [planes.host("cp1", variables)]
    decided = builders.whole_plan(unanswered, planes.state, Goal.UPGRADE, [])
    assert decided.hosts["cp1"].questions
    assert [change.reason for change in decided.cluster.all_changes] == []


def test_kubeadm_config_is_spelled_out_only_where_it_gets_something_else_than_the_components():
    variables = {"kube_apiserver_request_timeout": "120s", "kube_profiling": False}
    text = builders.printed(ControlPlanes(flags=["--request-timeout=120s"]).plan(**variables))

    assert "kube-scheduler --profiling: running unset, wanted false" in text
    assert "kubeadm-config kube-scheduler" not in text
    assert "kubeadm-config gets the same as the components, for later joins and upgrades (3 changes" in text
    assert "kubeadm-config kube-apiserver --request-timeout: running unset" in text


def test_a_value_that_only_kubeadm_config_has_is_shown_before_it_is_replaced():
    planes = ControlPlanes(flags=["--request-timeout=30s"])
    planes.state.config["apiServer"] = {"extraArgs": [{"name": "request-timeout", "value": "365s"}]}
    text = builders.printed(planes.plan(kube_apiserver_request_timeout="120s"))
    assert "kubeadm-config kube-apiserver --request-timeout: running 365s" in text
