"""Versions of Kubernetes, and of the programs around it."""

from __future__ import annotations

import re
from typing import NamedTuple


class Version(NamedTuple):
    major: int
    minor: int
    patch: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}.{self.patch}"

    @classmethod
    def parse(cls, value: object) -> Version:
        """As an operator types it."""
        match = re.fullmatch(r"[vV]?(1)\.(\d{1,3})\.(\d{1,3})", str(value).strip())
        if not match:
            hint = " (YAML reads 1.30 as the number 1.3)" if isinstance(value, float) else ""
            raise ValueError(f"give a release with all three parts, such as 1.34.3{hint}")
        return cls(*map(int, match.groups()))

    @classmethod
    def of_program(cls, value: object) -> Version:
        """Of containerd, etcd and their like."""
        match = re.fullmatch(r"[vV]?(\d{1,3})\.(\d{1,3})\.(\d{1,3})", str(value).strip())
        if not match:
            raise ValueError("give a release with all three parts, such as 3.5.21")
        return cls(*map(int, match.groups()))

    @classmethod
    def of_image(cls, image: str) -> Version | None:
        return cls.find(image.partition("@")[0].rpartition("/")[2])

    @classmethod
    def find(cls, text: str | None) -> Version | None:
        """In what a program prints or in an image's tag, whatever a vendor has put after it."""
        match = re.search(r"(?:^|[:\s])v?(1)\.(\d+)\.(\d+)(?!\.|\d|:\d+/|/)", text or "")
        return cls(*map(int, match.groups())) if match else None
