import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.client import Access, Client
from tests.api.world import World
from tools.local.faulty_proxy import FaultyProxy


@pytest.fixture
def client(api):
    return Client(Access(api.kubeconfig))


@pytest.fixture
def world(client):
    objects = World(client.patient(30))
    yield objects
    objects.clean()


@pytest.fixture
def proxy(api, tmp_path):
    with FaultyProxy(api, tmp_path) as between:
        yield between
