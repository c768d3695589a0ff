"""The Price List API, with made-up prices. Like AWS, it has several products for each instance type."""

import hashlib
import json
from collections.abc import Iterator

from moto.ec2.models.instance_types import INSTANCE_TYPES

from shiftbook.sandbox import REGION
from shiftbook.sandbox.aws.catalogue import USUAL_TYPES, price_of
from shiftbook.sandbox.aws.protocol import Json

_PAGE = 100
_METAL = "m5.metal"  # Karpenter refuses a price list that has no bare metal
_PLAIN = {
    "servicecode": "AmazonEC2",
    "regionCode": REGION,
    "operatingSystem": "Linux",
    "tenancy": "Shared",
    "preInstalledSw": "NA",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
}
# How each product differs from the plain one, and its price as a multiple of the plain one's.
_VARIANTS: list[tuple[dict[str, str], float]] = [
    ({"operatingSystem": "Windows"}, 1.9),
    ({"tenancy": "Dedicated"}, 1.1),
    ({"preInstalledSw": "SQL Web"}, 1.4),
    ({"regionCode": "sa-east-1"}, 1.6),
    ({"capacitystatus": "AllocatedCapacityReservation"}, 0),
    ({"marketoption": "CapacityBlock"}, 0),
    ({}, 1),
]


class PriceList:
    def GetProducts(self, request: Json) -> Json:
        wanted = {one["Field"].lower(): one["Value"].lower() for one in request.get("Filters", [])}
        names = [name] if (name := wanted.get("instancetype")) else [*USUAL_TYPES, _METAL]
        found = [product for name in names if name in INSTANCE_TYPES for product in _products(name, wanted)]
        first = int(request.get("NextToken", 0))
        more = {"NextToken": str(first + _PAGE)} if len(found) > first + _PAGE else {}
        return {"FormatVersion": "aws_v1", "PriceList": found[first : first + _PAGE], **more}


def _products(name: str, wanted: dict[str, str]) -> Iterator[str]:
    family = "Compute Instance (bare metal)" if "metal" in name else "Compute Instance"
    for differences, multiple in _VARIANTS:
        attributes = _PLAIN | {"instanceType": name} | differences
        searchable = {key.lower(): value.lower() for key, value in (attributes | {"productFamily": family}).items()}
        if wanted.items() <= searchable.items():
            sku = hashlib.sha256(str(attributes).encode()).hexdigest()[:16].upper()
            price = price_of(name) * multiple
            terms = {"OnDemand": _term(sku, "JRTCKXETXF", price), "Reserved": _term(sku, "4NA7Y494T4", price * 0.6)}
            product = {"productFamily": family, "attributes": attributes, "sku": sku}
            yield json.dumps({"product": product, "serviceCode": "AmazonEC2", "terms": terms})


def _term(sku: str, code: str, price: float) -> Json:
    rate = f"{sku}.{code}.6YS6EN2CT7"
    hour = {"unit": "Hrs", "beginRange": "0", "endRange": "Inf", "pricePerUnit": {"USD": f"{price:.10f}"}}
    return {f"{sku}.{code}": {"priceDimensions": {rate: hour | {"rateCode": rate}}, "sku": sku, "offerTermCode": code}}
