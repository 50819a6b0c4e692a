"""The lab itself: what it promises the other tests, and the machine that it runs on."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tools.lab import Lab, LabError, Shape, releases, wait_for
from tools.lab.cache import sha256
from tools.lab.shape import MIRROR
from tools.lab.shell import CHECKOUT, write

ONE_HOST = Shape(control_planes=0, workers=0, spares=1)
OWNER = "import sys; from tools.lab import *; Lab.up(sys.argv[1], {}); print('up', flush=True); sys.stdin.read()"


@pytest.fixture(scope="module")
def hosts():
    with Lab.up(f"hosts-{os.getpid()}", Shape(control_planes=0, workers=0, spares=1, bare=1)) as running:
        yield running


def alive(pids):
    return [pid for pid in pids if Path(f"/proc/{pid}").exists()]


def control_groups(lab):
    return [Path(line) for line in (lab.directory / "cgroups").read_text().splitlines()]


@pytest.mark.long
def test_a_lab_vanishes_when_its_owner_is_killed():
    lab = Lab(f"owned-{os.getpid()}")
    command = [sys.executable, "-c", OWNER.format(ONE_HOST), lab.name]
    with subprocess.Popen(command, cwd=CHECKOUT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        assert owner.stdout.readline() == b"up\n"
        pids, groups = lab.processes("new1"), control_groups(lab)
        assert alive(pids)
        owner.kill()
    wait_for("the lab's directory to go", lambda: not lab.directory.exists())
    assert not alive(pids)
    assert not [group for group in groups if group.exists()]


@pytest.mark.long
def test_when_the_supervisor_is_killed_the_hosts_die_and_the_next_command_erases_the_rest():
    with Lab.up(f"kept-{os.getpid()}", ONE_HOST) as lab:
        pids, groups = lab.processes("new1"), control_groups(lab)
        assert alive(pids)
        os.kill(int((lab.directory / "supervisor.pid").read_text()), signal.SIGKILL)
        wait_for("the host's processes to end", lambda: not alive(pids))
        Lab("some-other-lab").down()
        assert not [path for path in (lab.directory, *groups) if path.exists()]


def test_the_machine_sees_no_mount_and_the_lab_has_no_route_out(hosts):
    assert str(hosts.directory) not in Path("/proc/self/mountinfo").read_text()
    links = subprocess.check_output(hosts.inside("ip", "-brief", "link", "show", "up"), text=True)
    assert {line.split()[0].split("@")[0] for line in links.splitlines()} == {"lo", "br0", "v101", "v151"}
    assert subprocess.check_output(hosts.inside("ip", "route", "show", "default")) == b""


def test_a_name_in_use_is_refused_and_its_lab_left_running(hosts):
    with pytest.raises(LabError, match="already up"):
        Lab.up(hosts.name, ONE_HOST)
    assert hosts.ssh("new1", "hostname") == "new1\n"


@pytest.mark.parametrize("how", ["reboot", "power cut"])
@pytest.mark.long
def test_a_host_comes_back_with_its_disk_and_a_new_boot_id(hosts, how):
    boot_id = "cat /proc/sys/kernel/random/boot_id"
    before = hosts.ssh("new1", f"echo {how} >/etc/kept; touch /run/lost; {boot_id}")
    if how == "reboot":
        hosts.reboot("new1")
    else:
        hosts.stop("new1")
        assert not hosts.processes("new1")
        hosts.start("new1")
    assert hosts.ssh("new1", boot_id) != before
    assert (
        hosts.ssh("new1", "cat /etc/kept; test ! -e /run/lost && systemctl is-active containerd") == f"{how}\nactive\n"
    )


def test_kernel_wide_settings_are_read_only_in_a_host(hosts):
    assert (
        hosts.ssh("new1", "test -w /proc/sys/vm/swappiness || echo no; test -w /proc/sys/net/ipv4/ip_forward") == "no\n"
    )


@pytest.mark.long
def test_a_bare_host_can_install_containerd_and_pull_an_image(hosts):
    assert hosts.ssh("bare1", "which containerd runc kubelet iptables || true") == ""
    hosts.ssh("bare1", "apt-get update && apt-get install -y containerd && systemctl start containerd")
    hosts.ssh("bare1", "ctr images pull registry.k8s.io/pause:3.10")
    assert "/v2/pause/blobs/" in (hosts.directory / "registry.log").read_text()


def test_an_attempt_to_reach_a_dead_host_counts_as_contact_and_the_labs_own_ssh_does_not(hosts):
    with hosts.unplugged("bare1"), hosts.contacts() as contacted:
        hosts.ssh("new1", "true")
        attempt = subprocess.run(hosts.inside("ssh", "-F", hosts.ssh_config, "-oConnectTimeout=1", "bare1", "true"))
    assert attempt.returncode == 255
    assert contacted == {"bare1"}


def test_releases_download_from_a_site_in_the_official_layout_and_a_corrupt_one_is_refused(hosts, tmp_path):
    with hosts.network():
        releases.download(MIRROR, releases.NEW, tmp_path)
        assert sha256(tmp_path / "kubelet") == sha256(releases.binaries(releases.NEW) / "kubelet")
        write(hosts.directory / "mirror" / releases.site_path(releases.NEW) / "kubeadm", "truncated")
        with pytest.raises(LabError, match=r"kubeadm .* does not match its checksum"):
            releases.download(MIRROR, releases.NEW, tmp_path)


def test_a_snapshot_sees_a_restart_and_a_rewritten_file_and_nothing_else(lab):
    lab.settle()
    before = lab.snapshot("new1", "w1")
    lab.ssh("new1", "systemctl restart containerd && touch /etc/hosts")
    assert before.changes(lab.snapshot("new1", "w1")) == ["new1 file /etc/hosts", "new1 process containerd"]
