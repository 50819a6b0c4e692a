"""Encryption at rest is turned on and off, and the controller is killed on the way. The tests run in order."""

import json
import uuid

import pytest

from tests.cluster import hardening
from tests.cluster.outside import assert_converged, own_lab, running_flags
from tools.lab import wait_for

PLANES = ["cp1", "cp2"]
IDLE_SECRETS = [f"idle-{number:02}" for number in range(30)]


@pytest.fixture(scope="module")
def lab():
    for running in own_lab(control_planes=2, workers=0):
        hardening.create_secret(running)
        secrets = [{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}} for name in IDLE_SECRETS]
        running.apply(*secrets)
        yield running


def keys_of(lab, host):
    return [path.read_text() for path in lab.disk(host).glob("etc/kubernetes/pki/secrets_encryption.yaml")]


def state(lab):
    """What shows first of each step: on a control plane's disk, or as a Secret is stored again."""
    flags = [
        "encryption-provider" in (lab.disk(host) / "etc/kubernetes/manifests/kube-apiserver.yaml").read_text()
        for host in PLANES
    ]
    stored = lab.get(f"/api/v1/namespaces/default/secrets/{IDLE_SECRETS[0]}")["metadata"]["resourceVersion"]
    return flags, [keys_of(lab, host) for host in PLANES], stored


def turn(lab, is_on, kills):
    """The controller is killed as each of its first `kills` runs has begun a step. All are held to the first plan."""
    plan = lab.directory / f"encryption-{uuid.uuid4().hex}.json"
    variables = {"kube_encrypt_secret_data": is_on, "rolling_slots_lease_seconds": 10}
    lab.playbook("plan", vars=variables | {"slotwise_plan_file": plan})
    variables["slotwise_approved_plan"] = plan
    with hardening.secrets_read_throughout(lab, PLANES):
        for _kill in range(kills):
            before = state(lab)
            run = lab.start_playbook("upgrade", vars=variables)
            wait_for("a step", lambda: run.returncode is not None or state(lab) != before, 900, interval=0.2)  # noqa: B023
            assert run.returncode is None, run.output
            run.kill()
            run.wait(check=False)
            wait_for("the host's step", lambda: not is_changing(lab), 600)
        lab.playbook("upgrade", vars=variables, timeout=1800)
    assert hardening.encryptions(lab) == {is_on}
    for host in PLANES:
        assert any("encryption-provider" in flag for flag in running_flags(lab, host, "kube-apiserver")) is is_on
    assert_converged(lab, kube_encrypt_secret_data=is_on)


def is_changing(lab):
    logs = (path for host in PLANES for path in lab.disk(host).glob("var/lib/slotwise/previous-components/index.json"))
    return any(json.loads(path.read_text())["open"] for path in logs)


@pytest.mark.long
@pytest.mark.parametrize("is_on", [True, False], ids=["on", "off"])
def test_every_secret_reads_though_the_controller_is_killed_at_each_step(lab, is_on):
    """Each API server restarts twice, and the Secrets are stored again once."""
    turn(lab, is_on, kills=2 * len(PLANES) + 1)
