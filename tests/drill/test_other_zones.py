"""A drill leaves one zone, so it needs the others."""

import pytest

from support.bench import ZONE_A, ZONE_B
from support.holds import fail_zone
from support.outages import EVERYTHING


@pytest.mark.parametrize(("switch", "evidence"), [("failed_zone", "nodes not Ready"), ("gray_zone", "flows are reset")])
def test_a_drill_ends_at_once_when_another_zone_fails(registered, switch, evidence):
    looks = EVERYTHING | {"watch": {"look": "1s"}} if switch == "gray_zone" else {}
    registered.configure(**looks, drill={"grace": "1h"})
    registered.callback(fail_zone, registered, None)
    drill = registered.start("drill", "--zone", ZONE_A, "--duration", "1h", "--yes", "--format", "json")
    drill.said("3 of 3 nodes cordoned")
    registered.switch(**{switch: ZONE_B}, eviction_delay=600)
    ran = drill.finish()
    assert ran.code == 3, ran.text
    assert registered.shifts() == []
    assert f"{ZONE_B} looks unhealthy" in ran.problems
    assert evidence in ran.problems

    again = registered.do("drill", "--zone", ZONE_A)
    assert again.json["outcome"] == "skipped", again.text
    assert f"{ZONE_B} looks unhealthy" in again.problems, again.text
