import pytest

from tools.local.harness import Project


@pytest.fixture
def project(tmp_path):
    with Project(tmp_path) as directory:
        yield directory


@pytest.fixture(params=[False, True], ids=["strategy", "acquire"])
def stock(request):
    """Each test runs under rolling_slots, and under stock host_pinned with `acquire`."""
    return request.param
