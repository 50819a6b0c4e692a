"""kube-proxy's settings and CoreDNS's version. The tests run in order, on one cluster."""

import json
import re
import threading
import time
from contextlib import contextmanager
from functools import partial

import pytest
import yaml

from tests.cluster.outside import (
    assert_converged,
    edit_configmap,
    failed,
    killed_and_run_again,
    kubeadm_config,
    own_lab,
    refused,
    user_in,
    watching,
    whole_plan,
)
from tools.lab import releases
from tools.lab.flavours.kubeadm import COREFILE
from tools.lab.shell import wait_for
from tools.lab.snapshot import is_ready

pytestmark = pytest.mark.long
SYSTEM = "/api/v1/namespaces/kube-system"
APPS = "/apis/apps/v1/namespaces/kube-system"
NODES = ["cp1", "w1", "w2"]
NEVER_SYNCS = {"kube_proxy_client_burst": 1, "kube_proxy_client_qps": 0.001}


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


def pods(lab, app):
    return lab.get(f"{SYSTEM}/pods?labelSelector=k8s-app%3D{app}")["items"]


def kill_when(lab, has_begun, **variables):
    run = lab.start_playbook("upgrade", vars=variables)
    wait_for("the moment for the kill", lambda: run.returncode is not None or has_begun(), 300, interval=0.2)
    assert run.returncode is None, run.output
    run.kill()
    run.wait(check=False)


def test_a_services_address_answers_after_every_restart_of_kube_proxy(lab):
    for _restart in range(2):
        lab.kubectl("delete", "pods", "-nkube-system", "-lk8s-app=kube-proxy", "--field-selector=spec.nodeName=w1")
        metrics = partial(lab.ssh, "w1", "curl -s 127.0.0.1:10249/metrics", check=False)
        wait_for("a sync", lambda read=metrics: re.search(r'rules_last_timestamp_seconds\S*IPv4"} [1-9]', read()))
        assert lab.ssh("w1", "curl -sk -m 5 https://10.96.0.1/livez") == "ok"
    lab.settle()


def test_a_setting_that_kube_proxy_would_reject_is_refused(lab):
    assert "nonesuch" in refused(lab, "upgrade", kube_proxy_bind_address="nonesuch")


def test_a_setting_that_crashes_stops_at_the_first_pod_and_is_taken_back(lab):
    before = proxy_files(lab), strategy(lab)
    output, effects = failed(lab, "upgrade", kube_proxy_client_kubeconfig="/nonesuch")
    assert "nonesuch" in output.partition("From the log")[2] and "kube-proxy was rolled back" in output
    assert (effects.restarted, (proxy_files(lab), strategy(lab))) == (["cp1 kube-proxy"], before)
    assert_converged(lab)


def test_a_health_check_on_a_port_that_is_taken_is_rolled_back(lab):
    output, effects = failed(lab, "upgrade", kube_proxy_healthz_bind_address="127.0.0.1:10248")
    assert "before the change, kube-proxy served its health check" in output
    assert effects.restarted == ["cp1 kube-proxy"]


@pytest.mark.parametrize("is_dropped", [False, True])
def test_a_setting_on_trial_reaches_no_other_pod_after_a_kill_and_the_next_run_takes_it_back(lab, is_dropped):
    def template():
        return lab.get(f"{APPS}/daemonsets/kube-proxy")["spec"]["template"]

    def is_on_trial():
        return "trial-config" in json.dumps(pods(lab, "kube-proxy")) and template() == before[2]

    before = proxy_files(lab), strategy(lab), template()
    kill_when(lab, is_on_trial, **NEVER_SYNCS)
    lab.kubectl("delete", "pods", "-nkube-system", "-lk8s-app=kube-proxy", "--field-selector=spec.nodeName=w1")
    wait_for("w1's kube-proxy", lambda: lab.ssh("w1", "curl -s 127.0.0.1:10249/configz", check=False))
    assert running(lab, "w1")["ClientConnection"]["Burst"] == 10
    lab.settle()
    if is_dropped:
        lab.playbook("upgrade")
    else:
        output, effects = failed(lab, "upgrade", **NEVER_SYNCS)
        assert "The smoke check service failed" in output
        assert effects.restarted == ["cp1 kube-proxy"]
    assert (proxy_files(lab), strategy(lab), template()) == before
    assert "trial-config" not in json.dumps(pods(lab, "kube-proxy"))
    assert_converged(lab)


def test_where_the_control_plane_has_no_kube_proxy_a_workers_is_the_first(lab):
    def select(hostname):
        patch = {"spec": {"template": {"spec": {"nodeSelector": {"kubernetes.io/hostname": hostname}}}}}
        lab.kubectl("patch", "daemonset/kube-proxy", "-nkube-system", "--type=merge", "--patch", json.dumps(patch))
        lab.kubectl("rollout", "status", "daemonset/kube-proxy", "-nkube-system")

    select("w1")
    try:
        wait_for("the other pods to end", lambda: len(pods(lab, "kube-proxy")) == 1)
        limited = lab.playbook("upgrade", "--limit=cp1", vars=NEVER_SYNCS, check=False)
        assert "Add such a host to --limit" in limited.output
        output, _effects = failed(lab, "upgrade", **NEVER_SYNCS)
        assert "Seen from w1: The smoke check service failed" in output
    finally:
        select(None)
    lab.settle()


def test_a_setting_changes_its_keys_alone_also_after_a_kill_and_goes_when_it_is_dropped(lab):
    before, usual = proxy_files(lab), strategy(lab)

    def first_is_replaced():
        return any("slotwise.kube/config" in pod["metadata"].get("annotations", {}) for pod in pods(lab, "kube-proxy"))

    with watching(lab) as effects:
        killed_and_run_again(lab, "upgrade", first_is_replaced, kube_proxy_client_burst=33)
    evicted = [event for event in effects.writes if event["objectRef"].get("subresource") == "eviction"]
    # The first node's pod goes twice: for the trial, and for the stored setting.
    assert (effects.restarted, len(evicted), effects.slots) == ([f"{host} kube-proxy" for host in NODES], 4, [])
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
    """Keeps querying the Ready CoreDNS pods, one of which must answer."""
    rounds, done = [], threading.Event()
    name = b"".join(bytes([len(part)]) + part for part in b"kubernetes.default.svc.cluster.local.".split(b"."))
    packet = b"id\1\0\0\1" + bytes(6) + name + b"\0\1\0\1"
    query = f"import socket; s = socket.socket(type=socket.SOCK_DGRAM); s.settimeout(2); packet = {packet!r}\n"
    query += "s.sendto(packet, ('ADDRESS', 53)); print(socket.inet_ntoa(s.recv(512)[-4:]))"

    def ask():
        while not done.wait(0.2):
            ready = filter(is_ready, pods(lab, "kube-dns"))
            scripts = (query.replace("ADDRESS", pod["status"]["podIP"]) for pod in ready)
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


def test_a_coredns_on_trial_stays_one_pod_after_a_kill_and_goes_once_its_variable_is_dropped(lab):
    def on_trial():
        return [pod for pod in pods(lab, "kube-dns") if pod["spec"]["containers"][0]["image"].endswith(broken)]

    broken = releases.COREDNS_BROKEN
    before = lab.get(f"{APPS}/deployments/coredns")["spec"]
    kill_when(lab, on_trial, coredns_version=broken)
    wait_for("the new pod", lambda: all(map(is_ready, on_trial())))
    time.sleep(5)  # A Deployment that is not held goes on at once.
    assert len(on_trial()) == 1
    lab.playbook("upgrade")
    assert lab.get(f"{APPS}/deployments/coredns")["spec"] == before
    assert_converged(lab)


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


def test_a_gate_that_the_next_kube_proxy_has_lost_is_refused_and_without_it_the_image_moves(lab):
    gate = "DevicePluginCDIDevices"
    edit_configmap(lab, "kube-proxy", "config.conf", lambda config: config.update(featureGates={gate: True}))
    output = refused(lab, "upgrade", kube_version=releases.NEW)
    assert f"unrecognized feature gate: {gate}" in output and "edit configmap kube-proxy" in output
    edit_configmap(lab, "kube-proxy", "config.conf", lambda config: config["featureGates"].pop(gate))
    usual = strategy(lab)
    with watching(lab) as effects:
        lab.playbook("upgrade", "--limit=cp1", vars={"kube_version": releases.NEW})
    evicted = [event for event in effects.writes if event["objectRef"].get("name", "").startswith("kube-proxy-")]
    assert (len(evicted), strategy(lab)) == (len(NODES), usual)
    assert all(pod["spec"]["containers"][0]["image"].endswith(releases.NEW) for pod in pods(lab, "kube-proxy"))
