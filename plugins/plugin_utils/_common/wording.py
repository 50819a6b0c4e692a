"""Lists, spans of time and addresses, as they stand in a line of text."""

from collections.abc import Sequence
from urllib.parse import urlsplit

DAY = 86400
LOOPBACK = ("localhost", "127.0.0.1", "::1")


def names(items: Sequence[str], most: int = 6) -> str:
    if len(items) <= most:
        return ", ".join(items)
    shown = most - 1
    return f"{', '.join(items[:shown])} and {len(items) - shown} more"


def span(seconds: float) -> str:
    whole = max(0, round(seconds))
    if whole < 60:
        return f"{whole}s"
    if whole < 600 and whole % 60:
        return f"{whole // 60}m{whole % 60:02}s"
    minutes = round(whole / 60)
    return f"{minutes}m" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def days(count: int) -> str:
    return counted(count, "day")


def long_span(seconds: float) -> str:
    return days(round(seconds / DAY)) if seconds > 2 * DAY else span(seconds)


def bracketed(address: str) -> str:
    """Returns the address as it stands in a URL, where an IPv6 address has brackets."""
    return f"[{address}]" if ":" in address else address


def mebibytes(size: float) -> str:
    return f"{size / (1 << 20):,.0f} MiB"


def cluster_name(kubeadm_name: str, server: str) -> str:
    """The default of slotwise_cluster_name. `server` is the API's URL, or its address and port."""
    address = urlsplit(f"//{server.rpartition('//')[2]}").hostname
    return f"{kubeadm_name} {address}" if address and address not in LOOPBACK else kubeadm_name
