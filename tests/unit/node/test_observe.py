import os

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node import codec, paths
from ansible_collections.slotwise.kube.plugins.module_utils._node.observe import Observe
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.containerd.containerd import (
    Containerd,
    ReadContainerdFiles,
)
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.etcd.etcd_client import (
    EtcdCertificates,
    FindEtcdCertificates,
)
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.load_balancer import (
    FindLoadBalancer,
    LoadBalancer,
)
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.reboot import (
    FindRebootRequest,
    RebootRequest,
)
from ansible_collections.slotwise.kube.plugins.module_utils._node.system import files, processes, resources, systemd
from ansible_collections.slotwise.kube.plugins.module_utils._node.system.network import Link
from tests.unit.node.conftest import SHOWN
from tests.unit.plan.builders import authority, leaf

ROTATED = "/var/lib/kubelet/pki/kubelet-client-current.pem"
CA, CLIENT, SERVER = authority(), leaf("system:node:w1"), leaf("kube-apiserver")
PEMS = {
    "/etc/kubernetes/pki/ca.crt": CA.certificate_pem,
    "/etc/kubernetes/pki/ca.key": CA.key_pem,
    "/etc/kubernetes/pki/apiserver.crt": SERVER.certificate_pem,
    ROTATED: CLIENT.certificate_pem + CLIENT.key_pem,
}


@pytest.fixture
def observe(programs, monkeypatch):
    for path, pem in PEMS.items():
        files.write(path, pem)
    programs.answer("kubelet --version", "Kubernetes v1.33.4\n")
    monkeypatch.setattr(resources, "free", lambda *_roots: {})
    return lambda *probes: Observe("/etc/kubernetes/patches", list(probes)).run().values["facts"]


def test_a_stopped_kubelet_is_known_by_its_unit_and_its_files(observe):
    kubelet = observe().kubelet
    assert (kubelet.binary, kubelet.version, kubelet.binary_version) == ("/usr/local/bin/kubelet", None, "v1.33.4")
    assert (kubelet.config_path, kubelet.config_dir, kubelet.package) == (paths.KUBEADM_KUBELET_CONFIG, None, None)
    assert kubelet.environment_files == [paths.KUBEADM_FLAGS, "/etc/default/kubelet"]
    assert kubelet.files.keys() == {paths.KUBEADM_FLAGS, paths.KUBEADM_KUBELET_CONFIG, *kubelet.unit_files}
    assert sorted(map(os.path.basename, kubelet.static_pods)) == [
        "etcd.yaml",
        "kube-apiserver.yaml",
        "kube-scheduler.yaml",
    ]


def test_a_drop_in_that_systemd_has_not_read_yet_counts(observe, programs):
    programs.answer("systemctl show", programs(["systemctl", "show"]).stdout.replace("Reload=no", "Reload=yes", 1))
    files.write(
        "/etc/systemd/system/kubelet.service.d/20-own.conf",
        "[Service]\r\nEnvironment=KUBELET_EXTRA_ARGS=--config-dir=/etc/k\r\n",
    )
    files.write("/etc/k/10-own.conf", "maxPods: 5")
    kubelet = observe().kubelet
    assert (kubelet.config_dir, kubelet.files["/etc/k/10-own.conf"]) == ("/etc/k", "maxPods: 5")


def test_a_program_that_a_unit_names_without_its_directory_is_found(programs):
    files.write("/usr/local/bin/containerd", "", 0o755)
    programs.answer("systemctl show", SHOWN.split("\n\n")[1].replace("/usr/bin/containerd", "containerd"))
    assert systemd.units("containerd")["containerd"].command == ["/usr/local/bin/containerd"]


def test_certificates_are_reported_and_no_key_is(observe):
    facts = observe(FindEtcdCertificates("w1", "/etc/ssl/etcd/ssl"))
    conf, plane = facts.kubelet_conf, facts.control_plane
    assert (conf.server, conf.ca, conf.missing) == ("https://10.77.0.11:6443", CA.certificate_pem, [])
    assert conf.certificate == conf.rotated == CLIENT.certificate_pem
    assert (plane.certificates, plane.signs) == ({"apiserver": SERVER.certificate_pem}, ["ca"])
    assert facts.find(EtcdCertificates).authorities["stacked"].key_path == "/etc/kubernetes/pki/etcd/ca.key"
    assert "PRIVATE KEY" not in codec.dumps(facts)
    assert codec.loads(codec.dumps(facts), within=codec.NODE_TYPES) == facts


def test_a_file_that_the_kubeconfig_names_and_that_is_gone_is_reported(observe):
    files.remove(ROTATED)
    assert observe().kubelet_conf.missing == [ROTATED]


def test_with_an_etcd_on_hosts_the_api_servers_own_client_files_are_found(observe):
    probe = FindEtcdCertificates("cp1", "/etc/ssl/etcd/ssl")
    assert "apiserver" not in observe(probe).find(EtcdCertificates).clients
    files.remove(f"{paths.MANIFESTS}/etcd.yaml")
    found = observe(probe).find(EtcdCertificates).clients["apiserver"]
    assert found.certificate_path == "/etc/kubernetes/pki/apiserver-etcd-client.crt"


def test_the_hosts_addresses_swap_and_runtime_are_read(observe):
    facts = observe()
    assert (facts.system.addresses, facts.system.swap, facts.other_runtime) == (["10.77.0.21"], False, None)
    files.write("/proc/swaps", files.read("/proc/swaps") + "/swapfile file 1048572 0 -2\n")
    assert observe().system.swap


def test_addresses_of_both_families_are_read_with_their_networks(observe):
    routes = ["eth0 00000000 01004D0A 3 0 0 0 00000000", "eth0 00004D0A 00000000 1 0 0 0 00FFFFFF"]
    files.write("/proc/net/route", "\n".join(["Iface Destination", *routes]))
    kinds = ("fd00 21 00 80", "fd00 99 00 01", "fe80 21 20 80")
    rows = (f"{net}{host:0>28} 02 40 {scope} {flags} eth0\n" for net, host, scope, flags in map(str.split, kinds))
    files.write("/proc/net/if_inet6", "".join(rows))
    system = observe().system
    assert system.addresses == ["10.77.0.21", "fd00::21"]
    assert system.links == [Link("10.77.0.21", "10.77.0.0/24", "eth0"), Link("fd00::21", "fd00::/64", "eth0")]


def test_containerds_secrets_leave_only_the_host_that_is_asked_for_its_files(observe, programs):
    config = (
        'root = "/data"\n[r.auth]\n  password = "hunter2"\n[r]\n  config_path = "/etc/a:/etc/b"\n  SystemdCgroup = true'
    )
    files.write(paths.CONTAINERD_CONFIG, config)
    files.write("/etc/b/r/hosts.toml", 'client = [["/etc/c.crt", "/etc/c.key"]]')
    files.write("/etc/c.key", "hunter2")
    programs.answer("config dump", config)
    assert observe().containerd == Containerd(False, None, [], "/data")
    files.remove(paths.KUBELET_KUBECONFIG)
    assert observe().containerd.settings == "[r.auth]\n[r]\n  SystemdCgroup = true"
    packed = ReadContainerdFiles().run().values["files"].packed
    assert packed.keys() >= {paths.CONTAINERD_CONFIG, "/etc/b/r/hosts.toml", "/etc/c.key"}


def test_a_subjects_facts_are_there_only_if_it_is_asked_and_finds_something(observe):
    probes = FindRebootRequest(), FindLoadBalancer()
    assert observe(*probes).of_subjects == []
    files.write("/run/reboot-required", "")
    files.write("/etc/nginx/nginx.conf", "listen 127.0.0.1:6443;")
    files.write(f"{paths.MANIFESTS}/nginx-proxy.yml", "kind: Pod")
    assert observe().of_subjects == []
    facts = observe(*probes)
    assert (facts.find(RebootRequest).sign, facts.find(LoadBalancer).program) == (
        "/run/reboot-required exists",
        "nginx",
    )


def test_a_static_pods_process_is_told_from_that_of_another_pod(root):
    assert processes.is_static_pod(494, "kube-scheduler") and not processes.is_static_pod(494, "etcd")
    mounts = files.read("/proc/494/mountinfo")
    files.write("/proc/494/mountinfo", mounts.replace("172a8f51290bc46c2fa1", "172a8f51-290b-c46c-2fa1-"))
    assert not processes.is_static_pod(494, "kube-scheduler")
