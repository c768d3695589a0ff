"""Kubernetes quantities, as whole thousandths."""

import math
import re
from fractions import Fraction
from functools import lru_cache

Quantity = str | int | float

_FORM = re.compile(r"\+?(\d{1,40}\.?\d{0,40}|\.\d{1,40})(?:[eE]([+-]?\d{1,2})|([KMGTPE]i|[numkMGTPE])?)", re.ASCII)
_UNITS = {prefix: Fraction(1000) ** power for power, prefix in enumerate(["n", "u", "m", "", *"kMGTPE"], -3)}
_UNITS |= {f"{prefix}i": Fraction(1024) ** power for power, prefix in enumerate("KMGTPE", 1)}
MOST = (2**63 - 1) * 1000  # where Kubernetes caps them


@lru_cache(maxsize=8192)
def milli(quantity: Quantity) -> int:
    match = _FORM.fullmatch(str(quantity).strip())
    if not match:
        raise ValueError(f"{quantity!r} is not a quantity like 500m or 2Gi")
    unit = Fraction(10) ** int(match[2]) if match[2] else _UNITS[match[3] or ""]
    return min(math.ceil(Fraction(match[1]) * unit * 1000), MOST)


def amounts(quantities: dict[str, Quantity]) -> dict[str, int]:
    return {name: milli(quantity) for name, quantity in quantities.items()}


def format_amount(resource: str, amount: int) -> str:
    if resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-"):
        mebibytes = math.ceil(amount / 1000 / 2**20)
        return f"{mebibytes}Mi" if mebibytes % 1024 else f"{mebibytes // 1024}Gi"
    return f"{amount}m" if amount % 1000 else str(amount // 1000)
