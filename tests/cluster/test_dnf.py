"""The node's code against the real dnf 4 and dnf5, each in a chroot. `test_layout_rpm.py` has a cluster on dnf 4."""

import platform
import shutil

import pytest

from tools.lab import debian, disks, releases, rpms
from tools.lab.shell import CHECKOUT, LabError, run, write

pytestmark = pytest.mark.long
NAMES, REPO = ["kubeadm", "kubelet"], "/etc/yum.repos.d/kubernetes.repo"
ENTER = """
mount -t overlay -o lowerdir="$1",upperdir=upper,workdir=work overlay root
mount --bind "$2" root/mnt && mount --bind "$3" root/srv && mount --rbind /dev root/dev && mount -t proc proc root/proc
exec chroot root env -i -C /srv PATH=/usr/sbin:/usr/bin HOME=/root sh -ec "$4"
"""


class Chroot:
    def __init__(self, directory, root):
        self.directory, self.upper, self._root = directory, directory / "upper", root
        for name in ("root", "work"):
            (directory / name).mkdir()
        for path in ("etc/dnf/plugins/local.conf", "etc/dnf/libdnf5-plugins/local.conf"):
            write(self.upper / path, disks.NO_LOCAL_PLUGIN)
        # As on Fedora, and as on a minimal host.
        self.sh("test -e /usr/bin/dnf || ln -s dnf5 /usr/bin/dnf; rm /usr/bin/tar")

    def sh(self, script, stdin=""):
        arguments = (self._root, rpms.repositories(), CHECKOUT / "plugins/module_utils", script)
        return run("unshare", "--mount", "--net", "sh", "-ec", ENTER, "sh", *arguments, stdin=stdin, cwd=self.directory)

    def python(self, line):
        return self.sh("python3 -B -", stdin=f"from _node.system.packages.dnf import *\nprint({line})").strip()

    def installed(self):
        return set(self.sh(f"rpm --query --queryformat '%{{VERSION}} %{{ARCH}}\n' {' '.join(NAMES)}").splitlines())


@pytest.fixture(params=["dnf4", "dnf5"])
def host(request, tmp_path):
    yield Chroot(tmp_path, debian.rpm_root() if request.param == "dnf4" else debian.testing_root())
    shutil.rmtree(tmp_path / "upper")


def at(version):
    return {f"{version} {platform.machine()}"}


@pytest.mark.parametrize(
    "hold",
    [
        f"echo 'exclude=kubelet kubeadm kubectl' >>{REPO}",
        "printf '[main]\\nexcludepkgs=kube*\\n' >/etc/dnf/dnf.conf",
        f"dnf versionlock add {' '.join(NAMES)}",
        "true",
    ],
    ids=["exclude", "dnf.conf", "versionlock", "nothing"],
)
def test_only_our_install_moves_the_packages_however_they_are_held(host, hold):
    write(host.upper / REPO[1:], rpms.repo_file(releases.OLD, "file:///mnt"))
    host.sh(f"dnf -qy install {' '.join(NAMES)}; {hold}")
    host.python(f"Dnf().stage({NAMES}, '{releases.NEW_FIRST}', '/usr/bin')")
    assert releases.NEW_FIRST in host.sh(f"/usr/bin/.slotwise-kubeadm-{releases.NEW_FIRST} version")
    host.sh("dnf -qy upgrade")
    assert host.installed() == at(releases.OLD)
    host.python(f"Dnf().install({NAMES}, '{releases.NEW_FIRST}')")
    host.sh("dnf -qy upgrade")
    assert host.installed() == at(releases.NEW_FIRST)
    if "versionlock" in hold:
        locks = host.sh("dnf -q versionlock list")
        assert (locks.count(releases.NEW_FIRST), releases.OLD in locks, "exclude" in host.sh(f"cat {REPO}")) == (
            2,
            False,
            False,
        )
    # As after a rollback.
    host.sh("echo old >/usr/bin/kubelet")
    host.python(f"Dnf().install({NAMES}, '{releases.NEW_FIRST}')")
    assert releases.NEW_FIRST in host.sh("kubelet --version")


def test_asking_and_fetching_change_nothing_and_a_version_that_is_not_offered_moves_nothing(host):
    repo = write(host.upper / REPO[1:], rpms.repo_file(releases.OLD, "file:///mnt") + "exclude=kube*\n")
    host.sh("rpm --import /mnt/v1.33/rpm/repodata/repomd.xml.key")

    def files():
        found = (path for path in host.upper.rglob("*") if path.is_file() and "rpmdb" not in path.name)
        return {path.relative_to(host.upper).as_posix(): path.stat().st_mtime for path in found}

    before, text = files(), repo.read_text()
    assert host.python("Dnf().offered('kubelet')") == releases.OLD
    host.python(f"Dnf().fetch(['kubelet'], '{releases.NEW}', '/var/tmp/private')")
    assert releases.NEW in host.sh("/var/tmp/private/usr/bin/kubelet --version")
    with pytest.raises(LabError, match=r"No dnf repository offers kubeadm 1\.34\.99"):
        host.python(f"Dnf().stage({NAMES}, '1.34.99', '/usr/bin')")
    assert [path for path, time in files().items() if before.get(path) != time] == ["var/tmp/private/usr/bin/kubelet"]
    assert repo.read_text() == text


def test_only_the_packages_that_a_host_lacks_are_installed(host):
    write(host.upper / REPO[1:], rpms.repo_file(releases.OLD, "file:///mnt"))
    for installs in ("True", "False"):
        assert host.python(f"Dnf().install_missing({NAMES})") == installs
    assert host.installed() == at(releases.OLD)
