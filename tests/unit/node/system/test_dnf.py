import os
from pathlib import Path

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node.protocol import NodeError
from ansible_collections.slotwise.kube.plugins.module_utils._node.system.packages import package_managers

DNF = package_managers.MANAGERS["rpm"]
REPO, KEY = Path("/etc/yum.repos.d/kubernetes.repo"), "/etc/pki/rpm-gpg/kubernetes.asc"
ARCH = os.uname().machine


def text(path):
    with open(str(path)) as file:
        return file.read()


@pytest.fixture
def repository(root, programs):
    """Where each download leaves a package, and each package holds its binary."""

    def download(command):
        directory = next(word for word in command if word.startswith("--destdir=")).partition("=")[2]
        root.create_file(f"{directory}/{command[-1]}-150500.1.1.{ARCH}.rpm")

    def extract(command):
        package, directory = command[-1].split("<")[1].split()[0], command[-1].split()[-1]
        root.create_file(f"{directory}/usr/bin/{os.path.basename(package).partition('-')[0]}", contents=package)

    programs.answer(" download ", download)
    programs.answer("rpm2archive", extract)
    programs.answer("--checksig", "digests signatures OK")
    return programs


def test_the_repository_of_kubernetes_and_its_key_are_found_and_not_that_of_cri_o(root):
    assert DNF.repository() == [str(REPO), KEY]


def test_staging_moves_only_that_repository_and_installs_nothing(repository):
    before, other = text(REPO), text("/etc/yum.repos.d/cri-o.repo")
    DNF.stage(["kubeadm", "kubelet"], "1.34.3", "/usr/local/bin")
    in_force = [line for line in text(REPO).splitlines() if not line.startswith("#")]
    assert in_force == [line.replace("v1.33", "v1.34") for line in before.splitlines() if not line.startswith("#")]
    assert text("/etc/yum.repos.d/cri-o.repo") == other
    assert text("/usr/local/bin/.slotwise-kubeadm-1.34.3").endswith(f"kubeadm-1.34.3-150500.1.1.{ARCH}.rpm")
    (install,) = [command for command in repository.commands if " install " in command]
    assert install.endswith("install --downloadonly kubeadm-1.34.3 kubelet-1.34.3")
    assert os.listdir("/var/tmp") == []


def test_a_dry_runs_fetch_uses_a_copy_of_the_repository(repository):
    before = text(REPO)
    DNF.fetch(["kubelet"], "1.34.3", "/var/tmp/private")
    assert (text(REPO), os.listdir("/var/tmp/private/usr/bin")) == (before, ["kubelet"])
    assert "--setopt=reposdir=/var/tmp/private/" in repository.commands[0]


def test_a_package_with_no_signature_is_not_unpacked(repository):
    repository.answer("--checksig", "digests OK")
    with pytest.raises(NodeError, match=r"kubelet 1\.34\.3 is not signed by a key that rpm has"):
        DNF.fetch(["kubelet"], "1.34.3", "/var/tmp/private")
    assert not any("rpm2archive" in command for command in repository.commands)


def test_a_version_that_is_not_offered_is_named(programs):
    with pytest.raises(NodeError, match=rf"No dnf repository offers kubeadm 1\.34\.9 for {ARCH}"):
        DNF.stage(["kubeadm"], "1.34.9", "/usr/local/bin")


@pytest.mark.parametrize(("status", "verb"), [(1, "install"), (0, "reinstall")])
def test_a_package_that_only_the_database_has_after_a_rollback_is_installed_again(programs, status, verb):
    programs.answer("rpm --query", status)
    DNF.install(["kubelet"], "1.34.3")
    assert programs.commands[-1] == f"dnf --assumeyes --setopt=disable_excludes=all {verb} kubelet-1.34.3"


@pytest.mark.parametrize(("status", "owner"), [(0, "rpm"), (1, None)])
def test_rpm_is_asked_who_owns_the_kubelet(root, programs, monkeypatch, status, owner):
    root.create_file("/usr/bin/rpm", st_mode=0o100755)
    monkeypatch.setenv("PATH", "/usr/bin")
    programs.answer("rpm --query --file /usr/bin/kubelet", status)
    assert package_managers.owner("/usr/bin/kubelet") == owner
