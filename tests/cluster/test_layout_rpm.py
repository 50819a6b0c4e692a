"""kubeadm from rpm packages, behind a proxy, through a node's whole life. The tests run in order, on one cluster."""

import pytest

from tests.cluster.outside import assert_converged, assert_idle, findings, own_lab, starts, watching
from tools.lab import archives, releases
from tools.lab.cache import ARCH
from tools.lab.operations import remove
from tools.lab.shape import HUB

NEW = {"kube_version": releases.NEW_FIRST}
RUNC_SPEC = """Name: runc
Release: 1
Summary: runc
License: Apache-2.0
AutoReqProv: no
%define __os_install_post %{nil}
%define _build_id_links none
%description
%install
install -D /run/runc %{buildroot}/usr/sbin/runc
%files
/usr/sbin/runc
"""


@pytest.fixture(scope="module")
def lab():
    for running in own_lab(flavour="rpm", workers=0, spares=1):
        with running.only_through_proxy() as proxy:
            running.inventory.group_vars("all", http_proxy=proxy)
            yield running


def test_the_first_plan_is_empty(lab):
    assert {entry["layout"] for entry in lab.plan().values()} == {"kubeadm-rpm"}
    assert_idle(lab)


def test_a_host_gets_the_repository_and_held_packages(lab):
    lab.inventory.add("new1")
    with watching(lab, "cp1") as effects:
        lab.playbook("scale")
    assert effects.changes == []
    assert "exclude=kubeadm kubelet kubectl" in lab.ssh("new1", "cat /etc/yum.repos.d/kubernetes.repo")
    assert_converged(lab)


@pytest.mark.long
def test_the_plan_refuses_packages_that_do_not_exist_and_changes_nothing(lab):
    with watching(lab) as effects:
        absent, present = (findings(lab, kube_version=each) for each in ("1.34.99", NEW["kube_version"]))
    assert "No package source offers kubeadm" in absent["release", "refusal"]
    assert present.keys() == {("runtime", "warning")}
    assert "Not checked: whether the packages" in findings(lab, **NEW, http_proxy="")["release", "warning"]
    assert (effects.changes, effects.writes) == ([], [])


@pytest.mark.long
def test_a_minor_upgrade_gets_past_an_exclude_and_a_lock(lab):
    lab.ssh(
        "new1", "sed -i /^exclude/d /etc/yum.repos.d/kubernetes.repo && dnf versionlock add kubelet kubeadm kubectl"
    )
    before = starts(lab, "new1")
    lab.playbook("upgrade", vars=NEW)
    assert (set(lab.versions().values()), starts(lab, "new1")) == ({releases.NEW_FIRST}, before + 1)
    assert lab.ssh("new1", "cat /etc/dnf/plugins/versionlock.list").count(releases.NEW_FIRST) == 3
    assert "proxy" not in lab.ssh("cp1", "grep -hi _proxy /etc/kubernetes/manifests/* || true").lower()
    assert_converged(lab, **NEW)


@pytest.mark.long
def test_runc_from_an_rpm_moves_by_dnf(lab):
    old, new = archives.publish(lab)["runc"]
    for version in (old, new):
        url = f"{archives.GITHUB}/opencontainers/runc/releases/download/v{version}/runc.{ARCH}"
        spec = f"Version: {version}\n{RUNC_SPEC}"
        fetch = f"curl -sfx http://{HUB}:3128 -o /run/runc {url} && cat >/run/spec"
        lab.ssh(
            "new1",
            f"{fetch} && rpmbuild -bb --quiet --nodeps -D '_rpmdir /srv' /run/spec",
            stdin=spec,
        )
    lab.put("new1", "/etc/yum.repos.d/own.repo", "[own]\nbaseurl=file:///srv\ngpgcheck=0\n")
    lab.ssh("new1", f"createrepo_c -q /srv && rpm -i /srv/*/runc-{old}-*.rpm")
    with watching(lab) as effects:
        lab.playbook("upgrade", "--limit=new1", vars={"runc_version": new})
    assert (effects.restarted, effects.cordoned) == (["new1 containerd"], ["new1"])
    assert lab.ssh("new1", "rpm -q runc; runc --version").count(new) >= 2


def test_a_worker_is_removed(lab):
    remove(lab, "new1")
    assert set(lab.nodes()) == {"cp1"}
