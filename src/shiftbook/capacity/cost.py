"""What nodes cost: in CPUs, and in money where there is a price."""

from collections.abc import Collection

from msgspec import Struct

from shiftbook.model.instance_types import ListPrices
from shiftbook.settings.schema import CapacitySettings
from shiftbook.text import listing

_HOURS_IN_A_MONTH = 730


class Nodes(Struct):
    counts: dict[str, int] = {}  # by instance type
    cpus: int = 0

    @property
    def total(self) -> int:
        return sum(self.counts.values())


class Prices(Struct):
    """The prices of one report, all in one currency."""

    per_hour: dict[str, float]
    currency: str
    from_aws: list[str] = []  # the types that have AWS's list price
    problem: str = ""  # why AWS's prices do not fill the gaps

    def per_month(self, nodes: Nodes) -> float | None:
        if not nodes.counts.keys() <= self.per_hour.keys():
            return None
        return round(sum(self.per_hour[name] * count for name, count in nodes.counts.items()) * _HOURS_IN_A_MONTH, 2)


def own_prices(instance_types: Collection[str], settings: CapacitySettings) -> Prices:
    return Prices({name: price for name, price in settings.prices.items() if name in instance_types}, settings.currency)


def with_list_prices(own: Prices, listed: ListPrices) -> Prices:
    """Returns the team's own prices and AWS's together, unless their currencies differ."""
    if not listed.per_hour:
        return Prices(own.per_hour, own.currency, problem=listed.problem)
    if own.per_hour and own.currency.upper() != listed.currency:
        yours = f"your price for {listing(own.per_hour)} is in {own.currency}"
        return Prices(own.per_hour, own.currency, problem=f"AWS's list prices are in {listed.currency}, and {yours}.")
    return Prices(listed.per_hour | own.per_hour, listed.currency, sorted(listed.per_hour), listed.problem)
