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
_DAY = 24 * 60


@dataclass(frozen=True)
class MaintenanceWindow:
    """It opens on each of `days`, and may run past midnight. Times are minutes on the wall clock."""

    days: frozenset[int]
    start: int
    length: int

    def contains(self, moment: datetime) -> bool:
        since_monday = moment.weekday() * _DAY + moment.hour * 60 + moment.minute
        return any((since_monday - day * _DAY - self.start) % (7 * _DAY) < self.length for day in self.days)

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
        """Why no host may start at this moment, if none may."""
        moment = datetime.fromtimestamp(epoch, self.zone)
        if not self.windows or any(window.contains(moment) for window in self.windows):
            return ""
        return f"the next maintenance window opens {self._show(self._opening(epoch))}"

    def over(self, epoch: float) -> str:
        """Why no host will ever start again, if none will."""
        if self.deadline is None:
            return ""
        deadline = f"rolling_slots_deadline ({self._show(self.deadline)})"
        if epoch >= self.deadline:
            return f"{deadline} has passed"
        if (closed := self.closed(epoch)) and self._opening(epoch) >= self.deadline:
            return f"{closed}, which is after {deadline}"
        return ""

    def _opening(self, epoch: float) -> float:
        moment = datetime.fromtimestamp(epoch, self.zone)
        return min(window.next_opening(moment) for window in self.windows).timestamp()

    def _show(self, epoch: float) -> str:
        return datetime.fromtimestamp(epoch, self.zone).astimezone(self.zone).strftime("%a %Y-%m-%d %H:%M %Z")


def windows(value: object) -> tuple[MaintenanceWindow, ...]:
    """A list of windows, or one text with semicolons between them: commas separate days."""
    listed = value.split(";") if isinstance(value, str) and not value.lstrip().startswith("[") else sequence(value)
    return tuple(_window(str(item).strip().lower()) for item in listed if str(item).strip())


def zone(value: object) -> tzinfo:
    try:
        return ZoneInfo(text(value))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError("give a time zone such as UTC or Europe/Berlin") from None


def deadline(value: object, started: float, where: tzinfo | None) -> float:
    """Epoch seconds, from a duration since the start, the next time the clock shows "06:00", or a date and time."""
    advice = 'give a duration such as 2h, a time in quotes such as "06:00", or a date and time such as 2031-03-01T06:00'
    typed = str(value).strip()
    if re.fullmatch(r"[\d.]+", typed):
        raise ValueError(f"a bare number is ambiguous, as YAML reads 22:00 as 1320; {advice}")
    try:
        if match := re.fullmatch(_TIME, typed):
            start = datetime.fromtimestamp(started, where)
            moment = datetime.combine(start.date(), time(int(match[1]), int(match[2])), where)
            return (moment if moment > start else moment + timedelta(days=1)).timestamp()
        if isinstance(value, date) or re.match(r"\d{4}-", typed):
            moment = datetime.fromisoformat(typed)
            return moment.replace(tzinfo=moment.tzinfo or where).timestamp()
        return (datetime.fromtimestamp(started).astimezone() + timedelta(seconds=duration(typed))).timestamp()
    except (ValueError, OverflowError):
        raise ValueError(advice) from None


def _window(typed: str) -> MaintenanceWindow:
    match = _WINDOW.fullmatch(typed)
    if not match:
        raise ValueError(_EXAMPLE)
    days: set[int] = set()
    for part in re.split(r"[,\s]+", re.sub(r"\s*-\s*", "-", match[1]).strip(", ") or "mon-sun"):
        first, dash, last = part.partition("-")
        start, end = _day(first), _day(last if dash else first)
        days.update((start + ahead) % 7 for ahead in range((end - start) % 7 + 1))
    if match[2] is None:
        return MaintenanceWindow(frozenset(days), 0, _DAY)
    opens, closes = _minutes(match[2], match[3]), _minutes(match[4], match[5])
    if opens in (closes, _DAY):
        raise ValueError("a window must close after it opens; for a whole day give 00:00-24:00")
    return MaintenanceWindow(frozenset(days), opens, (closes - opens) % _DAY or _DAY)


def _day(typed: str) -> int:
    found = [number for number, day in enumerate(_DAYS) if len(typed) > 1 and day.startswith(typed)]
    if not found:
        raise ValueError(_EXAMPLE)
    return found[0]


def _minutes(hour: str, minute: str) -> int:
    total = int(hour) * 60 + int(minute)
    if int(minute) > 59 or total > _DAY:
        raise ValueError(f"{hour}:{minute} is not a time of day")
    return total
