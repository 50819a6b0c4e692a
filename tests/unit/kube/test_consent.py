"""Which pods need consent, what gives it, and the arguments that a refusal offers."""

import shlex
import subprocess
from dataclasses import replace

import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils._common.values import Problems
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube import records
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining import consent
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining.drain_options import (
    DEFAULTS,
    DELETE_EMPTY_DIR,
    FORCE,
    DrainOptions,
)
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects.eviction_hints import (
    DO_NOT_DISRUPT,
    SAFE_TO_EVICT,
    SAFE_VOLUMES,
)
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.objects.pods import Pod

CACHE = {"name": "cache", "emptyDir": {}}
LOGS = {"name": "logs", "emptyDir": {"sizeLimit": "1Gi"}}
IN_MEMORY = {"name": "shm", "emptyDir": {"medium": "Memory"}}


def pod(name="web-5d8-x", owner="ReplicaSet/web-5d8", volumes=(), annotations=None, uid=None, **status):
    kind, _slash, owner_name = (owner or "").partition("/")
    metadata = {
        "namespace": "shop",
        "name": name,
        "uid": uid or name,
        "labels": {"pod-template-hash": owner_name.rpartition("-")[2]},
        "annotations": annotations,
        "ownerReferences": [{"kind": kind, "name": owner_name, "controller": True}] if owner else [],
    }
    spec = {"containers": [{"name": "main"}], "volumes": list(volumes)}
    return Pod.parse({"metadata": metadata, "spec": spec, "status": {"phase": "Running", **status}})


def options(**variables):
    problems = Problems()
    found = DrainOptions.parse(variables.get, problems)
    problems.check()
    return found


def lacking(pods, given=DEFAULTS):
    return [loss.kind.value for loss in consent.losses(pods, given) if not loss.consented]


@pytest.mark.parametrize(
    ("how", "kinds"),
    [
        ({}, []),
        ({"owner": None}, ["pod"]),
        ({"volumes": [CACHE]}, ["empty-dir"]),
        ({"owner": None, "volumes": [CACHE]}, ["pod", "empty-dir"]),
        ({"owner": None, "volumes": [CACHE], "phase": "Succeeded"}, []),
        ({"owner": None, "volumes": [CACHE], "phase": "Failed"}, []),
        ({"volumes": [IN_MEMORY]}, []),
        ({"volumes": [IN_MEMORY, CACHE]}, ["empty-dir"]),
        ({"owner": None, "volumes": [CACHE], "annotations": {SAFE_TO_EVICT: "true"}}, []),
        ({"volumes": [CACHE, LOGS], "annotations": {SAFE_VOLUMES: "logs, cache"}}, []),
        ({"volumes": [CACHE, LOGS], "annotations": {SAFE_VOLUMES: "cache"}}, ["empty-dir"]),
        ({"owner": None, "volumes": [CACHE], "annotations": {SAFE_VOLUMES: "cache"}}, ["pod"]),
        ({"annotations": {SAFE_TO_EVICT: "false"}}, ["do-not-evict"]),
        ({"annotations": {DO_NOT_DISRUPT: "true"}}, ["do-not-evict"]),
        ({"annotations": {DO_NOT_DISRUPT: "true", SAFE_TO_EVICT: "true"}}, ["do-not-evict"]),
        ({"annotations": {DO_NOT_DISRUPT: "false"}}, []),
        ({"annotations": {DO_NOT_DISRUPT: "24h"}, "startTime": records.timestamp()}, ["do-not-evict"]),
        ({"annotations": {DO_NOT_DISRUPT: "30m"}, "startTime": "2020-01-01T00:00:00Z"}, []),
        ({"owner": "Job/report", "volumes": [CACHE]}, ["empty-dir"]),
        ({"owner": "Job/report", "volumes": [CACHE], "annotations": {DO_NOT_DISRUPT: "true"}}, []),
    ],
)
def test_what_needs_consent_by_default(how, kinds):
    assert lacking([pod(**how)]) == kinds


@pytest.mark.parametrize(
    ("typed", "consents"),
    [
        (True, True),
        ("yes", True),
        (["shop/web"], True),
        ("a/b, Shop/Web", True),
        ("shop/web-5d8-x", True),
        ("shop/*", True),
        ("*/web", True),
        (False, False),
        ([], False),
        ("shop/we", False),
        ("other/web", False),
    ],
)
def test_a_pattern_matches_the_workload_or_the_pod_and_only_for_its_own_variable(typed, consents):
    pods = [pod(volumes=[CACHE])]
    assert (lacking(pods, options(**{DELETE_EMPTY_DIR: typed})) == []) is consents
    assert lacking(pods, options(**{FORCE: typed})) == ["empty-dir"]


@pytest.mark.parametrize("typed", ["web", "ture", "a/b/c", "shop/", "a/b c/d", [True], {"shop": "web"}, 2])
def test_a_value_that_is_no_pattern_is_refused(typed):
    problems = Problems()
    assert DrainOptions.parse({FORCE: typed}.get, problems).force == ()
    assert "give true, false, or workloads or pods as namespace/name" in problems.found[0]


def test_consent_for_one_pod_does_not_cover_its_sibling():
    pods = [pod(name, "StatefulSet/db", [CACHE]) for name in ("db-0", "db-1")]
    (loss,) = consent.losses(pods, options(**{DELETE_EMPTY_DIR: "shop/db-0"}))
    assert (loss.pods, loss.consented) == (("shop/db-0", "shop/db-1"), False)


@pytest.mark.parametrize(
    ("first", "second"), [("ReplicaSet/web-5d8", "ReplicaSet/web-77f"), ("Job/web-29000000", "Job/web-29000060")]
)
def test_an_approved_loss_outlasts_a_rollout_or_a_cron_jobs_next_run(first, second):
    (loss,) = consent.losses([pod("a", first, [CACHE])], DEFAULTS)
    assert loss.workload == "shop/web"
    assert lacking([pod("b", second, [CACHE])], replace(DEFAULTS, approved_losses=frozenset([loss.id]))) == []


def test_under_an_approved_plan_the_variables_consent_to_nothing(tmp_path):
    listed = pod("debug", None)
    anything = options(**{FORCE: True, DELETE_EMPTY_DIR: True})
    assert consent.under_approval(anything, tmp_path) == anything
    consent.save_approved(tmp_path, [loss.id for loss in consent.losses([listed], DEFAULTS)])
    approved = consent.under_approval(anything, tmp_path)
    assert lacking([listed], approved) == []
    assert lacking([pod("debug", None, uid="namesake"), pod(volumes=[CACHE])], approved) == ["pod", "empty-dir"]
    with pytest.raises(consent.ConsentError, match="approve a new plan"):
        consent.require("w1", [pod("other", None)], approved, "Refused:")


def test_the_offered_arguments_pass_through_a_shell_and_keep_the_consent_that_was_given(tmp_path):
    pods = [pod("debug", None, [CACHE]), pod(volumes=[CACHE]), pod("db-0", "StatefulSet/db", [CACHE])]
    given = options(**{DELETE_EMPTY_DIR: ["shop/d[b]", "logs/*"]})
    line = consent.arguments(consent.losses(pods, given), [given])
    echoed = subprocess.run(["bash", "-O", "failglob", "-c", f"printf '%s\\n' {line}"], capture_output=True, text=True)
    words = echoed.stdout.splitlines()
    assert words == shlex.split(line) and words[::2] == ["-e", "-e"]
    pasted = options(**dict(word.split("=") for word in words[1::2]))
    assert lacking(pods, pasted) == []
    assert "logs/*" in pasted.delete_empty_dir and pasted.force == ("shop/debug",)


def test_the_offered_arguments_do_not_widen_one_hosts_consent_to_all():
    lenient = options(**{FORCE: True})
    losses = [*consent.losses([pod("a", None)], lenient), *consent.losses([pod("b", None)], DEFAULTS)]
    assert consent.arguments(losses, [lenient, DEFAULTS]) == "-e slotwise_drain_force=shop/a,shop/b"
