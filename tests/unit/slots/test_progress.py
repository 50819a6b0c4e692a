from ansible_collections.slotwise.kube.plugins.plugin_utils._slots.model import Candidate, Limits, Outcome
from ansible_collections.slotwise.kube.plugins.plugin_utils._slots.progress import Progress


def progress(limits, groups=""):
    return Progress([Candidate(f"w{n}", f"w{n}", frozenset(groups)) for n in range(1, 10)], limits, 5, started=0)


def test_lines_give_the_counts_and_an_estimate_once_a_host_has_finished():
    lines = progress(Limits(2))
    assert lines.admitted("w1", 0) == "w1 takes a slot (0 done, 1 running, 8 waiting)"
    assert lines.released("w1", Outcome.OK, 60) == (
        "w1 frees its slot: ok after 1m (1 done, 0 running, 8 waiting; about 4m left)"
    )
    assert lines.admitted("w2", 90) == "w2 takes a slot after 1m30s (1 done, 1 running, 7 waiting; about 4m left)"


def test_estimate_allows_for_a_group_that_goes_in_single_file():
    lines = progress(Limits(4, {"d": 1}), "d")
    lines.admitted("w1", 0)
    lines.released("w1", Outcome.OK, 60)
    assert lines.estimate(60) == 8 * 60


def test_estimate_follows_the_pace_when_slots_are_shared_with_other_runs():
    lines = progress(Limits(2))
    for host, start in [("w1", 0), ("w2", 190)]:
        lines.admitted(host, start)
        lines.released(host, Outcome.OK, start + 10)
    assert lines.estimate(200) == 7 * 100


def test_a_reason_to_wait_is_repeated_only_now_and_again():
    lines = progress(Limits(1))
    reason = {"why": "the window of 1 is full", "detail": "w9 is NotReady", "first": ["w7"], "count": 1}
    assert lines.waiting([reason], 840, moment=5) == [
        "w7 is waiting (5s so far): the window of 1 is full (w9 is NotReady). "
        "Giving up in 14m (rolling_slots_wait_timeout)."
    ]
    assert [len(lines.waiting([reason], 800, moment)) for moment in (6, 34, 35, 94, 95)] == [0, 0, 1, 0, 1]
