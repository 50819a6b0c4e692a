"""When hosts may start: maintenance windows and a deadline."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from ..._common import duration, sequence, text

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_TIME = r"(\d{1,2}):(\d\d)"
_WINDOW = re.compile(rf"([a-z,\s-]*?)\s*(?:{_TIME}\s*-\s*{_TIME})?")
_EXAMPLE = 'give days, hours or both, such as "Mon-Fri 22:00-06:00" or "Sat,Sun"'
_DAY_MINUTES = 24 * 60
_WEEK_MINUTES = 7 * _DAY_MINUTES


@dataclass(frozen=True)
class MaintenanceWindow:
    """A window that opens on each of `days`, and may run past midnight. Times are minutes on the wall clock."""

    days: frozenset[int]
    start: int
    length: int

    def contains(self, moment: datetime) -> bool:
        since_monday = moment.weekday() * _DAY_MINUTES + moment.hour * 60 + moment.minute
        openings = (day * _DAY_MINUTES + self.start for day in self.days)
        return any((since_monday - opening) % _WEEK_MINUTES < self.length for opening in openings)

    def next_opening(self, moment: datetime) -> datetime:
        midnight = moment.replace(hour=0, minute=0, second=0, microsecond=0)
        openings = (midnight + timedelta(days=ahead, minutes=self.start) for ahead in range(8))
        return next(opening for opening in openings if opening > moment and opening.weekday() in self.days)


@dataclass(frozen=True)
class Schedule:
    windows: Sequence[MaintenanceWindow] = ()
    zone: tzinfo | None = None  # None is the controller's own.
    deadline: float | None = None

    def closed(self, epoch: float) -> str:
        """Return why no host may start at this moment, or "" if one may."""
        moment = datetime.fromtimestamp(epoch, self.zone)
        if not self.windows or any(window.contains(moment) for window in self.windows):
            return ""
        return f"the next maintenance window opens {self._show(self._opening(epoch))}"

    def over(self, epoch: float) -> str:
        """Return why no host will ever start again, or "" if one still can."""
        if self.deadline is None:
            return ""
        deadline = f"rolling_slots_deadline ({self._show(self.deadline)})"
        if epoch >= self.deadline:
            return f"{deadline} has passed"
        closed = self.closed(epoch)
        if closed and self._opening(epoch) >= self.deadline:
            return f"{closed}, which is after {deadline}"
        return ""

    def _opening(self, epoch: float) -> float:
        moment = datetime.fromtimestamp(epoch, self.zone)
        return min(window.next_opening(moment) for window in self.windows).timestamp()

    def _show(self, epoch: float) -> str:
        return datetime.fromtimestamp(epoch, self.zone).astimezone(self.zone).strftime("%a %Y-%m-%d %H:%M %Z")


def windows(value: object) -> tuple[MaintenanceWindow, ...]:
    """Parse a list of windows, or one text with semicolons between them: commas separate days."""
    listed = value.split(";") if isinstance(value, str) and not value.lstrip().startswith("[") else sequence(value)
    typed_windows = (str(item).strip().lower() for item in listed)
    return tuple(_window(typed) for typed in typed_windows if typed)


def zone(value: object) -> tzinfo:
    try:
        return ZoneInfo(text(value))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError("give a time zone such as UTC or Europe/Berlin") from None


def deadline(value: object, started: float, timezone: tzinfo | None) -> float:
    """Parse a deadline into epoch seconds.

    It is a duration since `started`, the next time that the clock shows, say, "06:00", or a date and time.
    """
    advice = 'give a duration such as 2h, a time in quotes such as "06:00", or a date and time such as 2031-03-01T06:00'
    typed = str(value).strip()
    if re.fullmatch(r"[\d.]+", typed):
        raise ValueError(f"a bare number is ambiguous, as YAML reads 22:00 as 1320; {advice}")

    try:
        if match := re.fullmatch(_TIME, typed):
            start = datetime.fromtimestamp(started, timezone)
            moment = datetime.combine(start.date(), time(int(match[1]), int(match[2])), timezone)
            if moment <= start:
                moment += timedelta(days=1)
        elif isinstance(value, date) or re.match(r"\d{4}-", typed):
            moment = datetime.fromisoformat(typed)
            moment = moment.replace(tzinfo=moment.tzinfo or timezone)
        else:
            moment = datetime.fromtimestamp(started).astimezone() + timedelta(seconds=duration(typed))
        return moment.timestamp()
    except (ValueError, OverflowError):
        raise ValueError(advice) from None


def _window(typed: str) -> MaintenanceWindow:
    match = _WINDOW.fullmatch(typed)
    if not match:
        raise ValueError(_EXAMPLE)
    typed_days, opening_hour, opening_minute, closing_hour, closing_minute = match.groups()
    days = _days(typed_days)
    if opening_hour is None:
        return MaintenanceWindow(days, start=0, length=_DAY_MINUTES)

    opens = _minutes(opening_hour, opening_minute)
    closes = _minutes(closing_hour, closing_minute)
    if opens in (closes, _DAY_MINUTES):
        raise ValueError("a window must close after it opens; for a whole day give 00:00-24:00")
    length = closes - opens
    if length < 0:  # The window closes on the next day.
        length += _DAY_MINUTES
    return MaintenanceWindow(days, start=opens, length=length)


def _days(typed: str) -> frozenset[int]:
    """Parse days and ranges of days, such as "mon, fri-sun". No day at all means every day."""
    ranges = re.sub(r"\s*-\s*", "-", typed).strip(", ") or "mon-sun"
    days: set[int] = set()
    for part in re.split(r"[,\s]+", ranges):
        first, dash, last = part.partition("-")
        start = _day(first)
        end = _day(last) if dash else start
        count = (end - start) % 7 + 1
        days.update((start + ahead) % 7 for ahead in range(count))
    return frozenset(days)


def _day(typed: str) -> int:
    """Return the number of the weekday, from at least its first two letters. Monday is 0."""
    for number, day in enumerate(_DAYS):
        if len(typed) > 1 and day.startswith(typed):
            return number
    raise ValueError(_EXAMPLE)


def _minutes(hour: str, minute: str) -> int:
    total = int(hour) * 60 + int(minute)
    if int(minute) > 59 or total > _DAY_MINUTES:
        raise ValueError(f"{hour}:{minute} is not a time of day")
    return total
