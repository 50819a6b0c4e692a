"""A small sample of the campaign that `make chaos` runs."""

from tools.chaos import checker
from tools.chaos.admissions import campaign


def test_competing_controllers_pass_no_limit_and_the_checker_would_notice(api, tmp_path):
    (events, limits, expected), _faults = campaign(api, tmp_path, seed=1, controllers=4, plays=1, hosts_per_play=8)
    assert checker.violations(events, limits, expected) == []

    tighter = {name: (nodes, 0) for name, (nodes, _most) in limits.items()}
    assert "the window had" in checker.violations(events, tighter, expected)[0]
    no_leases = [event for event in events if event.get("objectRef", {}).get("resource") != "leases"]
    assert len(checker.violations(no_leases, limits, expected)) == expected.total() == 32
    assert "never came to" in checker.violations([], limits, expected)[0]
