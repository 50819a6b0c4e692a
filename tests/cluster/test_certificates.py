import time
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509

from tests.cluster.outside import assert_converged, levels, reasons, refused, watching
from tools.lab import pki, wait_for
from tools.lab.inspection import certificate
from tools.lab.operations import PKI, age, authority

ETCD = "/etc/ssl/etcd/ssl"


def etcd_accepts(lab, host):
    files = f"--cacert {ETCD}/ca.pem --cert {ETCD}/node-{host}.pem --key {ETCD}/node-{host}-key.pem"
    return '"health":"true"' in lab.ssh(host, f"curl -s {files} https://{lab.address('cp1')}:2379/health", check=False)


@pytest.mark.long
def test_an_etcd_client_certificate_is_issued_only_for_a_reason_and_says_which(lab):
    for host in ("w1", "w2", "w3"):
        lab.inventory.host_vars(host, slotwise_etcd_client=True)
    with watching(lab) as effects:
        assert "node-w1.pem is missing" in lab.playbook("upgrade", "--limit", "kube_node").output
    assert (effects.hosts, effects.restarted, effects.slots) == ({"w1", "w2", "w3"}, [], [])
    assert etcd_accepts(lab, "w1")
    assert_converged(lab)

    stranger = pki.issue("w1", pki.issue("another CA"))
    ours = authority(lab, "etcd/ca")
    for host, identity in (("w1", stranger), ("w2", pki.issue("w2", ours, days=10))):
        lab.put(host, f"{ETCD}/node-{host}.pem", identity.certificate_pem)
        lab.put(host, f"{ETCD}/node-{host}-key.pem", identity.key_pem, 0o600)
    lab.put("w3", f"{ETCD}/node-w3-key.pem", stranger.key_pem, 0o600)
    assert not etcd_accepts(lab, "w1")
    output = lab.playbook("upgrade").output
    assert "node-w1.pem is signed by another CA" in output
    assert "node-w2.pem expires in 9 days" in output
    assert "node-w3.pem does not match its key" in output
    assert all(etcd_accepts(lab, host) for host in ("w1", "w2", "w3"))
    assert lab.ssh("w1", f"stat -c %a {ETCD}/node-w1-key.pem").strip() == "600"

    serials = {host: certificate(lab, host, f"{ETCD}/node-{host}.pem").serial_number for host in ("w1", "w2")}
    lab.playbook("upgrade", "--limit", "w2", vars={"force_etcd_cert_refresh": True})
    assert [
        certificate(lab, host, f"{ETCD}/node-{host}.pem").serial_number == old for host, old in serials.items()
    ] == [True, False]
    assert_converged(lab)


@pytest.mark.long
def test_an_unreadable_etcd_ca_is_an_error(lab):
    lab.ssh("w1", f"rm -rf {ETCD}")
    lab.ssh("cp1", f"mv {PKI}/etcd/ca.key /root/ca.key")
    try:
        assert f"cp1 lacks {PKI}/etcd/ca.key" in refused(lab, "upgrade", "--limit", "w1", slotwise_etcd_client=True)
    finally:
        lab.ssh("cp1", f"mv /root/ca.key {PKI}/etcd/ca.key")


@pytest.mark.long
def test_only_certificates_near_their_end_are_renewed_and_a_missing_name_is_added(lab):
    age(lab, "apiserver-etcd-client", "etcd/ca", 300)
    assert levels(lab.plan("--limit", "cp1")) == {}

    age(lab, "etcd/healthcheck-client", "etcd/ca", 10)
    lab.ssh("cp1", "touch /etc/kubernetes/scheduler.conf")
    lab.inventory.host_vars("cp1", supplementary_addresses_in_ssl_keys=["API.example.org", "192.0.2.7"])
    assert reasons(lab.plan("--limit", "cp1"), "cp1") == [
        "certificate etcd-healthcheck-client expires in 9 days",
        "/etc/kubernetes/scheduler.conf changed after kube-scheduler started",
        "certificate apiserver lacks the name api.example.org, 192.0.2.7",
    ]
    before = certificate(lab, "cp1", f"{PKI}/apiserver.crt").extensions.get_extension_for_class(
        x509.SubjectAlternativeName
    )
    with watching(lab) as effects:
        lab.playbook("upgrade")
    assert (effects.restarted, effects.cordons) == (["cp1 kube-scheduler"], [])
    renewed = {file for file in effects.of("file") if file.endswith((".crt", ".conf"))}
    assert renewed == {f"cp1 {PKI}/apiserver.crt", f"cp1 {PKI}/etcd/healthcheck-client.crt"}
    assert certificate(lab, "cp1", f"{PKI}/etcd/healthcheck-client.crt").not_valid_after_utc > datetime.now(
        UTC
    ) + timedelta(days=300)
    served = lab.ssh("cp1", "openssl s_client -connect 127.0.0.1:6443 </dev/null 2>/dev/null | openssl x509")
    names = x509.load_pem_x509_certificate(served.encode()).extensions.get_extension_for_class(
        x509.SubjectAlternativeName
    )
    assert {str(name.value) for name in names.value} == {
        "api.example.org",
        "192.0.2.7",
        *(str(name.value) for name in before.value),
    }
    assert_converged(lab)


@pytest.mark.long
def test_a_renewal_does_not_wait_out_the_kubelets_back_off(lab):
    def started():
        return lab.ssh("cp1", "pidof kube-apiserver", check=False).strip()

    # After these the kubelet would wait 40 s, and then 80.
    for _crash in range(3):
        lab.ssh("cp1", f"kill -9 {wait_for('the API server', started)}")
        time.sleep(1)
    wait_for("the API", lab.nodes)
    age(lab, "front-proxy-client", "front-proxy-ca", 10)
    with watching(lab, "cp1") as effects:
        lab.playbook("upgrade")
    assert {"cp1 kube-apiserver", "cp1 kubelet"} <= set(effects.restarted)
    assert_converged(lab)
