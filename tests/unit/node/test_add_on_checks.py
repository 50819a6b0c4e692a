import os
import socket
import threading

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node.subjects import add_ons
from ansible_collections.slotwise.kube.plugins.module_utils._node.system import processes

SYNCED = 'last_timestamp_seconds{ip_family="IPv4"} 1.7e+09'
SYNCED_IPV6 = 'last_timestamp_seconds{ip_family="IPv6"} 1.7e+09'
BEGUN = ["service_changes_total 4", "endpoint_changes_total 2"]


def serve_metrics(monkeypatch, *pages):
    """The last page stays."""
    texts = ["".join(f"kubeproxy_sync_proxy_rules_{line}\n" for line in page) for page in pages]
    monkeypatch.setattr(add_ons, "_metrics", lambda: texts.pop(0) if texts[1:] else texts[0])


@pytest.mark.parametrize(
    ("lines", "problem"),
    [
        ([*BEGUN, SYNCED], None),
        ([*BEGUN, "last_timestamp_seconds 1.7e+09"], None),
        (["last_timestamp_seconds 0", "service_changes_total 4"], "has programmed nothing"),
        ([*BEGUN, SYNCED_IPV6, 'nftables_sync_failures_total{ip_family="IPv4"} 1'], "does not take its rules"),
    ],
)
def test_kube_proxy_has_synced_only_if_its_metrics_say_so_for_the_clusters_family(monkeypatch, lines, problem):
    serve_metrics(monkeypatch, lines)
    found = add_ons.KubeProxyHasSynced("IPv4").problem()
    assert problem in found if problem else found is None


def test_a_first_sync_that_is_under_way_is_waited_for(monkeypatch):
    serve_metrics(monkeypatch, BEGUN, [*BEGUN, SYNCED])
    assert add_ons.KubeProxyHasSynced("IPv4").problem() is None


def test_a_service_answers_while_something_listens_and_a_process_tells_where_it_does():
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
        assert address in processes.listening_addresses(os.getpid())
        assert add_ons.ReachService(*address).problem() is None
    assert "refused" in add_ons.ReachService(*address).problem()


@pytest.mark.parametrize(
    ("replies", "problem"),
    [
        ([(0, 1)], None),
        ([(0, 0), (0, 1)], None),
        ([(0, 0), (0, 0)], "127.0.0.1 has no address for that name"),
        ([(2, 0)], "127.0.0.1 answers SERVFAIL"),
    ],
)
def test_a_name_resolves_if_it_has_an_address_of_either_family(replies, problem):
    def answer():
        for code, count in replies:
            query, client = server.recvfrom(512)
            server.sendto(query[:2] + bytes([0x81, code, 0, 1, 0, count]) + query[8:], client)

    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        server.settimeout(5)
        thread = threading.Thread(target=answer)
        thread.start()
        check = add_ons.ResolveName("kubernetes.default", "a pod", ["127.0.0.1"], server.getsockname()[1])
        assert check.problem() == problem
        thread.join()
