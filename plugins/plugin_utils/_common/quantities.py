"""Kubernetes' quantities, such as 500m, 256Mi or 10%."""

import re
from decimal import Decimal
from typing import Any

from .values import LONGEST_NUMBER

QUANTITY = re.compile(r"(\d+\.?\d*|\.\d+)([KMGTPE]i|[mkMGTPE%]|[eE]\d{1,2}|)")
_FACTORS: dict[str, Decimal | int] = {
    "": 1,
    "%": 1,
    "m": Decimal("0.001"),
    "k": 1000,
    "M": 1000**2,
    "G": 1000**3,
    "T": 1000**4,
    "P": 1000**5,
    "E": 1000**6,
    "Ki": 1024,
    "Mi": 1024**2,
    "Gi": 1024**3,
    "Ti": 1024**4,
    "Pi": 1024**5,
    "Ei": 1024**6,
}


def quantity(value: object) -> Any:
    """Returns a Decimal, or (Decimal, "%") for a percentage. A value that is no quantity comes back as it is."""
    if len(str(value)) > LONGEST_NUMBER:
        return value
    match = QUANTITY.fullmatch(str(value))
    if not match:
        return value

    number, suffix = match.groups()
    amount = Decimal(number) * _FACTORS[suffix] if suffix in _FACTORS else Decimal(number + suffix)
    return (amount, "%") if suffix == "%" else amount


def amount(value: object, of: Decimal = Decimal(0)) -> Decimal:
    """Returns a quantity as a number, or zero for an unset or bad value. A percentage is taken of the total `of`."""
    parsed = quantity(value)
    if isinstance(parsed, tuple):
        return Decimal(parsed[0]) * of / 100
    return parsed if isinstance(parsed, Decimal) else Decimal(0)
