"""A repository whose key has been extended since the hosts got it. The tests run in order, on one cluster."""

import base64
import shutil

import pytest

from tests.cluster.outside import node_code, own_lab, watching
from tests.unit.node.signing_key import signing_key
from tools.lab import debs, releases
from tools.lab.flavours.packages import KEYRING
from tools.lab.shell import write

pytestmark = pytest.mark.long
PRIVATE = "/var/tmp/private"


@pytest.fixture(scope="module")
def lab():
    yield from own_lab(flavour="packages", workers=1, bare=1)


@pytest.fixture(scope="module")
def keys(lab):
    """The hosts get the expired copy, and the repositories the current one."""
    with signing_key() as key, signing_key() as stranger:
        found = {"expired": key.export(), "other": stranger.export()}
        key.extend("never", on="20200201")
        found["current"] = key.export()
        for release in debs.repositories().glob("*/deb/Release"):
            site = lab.directory / "mirror" / debs.SITE_PATH / release.parent.relative_to(debs.repositories())
            write(site / "InRelease", key.gpg("--clearsign", stdin=release.read_bytes()).decode())
            write(site / "Release.key", key.export(armor=True).decode())
    for host in ("cp1", "w1"):
        give(lab, host, found["expired"])
    yield found
    shutil.rmtree(lab.directory / "mirror" / debs.SITE_PATH)


def give(lab, host, key):
    lab.ssh(host, f"base64 -d >/{KEYRING}", stdin=base64.b64encode(key).decode())


def call(lab, host, method):
    """Returns its error."""
    script = f"from _node.system.packages import apt\ntry: apt.Apt().{method}\nexcept apt.NodeError as e: print(e)"
    return node_code(lab, host, script)


def fetch(lab, version):
    return call(lab, "w1", f"fetch(['kubeadm', 'kubelet'], '{version}', '{PRIVATE}')")


def test_fetching_changes_nothing_outside_its_directory(lab, keys):
    lab.put("w1", "/etc/apt/apt.conf.d/90stamp", 'APT::Update::Post-Invoke { "touch /var/stamp"; };\n')
    lab.put("w1", f"/var/cache/apt/archives/kubelet_{releases.NEW}-{debs.REVISION}_{debs.ARCH}.deb", "damaged")
    with watching(lab, "w1") as effects:
        assert fetch(lab, releases.NEW) == ""
        assert "No apt source offers kubeadm 1.34.99" in fetch(lab, "1.34.99")
    assert effects.changes == [f"w1 file {PRIVATE}/usr/bin/{name}" for name in ("kubeadm", "kubelet")]
    assert releases.NEW in lab.ssh("w1", f"{PRIVATE}/usr/bin/kubelet --version")
    lab.ssh("w1", f"rm -r {PRIVATE} && apt-get clean")


def test_a_new_host_gets_the_current_key_and_never_another(lab, keys):
    lab.inventory.add("bare1")
    give(lab, "w1", keys["other"])
    assert "If the repository's owner confirms the new key" in lab.playbook("scale", check=False).output
    assert not (lab.disk("bare1") / KEYRING).exists()

    give(lab, "w1", keys["expired"])
    lab.playbook("scale")
    assert "bare1" in lab.nodes()
    assert (lab.disk("bare1") / KEYRING).read_bytes() == keys["current"]


def test_staging_refreshes_the_same_key_once_and_takes_no_other(lab, keys):
    stage, keyring = f"stage(['kubeadm', 'kubelet'], '{releases.NEW}', '/usr/bin')", lab.disk("w1") / KEYRING
    give(lab, "w1", keys["other"])
    assert "If the repository's owner confirms the new key" in call(lab, "w1", stage)
    assert keyring.read_bytes() == keys["other"]

    give(lab, "w1", keys["other"] + keys["expired"])
    assert call(lab, "w1", stage) == ""
    assert keyring.read_bytes() == keys["other"] + keys["current"]
    with watching(lab, "w1") as effects:
        assert call(lab, "w1", stage) == ""
    assert f"w1 file /{KEYRING}" not in effects.changes


def test_fetching_uses_what_was_staged_and_reaches_an_older_minor(lab, keys):
    log = write(lab.directory / "mirror.log", "")
    assert fetch(lab, releases.NEW) == ""
    assert ".deb " not in log.read_text()
    assert fetch(lab, lab.shape.version) == ""
    assert lab.shape.version in lab.ssh("w1", f"{PRIVATE}/usr/bin/kubeadm version")
