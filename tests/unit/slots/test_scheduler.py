from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.slotwise.kube.plugins.plugin_utils._slots.model import Candidate, Claim, Limits, slot_name
from ansible_collections.slotwise.kube.plugins.plugin_utils._slots.scheduler import (
    PlayResults,
    SlotUsage,
    choose,
    longest_first,
)


def host(name, groups="", seconds=None):
    return Candidate(name, name, frozenset(groups), seconds=seconds)


def chosen(waiting, usage, room=99):
    return [candidate.host for candidate in choose(waiting, usage, room, lambda *_: None)]


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(
    st.lists(st.tuples(st.sampled_from(["waiting", "waiting", "held", "down"]), st.sets(st.sampled_from("abc")))),
    st.integers(1, 6),
    st.dictionaries(st.sampled_from("abc"), st.integers(1, 3)),
)
def test_choice_passes_no_limit_and_leaves_no_slot_idle(fleet, window, group_limits):
    hosts = {host(f"h{number}", groups): state for number, (state, groups) in enumerate(fleet)}
    waiting = [candidate for candidate, state in hosts.items() if state == "waiting"]
    claims = [Claim(candidate.slot, "other", 60, candidate) for candidate, state in hosts.items() if state == "held"]
    down = {candidate.node: "is NotReady" for candidate, state in hosts.items() if state == "down"}
    groups_of = {candidate.node: candidate.groups for candidate in hosts}
    picked = chosen(waiting, SlotUsage(Limits(window, group_limits), claims, down, groups_of))
    in_use = {candidate for candidate, state in hosts.items() if state != "waiting" or candidate.host in picked}

    def fits(candidate):
        together = in_use | {candidate}
        limited = candidate.groups & group_limits.keys()
        return len(together) <= window and all(sum(g in c.groups for c in together) <= group_limits[g] for g in limited)

    assert [candidate.host for candidate in waiting if fits(candidate)] == picked


def test_broken_hosts_go_first_at_no_cost_but_not_more_at_once_than_the_limit():
    usage = SlotUsage(Limits(2), down=dict.fromkeys(["b1", "b2", "b3"], "is NotReady"))
    assert chosen([host("ok"), host("b1"), host("b2"), host("b3")], usage) == ["b1", "b2"]


def test_another_runs_stricter_group_limit_holds():
    other = Claim(slot_name("x"), "other", 60, host("x"), Limits(9, {"a": 1}))
    assert chosen([host("h1", "a"), host("h2", "a"), host("h3")], SlotUsage(Limits(9, {"a": 2}), [other])) == [
        "h1",
        "h3",
    ]


def test_two_hosts_that_are_one_node_do_not_start_together():
    assert chosen([Candidate("Web", "web"), Candidate("web", "web")], SlotUsage(Limits(9))) == ["Web"]


def test_longest_first_puts_chains_before_long_hosts_and_unknown_hosts_in_the_middle():
    hosts = [host("short", seconds=1), host("unknown"), host("long", seconds=9), host("chained", seconds=2)]
    ordered = longest_first(hosts, Limits(2), {"chained": 30})
    assert [candidate.host for candidate in ordered] == ["chained", "long", "unknown", "short"]


def test_longest_first_starts_a_group_that_would_outlast_the_rest():
    hosts = [host("long", seconds=5), *(host(f"db{number}", "d", 3) for number in range(3))]
    assert longest_first(hosts, Limits(3, {"d": 1}), {})[0].host == "db0"
    assert longest_first(hosts, Limits(3, {"d": 3}), {})[0].host == "long"


def test_canaries_leave_room_only_for_those_still_needed():
    assert [PlayResults(canary=2, succeeded=done).room(5)[0] for done in range(4)] == [2, 1, 5, 5]


def test_the_first_host_to_get_a_change_stops_the_run_however_many_may_fail():
    results = PlayResults(canary=1, max_failures=9, succeeded=1, proven={"x"})
    assert results.fail("web2", frozenset("x")) == ""
    assert results.fail("db1", frozenset("xy")) == "db1 failed, and was the first host to get its change"
