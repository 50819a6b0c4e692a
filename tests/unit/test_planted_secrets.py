"""Keeps tests/cluster/test_secrets.py complete."""

import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node import redaction
from ansible_collections.slotwise.kube.plugins.plugin_utils import _subjects
from ansible_collections.slotwise.kube.plugins.plugin_utils._common import InputError
from ansible_collections.slotwise.kube.plugins.plugin_utils._control import steer
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining import drain_options
from ansible_collections.slotwise.kube.plugins.plugin_utils._planner import options
from ansible_collections.slotwise.kube.plugins.plugin_utils._slots import settings
from tests.cluster import planted
from tests.unit.plan.builders import want

ALL = {
    *_subjects.VARIABLES,
    *options.VARIABLES,
    *drain_options.VARIABLES,
    *settings.VARIABLES,
    *steer.VARIABLES.values(),
}
PLANTED = {
    *planted.downloads("", "", ""),
    *planted.gates(0),
    *planted.FOR_WORKERS,
    *planted.ONLY_PLANNED,
    *planted.VAULTED,
}


def test_every_variable_has_a_secret_planted_in_it_or_is_declared_harmless():
    undecided = ALL - PLANTED - set(planted.HARMLESS)
    assert not undecided, "Plant a secret in these in tests/cluster/planted.py, or add them to HARMLESS there."
    assert set(planted.HARMLESS) <= ALL - PLANTED


@pytest.mark.parametrize("shape", [lambda url: url, lambda url: [url], lambda url: {"key": url}, lambda url: [[url]]])
def test_no_error_about_any_variable_quotes_a_login(shape):
    url = planted.with_login(f"https://host/{'long/' * 30}?key={planted.MARK}")
    # An action does this with each variable that it reads.
    redaction.remember(redaction.secrets_in(shape(url)))
    with pytest.raises(InputError) as error:
        want(**dict.fromkeys(_subjects.VARIABLES, shape(url)))
    assert [problem for problem in error.value.problems if planted.MARK.lower() in problem.lower()] == []
