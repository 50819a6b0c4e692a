"""Which repository is Kubernetes', and how it is held. `tests/cluster/test_dnf.py` runs dnf itself."""

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node.protocol import NodeError
from ansible_collections.slotwise.kube.plugins.module_utils._node.system import files
from ansible_collections.slotwise.kube.plugins.module_utils._node.system.packages import package_managers

DNF = package_managers.MANAGERS["rpm"]
REPO, KEY = "/etc/yum.repos.d/kubernetes.repo", "/etc/pki/rpm-gpg/kubernetes.asc"
OURS = "[a]\r\nbaseurl = https://mirror.test/remote/v1.33/rpm/\r\n"


def test_the_repository_of_kubernetes_and_its_key_are_found_and_not_that_of_cri_o(root):
    (source,) = DNF.sources()
    assert (source.path, source.name, source.minor, list(source.keys)) == (REPO, "kubernetes", 33, [KEY])


def test_a_mirror_of_any_name_is_told_from_a_vendors_and_from_one_that_is_off(root):
    others = "[tool]\nbaseurl=https://v.test/v1.7/rpm/\n[k8s]\nenabled=False\nbaseurl=https://v.test/v1.32/rpm/\n"
    files.write(REPO, others + OURS)
    assert [(source.start, source.text) for source in DNF.sources()] == [(len(others), OURS)]


@pytest.mark.parametrize(
    ("more", "path", "text", "after"),
    [
        ("", "/none", "", OURS.replace("]", "]\r\nexclude=kubelet kubeadm kubectl")),
        ("exclude=cri-tools\r\n", "/none", "", f"{OURS}exclude=cri-tools kubelet kubeadm kubectl\r\n"),
        ("excludepkgs=kube*\r\n", "/none", "", None),
        ("", "/etc/dnf/dnf.conf", "[main]\nexclude=kubelet,kubeadm\n", None),
        ("", "/etc/dnf/plugins/versionlock.list", "kubelet-0:1.33.4-1.*\n0:kubeadm-1.33.4-1.*\n", None),
        ("", "/etc/dnf/versionlock.toml", 'name = "kubelet"\nname = "kubeadm"\n', None),
    ],
)
def test_packages_that_nothing_holds_get_an_exclude_line(root, more, path, text, after):
    files.write(REPO, OURS + more)
    files.write(path, text)
    assert DNF._prepared(DNF.sources()[0], "")[0].text == (after or OURS + more)


def test_a_package_with_no_signature_is_not_unpacked(root, programs):
    def download(command):
        directory = next(word for word in command if word.startswith("--destdir=")).partition("=")[2]
        arch = next(word for word in command if word.startswith("--arch=")).partition("=")[2]
        root.create_file(f"{directory}/{command[-1]}-150500.1.1.{arch}.rpm")

    programs.answer(" download ", download)
    programs.answer("--checksig", "digests OK")
    with pytest.raises(NodeError, match=r"kubelet 1\.34\.3 is not signed by a key that rpm has"):
        DNF.fetch(["kubelet"], "1.34.3", "/var/tmp/private")
    assert not any("rpm2archive" in command for command in programs.commands)


@pytest.mark.parametrize(("status", "owner"), [(0, "rpm"), (1, None)])
def test_rpm_is_asked_who_owns_the_kubelet(root, programs, monkeypatch, status, owner):
    root.create_file("/usr/bin/rpm", st_mode=0o100755)
    monkeypatch.setenv("PATH", "/usr/bin")
    programs.answer("rpm --query --file /usr/bin/kubelet", status)
    assert package_managers.owner("/usr/bin/kubelet") == owner
