"""Hosts' addresses, as they stand in URLs."""

from __future__ import annotations

LOOPBACK = ("localhost", "127.0.0.1", "::1")


def bracketed(address: str) -> str:
    return f"[{address}]" if ":" in address else address
