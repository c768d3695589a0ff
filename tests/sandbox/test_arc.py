"""The stand-in gives the awkward answers that the product must cope with."""

import pytest
from botocore.exceptions import ClientError

from shiftbook.sandbox import CLUSTER_ARN
from support.bench import ALARM, ID_A, ID_B


def refusal(call, **arguments):
    with pytest.raises(ClientError) as raised:
        call(**arguments)
    return raised.value.response["ResponseMetadata"]["HTTPStatusCode"], raised.value.response.get("reason")


def test_errors(bench):
    start = {"resourceIdentifier": CLUSTER_ARN, "awayFrom": ID_A, "expiresIn": "5m", "comment": ""}
    assert refusal(bench.arc.start_zonal_shift, **start) == (403, None)
    bench.register()
    assert refusal(bench.arc.start_zonal_shift, **start | {"expiresIn": "1h30m"}) == (400, "InvalidExpiresIn")
    assert refusal(bench.arc.start_zonal_shift, **start | {"expiresIn": "73h"}) == (400, "InvalidExpiresIn")
    assert refusal(bench.arc.start_zonal_shift, **start | {"awayFrom": "us-west-2a"}) == (400, "InvalidAz")
    assert refusal(bench.arc.start_zonal_shift, **start | {"comment": "x" * 129})[0] == 400
    shift = bench.shift()
    assert refusal(bench.arc.start_zonal_shift, **start) == (409, "ZonalShiftAlreadyExists")
    bench.arc.cancel_zonal_shift(zonalShiftId=shift)
    assert refusal(bench.arc.cancel_zonal_shift, zonalShiftId=shift) == (409, "ZonalShiftStatusNotActive")
    assert bench.arc.list_zonal_shifts()["items"] == []


def test_a_manual_shift_hides_an_autoshift(bench):
    bench.configure(alarms=[ALARM], practice={"autoshift": True}, karpenter={"enable": False})
    assert bench.do("onboard").code == 0
    bench.sandbox.control("autoshift", zone_id=ID_A)
    bench.shift(ID_B)
    resource = bench.arc.get_managed_resource(resourceIdentifier=CLUSTER_ARN)
    assert (resource["appliedWeights"][ID_A], resource["appliedWeights"][ID_B]) == (1, 0)
    assert [autoshift["appliedStatus"] for autoshift in resource["autoshifts"]] == ["NOT_APPLIED"]
    assert len(bench.run("status", "--format", "json").json["shifts"]) == 2  # the autoshift is counted once
