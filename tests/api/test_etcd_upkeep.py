"""What nodes read of etcd and do to it, against three real members on loopback."""

import base64

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node.protocol import NodeError
from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects.etcd.etcd_upkeep import (
    ClearSpaceAlarm,
    Defragment,
)
from ansible_collections.slotwise.kube.plugins.module_utils._node.system import etcd_state
from ansible_collections.slotwise.kube.plugins.module_utils._node.system.etcd_gateway import Gateway
from tools.lab import debian, wait_for
from tools.lab.apiserver import Process, free_port

QUOTA = 4 << 20


class Etcd:
    def __init__(self, directory, count, quota=QUOTA):
        addresses = {f"m{number}": f"127.0.0.{number}" for number in range(1, count + 1)}
        peers = {name: f"http://{address}:{free_port()}" for name, address in addresses.items()}
        self.urls = {name: f"http://{address}:{free_port()}" for name, address in addresses.items()}
        self.peers = peers
        self.gateway = Gateway([self.urls["m1"]], None, None, None)
        self.processes = {}
        for name in addresses:
            flags = {
                "name": name,
                "data-dir": directory / name,
                "listen-client-urls": self.urls[name],
                "advertise-client-urls": self.urls[name],
                "listen-peer-urls": peers[name],
                "initial-advertise-peer-urls": peers[name],
                "initial-cluster": ",".join(f"{each}={url}" for each, url in peers.items()),
                "quota-backend-bytes": quota,
                "unsafe-no-fsync": "true",
            }
            command = [*debian.tool("usr/bin/etcd"), *(f"--{flag}={value}" for flag, value in flags.items())]
            self.processes[name] = Process(command, directory / f"{name}.log")

    def __enter__(self):
        for process in self.processes.values():
            process.start()
        wait_for("the members", lambda: len(self.state().in_quorum) == len(self.urls))
        return self

    def __exit__(self, *_):
        for process in self.processes.values():
            process.stop()

    def state(self):
        return etcd_state.read(self.gateway)

    def is_led_by_one_of(self, *names):
        state = self.state()
        return len(state.in_quorum) == len(names) and state.leader.name in names

    def put(self, key):
        body = {"key": base64.b64encode(key.encode()).decode(), "value": "eHh4" * 100_000}
        self.gateway.ask("/v3/kv/put", body)

    def fill(self, key):
        with pytest.raises(NodeError, match="database space exceeded"):
            for number in range(1000):
                self.put(key.format(number))
        wait_for("the alarm", lambda: self.state().is_full)

    def cure(self):
        healthy = [member.id for member in self.state().in_quorum]
        for member_id in healthy:
            Defragment(member_id, healthy, 60, compacts=True, gateway=self.gateway).run()
        ClearSpaceAlarm(60, self.gateway).run()


@pytest.fixture
def etcd(tmp_path):
    with Etcd(tmp_path, 3) as running:
        yield running


def test_one_endpoint_tells_of_every_member_until_the_quorum_is_lost(etcd):
    state = etcd.state()
    assert {status.quota for status in state.statuses.values()} == {QUOTA}
    assert (state.alarms, state.strangers, state.has_quorum) == ([], {}, True)

    etcd.processes["m3"].stop()
    wait_for("two members", lambda: sorted(member.name for member in etcd.state().in_quorum) == ["m1", "m2"])
    etcd.processes["m2"].stop()
    wait_for("the quorum's end", lambda: not etcd.state().has_quorum)
    assert (len(etcd.state().members), len(etcd.state().statuses), etcd.state().in_quorum) == (3, 1, [])
    etcd.processes["m1"].stop()
    assert etcd.state().failure == f"etcd does not answer at {etcd.urls['m1']}"


def test_an_endpoint_of_another_cluster_is_a_stranger(etcd, tmp_path_factory):
    etcd.put("newer")
    with Etcd(tmp_path_factory.mktemp("other"), 1) as other:
        state = etcd_state.read(Gateway([other.urls["m1"], etcd.urls["m2"]], None, None, None))
    assert (state.cluster_id, list(state.strangers)) == (etcd.state().cluster_id, [other.urls["m1"]])


def test_an_etcd_that_is_full_of_history_is_cured_also_with_a_member_down(etcd):
    etcd.fill("same")
    etcd.processes["m3"].stop()
    wait_for("two members", lambda: etcd.is_led_by_one_of("m1", "m2"))
    etcd.cure()
    etcd.put("again")
    assert etcd.state().alarms == []
    assert max(status.size for status in etcd.state().statuses.values()) < QUOTA / 2


def test_an_etcd_that_is_full_of_keys_keeps_its_alarm_and_says_why(tmp_path):
    with Etcd(tmp_path, 1) as roomy:
        roomy.fill("key-{}")
    with Etcd(tmp_path, 1, quota=QUOTA // 4) as etcd:
        with pytest.raises(NodeError, match=r"etcd stays full: .* a quota of 1\. Delete objects"):
            etcd.cure()
        assert etcd.state().is_full


def test_a_member_is_not_defragmented_while_another_is_away(etcd, tmp_path):
    everyone = {member.name: member.id for member in etcd.state().members}
    etcd.processes["m3"].stop()
    with pytest.raises(NodeError, match=r"not in the quorum: .*m3"):
        Defragment(everyone["m1"], list(everyone.values()), 0, gateway=etcd.gateway).run()
    assert "defragment" not in (tmp_path / "m1.log").read_text()
