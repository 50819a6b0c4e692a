"""What the tests of a drain share."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils._common.values import Problems
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube import health
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining import drain, preconditions
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.draining.drain_options import DrainOptions
from tools.lab.shell import wait_for


def options_of(**variables):
    problems = Problems()
    options = DrainOptions.parse(({"drain_timeout": 30, "drain_retries": 0} | variables).get, problems)
    problems.check()
    return options


@pytest.fixture
def node(world):
    return world.node()


@pytest.fixture
def run(client, node, monkeypatch):
    monkeypatch.setattr(preconditions, "SECOND_LOOK", 0)

    def run(progress=print, of=node, **variables):
        return drain.drain(client, of, options_of(**variables), progress)

    return run


@pytest.fixture
def background(run, monkeypatch):
    """Starts a drain, and returns once it has said that it waits for `obstacle`."""
    monkeypatch.setattr(health, "PROGRESS_SECONDS", 0)

    def start(obstacle, **variables):
        lines = []
        future = pool.submit(run, lines.append, **variables)
        wait_for(obstacle, lambda: future.done() or any(obstacle in line for line in lines))
        assert not future.done(), future.result()
        return future

    with ThreadPoolExecutor() as pool:
        yield start


def short(keys):
    return [key.partition("/")[2] for key in keys]
