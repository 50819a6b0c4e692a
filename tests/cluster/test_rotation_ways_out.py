"""A rotation that is taken back, held back or started twice. The tests run in order, on one cluster."""

import pytest

from tests.cluster import rotation
from tests.cluster.outside import assert_converged, failed, own_lab, refused, watching
from tests.cluster.rotation import ALL, EVERY_CREDENTIAL
from tools.lab import images, wait_for

pytestmark = pytest.mark.long

YES = {"skip_confirmation": True}


@pytest.fixture(scope="module")
def lab():
    for running in own_lab(workers=2):
        rotation.prepare(running)
        yield running


def test_a_pod_that_nothing_would_replace_needs_consent_or_a_waiver(lab):
    lab.kubectl("run", "bare", f"--image={images.BUSYBOX}", "--", "sh", "-c", "trap exit TERM; sleep 999 & wait")
    lab.settle()

    output = refused(lab, "rotate", slotwise_rotate="service_account_key", **YES)
    assert "default/bare" in output and "slotwise_drain_force=default/bare" in output

    lab.playbook(
        "rotate", vars={"slotwise_rotate": "service_account_key", "slotwise_waive_checks": "unreplaced-pods", **YES}
    )
    assert "deletionTimestamp" not in lab.json("get", "pod", "bare")["metadata"]
    lab.kubectl("delete", "pod", "bare")


def test_a_second_run_is_stopped_and_a_worker_is_left_alone_for_the_front_proxy(lab):
    variables = {"slotwise_rotate": "front_proxy_ca", **YES}
    with watching(lab) as effects:
        first = lab.start_playbook("rotate", vars=variables)
        first.wait_for_output("cp1 takes a slot")
        second = lab.start_playbook("rotate", vars=variables).wait(check=False)
        first.wait()

    assert second.returncode != 0 and "is rotating" in second.output
    assert set(effects.restarted) == {"cp1 kube-apiserver", "cp1 kubelet"}
    assert_converged(lab)


def test_taking_it_back_locks_out_the_new_tokens_and_says_that_the_new_certificates_stay_valid(lab):
    before = rotation.Credentials(lab)
    lab.playbook("rotate", vars={"slotwise_rotate": ALL, "slotwise_rotate_keep_old": True, **YES}, timeout=1800)
    meanwhile = rotation.Credentials(lab)

    output = lab.playbook("rotate", vars={"slotwise_rotate_back": True, **YES}, timeout=1800).output

    assert before.accepted() == EVERY_CREDENTIAL
    # The original CAs have cross-signed the new CAs, and the legacy token was never renewed.
    assert meanwhile.accepted() == {"admin.conf", "etcd client", "front proxy", "legacy token"}
    assert "still valid: every certificate that the new ca, etcd_ca, front_proxy_ca has issued" in output
    assert "locked out: every token outside the cluster" in output
    assert [key["secret"] for key in rotation.encryption_keys(lab)] == [before.encryption_key]
    assert rotation.calls_from_inside(lab)[-1].startswith("200")
    assert_converged(lab)


def test_a_host_that_is_off_holds_the_drop_back_and_still_works_when_it_returns(lab):
    taken, variables = rotation.Credentials(lab), {"slotwise_rotate": "ca", **YES}
    lab.kubectl("drain", "w2", "--ignore-daemonsets")
    lab.stop("w2")
    with lab.without_api():
        output, _effects = failed(lab, "rotate", **variables)
    assert "The rotation cannot end: w2 does not answer" in output
    assert "admin.conf" in taken.accepted()

    lab.start("w2")
    lab.kubectl("uncordon", "w2")
    wait_for("its kubelet's API", lambda: lab.get("/api/v1/nodes/w2/proxy/configz"))
    lab.settle()
    lab.playbook("rotate", vars=variables, timeout=1800)

    assert "admin.conf" not in taken.accepted()
    assert_converged(lab)
