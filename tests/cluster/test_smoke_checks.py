"""Values with which a service starts and does not work, on one control plane behind a load balancer."""

import pytest

from tests.cluster.outside import assert_converged, failed, manifest, own_lab, running_flags, starts, whole_plan
from tools.lab import disasters, wait_for
from tools.lab.inspection import configz
from tools.lab.operations import PKI

pytestmark = pytest.mark.long
SERVER = "kube_kubeadm_apiserver_extra_args"
OLD_ISSUER = "https://kubernetes.default.svc.cluster.local"


@pytest.fixture(scope="module")
def lab():
    yield from own_lab(workers=2, balancer=True, coredns=True)


@pytest.fixture(autouse=True)
def no_back_off(lab):
    """Each restart of the only API server ends the other components, and the kubelet holds them back ever longer."""
    lab.ssh("cp1", "systemctl restart kubelet")
    lab.settle()


def pair(flags, stem):
    return dict(zip(flags, (f"{PKI}/{stem}.crt", f"{PKI}/{stem}.key"), strict=True))


@pytest.mark.parametrize(
    ("flags", "check"),
    [
        ({"authorization-mode": "RBAC"}, "kubelet-login"),
        ({"anonymous-auth": False}, "probes"),
        ({"authorization-mode": "AlwaysAllow"}, "pod-access"),
        ({"kubelet-certificate-authority": f"{PKI}/ca.crt"}, "kubelet-logs"),
        (pair(("kubelet-client-certificate", "kubelet-client-key"), "front-proxy-client"), "kubelet-logs"),
        ({"enable-admission-plugins": "AlwaysDeny"}, "api-write"),
        ({"runtime-config": "apps/v1=false"}, "api-groups"),
        ({"api-audiences": "another"}, "service-account-token"),
        ({"service-account-signing-key-file": f"{PKI}/front-proxy-client.key"}, "service-account-token"),
        (pair(("tls-cert-file", "tls-private-key-file"), "etcd/server"), "admin-login"),
    ],
    ids=lambda value: value if isinstance(value, str) else next(iter(value)),
)
def test_an_api_server_that_starts_and_does_not_work_is_rolled_back_with_no_time_out(lab, flags, check):
    before = manifest(lab, "cp1", "kube-apiserver")
    output, _effects = failed(lab, "upgrade", slotwise_ready_timeout="1h", **{SERVER: flags})
    assert f"smoke check {check} failed" in output and "The control plane on cp1 was rolled back" in output, output
    assert manifest(lab, "cp1", "kube-apiserver") == before
    assert_converged(lab)


def test_a_wrong_client_ca_is_rolled_back_with_no_time_out(lab):
    flags = {"client-ca-file": f"{PKI}/front-proxy-ca.crt"}
    before = manifest(lab, "cp1", "kube-apiserver")
    # It is not held to its plan, since the API server itself publishes that CA in a ConfigMap.
    with lab.without_api():
        output, _effects = failed(lab, "upgrade", slotwise_ready_timeout="1h", **{SERVER: flags})
    assert "smoke check admin-login failed" in output and "The control plane on cp1 was rolled back" in output, output
    assert manifest(lab, "cp1", "kube-apiserver") == before
    assert_converged(lab)


@pytest.mark.parametrize(
    ("settings", "check"),
    [
        ({"enableDebuggingHandlers": False}, "kubelet-logs"),
        ({"address": "127.0.0.1"}, "kubelet-logs"),
        ({"authentication": {"x509": {"clientCAFile": "/etc/ssl/certs/ca-certificates.crt"}}}, "kubelet-logs"),
        (
            {"authentication": {"anonymous": {"enabled": True}}, "authorization": {"mode": "AlwaysAllow"}},
            "anonymous-access",
        ),
        ({"resolvConf": "/etc/resolv.cnf"}, "dns"),
        ({"clusterDNS": ["10.96.0.99"]}, "dns"),
    ],
    ids=lambda value: value if isinstance(value, str) else next(iter(value)),
)
def test_a_kubelet_that_starts_and_does_not_work_is_rolled_back_at_the_first_node(lab, settings, check):
    before = [configz(lab, host) for host in ("w1", "w2")]
    output, effects = failed(lab, "upgrade", "--limit", "w1,w2", kubelet_config_extra_args=settings)
    assert f"smoke check {check} failed" in output and "It runs again, with the previous" in output, output
    assert (len(effects.restarted), [configz(lab, host) for host in ("w1", "w2")]) == (1, before)
    assert_converged(lab)


def test_a_scheduler_that_can_never_lead_is_rolled_back(lab):
    flags = {"leader-elect": True, "leader-elect-resource-namespace": "kube-sytem"}
    output, _effects = failed(lab, "upgrade", kube_kubeadm_scheduler_extra_args=flags)
    assert "smoke check leader-election failed" in output and "The control plane on cp1 was rolled back" in output
    assert_converged(lab)


def test_the_next_run_rolls_back_what_only_the_api_shows_if_the_first_was_killed(lab):
    variables = {"kubelet_config_extra_args": {"enableDebuggingHandlers": False}, "rolling_slots_lease_seconds": 5}
    before = starts(lab, "w1")
    run = lab.start_playbook("upgrade", "--limit", "w1", vars=variables)
    wait_for("the restart", lambda: starts(lab, "w1") > before, 300)
    run.kill()
    output, _effects = failed(lab, "upgrade", "--limit", "w1", **variables)
    assert "smoke check kubelet-logs failed" in output and "The kubelet on w1 was rolled back" in output, output
    assert configz(lab, "w1")["enableDebuggingHandlers"]
    lab.playbook("upgrade")
    assert_converged(lab)


def test_a_kubelet_may_move_to_another_port(lab):
    lab.playbook("upgrade", "--limit", "w1", vars={"kubelet_config_extra_args": {"port": 10251}})
    assert configz(lab, "w1")["port"] == 10251
    lab.playbook("upgrade")


def test_a_change_that_outlived_its_run_over_a_reboot_is_not_undone_by_a_later_rollback(lab):
    first = {"kubelet_max_pods": 150, "rolling_slots_lease_seconds": 5}
    boot = lab.ssh("w1", "stat -c %Y /run/systemd/system")
    run = lab.start_playbook("upgrade", "--limit", "w1", vars={**first, "slotwise_force_level": "reboot"})
    wait_for("the reboot", lambda: lab.ssh("w1", "stat -c %Y /run/systemd/system", check=False) != boot, 300)
    run.kill()
    lab.by_hand("w1")
    wait_for("the new kubelet", lambda: configz(lab, "w1")["maxPods"] == 150, 300)
    kinds = [action["kind"] for action in whole_plan(lab, "--limit", "w1", **first)["hosts"]["w1"]["actions"]]
    assert kinds == ["open_transaction", "unfinished"]
    output, _effects = failed(
        lab, "upgrade", "--limit", "w1", **first, kubelet_config_extra_args={"enableServer": False}
    )
    assert "was rolled back" in output and configz(lab, "w1")["maxPods"] == 150
    lab.playbook("upgrade")
    assert_converged(lab)


@pytest.mark.parametrize("flags", [{"authorization-mode": "RBAC"}, {"etcd-servers": "https://127.0.0.1:1"}], ids=str)
def test_a_power_cut_in_a_bad_change_of_the_only_api_server_is_settled_by_the_next_run(lab, flags):
    before = manifest(lab, "cp1", "kube-apiserver")
    ((name, value),) = flags.items()
    path = lab.disk("cp1") / "etc/kubernetes/manifests/kube-apiserver.yaml"
    with lab.without_api():
        run = lab.start_playbook("upgrade", vars={SERVER: flags, "rolling_slots_lease_seconds": 5})
        wait_for("the new manifest", lambda: f"--{name}={value}\n" in path.read_text(), 300, interval=0.05)
        run.kill()
        disasters.power_cycle(lab, ["cp1"])
        output = lab.playbook("upgrade", vars={SERVER: flags}, check=False).output
        assert "The change was rolled back on this host" in output, output
        assert manifest(lab, "cp1", "kube-apiserver") == before
        lab.playbook("upgrade")
    assert_converged(lab)


def test_an_issuer_is_added_freely_and_retired_by_a_waiver(lab):
    lab.playbook("upgrade", vars={SERVER: {"service-account-issuer": ["https://new.example", OLD_ISSUER]}})
    only_new = {SERVER: {"service-account-issuer": "https://new.example"}}
    output, _effects = failed(lab, "upgrade", **only_new)
    assert "slotwise_waive_checks=service-account-token" in output
    lab.playbook("upgrade", vars={**only_new, "slotwise_waive_checks": "service-account-token"})
    assert f"--service-account-issuer={OLD_ISSUER}" not in running_flags(lab, "cp1", "kube-apiserver")
