import os

import pytest

pytest.register_assert_rewrite("tests.cluster.bad_day", "tests.cluster.checked", "tests.cluster.outside")

from tests.cluster.checked import CheckedLab
from tools.lab import Shape
from tools.lab.apiserver import Api
from tools.lab.shell import checkout_of


@pytest.fixture(scope="session")
def api(tmp_path_factory):
    """A real API server, shared by the session: a test that stops it starts it again."""
    with Api(tmp_path_factory.mktemp("api")) as running:
        yield running


@pytest.fixture(scope="session")
def shared_lab():
    if name := os.environ.get("SLOTWISE_LAB"):
        yield CheckedLab(name)
        return
    with CheckedLab.up(f"pytest-{os.getpid()}", Shape(workers=3, spares=1)) as running:
        yield running


@pytest.fixture
def lab(shared_lab):
    """cp1, w1 to w3 and the spare new1, shared by the session: a test leaves the cluster as it found it."""
    shared_lab.reset_inventory()
    return shared_lab


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    return checkout_of("b58ebd3", tmp_path_factory.mktemp("0.1.0"))


@pytest.fixture(scope="session")
def last_release(tmp_path_factory):
    return checkout_of("95af6b8", tmp_path_factory.mktemp("0.2.0"))
