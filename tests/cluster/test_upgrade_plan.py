"""What the plan says of a control plane's upgrade, and what it refuses. Nothing here upgrades the shared lab."""

import pytest

from tests.cluster.outside import edit_configmap, notes, reasons, refused, replacing, watching
from tools.lab import pki, releases, wait_for
from tools.lab.operations import PKI, authority
from tools.lab.shell import write

NEW = {"kube_version": releases.NEW}
MANIFESTS = "/etc/kubernetes/manifests"


def test_a_copy_of_a_manifest_is_refused_by_name(lab):
    # The kubelet takes the copy for the pod at once. With the scheduler's, the shared lab keeps its API meanwhile.
    with replacing(lab, ("cp1", "kube-scheduler")):
        lab.ssh("cp1", f"cp {MANIFESTS}/kube-scheduler.yaml {MANIFESTS}/kube-scheduler.yaml.bak")
    try:
        output = refused(lab, "upgrade", "--limit=cp1", **NEW)
    finally:
        with replacing(lab, ("cp1", "kube-scheduler")):
            lab.ssh("cp1", f"rm {MANIFESTS}/kube-scheduler.yaml.bak")
    assert f"{MANIFESTS}/kube-scheduler.yaml.bak both define the static pod kube-scheduler" in output


def test_the_plan_shows_etcds_step_and_leaves_nothing_behind(lab):
    undo = edit_configmap(
        lab, "kubeadm-config", "ClusterConfiguration", lambda config: config["etcd"]["local"].pop("imageTag")
    )
    try:
        with watching(lab) as effects:
            plan = lab.plan("--limit=cp1", vars=NEW)
    finally:
        undo()
    assert (effects.changes, effects.writes) == ([], [])
    assert [reason for reason in reasons(plan, "cp1") if reason.startswith("etcd: running 3.5.16, wanted 3.6.")]
    assert "want 3.5.32 or later on every member" in notes(plan, "cp1")
    assert "only a snapshot's restore or etcd's downgrade steps undo that" in notes(plan, "cp1")
    assert "API outage: etcd has one member" in notes(plan, "cp1")


def test_a_flag_or_gate_that_the_new_release_lacks_is_refused(lab):
    gate = {"name": "feature-gates", "value": "DevicePluginCDIDevices=true"}
    undo = edit_configmap(
        lab, "kubeadm-config", "ClusterConfiguration", lambda config: config["scheduler"]["extraArgs"].append(gate)
    )
    lab.inventory.host_vars("w1", kubelet_feature_gates=[gate["value"]])
    try:
        output = refused(lab, "upgrade", **NEW)
    finally:
        undo()
    assert f"kube-scheduler {releases.NEW} would not start with the flags that it is to have: unrecognized" in output
    assert f"w1: The {releases.NEW} kubelet would not start: " in output


@pytest.mark.long
def test_what_the_plan_cannot_fetch_it_names_and_the_run_compares_before_it_disrupts(lab):
    broken = write(lab.directory / "mirror" / releases.site_path(releases.NEW) / "kubeadm", "cut short")
    try:
        said = notes(lab.plan("--limit=cp1", vars=NEW), "cp1")
    finally:
        broken.unlink()
    assert f"not compared yet: the manifests that kubeadm {releases.NEW} writes (the download of kubeadm does" in said

    # With downloads on the controller, the hosts fetch nothing, and the component is asked in its image.
    flag = {"name": "no-such-flag", "value": "1"}
    undo = edit_configmap(
        lab, "kubeadm-config", "ClusterConfiguration", lambda config: config["scheduler"]["extraArgs"].append(flag)
    )
    variables = {**NEW, "download_localhost": True, "download_cache_dir": lab.directory / "downloads"}
    try:
        with watching(lab) as effects:
            run = lab.playbook("upgrade", "--limit=cp1", vars=variables, check=False)
    finally:
        undo()
        lab.ssh("cp1", "rm -f /usr/local/bin/.slotwise-*")
    assert run.returncode != 0
    assert "Refused, and no node was disrupted" in run.output
    assert "unknown flag: --no-such-flag" in run.output
    assert (effects.restarted, effects.writes) == ([], [])
    assert "/var/tmp/slotwise" not in lab.ssh("cp1", "cat /proc/mounts; find /var/tmp; ctr -n k8s.io snapshots ls")


@pytest.mark.long
def test_expired_certificates_are_named_as_the_cause(lab):
    ca = authority(lab)
    old = pki.issue("kube-apiserver", ca, days=-3, hosts=["kubernetes", lab.address("cp1")])
    lab.ssh("cp1", f"cp -p {PKI}/apiserver.crt {PKI}/apiserver.key /root/")
    lab.put("cp1", f"{PKI}/apiserver.crt", old.certificate_pem)
    lab.put("cp1", f"{PKI}/apiserver.key", old.key_pem, 0o600)
    try:
        with lab.without_api():
            runs = [lab.playbook(name, "--limit=w1", check=False) for name in ("upgrade", "status")]
    finally:
        lab.ssh("cp1", f"cp -p /root/apiserver.crt /root/apiserver.key {PKI}/")
        wait_for("the API", lab.nodes, 120)
    for run in runs:
        assert run.returncode != 0
        assert "certificates of the control plane have expired" in run.output
        assert "cp1: apiserver expired 3 days ago" in run.output
        assert "SSH" not in run.output
