"""Kubespray's hardening guide on three control planes, in one run. A layout's tests run in order, on one cluster."""

import pytest

from tests.cluster import hardening
from tests.cluster.hardening import GUIDE
from tests.cluster.outside import assert_converged, findings, own_lab, refused, running_flags, status, watching
from tools.lab import images, wait_for
from tools.lab.inspection import configz
from tools.lab.probe import Probe

pytestmark = pytest.mark.long
PLANES = ["cp1", "cp2", "cp3"]
AS_ADMIN = "kubectl --kubeconfig=/etc/kubernetes/admin.conf"


@pytest.fixture(scope="module", params=["kubeadm", "kubespray"])
def lab(request):
    flavour = {"flavour": "kubespray", "balancer": True} if request.param == "kubespray" else {}
    yield from own_lab(control_planes=3, workers=1, spares=2, **flavour)


def shakes_hands(lab, host, port, options):
    command = f"openssl s_client -connect 127.0.0.1:{port} {options} </dev/null 2>&1 || true"
    return "Cipher is (NONE)" not in lab.ssh(host, command)


def assert_node_is_hardened(lab, host):
    settings = configz(lab, host)
    assert (settings["seccompDefault"], settings["eventRecordQPS"], settings["protectKernelDefaults"]) == (
        True,
        1,
        True,
    )
    presented = lab.ssh(host, f"openssl s_client -connect {lab.address(host)}:10250 </dev/null 2>&1 || true")
    assert "issuer=CN=kubernetes" in presented.replace(" = ", "=")
    assert "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256" in settings["tlsCipherSuites"]
    assert "10.77.0.0/24" in lab.ssh(host, "systemctl show kubelet --property=IPAddressAllow")
    assert set(lab.ssh(host, "stat -c %U /etc/kubernetes /etc/kubernetes/manifests", check=False).split()) == {"root"}


def assert_control_plane_is_hardened(lab, host):
    own = f"{AS_ADMIN} --server=https://{lab.address(host)}:6443"
    for port in (6443, 10257, 10259):
        assert shakes_hands(lab, host, port, "-tls1_2 -cipher ECDHE-RSA-AES128-GCM-SHA256")
        assert not shakes_hands(lab, host, port, "-tls1_2 -cipher ECDHE-RSA-AES256-GCM-SHA384")
    assert "NotFound" in lab.ssh(host, f"{own} get --raw /debug/pprof/cmdline 2>&1 || true")
    listening = lab.ssh(host, "ss -Hltn '( sport = :10257 or sport = :10259 )'")
    assert [line.split()[3].rpartition(":")[0] for line in listening.splitlines()] == ["127.0.0.1"] * 2

    run_pod = f"{own} run tried --image={images.BUSYBOX} --dry-run=server --output=yaml"
    assert 'violates PodSecurity "restricted' in lab.ssh(host, f"{run_pod} 2>&1 || true")
    assert "imagePullPolicy: Always" in lab.ssh(host, f"{run_pod} --namespace=kube-system")
    assert 'name="EventRateLimit"' in lab.ssh(host, f"{own} get --raw /metrics | grep -m1 EventRateLimit")
    assert hardening.encryptions(lab, host) == {True}
    assert lab.ssh(host, f"{own} get secret canary --output=jsonpath={{.data.a}} | base64 -d") == hardening.PLAINTEXT
    assert any(
        flag.startswith("--kubelet-certificate-authority=") for flag in running_flags(lab, host, "kube-apiserver")
    )
    for node in lab.nodes():
        assert lab.ssh(host, f"{own} get --raw /api/v1/nodes/{node}/proxy/healthz") == "ok"


def test_one_run_applies_the_guide_with_no_failed_request(lab):
    hardening.create_secret(lab)
    workload = lab.workload(replicas=2)
    assert "Deployment default/web would not start again" in findings(lab, **GUIDE)["pod-security", "warning"]
    with watching(lab) as effects, Probe(lab) as probe, hardening.secrets_read_throughout(lab, PLANES):
        output = lab.playbook("upgrade", "-v", vars=GUIDE, timeout=2400).output
    assert (probe.failures, probe.answers > 100, effects.cordons, workload.disruptions()) == ([], True, [], [])
    assert_converged(lab, **GUIDE)
    for host in lab.nodes():
        assert_node_is_hardened(lab, host)
    for host in PLANES:
        assert_control_plane_is_hardened(lab, host)

    anonymous = "curl -sk -o /dev/null -w %{http_code} https://127.0.0.1:6443/api/v1/namespaces/kube-public/configmaps/cluster-info"
    assert lab.ssh("cp1", anonymous) == "403"
    key = lab.ssh("cp1", "sed -n 's/.*secret: //p' /etc/kubernetes/*/secrets_encryption.yaml").split()[0]
    assert key not in output + lab.ssh("cp1", "journalctl -o cat")
    expiring = {entry["host"] for entry in status(lab, **GUIDE)["certificates"] if entry["name"] == "kubelet serving"}
    assert expiring == set(lab.nodes())


def test_a_drain_into_pod_security_is_refused(lab):
    output = refused(lab, "upgrade", "--limit=w1", **GUIDE, slotwise_force_level="drain")
    assert "The drain of w1 would evict it" in output


def test_a_renewal_is_approved_with_no_restart(lab):
    def pending():
        return [item for item in lab.json("get", "csr")["items"] if not item["status"]]

    lab.ssh("w1", "rm /var/lib/kubelet/pki/kubelet-server-*; systemctl restart kubelet")
    wait_for("the request", pending)
    lab.settle()
    with watching(lab) as effects:
        lab.playbook("upgrade", "--limit=w1", vars=GUIDE)
    assert (pending(), effects.restarted) == ([], [])
    wait_for("its certificate", lambda: configz(lab, "w1"))


def test_a_worker_and_a_control_plane_join_hardened(lab):
    lab.inventory.add("new1")
    lab.inventory.add("new2", "kube_control_plane")
    lab.playbook("scale", vars=GUIDE, timeout=1800)
    lab.settle()
    for host in ("new1", "new2"):
        assert_node_is_hardened(lab, host)
    assert_control_plane_is_hardened(lab, "new2")
    assert_converged(lab, **GUIDE)
