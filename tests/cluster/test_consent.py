"""No drain destroys a pod or its data without consent, or goes on while evicted pods cannot be created again."""

import json
import re
import shlex
from contextlib import contextmanager

import pytest

from tests.cluster.outside import failed, refused, watching
from tools.lab import images, releases, wait_for
from tools.lab.shell import write

DRAIN = {"slotwise_force_level": "drain"}
ANYTHING = {"slotwise_drain_force": True, "slotwise_drain_delete_emptydir_data": True}
SCRATCH = {"volumes": [{"name": "cache", "emptyDir": {}}]}
NAMESPACE = "consent"
SLEEPER = {"name": "main", "image": images.BUSYBOX, "command": ["sleep", "3600"]}


@pytest.fixture(autouse=True)
def namespace(lab):
    lab.kubectl("create", "namespace", NAMESPACE)
    wait_for("its ServiceAccount", lambda: lab.get(f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts")["items"])
    yield
    lab.kubectl("delete", "namespace", NAMESPACE)


def create(lab, kind, name, spec, api_version="v1"):
    metadata = {"name": name, "namespace": NAMESPACE}
    lab.apply({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})


def pod_spec(**more):
    return {"containers": [SLEEPER], "terminationGracePeriodSeconds": 0, **more}


def bare_pod(lab, name, node):
    create(lab, "Pod", name, pod_spec(nodeName=node))
    lab.kubectl("wait", f"-n{NAMESPACE}", f"pod/{name}", "--for=condition=Ready", "--timeout=90s")


def spread(lab, kind="Deployment", **more):
    """Two replicas, on w1 and w2, with no PodDisruptionBudget."""
    selector = {"matchLabels": {"app": "web"}}
    apart = {"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway"}
    on_two = {"key": "kubernetes.io/hostname", "operator": "In", "values": ["w1", "w2"]}
    required = {
        "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchExpressions": [on_two]}]}
    }
    spec = pod_spec(
        affinity={"nodeAffinity": required}, topologySpreadConstraints=[apart | {"labelSelector": selector}], **more
    )
    template = {"metadata": {"labels": {"app": "web"}}, "spec": spec}
    create(lab, kind, "web", {"replicas": 2, "selector": selector, "template": template}, "apps/v1")
    lab.kubectl("rollout", "status", f"-n{NAMESPACE}", f"{kind.lower()}/web", "--timeout=90s")
    assert sorted(pod["spec"]["nodeName"] for pod in pods(lab)) == ["w1", "w2"]


def pods(lab):
    return lab.get(f"/api/v1/namespaces/{NAMESPACE}/pods")["items"]


def names(lab):
    return sorted(pod["metadata"]["name"].partition("-")[0] for pod in pods(lab))


@contextmanager
def dead_webhook(lab):
    create(lab, "Service", "policy", {"selector": {"app": "policy"}, "ports": [{"port": 443}]})
    webhook = {
        "name": "policy.example.com",
        "clientConfig": {"service": {"namespace": NAMESPACE, "name": "policy"}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": NAMESPACE}},
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration"}
    lab.apply(kind | {"metadata": {"name": NAMESPACE}, "webhooks": [webhook]})
    try:
        yield
    finally:
        lab.kubectl("delete", "validatingwebhookconfiguration", NAMESPACE)


def test_a_plan_that_lists_the_losses_is_refused_and_its_approval_consents_to_just_those(lab, tmp_path):
    spread(lab, **SCRATCH)
    bare_pod(lab, "debug", "w1")
    files = {"slotwise_plan_file": tmp_path / "plan.json", "slotwise_plan_markdown_file": tmp_path / "plan.md"}
    output = refused(lab, "upgrade", "--limit=w1,w2", **DRAIN, **files)
    offered = "-e slotwise_drain_delete_emptydir_data=consent/web -e slotwise_drain_force=consent/debug"
    for text in (output, files["slotwise_plan_markdown_file"].read_text()):
        assert "w1, w2: Deployment consent/web would lose the data in its emptyDir cache" in text
        assert "w1: Pod consent/debug has no controller" in text and offered in text
    entry = json.loads(files["slotwise_plan_file"].read_text())["hosts"]["w1"]
    assert [loss["refusal"] for loss in entry["losses"]] == entry["refusals"] != []

    approved = DRAIN | {"slotwise_approved_plan": files["slotwise_plan_file"]}
    bare_pod(lab, "late", "w2")
    output = refused(lab, "upgrade", "--limit=w1,w2", **approved, **ANYTHING)
    assert "consent/late has no controller" in output and "approve a new plan" in output
    lab.kubectl("delete", f"-n{NAMESPACE}", "pod/late")
    lab.playbook("upgrade", "--limit=w1,w2", vars=approved)
    assert names(lab) == ["web", "web"]


def test_no_second_node_is_drained_while_an_evicted_pod_cannot_be_created_again(lab):
    spread(lab)
    with dead_webhook(lab):
        assert "The webhook policy.example.com fails closed" in refused(lab, "upgrade", "--limit=w1,w2", **DRAIN)
    create(lab, "ResourceQuota", "tight", {"hard": {"pods": "0"}})
    together = {"rolling_slots_canary": 0, "rolling_slots_window": 2, "rolling_slots_max_failures": 5}
    with lab.without_api():
        output, _effects = failed(lab, "upgrade", "--limit=w1,w2", **DRAIN, **together)
    assert "The smoke check pods-recreated failed" in output and "exceeded quota: tight" in output
    assert (names(lab), lab.cordoned()) == (["web"], set())
    assert "pods-recreated" in refused(lab, "upgrade", "--limit=w3", **DRAIN)

    lab.kubectl("delete", f"-n{NAMESPACE}", "deployment/web")
    lab.playbook("upgrade", "--limit=w1", vars=DRAIN)
    assert "slotwise.kube/evicted" not in json.dumps(lab.nodes())


@pytest.mark.long
def test_a_stateful_set_whose_service_account_is_gone_stops_the_run_at_its_first_pod(lab):
    lab.kubectl("create", f"-n{NAMESPACE}", "serviceaccount", "web")
    spread(lab, "StatefulSet", serviceAccountName="web")
    lab.kubectl("delete", f"-n{NAMESPACE}", "serviceaccount", "web")
    output, effects = failed(lab, "upgrade", "--limit=w1,w2", **DRAIN)
    assert "pods-recreated" in output and "error looking up service account consent/web" in output
    assert (len(effects.cordoned), names(lab), lab.cordoned()) == (1, ["web"], set())
    lab.playbook("upgrade", "--limit=w1,w2", vars=DRAIN | {"slotwise_waive_checks": "pods-recreated"})
    assert "slotwise.kube/evicted" not in json.dumps(lab.nodes())


@pytest.mark.long
def test_a_pod_that_appears_in_mid_run_is_not_covered_by_the_approved_plan(lab, tmp_path):
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "late", "namespace": NAMESPACE}}
    manifest = json.dumps(pod | {"spec": pod_spec(nodeName="w1")})
    apply = {"cmd": f"kubectl --kubeconfig={lab.kubeconfig} apply -f -", "stdin": manifest + "\n"}
    task = {"ansible.builtin.command": apply, "delegate_to": "localhost", "become": False}
    variables = DRAIN | ANYTHING | {"slotwise_before_tasks": [str(write(tmp_path / "late.yml", json.dumps([task])))]}
    lab.playbook("plan", "--limit=w1", vars=variables | {"slotwise_plan_file": tmp_path / "plan.json"})
    with lab.without_api():
        output, effects = failed(
            lab, "upgrade", "--limit=w1", **variables, slotwise_approved_plan=tmp_path / "plan.json"
        )
    assert "consent/late has no controller" in output
    assert (names(lab), effects.cordons) == (["late"], [])


@pytest.mark.long
def test_every_way_to_a_drain_asks_first_and_takes_the_offered_arguments(lab):
    bare_pod(lab, "debug", "w1")
    removal = {"node": "w1", "skip_confirmation": True}
    for playbook, arguments, variables in (
        ("plan", ["--limit=w1"], DRAIN),
        ("upgrade", ["--check"], {"kube_version": releases.NEW}),
        ("upgrade", ["--limit=w1"], DRAIN | {"upgrade_node_fail_if_drain_fails": False}),
        ("remove_node", [], removal),
        ("remove_node", [], removal | {"drain_nodes": False}),
    ):
        output = refused(lab, playbook, *arguments, **variables)
        assert "consent/debug has no controller" in output
    offered = shlex.split(re.search(r"-e slotwise_drain_force=[\w/]+", output)[0])
    with watching(lab) as effects:
        output = lab.playbook("upgrade", "--limit=w1", *offered, vars=DRAIN).output
    assert "with consent, on w1: Pod consent/debug" in output
    assert (names(lab), effects.cordoned) == ([], ["w1"])
