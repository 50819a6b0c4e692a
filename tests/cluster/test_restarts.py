"""A kubelet is restarted only once it is known to come back as the same Node, with its pods."""

import base64
import re

import pytest
import yaml

from tests.cluster.outside import assert_converged, failed, levels, reasons, refused, watching
from tools.lab import audit, images, pki, releases, wait_for
from tools.lab.inspection import configz
from tools.lab.operations import authority
from tools.lab.snapshot import is_ready

KUBECONFIG = "/etc/kubernetes/kubelet.conf"
RESTART = {"slotwise_force_level": "restart"}


@pytest.mark.long
def test_pods_that_would_not_fit_are_named_and_drained_and_the_run_stops_when_one_finds_no_room(lab):
    cores = int(lab.nodes()["w1"]["status"]["capacity"]["cpu"])
    requests = {"resources": {"requests": {"cpu": f"{cores * 1000 - 500}m"}}}
    workload = lab.workload("large", nodes=["w1", "w2", "w3"], container=requests)
    lab.inventory.group_vars("kube_node", system_cpu_reserved="600m")
    try:
        plan = lab.plan()
        assert levels(plan) == dict.fromkeys(["w1", "w2", "w3"], "drain")
        for pod in workload.pods():
            failing = f"would fail default/{pod['metadata']['name']} (not enough allocatable cpu)"
            assert failing in reasons(plan, pod["spec"]["nodeName"])[-1]
        assert "which no drain moves" in refused(lab, "upgrade", drain_nodes=False)

        with watching(lab) as effects:
            run = lab.playbook("upgrade", vars={"rolling_slots_wait_timeout": 5}, check=False)
        assert run.returncode != 0
        assert "is not scheduled" in run.output
        assert (len(effects.restarted), sum(map(is_ready, workload.pods())), workload.breaches()) == (1, 2, [])
    finally:
        workload.delete()
    lab.reset_inventory()
    lab.playbook("upgrade")


def test_an_eviction_threshold_that_would_end_the_pods_is_refused_with_the_kubelets_own_figure(lab):
    output = refused(lab, "upgrade", "--limit", "w1", eviction_hard={"nodefs.available": "99.99%"})
    free = int(re.search(r"would be 99.99%, and the node has only ([\d,]+) MiB", output)[1].replace(",", ""))
    disk = lab.get("/api/v1/nodes/w1/proxy/stats/summary")["node"]["fs"]
    # Other labs write to the same disk meanwhile.
    assert free * 2**20 == pytest.approx(disk["availableBytes"], abs=disk["capacityBytes"] / 20)


@pytest.mark.long
def test_a_pod_whose_label_went_long_ago_is_drained_before_any_restart(lab):
    lab.kubectl("label", "node", "w1", "w2", "disk=ssd")
    workload = lab.workload("picky", replicas=1, pod={"nodeSelector": {"disk": "ssd"}})
    try:
        (pod,) = workload.pods()
        host = pod["spec"]["nodeName"]
        lab.kubectl("label", "node", host, "disk-")
        with watching(lab) as effects:
            output = lab.playbook("upgrade", "--limit", host, vars=RESTART).output
        assert f"default/{pod['metadata']['name']} (the node's labels do not match)" in output
        assert effects.cordoned == [host]
        workload.wait()
        assert [each["status"]["phase"] for each in workload.pods()] == ["Running"]
    finally:
        workload.delete()
        lab.kubectl("label", "node", "w1", "w2", "disk-")


def test_the_slot_is_held_until_the_pods_that_were_ready_are_ready_again(lab):
    # The new kubelet's first probe takes four seconds.
    probe = {"exec": {"command": ["sleep", "4"]}, "periodSeconds": 5, "timeoutSeconds": 10}
    workload = lab.workload("probed", replicas=1, nodes=["w1"], container={"readinessProbe": probe})
    try:
        since = audit.now()
        lab.playbook("upgrade", "--limit", "w1", vars=RESTART)
        lab.settle()
        story = []
        for event in filter(audit.is_write, lab.audit(since)):
            if audit.describe(event).startswith("patch pods/status probed-"):
                story.append("ready" if is_ready(event["responseObject"]) else "not ready")
            elif audit.describe(event) == "delete leases slotwise-w1":
                story.append("slot freed")
        assert "not ready" in story
        assert story[-2:] == ["ready", "slot freed"]
    finally:
        workload.delete()


@pytest.mark.long
def test_a_daemonset_that_was_crashing_before_is_noted_and_not_waited_for(lab):
    labels, container = {"app": "crash"}, {"name": "main", "image": images.BUSYBOX, "command": ["sh", "-c", "exit 1"]}
    pod = {"containers": [container], "nodeSelector": {"kubernetes.io/hostname": "w2"}}
    spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    lab.apply({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "crash"}, "spec": spec})
    try:
        wait_for("a crash loop", lambda: "CrashLoopBackOff" in str(lab.get("/api/v1/namespaces/default/pods")))
        variables = {"slotwise_force_level": "drain", "slotwise_ready_timeout": 60}
        output = lab.playbook("upgrade", "--limit", "w2", vars=variables).output
        assert "not Ready before the run, and so not waited for: default/crash-" in output
        assert lab.cordoned() == set()
    finally:
        lab.kubectl("delete", "daemonset", "crash", "--cascade=foreground")


@pytest.mark.long
def test_a_host_whose_name_has_changed_keeps_its_node(lab):
    flags = lab.ssh("w3", "cat /var/lib/kubelet/kubeadm-flags.env")
    lab.ssh("w3", "hostname renamed")
    try:
        output = lab.playbook("upgrade", "--limit", "w3", vars={"kubelet_max_parallel_image_pulls": 5}).output
        assert "the host is now called renamed, so --hostname-override=w3 is added" in output
        assert (configz(lab, "w3")["maxParallelImagePulls"], configz(lab, "w3")["serializeImagePulls"]) == (5, False)
        lab.playbook("upgrade", "--limit", "w3")
        assert "--hostname-override=w3" in lab.ssh("w3", "cat /proc/$(pidof kubelet)/cmdline")

        # systemd has not read this one yet.
        drop_in = "/etc/systemd/system/kubelet.service.d/99-name.conf"
        lab.put("w3", drop_in, '[Service]\r\nEnvironment="KUBELET_EXTRA_ARGS=--hostname-override other"\r\n')
        output = refused(lab, "upgrade", "--limit", "w3")
        lab.ssh("w3", f"rm {drop_in}")
        assert "would call itself other, and its certificate is for the Node w3" in output
    finally:
        lab.put("w3", "/var/lib/kubelet/kubeadm-flags.env", flags)
        lab.ssh("w3", "hostname w3; systemctl daemon-reload; systemctl restart kubelet")


@pytest.mark.long
def test_a_kubeconfig_with_an_expired_certificate_is_pointed_at_the_rotated_one_first(lab):
    ca = authority(lab)
    old, config = pki.issue("system:node:w1", ca, groups=["system:nodes"], days=-1), lab.ssh("w1", f"cat {KUBECONFIG}")
    pems = {"client-certificate-data": old.certificate_pem, "client-key-data": old.key_pem}
    expired = yaml.safe_load(config)
    expired["users"][0]["user"] = {key: base64.b64encode(pem.encode()).decode() for key, pem in pems.items()}
    lab.put("w1", KUBECONFIG, yaml.safe_dump(expired), 0o600)

    rotated = "/var/lib/kubelet/pki/kubelet-client-current.pem"
    with watching(lab) as effects:
        output = lab.playbook("upgrade", "--limit", "w1", vars=RESTART).output
    assert re.search(
        f"has a certificate that expired . days? ago, so it is pointed at the rotated one, {rotated}", output
    )
    assert effects.restarted == ["w1 kubelet"]
    assert yaml.safe_load(lab.ssh("w1", f"cat {KUBECONFIG}")) == yaml.safe_load(config)
    assert_converged(lab)

    # With no rotated one to point at, it gets a new one.
    lab.put("w1", KUBECONFIG, yaml.safe_dump(expired), 0o600)
    lab.ssh("w1", f"rm {rotated}")
    with watching(lab) as effects:
        assert "the kubelet's certificate expired" in lab.playbook("upgrade", "--limit", "w1").output
    assert (effects.restarted, effects.cordons) == (["w1 kubelet"], [])
    assert_converged(lab)


@pytest.mark.long
def test_a_kubelet_that_could_make_no_new_connection_is_left_running(lab):
    lab.ssh("w2", f"sed -i s/:6443/:6444/ {KUBECONFIG}")
    try:
        with watching(lab) as effects:
            run = lab.playbook("upgrade", "--limit", "w2", vars={**RESTART, "slotwise_ready_timeout": 3}, check=False)
    finally:
        lab.ssh("w2", f"sed -i s/:6444/:6443/ {KUBECONFIG}")
    assert run.returncode != 0
    assert f":6444 cannot be reached with {KUBECONFIG}" in run.output
    assert effects.changes == []


@pytest.mark.long
def test_settings_that_the_kubelet_rejects_are_refused_in_its_own_words(lab):
    output = refused(lab, "upgrade", "-v", kubelet_image_gc_low_threshold=200)
    assert "cp1, w1, w2, w3: The 1.33.4 kubelet would not start" in output
    assert "200 must be between 0 and 100" in output
    assert output.count("(item=") == 1, "hosts that are alike share one dry run"
    assert "unknown flag: --no-such" in refused(lab, "upgrade", "--limit", "w1", kubelet_custom_flags=["--no-such=1"])


@pytest.mark.long
def test_an_untouched_pod_is_proven_by_its_own_probes_and_the_next_run_notices_when_it_fails_them(lab):
    header = {"name": "X-Token", "value": "s3cr3t-of-a-probe"}
    probe = {"httpGet": {"path": "/ok", "port": 8080, "httpHeaders": [header]}, "periodSeconds": 30}
    # With so many, the kubelet all but never has probed each before the slot is freed.
    containers = [{"name": f"c{number}", "image": images.BUSYBOX, "readinessProbe": probe} for number in range(8)]
    containers[0]["command"] = ["httpd", "-f", "-p", "8080", "-h", "/www"]
    containers[0]["volumeMounts"] = [{"name": "www", "mountPath": "/www"}]
    spec = {"nodeName": "w1", "containers": containers, "volumes": [{"name": "www", "hostPath": {"path": "/run/www"}}]}
    lab.ssh("w1", "mkdir -p /run/www && touch /run/www/ok")
    lab.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "seldom", "namespace": "default"}, "spec": spec})
    (lab.inventory.path.parent / "ill.yml").write_text("- ansible.builtin.command: rm /run/www/ok\n")
    try:
        lab.settle()
        since = audit.now()
        proven = lab.playbook("upgrade", "--limit", "w1", "-vvv", vars=RESTART)
        writes = list(filter(audit.is_write, lab.audit(since)))
        in_slot = writes[: list(map(audit.describe, writes)).index("delete leases slotwise-w1")]
        reports = [event["responseObject"] for event in in_slot if audit.describe(event) == "patch pods/status seldom"]
        # The kubelet reports it as not Ready at its first probe, and as Ready once it has probed all its containers.
        assert not any(map(is_ready, reports))

        variables = RESTART | {"slotwise_before_tasks": ["ill.yml"], "slotwise_ready_timeout": 20}
        failed = lab.playbook("upgrade", "--limit", "w1", "-vvv", vars=variables, check=False)
        assert failed.returncode != 0
        assert "waiting for default/seldom" in failed.output
        assert header["value"] not in proven.output + failed.output + lab.ssh("w1", "journalctl -o cat")
    finally:
        lab.kubectl("delete", "pod", "seldom", "--grace-period=1")
    lab.playbook("upgrade")
    assert_converged(lab)


def test_a_sandbox_image_that_exits_is_rolled_back_and_a_pause_image_is_not(lab):
    image = {"pod_infra_image_repo": "registry.k8s.io/kube-scheduler", "pod_infra_image_tag": f"v{releases.OLD}"}
    output, effects = failed(lab, "upgrade", "--limit", "w1,w2", **image)
    assert ("exits at once" in output, "was rolled back" in output, len(effects.restarted)) == (True, True, 1), output
    lab.playbook("upgrade", "--limit", "w1", vars={"pod_infra_image_tag": "3.10.1"})
    assert "slotwise" not in lab.ssh("w1", "ctr --namespace k8s.io containers list")
    lab.playbook("upgrade")
    assert_converged(lab)
