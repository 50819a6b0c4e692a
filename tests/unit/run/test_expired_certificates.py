"""An API that cannot be used is put down to expired certificates or a wrong clock, where one of those is the cause."""

import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils._common import SlotwiseError
from ansible_collections.slotwise.kube.plugins.plugin_utils._run.recovery.expired_certificates import (
    CertificatesExpired,
    explained,
)
from tests.unit.plan.builders import control_plane, host, leaf


def with_expired(*names, clock=0.0):
    certificates = {name: leaf(name, days=-2) for name in names}
    return host("cp1", clock=clock, control_plane=control_plane(**certificates))


def failure_of(one, control_planes=3):
    with pytest.raises(SlotwiseError) as error, explained([one], control_planes, borrows=True):
        raise SlotwiseError("No API server answers.")
    return error.value


@pytest.mark.parametrize("control_planes", [1, 3])
def test_an_expired_serving_certificate_is_named_with_its_host_and_the_way_out(control_planes):
    error = failure_of(with_expired("apiserver"), control_planes)
    assert isinstance(error, CertificatesExpired)
    assert error.hosts == ["cp1"]
    assert "cp1: apiserver" in str(error)
    assert "The playbook upgrade renews them" in str(error)


def test_a_certificate_that_the_api_does_not_need_is_not_blamed():
    assert str(failure_of(with_expired("front-proxy-client"))) == "No API server answers."


def test_a_wrong_clock_is_named_before_the_error():
    lines = str(failure_of(with_expired(clock=3 * 86400))).splitlines()
    assert "The clock of cp1" in lines[0]
    assert lines[1:] == ["No API server answers."]
