from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftbook.changes.comments import incident_comment, is_incident_of
from shiftbook.changes.incident import IncidentShift
from shiftbook.incident.shift_decision import decide_shift
from shiftbook.model.aws import Shift, Zone

ARN = "arn:aws:eks:us-west-2:123456789012:cluster/prod"
HERE, THERE = "usw2-az1", "usw2-az2"
WANTED = IncidentShift(ARN, Zone("us-west-2a", HERE), "run", "why", 240)
KINDS = {
    "ours": ("ZONAL_SHIFT", incident_comment("earlier", "prod", "why")),
    "another cluster's": ("ZONAL_SHIFT", incident_comment("earlier", "prod-2", "why")),
    "drill": ("ZONAL_SHIFT", "shiftbook drill 1"),
    "manual": ("MANUAL", "by hand"),
    "auto": ("ZONAL_AUTOSHIFT", ""),
    "practice": ("PRACTICE_RUN", ""),
    "fis": ("FIS_EXPERIMENT", ""),
}


def shift(zone_id, kind, comment):
    return Shift("id", ARN, zone_id, kind, comment, datetime.now(UTC), None)


@pytest.mark.parametrize(
    ("here", "there", "action"),
    [
        (None, None, "start"),
        ("ours", None, "keep"),
        ("ours", "auto", "keep"),
        ("drill", None, "take-over"),
        ("drill", "auto", "refuse"),
        ("manual", None, "join"),
        ("another cluster's", None, "join"),
        ("auto", None, "join"),
        ("auto", "drill", "replace"),
        ("auto", "manual", "refuse"),
        ("practice", None, "start"),
        ("fis", None, "start"),
        (None, "fis", "start"),
        (None, "practice", "replace"),
        (None, "drill", "replace"),
        (None, "ours", "refuse"),
        (None, "manual", "refuse"),
        (None, "auto", "refuse"),
    ],
)
def test_what_is_done_about_a_shift_that_is_there(here, there, action):
    active = [shift(zone_id, *KINDS[name]) for zone_id, name in ((HERE, here), (THERE, there)) if name]
    assert decide_shift(WANTED, "prod", active, may_replace=False).action == action
    asked = "replace" if action == "refuse" and there != "auto" else action
    assert decide_shift(WANTED, "prod", active, may_replace=True).action == asked


@given(st.from_regex(r"[0-9A-Za-z][a-z0-9_-]{0,98}", fullmatch=True), st.text(st.characters(), max_size=300))
def test_any_reason_gives_a_comment_that_arc_takes_and_that_names_only_its_cluster(cluster, reason):
    found = shift(HERE, "ZONAL_SHIFT", incident_comment("0" * 36, cluster, reason))
    assert len(found.comment.encode()) <= 128
    assert is_incident_of(cluster, found)
    assert not is_incident_of(cluster + "2", found)
