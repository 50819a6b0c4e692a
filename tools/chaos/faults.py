"""What goes wrong while a playbook runs. Each is given the round, and is over when it returns."""

from __future__ import annotations

import os
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from tools.lab import releases, wait_for
from tools.lab.playbook import family
from tools.lab.shell import write

from . import works
from .works import drain, join, patch, renew, restart, surge, upgrade

if TYPE_CHECKING:
    from .rounds import Round

LEASE_SECONDS = 6
STRUCK_GID = 4242
"""The struck run's group, by which the lab's network tells its packets from those of its rivals."""
OUTAGE_SECONDS = 20
CONTROL_PLANE = frozenset({"kube-apiserver", "kube-controller", "kube-scheduler"})
"""What restarts by itself when an API server or an etcd member is lost."""
LEASES = ("leases", "--namespace=kube-system", "--selector=slotwise.kube/lease=slot")


def kill(round_: Round) -> None:
    round_.run.kill()


def terminate(round_: Round) -> None:
    round_.run.process.terminate()


def freeze(round_: Round) -> None:
    round_.run.kill(signal.SIGSTOP)
    time.sleep(LEASE_SECONDS + 2)
    round_.run.kill(signal.SIGCONT)


def freeze_while_another_takes_over(round_: Round) -> None:
    round_.run.kill(signal.SIGSTOP)
    try:
        round_.start().wait(check=False)
    finally:
        round_.run.kill(signal.SIGCONT)


def kill_only_the_parent(round_: Round) -> None:
    round_.run.process.kill()


def kill_the_renewer(round_: Round) -> None:
    for pid in family(round_.run.process.pid):
        with suppress(OSError):
            if b"_slots.daemon.main" in Path(f"/proc/{pid}/cmdline").read_bytes():
                os.kill(pid, signal.SIGKILL)


def restart_the_api_server(round_: Round) -> None:
    round_.disturbed |= CONTROL_PLANE
    round_.lab.ssh("cp1", "kill -9 $(pidof kube-apiserver)", check=False)


def stall_the_api_server(round_: Round) -> None:
    round_.disturbed |= CONTROL_PLANE
    round_.lab.ssh("cp1", "p=$(pidof kube-apiserver); kill -STOP $p; sleep 6; kill -CONT $p", check=False)


def cut_off_one_of_three_controllers(round_: Round) -> None:
    with round_.lab.api_cut_off(STRUCK_GID):
        for rival in [round_.start(), round_.start()]:
            rival.wait(check=False)


def start_a_controller_whose_clock_is_an_hour_ahead(round_: Round) -> None:
    rival = round_.start(env={"PYTHONPATH": str(Path(__file__).with_name("clock_ahead"))})
    for run in (rival.wait(check=False), round_.run.wait(check=False)):
        if run.returncode or "Reclaimed" in run.output:
            round_.found.append(f"a clock that is wrong made a difference:\n{run.output[-2000:]}")


def lose_ssh(round_: Round) -> None:
    round_.lab.ssh(round_.host, "kill $(pidof sshd-session)", check=False)


def power_off(round_: Round) -> None:
    round_.struck_hosts.add(round_.host)
    round_.disturbed |= CONTROL_PLANE if round_.host.startswith("cp") else frozenset()
    round_.lab.stop(round_.host)
    round_.lab.start(round_.host)


def _await_dpkg(round_: Round) -> None:
    def runs_a_script() -> str:
        return round_.lab.ssh(round_.host, "pgrep -f '[.]postinst'", check=False)

    wait_for("a package's script", runs_a_script, 300)


def kill_dpkg(round_: Round) -> None:
    _await_dpkg(round_)
    round_.lab.ssh(round_.host, "pkill -KILL -x dpkg")


def kill_during_dpkg(round_: Round) -> None:
    _await_dpkg(round_)
    kill(round_)


def power_off_during_dpkg(round_: Round) -> None:
    _await_dpkg(round_)
    power_off(round_)


def _other_plane(round_: Round) -> str:
    """One that no run is working on."""
    listed = round_.lab.get("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases", timeout=5)["items"]
    busy = {lease["metadata"]["name"].removeprefix("slotwise-") for lease in listed}
    busy |= set(round_.work.hosts) if len(round_.work.hosts) == 1 else set()
    host = round_.chance.choice([host for host in works.planes(round_.lab) if host not in busy])
    round_.struck_hosts.add(host)
    round_.disturbed |= CONTROL_PLANE
    return str(host)


def _outage(round_: Round) -> None:
    with suppress(subprocess.TimeoutExpired):
        round_.run.process.wait(OUTAGE_SECONDS)


def lose_another_control_plane(round_: Round) -> None:
    round_.lab.stop(host := wait_for("the Leases", lambda: _other_plane(round_)))
    _outage(round_)
    round_.lab.start(host)


def lose_another_etcd_member(round_: Round) -> None:
    """Its Node stays Ready, so that only asking etcd can tell."""
    round_.lab.ssh(host := wait_for("the Leases", lambda: _other_plane(round_)), "kill -STOP $(pidof etcd)")
    _outage(round_)
    round_.lab.ssh(host, "kill -CONT $(pidof etcd)", check=False)


def fail_a_gate(round_: Round) -> None:
    round_.gate_fails.touch()
    run = round_.run.wait(check=False)
    round_.gate_fails.unlink()
    unfinished = [node for node in round_.lab.nodes().values() if "slotwise.kube/unfinished" in str(node["metadata"])]
    if run.returncode == 0 or len(unfinished) != 1:
        round_.found.append(f"with a failing gate it exited {run.returncode}, and left {len(unfinished)} unfinished")


def start_work_of_another_kind(round_: Round) -> None:
    """An upgrade is refused for a node that is being patched, so a patch meets a join."""
    other = (join if round_.work.playbook in ("upgrade", "patch") else restart)(round_.lab, round_.number)
    run = round_.start(other, f"--limit={other.hosts[0]}").wait(check=False)
    if run.returncode or not other.done():
        round_.found.append(f"the work of another kind failed:\n{run.output[-3000:]}")


def fill_the_disk(round_: Round) -> None:
    """Where our records go on a new host, and the previous files on any other: the first place that a step writes."""
    place = "/var/lib/slotwise" if round_.host == "new1" else "/var/lib/slotwise/previous"
    round_.lab.ssh(round_.host, f"mkdir -p {place} && mount -t tmpfs -o size=4k,nr_inodes=1 full {place}")
    round_.run.wait(check=False)
    round_.lab.ssh(round_.host, f"umount {place}")


def corrupt_a_download(round_: Round) -> None:
    _replace_the_kubelet(round_, lambda content: content[:-1] + bytes([content[-1] ^ 1]))


def truncate_a_download(round_: Round) -> None:
    _replace_the_kubelet(round_, lambda content: content[: len(content) // 2])


def _replace_the_kubelet(round_: Round, spoil: Callable[[bytes], bytes]) -> None:
    version = round_.work.variables.get("kube_version") or round_.lab.versions()["cp1"]
    planted = write(round_.lab.directory / "mirror" / releases.site_path(version) / "kubelet", "")
    planted.write_bytes(spoil((releases.binaries(version) / "kubelet").read_bytes()))
    if round_.run.wait(check=False).returncode == 0:
        round_.found.append("it took a bad download")
    planted.unlink()


def delete_the_leases(round_: Round) -> None:
    round_.lab.kubectl("delete", *LEASES, check=False)


def give_the_leases_another_holder(round_: Round) -> None:
    for name in round_.lab.kubectl("get", *LEASES, "--output=name").split():
        round_.lab.kubectl("patch", name, LEASES[1], '--patch={"spec": {"holderIdentity": "by hand"}}', check=False)


def write_a_lease_in_a_future_format(round_: Round) -> None:
    round_.lab.kubectl("annotate", "--overwrite", *LEASES, 'slotwise.kube/slot={"version": 99}', check=False)
    round_.run.wait(check=False)
    round_.lab.kubectl("delete", *LEASES, check=False)


def write_a_node_record_in_a_future_format(round_: Round) -> None:
    lab, key, record = round_.lab, "slotwise.kube/managed", '{"version": 99}'
    lab.kubectl("annotate", "node", round_.host, f"{key}={record}")
    round_.run.wait(check=False)
    if lab.nodes()[round_.host]["metadata"]["annotations"].get(key) != record:
        round_.found.append("it changed a record of a later release")
    lab.kubectl("annotate", "node", round_.host, f"{key}-")


def lift_the_cordon(round_: Round) -> None:
    round_.lab.kubectl("uncordon", round_.host, check=False)


def delete_the_node(round_: Round) -> None:
    round_.struck_hosts.add(round_.host)
    round_.lab.kubectl("delete", "node", round_.host, check=False)


SIGNALS = (kill, terminate, freeze)
"""These strike at every step of every kind of work."""
ON_SLOTS = (restart, drain, renew)
DURING_DPKG = (kill_dpkg, kill_during_dpkg, power_off_during_dpkg)
OTHERS = {
    freeze_while_another_takes_over: (restart, drain, drain, join),
    kill_only_the_parent: (*ON_SLOTS, join, surge),
    kill_the_renewer: (*ON_SLOTS, upgrade, surge),
    restart_the_api_server: (*ON_SLOTS, join, surge),
    stall_the_api_server: (*ON_SLOTS, join),
    cut_off_one_of_three_controllers: (*ON_SLOTS, drain),
    start_a_controller_whose_clock_is_an_hour_ahead: (restart, drain, join),
    lose_ssh: (*ON_SLOTS, join, upgrade),
    power_off: (*ON_SLOTS, join, upgrade),
    **dict.fromkeys(DURING_DPKG, (patch, patch)),
    fill_the_disk: (restart, drain, join),
    corrupt_a_download: (join, upgrade),
    truncate_a_download: (join,),
    delete_the_leases: ON_SLOTS,
    give_the_leases_another_holder: (restart, drain),
    write_a_lease_in_a_future_format: (restart, drain),
    write_a_node_record_in_a_future_format: (restart, drain),
    lift_the_cordon: (drain, drain),
    delete_the_node: (restart, drain, join),
}
"""Each strikes these kinds, at one step."""
LOSSES = (lose_another_control_plane, lose_another_etcd_member)
"""With three control planes, these strike at every step of every kind."""
PAIRS = (
    *((lose_ssh, kill), (restart_the_api_server, kill), (kill_the_renewer, stall_the_api_server), (kill, power_off)),
    *((terminate, lose_ssh), (freeze, restart_the_api_server)),
)
PAIRS_OF_THREE = ((kill, lose_another_etcd_member), (lose_ssh, lose_another_control_plane))
AT_THE_START = (fill_the_disk, corrupt_a_download, truncate_a_download, fail_a_gate, *DURING_DPKG)
"""Later, these would find nothing left to spoil."""
MAKE_WORK = (power_off, power_off_during_dpkg, delete_the_node, lose_another_control_plane)
"""These can undo what a run has done, so the rerun may have work though the run exited 0."""
