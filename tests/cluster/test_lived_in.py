"""A minor upgrade of three control planes that were edited by hand, on a bad day. The tests run in order."""

import base64
import copy
import json
import secrets

import pytest

from tests.cluster.outside import (
    assert_converged,
    edit_configmap,
    edit_manifests,
    manifest,
    notes,
    own_lab,
    reasons,
    status,
    watching,
)
from tools.lab import images, releases, wait_for
from tools.lab.announced import Verdict
from tools.lab.inspection import certificate, configz
from tools.lab.operations import PKI

PLANES = ("cp1", "cp2", "cp3")
NEW = {"kube_version": releases.NEW, "rolling_slots_lease_seconds": 10}
ENCRYPTION = "--encryption-provider-config=/etc/kubernetes/enc/config.json"
RBAC = "/apis/rbac.authorization.k8s.io/v1"
ANONYMOUS = "kubeadm:bootstrap-signer-clusterinfo"
GATE = "DevicePluginCDIDevices"
IN_THE_CONFIGMAP = {"imageGCHighThresholdPercent": 99, "containerLogMaxFiles": 8}


def encrypt(spec, container):
    container["command"].append(ENCRYPTION)
    container["volumeMounts"].append({"name": "enc", "mountPath": "/etc/kubernetes/enc", "readOnly": True})
    spec["volumes"].append({"name": "enc", "hostPath": {"path": "/etc/kubernetes/enc"}})


def tune(_spec, container):
    container["command"] += ["--v", "3"]
    container["env"] = [{"name": "CLOUD_PASSWORD", "value": "not-for-the-plan"}]
    container["resources"]["limits"] = {"memory": "1Gi"}
    container["livenessProbe"]["failureThreshold"] = 20
    del container["startupProbe"]


def add_a_flag(config):
    config["apiServer"]["extraArgs"].append({"name": "event-ttl", "value": "2h"})


def kubeadm_objects(lab):
    """The API objects that `kubeadm upgrade` would write again."""
    kinds = ("roles", "rolebindings", "clusterroles", "clusterrolebindings")
    items = [item for kind in kinds for item in lab.get(f"{RBAC}/{kind}")["items"]]
    items.append(lab.get("/api/v1/namespaces/kube-system/configmaps/kubelet-config"))
    return [item for item in items if item["metadata"]["name"].startswith(("kubeadm:", "kubelet-config"))]


@pytest.fixture(scope="module")
def lab():
    for running in own_lab(control_planes=3, workers=1):
        key = {"name": "one", "secret": base64.b64encode(secrets.token_bytes(32)).decode()}
        rule = {"resources": ["secrets"], "providers": [{"aescbc": {"keys": [key]}}, {"identity": {}}]}
        config = {"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration", "resources": [rule]}
        for host in PLANES:
            running.put(host, ENCRYPTION.partition("=")[2], json.dumps(config), 0o600)
        edit_manifests(
            running, {("cp2", "kube-scheduler"): tune} | {(host, "kube-apiserver"): encrypt for host in PLANES}
        )
        running.kubectl("create", "secret", "generic", "precious", "--from-literal=word=swordfish")
        running.kubectl("delete", "rolebinding", ANONYMOUS, "--namespace=kube-public")
        running.kubectl("delete", "clusterrolebinding", "kubeadm:node-autoapprove-bootstrap")
        edit_configmap(running, "kubeadm-config", "ClusterConfiguration", add_a_flag)
        edit_configmap(running, "kubelet-config", "kubelet", lambda config: config.update(IN_THE_CONFIGMAP))
        running.ssh("w1", f"sed -i '/^featureGates:/a\\  {GATE}: true' /var/lib/kubelet/config.yaml")
        running.ssh("w1", "sed -i 's/\"$/ --v 2\"/' /var/lib/kubelet/kubeadm-flags.env; systemctl restart kubelet")
        running.settle()
        yield running


@pytest.fixture(scope="module")
def before(lab):
    return {
        "objects": kubeadm_objects(lab),
        "serials": {host: certificate(lab, host, f"{PKI}/apiserver.crt").serial_number for host in PLANES},
    }


def test_the_plan_shows_what_comes_and_what_is_kept(lab, before):
    plan = lab.plan(vars=NEW)
    for host in PLANES:
        assert "kube-apiserver --event-ttl: running unset, wanted 2h" in reasons(plan, host)
        assert "etcd stays at 3.5.16" in notes(plan, host)
        assert f"hand edit kept: kube-apiserver {ENCRYPTION.replace('=', ' is ')}" in notes(plan, host)
        assert "API outage" not in notes(plan, host)
    kept = [note.split()[4] for note in plan["cp2"]["notes"] if note.startswith("hand edit kept: kube-scheduler")]
    assert sorted(kept) == [
        "--v",
        "env.CLOUD_PASSWORD",
        "livenessProbe.failureThreshold",
        "resources.limits",
        "startupProbe",
    ]
    assert "kube-scheduler" not in notes(plan, "cp1")
    assert "not-for-the-plan" not in json.dumps(plan)

    assert f"kubelet featureGates.{GATE}: running true, wanted unset (1.34.3 has no such gate)" in reasons(plan, "w1")
    assert "keeps imageGCHighThresholdPercent at 100; the kubelet-config ConfigMap's 99" in notes(plan, "w1")
    assert "keeps containerLogMaxFiles at unset; the kubelet-config ConfigMap's 8" in notes(plan, "w1")


def test_etcd_is_not_stopped_when_the_third_loses_power_while_the_first_drains(lab, before):
    container = {"name": "main", "image": images.BUSYBOX}
    disposable = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}
    metadata = {"name": "lingering", "finalizers": ["example.com/hold"], "annotations": disposable}
    lab.apply(
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": metadata,
            "spec": {"nodeName": "cp1", "containers": [container]},
        }
    )
    lab.settle()
    run = lab.start_playbook("upgrade", vars={**NEW, "slotwise_ready_timeout": 30})
    wait_for("the drain", lambda: run.returncode is not None or lab.cordoned(), 900, interval=1)
    assert lab.cordoned() == {"cp1"}, run.output
    running = lab.ssh("cp1", "pidof etcd kube-apiserver kubelet")
    lab.by_hand("cp3")
    lab.stop("cp3")
    release = ("patch", "pod", "lingering", "--type=merge", "--patch", json.dumps({"metadata": {"finalizers": None}}))
    wait_for("the API", lambda: "patched" in lab.kubectl(*release, check=False))
    run.wait(check=False)
    assert run.returncode != 0
    assert "etcd member was not stopped. After 30s, these etcd members are not healthy: cp3." in run.output
    assert "rolled back" not in run.output
    assert lab.ssh("cp1", "pidof etcd kube-apiserver kubelet") == running


def test_the_shared_check_catches_a_flag_that_the_plan_does_not_name(lab):
    plans, *seen = copy.deepcopy(lab.evidence)
    actions = plans[0]["hosts"]["cp1"]["actions"]
    actions[:] = [action for action in actions if "--event-ttl" not in action["reason"]]
    assert Verdict(plans, *seen).unannounced(["cp3"]) == ["cp1 manifest kube-apiserver --event-ttl"]
    assert "cp2 kube-apiserver --event-ttl: running unset, wanted 2h" in Verdict(plans, *seen).undone()


def test_the_same_command_finishes_and_nothing_is_lost(lab, before):
    lab.start("cp3")
    wait_for(
        "cp3's API server", lambda: lab.ssh("cp3", "curl -sk https://127.0.0.1:6443/readyz", check=False) == "ok", 300
    )
    lab.settle()
    assert [entry["node"] for entry in status(lab)["unfinished"]] == ["cp1"]
    with watching(lab) as effects:
        lab.playbook("upgrade", vars=NEW, timeout=1800)
    assert [host for host, taken in effects.slots if taken] == [*PLANES, "w1"]
    assert set(lab.versions().values()) == {releases.NEW}

    for host in PLANES:
        assert {ENCRYPTION, "--event-ttl=2h"} <= set(
            manifest(lab, host, "kube-apiserver")["spec"]["containers"][0]["command"]
        )
        read = f"kubectl --kubeconfig /etc/kubernetes/admin.conf --server https://{lab.address(host)}:6443 get secret"
        assert base64.b64decode(lab.ssh(host, f"{read} precious -o jsonpath={{.data.word}}")) == b"swordfish"
        assert certificate(lab, host, f"{PKI}/apiserver.crt").serial_number != before["serials"][host]
    (scheduler,) = manifest(lab, "cp2", "kube-scheduler")["spec"]["containers"]
    assert ("--v=3" in scheduler["command"], "startupProbe" in scheduler) == (True, False)
    assert (scheduler["resources"]["limits"], scheduler["livenessProbe"]["failureThreshold"]) == ({"memory": "1Gi"}, 20)
    assert scheduler["env"] == [{"name": "CLOUD_PASSWORD", "value": "not-for-the-plan"}]
    assert kubeadm_objects(lab) == before["objects"]

    running = configz(lab, "w1")
    assert (running["imageGCHighThresholdPercent"], running["containerLogMaxFiles"]) == (100, 5)
    assert (running["logging"]["verbosity"], GATE in running["featureGates"]) == (2, False)
    assert_converged(lab, **NEW)
