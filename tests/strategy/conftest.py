import pytest

from tools.local.harness import Project


@pytest.fixture
def project(tmp_path):
    with Project(tmp_path) as directory:
        yield directory


@pytest.fixture(params=[False, True], ids=["strategy", "acquire"])
def stock(request):
    """Both ways in."""
    return request.param
