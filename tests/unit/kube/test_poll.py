"""The controller's one wait, on a clock that only its own pauses move."""

import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils._kube import health
from ansible_collections.slotwise.kube.plugins.plugin_utils._kube.client import Unavailable


class FakeTime:
    def __init__(self):
        self.pauses = []

    def monotonic(self):
        return sum(self.pauses)

    def sleep(self, seconds):
        self.pauses.append(seconds)


@pytest.fixture
def clock(monkeypatch):
    clock = FakeTime()
    monkeypatch.setattr(health, "time", clock)
    return clock


def test_poll_ends_as_soon_as_there_is_no_obstacle(clock):
    answers = iter(["busy", "busy", None])
    assert health.poll(lambda: next(answers)) is None
    assert clock.pauses == [0.1, 0.1]


def test_growing_pauses_end_at_the_deadline_with_the_last_obstacle(clock):
    assert health.poll(lambda: "busy", 60) == "busy"
    assert clock.monotonic() == pytest.approx(60)
    assert max(clock.pauses) == 2


def test_fixed_interval_is_not_cut_short_by_the_deadline(clock):
    health.poll(lambda: "busy", 2.5, interval=1)
    assert clock.pauses == [1, 1, 1]


@pytest.mark.usefixtures("clock")
def test_progress_names_the_obstacle_twice_a_minute():
    lines = []
    health.poll(lambda: "busy", 70, interval=1, progress=lines.append)
    assert lines == ["busy", "busy"]


def test_pauses_start_short_again_when_the_state_changes(clock):
    evicted = []

    def obstacle():
        if clock.monotonic() > 30 and not evicted:
            evicted.append(len(clock.pauses))
        return "busy"

    health.poll(obstacle, 40, state=lambda: len(evicted))
    assert clock.pauses[evicted[0] - 1] == 2
    assert clock.pauses[evicted[0]] == 0.1


@pytest.mark.usefixtures("clock")
def test_wait_outlasts_an_api_server_that_is_away_and_then_names_it():
    def obstacle():
        raise Unavailable(0, "no answer")

    with pytest.raises(health.WaitTimeout, match=r"^w1 is not Ready after 5s: no answer\. Look\.$"):
        health.wait(obstacle, 5, "w1 is not Ready", "Look.")
