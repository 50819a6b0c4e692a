"""A change as a team makes it: planned, approved, applied, and read afterwards."""

import json
import re
import shutil
import subprocess

import pytest
import yaml

from tests.cluster.checked import PROGRESS, most_lines
from tests.cluster.outside import assert_converged, findings, killed_and_run_again, refused, watching, whole_plan
from tools.lab import releases
from tools.lab.inspection import configz
from tools.lab.operations import remove
from tools.lab.playbook import environment
from tools.lab.shell import CHECKOUT, run, write

LOW = "kubelet_image_gc_low_threshold"


def counted(lab, playbook, *arguments, env=None, **variables):
    """A run with Ansible's own defaults, held to the limit on its lines. Returns its output."""
    file, config = lab.directory / "counted.json", write(lab.directory / "defaults.cfg", "")
    variables |= {"slotwise_plan_file": file}
    output = lab.playbook(
        playbook, *arguments, vars=variables, env={"ANSIBLE_CONFIG": str(config), **(env or {})}
    ).output
    besides_plans = re.sub(r"(?ms)^Cluster .*?^Plan: .*?\n", "", output)
    assert besides_plans.count("\n") <= most_lines(json.loads(file.read_text()), env), output
    assert [line for line in output.splitlines() if "WARNING" in line and "deprecat" not in line.lower()] == []
    return output


def test_the_example_pipeline_applies_what_was_approved_and_nothing_else(lab, tmp_path):
    workflow, clone = yaml.safe_load((CHECKOUT / "examples/pipeline.yml").read_text()), tmp_path / "clone"
    run("git", "init", "--bare", tmp_path / "origin")
    run("git", "clone", tmp_path / "origin", clone)
    summary, metrics = tmp_path / "summary.md", tmp_path / "slotwise.prom"
    env = workflow["env"] | {"GITHUB_STEP_SUMMARY": str(summary), "METRICS_FILE": str(metrics)}
    env["ANSIBLE_COLLECTIONS_PATH"] = str(tmp_path)
    (tmp_path / "ansible_collections/slotwise").mkdir(parents=True)
    (tmp_path / "ansible_collections/slotwise/kube").symlink_to(CHECKOUT)

    def job(name, status=0):
        shutil.rmtree(clone / "inventory", ignore_errors=True)
        shutil.copytree(lab.inventory.path.parent, clone / "inventory")
        script = "\n".join(step["run"] for step in workflow["jobs"][name]["steps"] if "run" in step)
        how = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run(lab.inside("bash", "-ec", script), cwd=clone, env=environment(env), timeout=900, **how)
        assert done.returncode == status, done.stdout
        return done.stdout

    lab.inventory.host_vars("w1", **{LOW: 70})
    job("plan")
    approved = run("git", "--git-dir", tmp_path / "origin", "show", "HEAD:plan.json")
    assert json.loads(approved)["hosts"]["w1"]["level"] == "restart"
    assert "imageGCLowThresholdPercent: running 80, wanted 70" in summary.read_text()

    lab.inventory.host_vars("w1", **{LOW: 60})
    lab.inventory.host_vars("w2", node_labels={"tier": "db"})
    with watching(lab) as effects:
        output = job("apply", status=2)
    assert (effects.changes, effects.writes) == ([], [])
    assert "w1: kubelet imageGCLowThresholdPercent: running 80, wanted 60 (approved: running 80, wanted 70)" in output
    assert output.count("  - w2: label tier") == 1

    lab.reset_inventory()
    lab.inventory.host_vars("w1", **{LOW: 70})
    job("apply")
    assert configz(lab, "w1")["imageGCLowThresholdPercent"] == 70
    assert (clone / "plan.json").read_text().strip() == approved.strip()

    lab.reset_inventory()
    lab.inventory.host_vars("w2", kubelet_max_pods="many")
    job("drift", status=2)
    lab.reset_inventory()
    job("drift", status=3)
    of_cluster = f'{{cluster="kubernetes {lab.shape.endpoint}"'
    for sample in (
        f'slotwise_host_drift{of_cluster},host="w1"}} 1\n',
        f'slotwise_host_drift{of_cluster},host="w2"}} 0\n',
        f'slotwise_certificate_expiry_days{of_cluster},host="cp1",certificate="apiserver"}} 36',
    ):
        assert sample in metrics.read_text()
    assert "w1 frees its slot: ok" in counted(lab, "upgrade", "--limit=w1", ansible_python_interpreter="auto")


@pytest.mark.long
def test_the_same_command_resumes_and_a_plan_stays_the_same(lab):
    lab.inventory.group_vars("kube_node", **{LOW: 70})
    assert whole_plan(lab) == whole_plan(lab)
    second_has_begun = (lab.disk("w2") / "etc/kubernetes/kubelet.conf.d/99-slotwise.conf").exists
    killed_and_run_again(lab, "upgrade", second_has_begun, rolling_slots_order="inventory")
    assert_converged(lab)
    lab.reset_inventory()
    assert "Done after" in counted(lab, "upgrade", env=PROGRESS)
    for env in (None, PROGRESS):
        assert "Nothing to do." in counted(lab, "upgrade", "--limit=w1", env=env)


@pytest.mark.long
def test_a_file_that_cannot_bind_is_refused_with_the_reason(lab, tmp_path):
    plan = whole_plan(lab)
    other = plan | {"cluster": plan["cluster"] | {"ca": ["sha256:" + "0" * 64]}}
    files = {
        "is for another cluster": write(tmp_path / "other.json", json.dumps(other)),
        "is from slotwise.kube 0.1.0": CHECKOUT / "tests/compatibility/format1/plan.json",
        "cannot be read": tmp_path / "absent.json",
        "slotwise_approved_plan is empty": "",
    }
    for reason, file in files.items():
        assert refused(lab, "upgrade", "--limit=w1", slotwise_approved_plan=file, **{LOW: 70}).count(reason) == 1


@pytest.mark.long
def test_the_report_has_a_failure_outside_the_slots_a_join_and_the_clusters_changes(lab, tmp_path):
    paths = {f"rolling_slots_report_{kind}": tmp_path / f"report.{kind}" for kind in ("json", "html")}

    def report():
        return json.loads((tmp_path / "report.json").read_text())

    lab.inventory.add("new1")
    corrupt = write(lab.directory / f"mirror/release/v{releases.OLD}/bin/linux/amd64/kubelet", "cut short")
    try:
        output = lab.playbook("scale", "--limit=new1", vars=paths, check=False).output
    finally:
        corrupt.unlink()
    assert output.count("does not match") == 1
    assert (report()["complete"], report()["outcomes"]) == (False, {"new1": "failed"})
    assert "checksum" in report()["failures"][0]["message"] and "checksum" in (tmp_path / "report.html").read_text()

    approved = write(tmp_path / "approved.json", json.dumps(whole_plan(lab)))
    assert "new1 has joined" in counted(lab, "scale", env=PROGRESS, slotwise_approved_plan=approved, **paths)
    ((host, outcome, seconds),) = (join.values() for join in report()["joins"])
    assert (report()["complete"], host, outcome) == (True, "new1", "ok") and seconds > 0
    remove(lab, "new1")
    lab.reset_inventory()

    counted(lab, "upgrade", kube_proxy_sync_period="41s", **paths)
    assert report()["cluster"]["outcome"] == "ok" and "41s" in report()["cluster"]["actions"][0]["reason"]
    lab.playbook("upgrade")
    refused(lab, "upgrade", kube_version="1.34", **paths)
    assert not report()["complete"] and "kube_version" in report()["failures"][0]["message"]


def test_the_plan_says_what_an_upgrade_costs_and_refuses_a_release_that_does_not_exist(lab):
    lone = lab.workload("lone", replicas=1, nodes=["w1"], pod={"volumes": [{"name": "cache", "emptyDir": {}}]})
    spread = lab.workload("spread", replicas=2, nodes=["w1", "w2"])
    lab.kubectl("expose", "deployment", "lone", "--port=443")
    hook = {"name": "lone.example.com", "clientConfig": {"service": {"namespace": "default", "name": "lone"}}}
    hook |= {"admissionReviewVersions": ["v1"], "sideEffects": "None"}
    hook["rules"] = [{"apiGroups": ["example.com"], "apiVersions": ["*"], "operations": ["*"], "resources": ["*"]}]
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration"}
    lab.apply(kind | {"metadata": {"name": "lone"}, "webhooks": [hook]})
    try:
        with watching(lab) as effects:
            found = findings(lab, kube_version=releases.NEW, slotwise_drain_delete_emptydir_data="default/lone")
        cost = json.loads((lab.directory / "findings.json").read_text())["cost"]
    finally:
        lab.kubectl("delete", "validatingwebhookconfiguration,service", "lone")
        lone.delete()
        spread.delete()
    assert (effects.changes, effects.writes) == ([], [])
    assert found.keys() == {("runtime", "warning"), ("webhooks", "warning")}
    assert "The drain of w1 takes out every Ready pod of the Service default/lone" in found["webhooks", "warning"]
    assert cost["moving"] == ["default/lone", "default/spread"] and cost["minutes"] > 1
    assert cost["without_ready_replica"] == cost["losing_empty_dir"] == ["default/lone"]

    assert "v1.34.99/bin/linux/amd64/kubeadm does not exist" in refused(lab, "upgrade", kube_version="1.34.99")


def test_a_budget_that_never_allows_an_eviction_refuses_the_run_and_offers_surge(lab):
    single = lab.workload("single", replicas=1, max_unavailable=0, nodes=["w1", "w2"])
    (node,) = {pod["spec"]["nodeName"] for pod in single.pods()}
    drained = (f"--limit={node}", "--extra-vars=slotwise_force_level=drain")
    try:
        output = refused(lab, "upgrade", *drained)
        assert "PodDisruptionBudget default/single never allows evicting" in output and "slotwise_drain_surge" in output
        assert "replacements start first" in lab.playbook("plan", *drained, vars={"slotwise_drain_surge": True}).output
    finally:
        single.delete()
