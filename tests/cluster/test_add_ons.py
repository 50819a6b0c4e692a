"""kube-proxy's settings and CoreDNS's version. The tests run in order, on one cluster."""

import json
import threading
from contextlib import contextmanager

import pytest
import yaml

from tests.cluster.outside import (
    assert_converged,
    edit_configmap,
    failed,
    killed_and_run_again,
    kubeadm_config,
    own_lab,
    user_in,
    watching,
    whole_plan,
)
from tools.lab import releases
from tools.lab.flavours.kubeadm import COREFILE
from tools.lab.shell import CHECKOUT
from tools.lab.snapshot import is_ready

pytestmark = pytest.mark.long
SYSTEM = "/api/v1/namespaces/kube-system"
APPS = "/apis/apps/v1/namespaces/kube-system"
NODES = ["cp1", "w1", "w2"]


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    for running in own_lab(workers=2, coredns=True):
        kubeconfig = user_in(running, "slotwise:lifecycle", tmp_path_factory.mktemp("user"))
        running.inventory.group_vars("all", rolling_slots_kubeconfig=str(kubeconfig))
        yield running


def proxy_files(lab):
    return {name: yaml.safe_load(text) for name, text in lab.get(f"{SYSTEM}/configmaps/kube-proxy")["data"].items()}


def running(lab, host):
    return json.loads(lab.ssh(host, "curl -s 127.0.0.1:10249/configz"))["kubeproxy.config.k8s.io"]


def strategy(lab):
    return lab.get(f"{APPS}/daemonsets/kube-proxy")["spec"]["updateStrategy"]


def test_values_that_say_off_and_another_mode_change_nothing(lab):
    edit_configmap(lab, "kube-proxy", "config.conf", lambda config: config["ipvs"].update(strictARP=True))
    sample = {"kube_proxy_mode": "ipvs", "kube_proxy_strict_arp": False, "kube_proxy_nodeport_addresses": "[]"}
    plan = whole_plan(lab, **sample, kube_proxy_remove=True, kube_proxy_sync_period="30s")
    assert (plan["cluster"]["actions"], plan["not_compared"]) == ([], [])
    assert [note.split()[0] for note in plan["cluster"]["notes"]] == ["kube_proxy_remove", "kube_proxy_mode", "CoreDNS"]


def test_with_the_first_releases_roles_they_are_not_compared_and_the_plan_says_so(lab, first_release):
    lab.kubectl("apply", f"--filename={first_release / 'rbac'}")
    plan = whole_plan(lab, kube_proxy_client_burst=33, coredns_version="1.12.0")
    lab.kubectl("apply", f"--filename={CHECKOUT / 'rbac'}")
    assert (plan["cluster"]["actions"], plan["not_compared"]) == ([], ["coredns_version", "kube_proxy_client_burst"])
    assert ["apply rbac/lifecycle.yml again" in note for note in plan["cluster"]["notes"]] == [True, True]


def test_a_bad_setting_stops_at_the_first_pod_and_is_taken_back(lab):
    before = proxy_files(lab), strategy(lab)
    output, effects = failed(lab, "upgrade", kube_proxy_masquerade_bit=14, kube_proxy_bind_address="nonesuch")
    assert "nonesuch" in output.partition("From its log")[2] and "kube-proxy was rolled back" in output
    assert (effects.restarted, (proxy_files(lab), strategy(lab))) == (["cp1 kube-proxy"], before)
    assert_converged(lab)


def test_a_setting_changes_its_keys_alone_also_after_a_kill_and_goes_when_it_is_dropped(lab):
    before, usual = proxy_files(lab), strategy(lab)

    def first_is_replaced():
        pods = lab.get(f"{SYSTEM}/pods?labelSelector=k8s-app%3Dkube-proxy")["items"]
        return any("slotwise.kube/config" in pod["metadata"].get("annotations", {}) for pod in pods)

    with watching(lab) as effects:
        killed_and_run_again(lab, "upgrade", first_is_replaced, kube_proxy_client_burst=33)
    evicted = [event for event in effects.writes if event["objectRef"].get("subresource") == "eviction"]
    assert (effects.restarted, len(evicted), effects.slots) == ([f"{host} kube-proxy" for host in NODES], 3, [])
    assert [running(lab, host)["ClientConnection"]["Burst"] for host in NODES] == [33] * 3
    after = proxy_files(lab)
    after["config.conf"]["clientConnection"]["burst"] = 0
    assert (after, strategy(lab)) == (before, usual)
    assert_converged(lab, kube_proxy_client_burst=33)
    lab.playbook("upgrade")
    assert (proxy_files(lab), running(lab, "w2")["ClientConnection"]["Burst"]) == (before, 10)
    assert_converged(lab)


@contextmanager
def asking_dns(lab):
    """Keeps querying the Ready CoreDNS pods, one of which must answer. docs/lab.md says why not their Service."""
    rounds, done = [], threading.Event()
    name = b"".join(bytes([len(part)]) + part for part in b"kubernetes.default.svc.cluster.local.".split(b"."))
    packet = b"id\1\0\0\1" + bytes(6) + name + b"\0\1\0\1"
    query = f"import socket; s = socket.socket(type=socket.SOCK_DGRAM); s.settimeout(2); packet = {packet!r}\n"
    query += "s.sendto(packet, ('ADDRESS', 53)); print(socket.inet_ntoa(s.recv(512)[-4:]))"

    def ask():
        while not done.wait(0.2):
            pods = filter(is_ready, lab.get(f"{SYSTEM}/pods?labelSelector=k8s-app%3Dkube-dns")["items"])
            scripts = (query.replace("ADDRESS", pod["status"]["podIP"]) for pod in pods)
            answers = (lab.ssh("cp1", "python3", stdin=script, check=False) for script in scripts)
            rounds.append("10.96.0.1\n" in answers)

    thread = threading.Thread(target=ask)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    assert len(rounds) > 5 and all(rounds), rounds


def test_a_lone_coredns_answers_through_a_release_that_is_not_there_a_kill_and_a_good_one(lab):
    def deployment():
        return lab.get(f"{APPS}/deployments/coredns")["spec"]

    # With `lameduck`, as in kubeadm's Corefile, and with a hand edit.
    corefile = COREFILE.replace("health", "health {\n        lameduck 5s\n    }").replace("errors", "errors # ours")
    lab.kubectl("patch", "configmap/coredns", "-nkube-system", "--patch", json.dumps({"data": {"Corefile": corefile}}))
    for command in (("scale", "--replicas=1"), ("rollout", "restart"), ("rollout", "status")):
        lab.kubectl(*command, "deployment/coredns", "-nkube-system")
    lab.settle()
    before, again = deployment(), releases.COREDNS_AGAIN
    choice = whole_plan(lab, coredns_version="kubeadm")["cluster"]["actions"][0]["reason"]
    assert choice.endswith("wanted registry.k8s.io/coredns/coredns:v1.12.0")
    with asking_dns(lab):
        output, _effects = failed(lab, "upgrade", coredns_version="1.8.99")
        assert ("CoreDNS was rolled back" in output, deployment()) == (True, before)
        with watching(lab) as effects:
            killed_and_run_again(lab, "upgrade", lambda: again in json.dumps(deployment()), coredns_version=again)
    assert (effects.restarted, "configmap coredns" in effects.changes) == ([], False)
    assert json.dumps(deployment()) == json.dumps(before).replace(releases.COREDNS, again)
    assert kubeadm_config(lab)["dns"]["imageTag"] == f"v{again}"
    assert_converged(lab, coredns_version=again)
    assert_converged(lab)
