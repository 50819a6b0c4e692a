"""What the plan makes of transactions: their smoke checks, those left open, and who gets a change first."""

import dataclasses

import pytest
import yaml

from ansible_collections.slotwise.kube.plugins.module_utils._node import paths
from ansible_collections.slotwise.kube.plugins.module_utils._node.smoke import Smoke
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.certificates import RenewCertificates
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.control_plane.static_pods import (
    RestartStaleStaticPods,
)
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.kubelet.kubelet_change import (
    PodsResolveNames,
    RestartKubelet,
)
from ansible_collections.slotwise.kube.plugins.module_utils._node.system import files
from ansible_collections.slotwise.kube.plugins.module_utils._node.transaction import Confirm
from ansible_collections.slotwise.kube.plugins.plugin_utils._operations import offline, startup
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan import Goal, PlanInput, rounds
from tests.unit.plan.builders import (
    authority,
    cluster,
    control_plane,
    host,
    kubelet,
    leaf,
    plan,
    task_of,
    tasks,
    whole_plan,
)


def left_open(directory):
    return {f"{directory}/index.json": files.record(open=True, existed={})}


def offline_plan(one):
    return startup.make_plan(PlanInput(Goal.UPGRADE, offline.cluster_of([one], Goal.UPGRADE), [one]), "me").hosts["cp1"]


def with_static_pod(mounts, days):
    volumes = [{"name": "conf", "hostPath": {"path": mounts}}]
    pod = {"kind": "Pod", "metadata": {"name": "kube-vip", "namespace": "kube-system"}, "spec": {"volumes": volumes}}
    plane = control_plane(admin_conf=leaf("admin", days))
    plane = dataclasses.replace(plane, authorities={"ca": authority().certificate_pem})
    pods = {f"{paths.MANIFESTS}/kube-vip.yaml": yaml.safe_dump(pod)}
    return host("cp1", control_plane=plane, kubelet=kubelet(static_pods=pods))


@pytest.mark.parametrize(
    ("name", "directory"),
    [("w1", paths.PREVIOUS), ("w1", paths.PREVIOUS_MIRRORS), ("cp1", paths.PREVIOUS_COMPONENTS)],
)
def test_an_open_transaction_is_work_that_restarts_nothing(name, directory):
    decided = plan(host(name, records=left_open(directory)))
    assert ([change.kind for change in decided.changes], decided.restarts) == (["open_transaction"], set())
    assert task_of(decided, Confirm).transaction.directory == directory


def test_kubeadm_writes_the_kubelets_files_only_after_an_earlier_change_is_settled():
    decided = plan(host("w1", {"kube_version": "1.34.3"}, records=left_open(paths.PREVIOUS)), cluster("1.34.3"))
    assert tasks(decided).index("Settle") < tasks(decided).index("KubeadmUpgrade")
    assert "Confirm" not in tasks(decided)


def test_an_open_change_of_the_control_plane_is_settled_with_no_api():
    assert "Confirm" in tasks(offline_plan(host("cp1", records=left_open(paths.PREVIOUS_COMPONENTS))))


def test_a_waiver_takes_out_that_check_alone():
    def checks(**variables):
        decided = plan(host("cp1", variables, control_plane=control_plane(apiserver=leaf("a", 5))))
        return {check.name for check in task_of(decided, RenewCertificates).checks}

    assert checks() - checks(slotwise_waive_checks="Service_Account_Token") == {Smoke.SERVICE_ACCOUNT_TOKEN}


def test_a_new_dns_server_for_pods_has_to_resolve_what_the_old_one_did():
    running = kubelet(config="clusterDNS: [10.96.0.10]\nclusterDomain: cluster.local\n")
    wanted = {"kubelet_config_extra_args": {"clusterDNS": ["169.254.25.10"]}}
    checks = task_of(plan(host("w1", wanted, kubelet=running)), RestartKubelet).checks
    (check,) = [one for one in checks if isinstance(one, PodsResolveNames)]
    assert (check.before_change().servers, check.servers) == (["10.96.0.10"], ["169.254.25.10"])
    assert check.before_change().claim == check.claim


@pytest.mark.parametrize(
    ("mounts", "is_restarted"),
    [(paths.ADMIN_KUBECONFIG, True), ("/etc/kubernetes/", True), ("/etc/kube", False), ("/etc/kubernetes/pki", False)],
)
def test_a_static_pod_that_mounts_a_renewed_file_is_restarted(mounts, is_restarted):
    decided = plan(with_static_pod(mounts, days=5))
    expected = {"kube-system/kube-vip-cp1": [paths.ADMIN_KUBECONFIG]} if is_restarted else {}
    assert task_of(decided, RenewCertificates).other_pods.mounted == expected
    assert any("kube-vip-cp1" in note for note in decided.notes) is is_restarted


def test_it_is_also_restarted_when_the_certificates_have_expired():
    decided = offline_plan(with_static_pod(paths.ADMIN_KUBECONFIG, days=-1))
    assert list(task_of(decided, RestartStaleStaticPods).mounted) == ["kube-system/kube-vip-cp1"]
    assert tasks(decided).index("RenewWithoutApi") < tasks(decided).index("RestartStaleStaticPods")


def test_a_change_with_no_slot_goes_to_one_host_first_unless_only_one_gets_it():
    def first(*labelled):
        hosts = [
            host(name, {"node_labels": {"rack": name}} if name in labelled else {}) for name in ("cp1", "w1", "w2")
        ]
        return rounds.first_to_stage(list(whole_plan(hosts).hosts.values()))

    assert (first("w1", "w2"), first("w2")) == (["w1"], [])


def test_hosts_share_a_trial_only_if_they_get_the_same_change():
    same, also, other = (
        plan(host(name, {"kubelet_max_pods": most})).trials for name, most in (("w1", 150), ("w2", 150), ("w2", 160))
    )
    assert same == also != other
