"""What is read from apt and dnf."""

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node.protocol import NodeError
from ansible_collections.slotwise.kube.plugins.module_utils._node.system.packages import apt_updates, dnf_updates

SOURCES = """\
Package files:
 100 /var/lib/dpkg/status
     release a=now
 500 http://mirror/ubuntu noble-security/main amd64 Packages
     release v=24.04,o=Ubuntu,a=noble-security,n=noble,l=Ubuntu,c=main,b=amd64
     origin mirror
 500 http://security.example/ubuntu noble-updates/main amd64 Packages
     release v=24.04,o=Ubuntu,a=noble-updates,n=noble,l=Ubuntu,c=main,b=amd64
     origin security.example
"""
POLICY = """\
superseded:
  Installed: 1
  Candidate: 3
  Version table:
     3 500
        500 http://security.example/ubuntu noble-updates/main amd64 Packages
     2 500
        500 http://mirror/ubuntu noble-security/main amd64 Packages
 *** 1 100
        100 /var/lib/dpkg/status
fixed-before:i386:
  Installed: 2
  Candidate: 3
  Version table:
     3 500
        500 http://security.example/ubuntu noble-updates/main amd64 Packages
 *** 2 500
        500 http://mirror/ubuntu noble-security/main amd64 Packages
"""
TABLE = """\
Installing:
 kernel-core          x86_64   5.14.0-503.el9      baseos    20 M
Upgrading:
 a-name-that-is-too-long-for-its-column
                      noarch   1:2.0-1.el9         appstream 1.2 k
     replacing  older.noarch 1.0-1
Installing dependencies:
 libnew               x86_64   0:3-1.fc41          updates   0.0   B
Removing:
 kernel-core          x86_64   5.14.0-400.el9      @baseos   60 M
Skipping packages with broken dependencies:
 broken               x86_64   2-1                 baseos    1 k
"""


def test_a_security_fix_counts_also_when_a_later_update_has_superseded_it():
    assert apt_updates.with_security_fixes(POLICY, apt_updates.security_sources_in(SOURCES)) == {"superseded"}


def test_only_what_dnf_would_install_is_taken_from_its_table():
    assert dnf_updates.in_transaction(TABLE) == {
        "kernel-core.x86_64": "5.14.0-503.el9",
        "a-name-that-is-too-long-for-its-column.noarch": "1:2.0-1.el9",
        "libnew.x86_64": "3-1.fc41",
    }


@pytest.mark.parametrize(
    "versions", [{"kubelet": "1.34"}, {"--purge": "1"}, {"containerd.io:amd64": "2"}, {"a": "1')"}]
)
def test_an_edited_plan_cannot_name_a_spared_package_or_an_option(versions):
    with pytest.raises(NodeError, match="is not an update of the operating system"):
        apt_updates.AptUpdater().pending(versions)
