"""Prices from the settings, and from the stand-in for AWS's Price List API."""

import json
import time

import pytest

from shiftbook.capacity.cost import Nodes, Prices, with_list_prices
from shiftbook.clients.aws import Aws, pricing_region
from shiftbook.clients.prices import hourly_price, read_list_prices
from shiftbook.model.instance_types import ListPrices
from shiftbook.model.labels import INSTANCE_TYPE, NODE_POOL, REGION
from support.builders import settings
from support.clusters import containers, deployment, dump, node_class, nodes, pool
from support.commands import run_here
from support.roles import become, refused

LIST_PRICE = 0.2  # of an m6i.xlarge, in the stand-in
IN_DOLLARS = ListPrices({"m6i.xlarge": 0.2}, "USD")
BOTH = Nodes({"c5.large": 1, "m6i.xlarge": 2})


def full_cluster(**labels):
    labels |= {NODE_POOL: "default", INSTANCE_TYPE: "m6i.xlarge"}
    web = deployment("web", "a a b b c c", containers=containers(2))
    return "capacity", "--from", dump(nodes(labels=labels), pool(), node_class(), web), "--format", "json"


@pytest.mark.parametrize(
    ("region", "endpoint"),
    [
        ("us-west-2", "us-east-1"),
        ("sa-east-1", "us-east-1"),
        ("eu-west-1", "eu-central-1"),
        ("ap-southeast-2", "ap-south-1"),
        ("cn-north-1", "cn-northwest-1"),
        ("us-gov-west-1", None),
    ],
)
def test_the_api_is_asked_in_a_region_that_serves_it(region, endpoint):
    assert pricing_region(region) == endpoint


def test_govcloud_is_not_asked():
    found = read_list_prices(Aws.of(settings(region="us-gov-west-1")), "us-gov-west-1", ["m6i.xlarge"], 1)
    assert found.problem == "AWS has no Price List API for us-gov-west-1."


def product(price, unit="Hrs", currency="USD"):
    term = {"priceDimensions": {"rate": {"unit": unit, "pricePerUnit": {currency: price}}}}
    return json.dumps({"terms": {"OnDemand": {"term": term}}})


@pytest.mark.parametrize(
    ("products", "price"),
    [
        ([product("0.0000000000"), product("0.1920000000")], 0.192),
        ([product("0.1"), product("0.2")], None),
        ([product("900", unit="Quantity")], None),
        ([product("1.3", currency="CNY")], None),
        ([product("NaN")], None),
        (["<html>"], None),
    ],
)
def test_only_one_clear_hourly_price_is_believed(products, price):
    assert hourly_price(products, "USD") == price


def test_currencies_are_never_mixed():
    assert with_list_prices(Prices({"c5.large": 0.1}, "USD"), IN_DOLLARS).per_month(BOTH) == 365
    assert with_list_prices(Prices({}, "EUR"), IN_DOLLARS).currency == "USD"
    mixed = with_list_prices(Prices({"c5.large": 0.1}, "EUR"), IN_DOLLARS)
    assert (mixed.per_month(BOTH), mixed.currency) == (None, "EUR")
    assert mixed.problem == "AWS's list prices are in USD, and your price for c5.large is in EUR."


def test_an_api_that_cannot_be_reached_is_the_reason_for_no_price(capfd):
    ran = run_here(capfd, *full_cluster(), "--cluster", "prod")
    assert (ran.code, ran.json["cost"]["per_month"]) == (0, None)
    assert "add m6i.xlarge to capacity.prices. Cannot reach AWS for pricing GetProducts." in ran.json["notes"][-1]
    assert "127.0.0.1:9" in ran.json["notes"][-1]  # so the tests' dead endpoint applies to this service too


def test_files_get_the_list_price_of_their_region_only_if_a_cluster_is_named(bench):
    ran = bench.run(*full_cluster())
    assert ran.json["prices"] == {"m6i.xlarge": {"per_hour": LIST_PRICE, "source": "aws-list-price"}}
    assert ran.json["survival"]["per_month"] == 438  # three nodes, for 730 hours
    assert "AWS's public on-demand list price" in ran.json["notes"][-1]
    assert bench.run(*full_cluster(**{REGION: "sa-east-1"})).json["prices"]["m6i.xlarge"]["per_hour"] == 0.32
    assert "AWS lists no single on-demand price" in bench.run(*full_cluster(**{REGION: "eu-north-1"})).json["notes"][-1]

    bench.forget_calls()
    bench.configure(capacity={"prices": {"m6i.xlarge": 0.1}})
    assert bench.run(*full_cluster()).json["prices"]["m6i.xlarge"] == {"per_hour": 0.1, "source": "settings"}
    bench.configure(cluster=None)
    assert "pass --cluster" in bench.run(*full_cluster()).json["notes"][-1]
    assert bench.calls("GetProducts") == []


@pytest.mark.parametrize(("fault", "why"), [("denied", "AccessDeniedException"), ("hangs", "no answer in time")])
def test_a_refusal_or_a_silence_costs_only_the_price(bench, fault, why):
    bench.fault("pricing:*", fault, times=9)
    started = time.monotonic()
    ran = bench.run(*full_cluster())
    assert time.monotonic() - started < 15  # the request's own timeout is 20 seconds
    bench.switch(faults=[])
    assert (ran.code, ran.json["cost"]["nodes"], ran.json["cost"]["per_month"]) == (0, 3, None)
    assert why in ran.json["notes"][-1]


def test_the_audit_role_may_read_prices(bench):
    become(bench, "audit")
    ran = bench.run("capacity", "--peak", "shop/flexible=24", "--format", "json")
    assert ran.json["growth"]["per_month"] > 0
    assert refused(bench) == []
