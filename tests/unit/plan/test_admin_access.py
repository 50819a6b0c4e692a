"""Steps on a control plane use its own admin.conf, which may have lost its rights."""

import dataclasses

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.control_plane import admin_access
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.control_plane.admin_access import AdminDenied
from ansible_collections.slotwise.kube.plugins.plugin_utils._plan import Check
from tests.unit.plan.builders import cluster, control_plane, having, host, leaf, plan, refusal, whole_plan
from tests.unit.plan.control_plane_joins import joining, peer

RIGHTS = [*admin_access.TO_UPGRADE_FIRST, *admin_access.TO_SMOKE_CHECK]
UNBOUND = AdminDenied(RIGHTS)
UPGRADE = {"kube_version": "1.34.3"}


@pytest.mark.parametrize(
    ("denied", "cause", "way_out"),
    [
        (UNBOUND, "may not get configmaps/kubeadm-config", "kubectl create clusterrolebinding kubeadm:cluster-admins"),
        (AdminDenied(["create jobs.batch"]), "may not create jobs.batch", "clusterrolebinding"),
        (AdminDenied(RIGHTS, "does not exist"), "does not exist", "kubeadm init phase kubeconfig admin"),
    ],
)
def test_an_upgrade_that_admin_conf_may_not_do_is_refused(denied, cause, way_out):
    said = refusal(plan(having(host("cp1", UPGRADE), denied)))
    assert f"/etc/kubernetes/admin.conf on cp1 {cause}" in said
    assert way_out in said


def test_a_change_of_kubeadm_config_is_refused():
    plane = having(host("cp1", {"kube_kubeadm_scheduler_extra_args": {"v": "3"}}), UNBOUND)
    decided = whole_plan([plane])
    assert "on cp1 may not patch configmaps/kubeadm-config" in refusal(decided.cluster)
    assert [finding.check for finding in decided.findings if finding.refuses] == [Check.ADMIN_CONF]


def test_a_control_plane_does_not_join_through_a_peer_that_may_not_share_its_certificates():
    denied = AdminDenied(list(admin_access.TO_SHARE_CERTIFICATES))
    assert "admin.conf on cp1 may not create secrets" in refusal(joining([having(peer("cp1"), denied)]))


@pytest.mark.parametrize("variables", [{}, {"kubelet_max_pods": 120}, {"node_labels": {"a": "b"}}])
def test_work_that_needs_no_admin_conf_goes_ahead(variables):
    decided = plan(having(host("cp1", variables), UNBOUND))
    assert (decided.refusals, decided.findings) == ((), ())


def test_a_worker_is_upgraded_whatever_admin_conf_may_do():
    assert plan(host("w1", UPGRADE), cluster("1.34.3"), references=[having(host("cp1"), UNBOUND)]).refusals == ()


def test_certificates_are_still_renewed():
    decided = plan(having(host("cp1", control_plane=control_plane(scheduler_conf=leaf("a", 10))), UNBOUND))
    assert decided.refusals == ()
    assert [finding.check for finding in decided.findings] == [Check.ADMIN_CONF]


def test_an_admin_conf_that_has_expired_is_renewed_and_not_refused():
    plane = host("cp1", UPGRADE, control_plane=control_plane(admin_conf=leaf("admin", 10)))
    later = dataclasses.replace(plane.facts, now=plane.facts.now + 11 * 86400)
    rejected = AdminDenied(RIGHTS, "is rejected by the API server")
    assert plan(having(dataclasses.replace(plane, facts=later), rejected)).refusals == ()
