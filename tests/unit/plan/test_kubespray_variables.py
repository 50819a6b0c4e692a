import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils import _subjects
from ansible_collections.slotwise.kube.plugins.plugin_utils._common.values import Problems
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining import drain_options
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan.inventory import wanted
from ansible_collections.slotwise.kube.plugins.plugin_utils._planner import options
from ansible_collections.slotwise.kube.plugins.plugin_utils._planner.kubespray_variables import not_compared

THEIRS = [
    *(
        "containerd_oom_score",
        "calico_ipip_mode",
        "kube_proxy_image_repo",
        "etcd_deployment_type",
        "kubelet_flexvolumes_plugins_dir",
    ),
    *("cluster_name", "dns_mode", "docker_options", "ntp_enabled", "ndots", "ipv6_stack", "nodeToNodeMeshEnabled"),
    *(
        "loadbalancer_apiserver",
        "auto_renew_certificates",
        "upstream_dns_servers",
        "peers",
        "kubeadm_version",
        "kube_vip_version",
    ),
]


def test_kubesprays_variables_are_listed_once_and_sorted():
    assert not_compared(iter([*THEIRS, *THEIRS, "kube_version"])) == sorted(THEIRS)


def test_variables_that_only_give_a_warning_are_not_compared():
    assert not_compared(options.NOT_HONOURED) == sorted(options.NOT_HONOURED)


def test_variables_that_we_act_on_are_not_listed():
    ours = {*_subjects.VARIABLES, *options.VARIABLES, *drain_options.VARIABLES}
    assert not_compared(ours) == []


@pytest.mark.parametrize(
    "name",
    [
        *("ansible_host", "ansible_facts", "groups", "hostvars", "inventory_hostname", "omit", "role_path", "item"),
        *("slotwise_gates_db", "rolling_slots_window"),
        *("docker_users", "dns_zone", "ntp_pool", "nginx_sites", "kube_context", "node_exporter_port", "system_role"),
        *("registry_url", "helm_charts", "azure_team", "download_dir", "enable_backups", "cluster_owner", "user"),
    ],
)
def test_names_of_ansible_of_this_collection_and_of_the_operator_are_not_listed(name):
    assert not_compared([name]) == []


def test_kubesprays_variables_are_not_taken_for_misspellings():
    problems = Problems()
    assert options.check_names(wanted.VariableReader({}.get, problems), THEIRS, drain_options.VARIABLES) == []
    assert problems.found == []


@pytest.mark.parametrize(("typed", "listed"), [(None, False), ("true", True), ("no", False)])
def test_the_whole_list_is_given_only_on_request(typed, listed):
    read = wanted.VariableReader({"slotwise_list_not_compared": typed}.get, Problems())
    assert options.parse(read).list_not_compared is listed


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("kube_encrypt_secrets_data", "kube_encrypt_secret_data"),
        ("remove_anonymous_acces", "remove_anonymous_access"),
        ("Kube_Profiling", "kube_profiling"),
        ("tls_cihper_suites", "tls_cipher_suites"),
        ("authorisation_modes", "authorization_modes"),
    ],
)
def test_a_slip_of_one_letter_is_named(typed, meant):
    problems = Problems()
    options.check_names(wanted.VariableReader({}.get, problems), [typed], ())
    assert problems.found == [f"{typed} is not a variable of slotwise.kube; did you mean {meant}?"]
