import pytest

from ansible_collections.slotwise.kube.plugins.module_utils._node import redaction


@pytest.fixture(autouse=True)
def _no_secret_outlives_its_test():
    yield
    redaction.forget()
