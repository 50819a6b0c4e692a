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
        """Parses a version of Kubernetes as an operator types it."""
        match = re.fullmatch(r"[vV]?(1)\.(\d{1,3})\.(\d{1,3})", str(value).strip())
        if not match:
            hint = " (YAML reads 1.30 as the number 1.3)" if isinstance(value, float) else ""
            raise ValueError(f"give a release with all three parts, such as 1.34.3{hint}")
        return cls(*map(int, match.groups()))

    @classmethod
    def of_program(cls, value: object) -> Version:
        """Parses a version of containerd, etcd or their like, whose major version need not be 1."""
        match = re.fullmatch(r"[vV]?(\d{1,3})\.(\d{1,3})\.(\d{1,3})", str(value).strip())
        if not match:
            raise ValueError("give a release with all three parts, such as 3.5.21")
        return cls(*map(int, match.groups()))

    @classmethod
    def of_image(cls, image: str) -> Version | None:
        without_digest = image.partition("@")[0]
        name_and_tag = without_digest.rpartition("/")[2]
        return cls.find(name_and_tag)

    @classmethod
    def find(cls, text: str | None) -> Version | None:
        """Finds a version 1.x.y in a program's output or an image's tag, whatever a vendor has put after it."""
        match = re.search(r"(?:^|[:\s])v?(1)\.(\d+)\.(\d+)(?!\.|\d|:\d+/|/)", text or "")
        return cls(*map(int, match.groups())) if match else None
