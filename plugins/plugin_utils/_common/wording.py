"""Lists, spans of time and addresses, as they stand in a line of text."""

from collections.abc import Sequence

DAY = 86400


def names(items: Sequence[str], most: int = 6) -> str:
    if len(items) <= most:
        return ", ".join(items)
    return f"{', '.join(items[: most - 1])} and {len(items) - most + 1} more"


def span(seconds: float) -> str:
    whole = max(0, round(seconds))
    if whole < 60:
        return f"{whole}s"
    if whole < 600 and whole % 60:
        return f"{whole // 60}m{whole % 60:02}s"
    minutes = round(whole / 60)
    return f"{minutes}m" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def days(count: int) -> str:
    return f"{count} day{'s' * (count != 1)}"


def long_span(seconds: float) -> str:
    return days(round(seconds / DAY)) if seconds > 2 * DAY else span(seconds)


LOOPBACK = ("localhost", "127.0.0.1", "::1")


def bracketed(address: str) -> str:
    """As it stands in a URL."""
    return f"[{address}]" if ":" in address else address


def mebibytes(size: float) -> str:
    return f"{size / (1 << 20):,.0f} MiB"
