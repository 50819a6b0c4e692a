"""Kubernetes' quantities, such as 500m, 256Mi or 10%."""

import re
from decimal import Decimal
from typing import Any

from .values import LONGEST_NUMBER

QUANTITY = re.compile(r"(\d+\.?\d*|\.\d+)([KMGTPE]i|[mkMGTPE%]|[eE]\d{1,2}|)")
_FACTORS: dict[str, Decimal | int] = {"": 1, "%": 1, "m": Decimal("0.001")}
_FACTORS |= {
    suffix: base ** (power + 1)
    for base, suffixes in ((1000, "k M G T P E"), (1024, "Ki Mi Gi Ti Pi Ei"))
    for power, suffix in enumerate(suffixes.split())
}


def quantity(value: object) -> Any:
    """A Decimal, or (Decimal, "%"). What is no quantity comes back as it is."""
    match = len(str(value)) <= LONGEST_NUMBER and QUANTITY.fullmatch(str(value))
    if not match:
        return value
    number, suffix = match.groups()
    amount = Decimal(number) * _FACTORS[suffix] if suffix in _FACTORS else Decimal(number + suffix)
    return (amount, "%") if suffix == "%" else amount


def amount(value: object, of: Decimal = Decimal(0)) -> Decimal:
    """A quantity as a number; a percentage is one `of` that. Zero if it is not set, or is no quantity."""
    parsed = quantity(value)
    if isinstance(parsed, tuple):
        return Decimal(parsed[0]) * of / 100
    return parsed if isinstance(parsed, Decimal) else Decimal(0)
