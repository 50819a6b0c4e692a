"""The check that other tests rely on to see a breached budget."""

from tools.lab.workload import replay


def event(time, pod, verb, subresource=None, code=200, uri="/", **more):
    target = {"resource": "pods", "namespace": "default", "name": pod}
    if subresource:
        target["subresource"] = subresource
    stamps = {"requestReceivedTimestamp": time, "stageTimestamp": time}
    return {"verb": verb, "objectRef": target, "responseStatus": {"code": code}, "requestURI": uri, **stamps, **more}


def status(time, pod, ready="True", app="web"):
    body = {"metadata": {"labels": {"app": app}}, "status": {"conditions": [{"type": "Ready", "status": ready}]}}
    return event(time, pod, "patch", "status", responseObject=body)


def eviction(time, pod, **how):
    return event(time, pod, "create", "eviction", **how)


def left(*events):
    three_ready = [status("0", pod) for pod in "abc"]
    return [found.ready_left for found in replay([*three_ready, *events], "default", "web")]


def test_evictions_with_no_replacement_between_them_add_up():
    assert left(eviction("1", "a"), eviction("2", "b")) == [2, 1]


def test_a_replacement_counts_only_once_ready():
    assert left(eviction("1", "a"), status("2", "d"), eviction("3", "b")) == [2, 2]
    assert left(eviction("1", "a"), status("2", "d", ready="False"), eviction("3", "b")) == [2, 1]


def test_deleting_a_pod_is_a_disruption_but_the_kubelets_last_word_on_an_evicted_one_is_not():
    assert left(event("1", "a", "delete")) == [2]
    assert left(eviction("1", "a"), status("2", "a"), event("3", "a", "delete"), eviction("4", "b")) == [2, 1]


def test_refused_and_dry_run_evictions_disrupt_nothing():
    assert left(eviction("1", "a", code=429), eviction("2", "b", uri="/?dryRun=All")) == []


def test_other_applications_do_not_count():
    assert left(status("1", "x", app="db"), eviction("2", "a"), eviction("3", "x")) == [2]
