"""Updates of the operating system against the real dnf 4 and dnf5, each in a chroot."""

import json
import shutil
from xml.sax.saxutils import quoteattr

import pytest

from tests.cluster.test_dnf import Chroot
from tools.lab import debian
from tools.lab.shell import LabError, write

pytestmark = pytest.mark.long

LONG_NAME = "lab-tool-with-a-name-that-is-too-long-for-the-column-of-a-table-of-eighty-characters"
SPEC = "Name: {}\nVersion: {}\nRelease: 1\nSummary: s\nLicense: MIT\nBuildArch: noarch\n{}\n%description\n%files\n"
PACKAGES = {
    **{(name, version): "" for name in ("tool", "extra", "locked", "runc", LONG_NAME) for version in ("1.9", "1.10")},
    ("tool", "1.10"): "Requires: new",
    ("new", "1"): "Epoch: 2",
    ("needs-runc", "1.9"): "",
    ("needs-runc", "1.10"): "Requires: runc >= 1.10",
    ("tool", "3"): "",
}
FOR_SECURITY = ("tool", "locked", "runc", "needs-runc", LONG_NAME)
UPDATES = {"tool.noarch": "1.10-1", "new.noarch": "2:1-1", f"{LONG_NAME}.noarch": "1.10-1"}


def advisories():
    packages = "".join(
        f'<package name={quoteattr(name)} version="1.10" release="1" epoch="0" arch="noarch"/>' for name in FOR_SECURITY
    )
    update = f"<id>LAB-1</id><title>t</title><pkglist><collection>{packages}</collection></pkglist>"
    return f'<updates><update type="security" status="stable" version="1">{update}</update></updates>'


@pytest.fixture(scope="module")
def repositories(tmp_path_factory):
    """`plain` has no advisories, `now` has, and `later` has one more version."""
    builder = Chroot(tmp_path_factory.mktemp("builder"), debian.rpm_root())
    for number, ((name, version), more) in enumerate(PACKAGES.items()):
        write(builder.upper / f"opt/{number}.spec", SPEC.format(name, version, more))
    write(builder.upper / "opt/updateinfo.xml", advisories())
    builder.sh(
        "cd /opt; rpmbuild -bb --quiet --nodeps -D '_rpmdir /opt/later' *.spec;"
        "cp -r later now; rm now/noarch/tool-3-*; cp -r now plain;"
        "for each in plain now later; do createrepo_c --quiet --general-compress-type gz $each; done;"
        "for each in now later; do modifyrepo_c --compress-type gz updateinfo.xml $each/repodata; done"
    )
    return builder.upper / "opt"


@pytest.fixture(params=["dnf4", "dnf5"])
def host(request, tmp_path, repositories):
    chroot = Chroot(tmp_path, debian.rpm_root() if request.param == "dnf4" else debian.testing_root())
    shutil.copytree(repositories, chroot.upper / "opt")
    write(chroot.upper / "etc/yum.repos.d/lab.repo", "[lab]\nname=lab\nbaseurl=file:///opt/served\ngpgcheck=0\n")
    first = " ".join(f"{name}-1.9" for name, version in PACKAGES if version == "1.9")
    chroot.sh(f"ln -s now /opt/served; dnf -qy install {first}; dnf -q versionlock add locked; rm /usr/bin/apt-get")
    yield chroot
    shutil.rmtree(tmp_path / "upper")


def run(host, line):
    imports = "import json, dataclasses\nfrom _node.subjects.os_packages import *\n"
    return json.loads(host.sh("python3 -B -", stdin=f"{imports}print(json.dumps({line}, default=dataclasses.asdict))"))


def test_the_planned_security_updates_are_installed_and_nothing_else_moves(host):
    found = run(host, "FindOsUpdates(True, None).observe()")
    assert (found["problem"], found["offer"]["complaint"], found["offer"]["knows_security"]) == ("", "", True)
    assert found["offer"]["versions"] == UPDATES
    assert found["offer"]["spared"] == ["needs-runc.noarch", "runc.noarch"]
    assert {"name": "tool.noarch", "installed": "1.9-1", "version": "1.10-1"} in found["updates"]

    host.sh("ln -sfn later /opt/served")
    run(host, f"DownloadOsUpdates({UPDATES}).run()")
    run(host, f"OsUpdate({UPDATES}, True, False).install(plans_reboot=False)")

    listed = host.sh("rpm -qa --queryformat '%{name} %{version}\\n'").splitlines()
    unmoved = [f"{name} 1.9" for name in ("extra", "locked", "runc", "needs-runc")]
    assert sorted(listed) == sorted(["tool 1.10", "new 1", f"{LONG_NAME} 1.10", *unmoved])
    assert run(host, f"FindOsUpdates(True, {UPDATES}).observe()")["updates"] == []
    everything = run(host, "FindOsUpdates(False, None).observe()")["offer"]["versions"]
    assert everything == {"tool.noarch": "3-1", "extra.noarch": "1.10-1"}


def test_what_would_give_a_wrong_result_is_named(host):
    with pytest.raises(LabError, match=r"now need new\.noarch 2:1-1"):
        run(host, "DownloadOsUpdates({'tool.noarch': '1.10-1'}).run()")
    with pytest.raises(LabError, match="cannot be downloaded"):
        run(host, "DownloadOsUpdates({'tool.noarch': '2-1'}).run()")

    host.sh("ln -sfn plain /opt/served")
    assert run(host, "FindOsUpdates(True, None).observe()")["offer"]["knows_security"] is False
    host.sh("ln -sfn gone /opt/served")
    assert run(host, "FindOsUpdates(False, None).observe()")["offer"]["complaint"]
    host.sh("rpm --install --force /opt/now/noarch/extra-1.10-1.noarch.rpm")
    assert "two versions of a package" in run(host, "FindOsUpdates(False, None).observe()")["problem"]
