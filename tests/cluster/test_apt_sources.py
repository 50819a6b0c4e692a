"""apt as people have it: keys trusted for all sources, needrestart, and a proxy. In order, on one cluster."""

import pytest

from tests.cluster.outside import assert_converged, own_lab, watching
from tools.lab import debs, releases
from tools.lab.flavours.packages import KEYRING

pytestmark = pytest.mark.long
LIST = "/etc/apt/sources.list.d/kubernetes.list"


@pytest.fixture(scope="module")
def lab():
    yield from own_lab(flavour="packages", workers=1, bare=1, version=releases.NEW_FIRST)


def test_a_source_that_does_not_work_leaves_the_host_as_it_was_and_one_without_signed_by_joins(lab):
    ours = f"deb {debs.url(lab.shape.version)} /\n"
    for host in ("cp1", "w1"):
        lab.ssh(
            host,
            f"rm {LIST} && mv /{KEYRING} /etc/apt/trusted.gpg.d/k8s.gpg && cat >>/etc/apt/sources.list",
            stdin=ours,
        )
    lab.inventory.add("bare1")
    with lab.only_through_proxy() as proxy:
        with watching(lab) as effects:
            run = lab.playbook("scale", check=False)
        assert run.returncode != 0 and "No apt source offers kubeadm" in run.output
        assert effects.changes == []
        lab.playbook("scale", vars={"http_proxy": proxy})
    assert lab.ssh("bare1", f"cat {LIST}") == ours
    assert (lab.disk("bare1") / "etc/apt/trusted.gpg.d/kubernetes.gpg").read_bytes() == (
        debs.repositories() / "keyring.gpg"
    ).read_bytes()
    assert_converged(lab)


def test_an_upgrade_restarts_no_other_service_though_needrestart_would(lab):
    def pid():
        return lab.ssh("w1", "systemctl show --property=MainPID --value tenant")

    lab.ssh("w1", "apt-get install -qy needrestart")
    lab.put("w1", "/etc/needrestart/conf.d/as-on-ubuntu.conf", "$nrconf{restart} = 'a';\n")
    lab.put("w1", "/etc/systemd/system/tenant.service", "[Service]\nType=exec\nExecStart=/usr/bin/tenant infinity\n")
    replace = "cp --remove-destination /usr/bin/sleep /usr/bin/tenant"
    lab.ssh("w1", f"{replace} && systemctl start tenant && {replace}")
    before = pid()
    with lab.only_through_proxy() as proxy:
        lab.playbook("upgrade", vars={"kube_version": releases.NEW, "http_proxy": proxy})
    assert (set(lab.versions().values()), pid()) == ({releases.NEW}, before)
    lab.ssh("w1", "DEBIAN_FRONTEND=noninteractive apt-get install -qy rsync")
    assert pid() != before
