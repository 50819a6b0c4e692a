from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from ansible_collections.slotwise.kube.plugins.plugin_utils._slots.checks.maintenance_windows import (
    Schedule,
    deadline,
    windows,
)

BERLIN = ZoneInfo("Europe/Berlin")


def at(moment):
    """2031-03-03 is a Monday, and the clocks go forward on Sunday the 30th."""
    return datetime.fromisoformat(f"2031-03-{moment}").replace(tzinfo=BERLIN).timestamp()


@pytest.mark.parametrize(
    ("typed", "moment", "opens"),
    [
        ("Mon-Fri 22:00-06:00", "03 22:00", None),
        ("Mon-Fri 22:00-06:00", "08 05:59", None),
        ("Mon-Fri 22:00-06:00", "08 06:00", "Mon 2031-03-10 22:00 CET"),
        ("Mon-Fri 22:00-06:00", "03 03:00", "Mon 2031-03-03 22:00 CET"),
        ("Sun 23:00-01:00", "03 00:30", None),
        ("Fri-Mon", "03 23:59", None),
        ("Sat,Sun; Wed 12:00-24:00", "04 09:00", "Wed 2031-03-05 12:00 CET"),
        ("00:00-24:00", "04 09:00", None),
        ("04:00-05:00", "29 23:00", "Sun 2031-03-30 04:00 CEST"),
    ],
)
def test_window_is_open_or_says_when_it_opens(typed, moment, opens):
    expected = f"the next maintenance window opens {opens}" if opens else ""
    assert Schedule(windows(typed), BERLIN).closed(at(moment)) == expected


def test_time_of_day_as_a_deadline_is_its_next_occurrence():
    assert deadline("06:00", at("03 23:00"), BERLIN) == at("04 06:00")
    assert deadline("6:00", at("03 01:00"), BERLIN) == at("03 06:00")


def test_deadline_ends_admission_when_it_passes():
    hours = Schedule(zone=BERLIN, deadline=at("03 06:00"))
    assert hours.over(at("03 05:59")) == ""
    assert hours.over(at("03 06:00")) == "rolling_slots_deadline (Mon 2031-03-03 06:00 CET) has passed"
