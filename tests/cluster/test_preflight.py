"""Each check before an upgrade, with and without its cause. The last test upgrades the lab."""

import json
from contextlib import contextmanager

import pytest

from tests.cluster.checked import PROGRESS
from tests.cluster.outside import edit_configmap, edit_manifests, findings, node_code, own_lab, whole_plan
from tests.cluster.test_review import counted
from tools.lab import archives, releases, wait_for
from tools.lab.operations import PKI
from tools.lab.shell import write

pytestmark = pytest.mark.long
NEW = {"kube_version": releases.NEW}
USUAL = {("runtime", "warning")}  # Debian 13's containerd is older than its maintainers list for that release.
_RELEASE = "v{{ containerd_version }}/containerd-{{ containerd_version }}-linux-{{ image_arch }}.tar.gz"
ARCHIVE = {"containerd_download_url": f"{archives.GITHUB}/containerd/containerd/releases/download/{_RELEASE}"}
ETCD = "from _node.system import etcd, etcd_gateway\ngateway = etcd_gateway.Gateway.of_host()\n"


@pytest.fixture(scope="module")
def cluster():
    yield from own_lab(control_planes=2, workers=1)


@pytest.fixture
def lab(cluster):
    cluster.reset_inventory()
    return cluster


def unusual(lab, *arguments, **variables):
    return {key: said for key, said in findings(lab, *arguments, **NEW | variables).items() if key not in USUAL}


def test_a_sound_cluster_has_no_finding_and_no_version_change_asks_nothing(lab):
    assert "1.7.28" in findings(lab, **NEW)["runtime", "warning"]
    _installed, newer = archives.publish(lab)["containerd"]
    assert findings(lab, **NEW, containerd_version=newer, **ARCHIVE) == {}
    output = lab.playbook("plan", "-vvv", vars={"node_labels": {"a": "b"}, "kube_version": releases.OLD}).output
    assert output.count("SSH: EXEC") == 3


def test_a_release_that_is_absent_is_refused_and_one_that_cannot_be_asked_for_warns(lab):
    absent = {"kube_version": "1.34.99"}
    assert unusual(lab, **absent).keys() == {("release", "refusal")}
    assert unusual(lab, **absent, download_localhost=True).keys() == {("release", "refusal")}
    assert unusual(lab, download_localhost=True) == {}
    assert unusual(lab, **absent, slotwise_waive_checks="release,images").keys() == {
        ("release", "waived"),
        ("images", "waived"),
    }
    assert "Connection refused" in unusual(lab, dl_k8s_io_url="http://10.77.0.1:1")["release", "warning"]
    found = findings(lab, "--limit=w1", containerd_version="1.7.99", **ARCHIVE)
    assert "containerd-1.7.99-linux" in found["release", "refusal"]
    assert "No package source offers containerd" in findings(lab, containerd_version="1.7.99")["release", "refusal"]


def test_the_demands_of_later_releases_are_checked_before_the_first_step(lab):
    far = {"kube_version": "1.37.0", "slotwise_upgrade_path": [releases.NEW, "1.35.0", "1.36.0"]}
    found = unusual(lab, **far)
    is_v1 = lab.ssh("w1", "stat -fc %T /sys/fs/cgroup").strip() != "cgroup2fs"
    assert found.keys() == {("release", "refusal"), ("unknown-release", "warning"), *[("cgroups", "refusal")] * is_v1}
    allowed = {"kubelet_fail_cgroup_v1": False, "kubeadm_ignore_preflight_errors": ["SystemVerification"]}
    assert unusual(lab, **far, **allowed).keys() == {("release", "refusal"), ("unknown-release", "warning")}


@pytest.mark.parametrize(("registry", "severity"), [("registry.k8s.io/none", "refusal"), ("none.lab", "warning")])
def test_images(lab, registry, severity):
    undo = edit_configmap(lab, "kubeadm-config", "ClusterConfiguration", lambda c: c.update(imageRepository=registry))
    try:
        found = unusual(lab, "--limit=cp1")
    finally:
        undo()
    assert found.keys() == {("images", severity)} and f"{registry}/" in found["images", severity]


def test_a_flag_that_is_gone_is_refused_unless_waived(lab):
    gone = {"kubelet_custom_flags": ["--keep-terminated-pod-volumes=true"]}
    assert "unknown flag" in unusual(lab, **gone)["flags", "refusal"]
    assert unusual(lab, **gone, slotwise_waive_checks=["flags"]).keys() == {("flags", "waived")}


@contextmanager
def small_disk(lab, host, directory, size):
    lab.ssh(host, f"mkdir -p {directory} && mount -t tmpfs -o size={size} small {directory}")
    try:
        yield
    finally:
        lab.ssh(host, f"umount {directory}")


def test_disk(lab):
    with small_disk(lab, "cp1", "/var/lib/slotwise/snapshots", "64k"):
        assert "/var/lib/slotwise/snapshots has 0 MiB free" in unusual(lab)["disk", "refusal"]
    lab.ssh("w1", "cp -a /usr/local/bin /var/tmp/bin")
    with small_disk(lab, "w1", "/usr/local/bin", "300m"):
        lab.ssh("w1", "cp -a /var/tmp/bin/. /usr/local/bin && (cat /dev/zero >/usr/local/bin/ballast; true)")
        assert "/usr/local/bin has 0 MiB free, and needs at least" in unusual(lab)["disk", "refusal"]
    with small_disk(lab, "w1", "/var/lib/containerd", "100m"):
        found = unusual(lab)
    assert found.keys() == {("disk", "warning")} and "has 100 MiB free, and needs about" in found["disk", "warning"]


def test_an_etcd_that_cannot_be_asked(lab):
    lab.ssh("cp1", f"mv {PKI}/apiserver-etcd-client.key /root/")
    try:
        assert "Not checked" in unusual(lab, "--limit=cp1")["etcd-health", "warning"]
    finally:
        lab.ssh("cp1", f"mv /root/apiserver-etcd-client.key {PKI}/")
    lab.settle()


def test_etcd_near_its_quota(lab):
    for number in range(40):
        body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": f"ballast-{number}"}}
        lab.kubectl("create", "--validate=false", "-f-", stdin=json.dumps(body | {"data": {"a": "x" * 900_000}}))
    size = int(node_code(lab, "cp2", f"{ETCD}print(gateway.status(gateway.endpoints[0])['dbSize'])"))
    flag = f"--quota-backend-bytes={int(size * 1.2)}"
    edit_manifests(lab, {("cp2", "etcd"): lambda _spec, container: container["command"].append(flag)})
    found = unusual(lab)
    edit_manifests(lab, {("cp2", "etcd"): lambda _spec, container: container["command"].remove(flag)})
    assert found.keys() == {("etcd-space", "warning")} and "on cp2" in found["etcd-space", "warning"]


def test_a_removed_api_is_found_on_a_server_outside_the_run(lab):
    flag, api = "--runtime-config=admissionregistration.k8s.io/v1beta1=true", "admissionregistration.k8s.io/v1beta1"
    edit_manifests(lab, {("cp2", "kube-apiserver"): lambda _spec, container: container["command"].append(flag)})
    server = f"--server=https://{lab.address('cp2')}:6443"
    # Deprecated, and not removed.
    lab.kubectl(server, "get", "--raw=/api/v1/componentstatuses")
    assert unusual(lab, "--limit=cp1") == {}
    lab.kubectl(server, "get", f"--raw=/apis/{api}/validatingadmissionpolicies")
    said = unusual(lab, "--limit=cp1")["removed-apis", "warning"]
    assert f"1.34 removes {api}/validatingadmissionpolicies, which cp2 has been asked for" in said

    manifest = "/etc/kubernetes/manifests/kube-apiserver.yaml"
    lab.ssh("cp2", f"grep -v runtime-config {manifest} >/root/m && rm {manifest}")
    wait_for("the API server to end", lambda: not lab.ssh("cp2", "pidof kube-apiserver", check=False))
    try:
        assert "the deprecated APIs that cp2 is asked for" in unusual(lab, "--limit=cp1")["removed-apis", "warning"]
    finally:
        lab.ssh("cp2", f"mv /root/m {manifest}")
    wait_for("the API server", lambda: lab.kubectl(server, "get", "--raw=/readyz", check=False).strip() == "ok", 120)
    lab.settle()


def test_an_approved_upgrade_keeps_to_the_limits_on_its_output(lab, tmp_path):
    # The only worker's pods need somewhere to go.
    anywhere = {"key": "node-role.kubernetes.io/control-plane", "operator": "Exists"}
    lab.workload("web", replicas=2, pod={"tolerations": [anywhere]})
    bound = {**NEW, "slotwise_approved_plan": write(tmp_path / "plan.json", json.dumps(whole_plan(lab, **NEW)))}
    counted(lab, "upgrade", "--limit=cp1", **bound)
    counted(lab, "upgrade", "--limit=cp2", env=PROGRESS, **bound)
    counted(lab, "upgrade", "--limit=w1", **bound)
    assert "Nothing to do." in counted(lab, "upgrade", **bound)
