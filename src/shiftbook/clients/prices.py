"""EC2's public on-demand prices, from AWS's Price List API."""

import math
from collections.abc import Sequence
from functools import partial

import msgspec
from msgspec import Struct, field

from shiftbook.clients.aws import Aws, pricing_region
from shiftbook.errors import ShiftbookError
from shiftbook.model.instance_types import ListPrices
from shiftbook.text import listing
from shiftbook.waiting import read_side_by_side

_LONGEST_WAIT = 5  # seconds. A private VPC may drop the packets, and prices are not worth a long wait
_PLAIN_LINUX = {
    "operatingSystem": "Linux",
    "tenancy": "Shared",
    "preInstalledSw": "NA",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",  # a Capacity Block has the same other attributes, and a price of zero
}


class _Dimension(Struct, rename="camel"):
    unit: str
    price_per_unit: dict[str, float]  # by currency


class _Term(Struct, rename="camel"):
    price_dimensions: dict[str, _Dimension]


class _Terms(Struct):
    on_demand: dict[str, _Term] = field(name="OnDemand", default={})


class _Product(Struct):
    terms: _Terms


def read_list_prices(aws: Aws, region: str, instance_types: Sequence[str], timeout: float) -> ListPrices:
    """Returns the prices that could be read in time, and why the others could not."""
    if not pricing_region(aws.region):
        return ListPrices(problem=f"AWS has no Price List API for {aws.region}.")
    found = ListPrices(currency="CNY" if region.startswith("cn-") else "USD")
    reads = [partial(_products, aws, region, name) for name in instance_types]
    answers = read_side_by_side(min(timeout, _LONGEST_WAIT), "AWS's Price List API", reads)
    for name, answer in zip(instance_types, answers, strict=True):
        if isinstance(answer, ShiftbookError):
            found.problem = str(answer)
        elif isinstance(answer, BaseException):
            raise answer
        elif price := hourly_price(answer, found.currency):
            found.per_hour[name] = price
    if not found.problem and (missing := [name for name in instance_types if name not in found.per_hour]):
        found.problem = f"AWS lists no single on-demand price for {listing(missing)} in {region}."
    return found


def _products(aws: Aws, region: str, instance_type: str) -> list[str]:
    wanted = _PLAIN_LINUX | {"regionCode": region, "instanceType": instance_type}
    filters = [{"Type": "TERM_MATCH", "Field": name, "Value": value} for name, value in wanted.items()]
    return aws.pages("pricing", "get_products", "PriceList", ServiceCode="AmazonEC2", Filters=filters)


def hourly_price(products: list[str], currency: str) -> float | None:
    """Returns the price of an hour, unless the products give none, or disagree. Each product is a JSON text."""
    try:
        decoded = [msgspec.json.decode(text, type=_Product, strict=False) for text in products]
    except msgspec.DecodeError:
        return None
    terms = (term for product in decoded for term in product.terms.on_demand.values())
    hourly = (one for term in terms for one in term.price_dimensions.values() if one.unit == "Hrs")
    prices = {price for one in hourly if 0 < (price := one.price_per_unit.get(currency, 0)) < math.inf}
    return prices.pop() if len(prices) == 1 else None
