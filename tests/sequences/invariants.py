"""What must be true after every turn. It is read through the APIs, with none of Shiftbook's own decisions."""

import re
import signal
import time
from datetime import datetime, timedelta
from typing import NamedTuple

from shiftbook.changes.marks import MARK
from shiftbook.sandbox import CLUSTER_ARN, KARPENTER_ROLE
from support.drills import CRON_JOBS

THEIR_REPLICAS = 9


class World(NamedTuple):
    shifts: list  # the cluster's
    autoshifts: list  # the cluster's. ListZonalShifts may leave them out
    balancer_shifts: list
    replicas: int
    changed: set  # kinds of change that are in effect
    marked: set  # those that the object itself tells of
    journals: list

    @classmethod
    def of(cls, bench):
        plain, (descheduler,), shifts = bench.deployment("plain"), bench.items(CRON_JOBS), bench.shifts()
        is_known = any(found["arn"] == CLUSTER_ARN for found in bench.arc.list_managed_resources()["items"])
        arc = bench.arc.get_managed_resource(resourceIdentifier=CLUSTER_ARN) if is_known else {}
        in_effect = {
            "scale": plain["spec"]["replicas"] not in (1, THEIR_REPLICAS),
            "pause-descheduler": descheduler["spec"]["suspend"],
            "register-cluster": is_known,
            "grant-karpenter": len(bench.iam.list_role_policies(RoleName=KARPENTER_ROLE)["PolicyNames"]) > 1,
            "put-alarm": bench.cloudwatch.describe_alarms()["MetricAlarms"],
            "configure-practice": arc.get("practiceRunConfiguration"),
            "enable-autoshift": arc.get("zonalAutoshiftStatus") == "ENABLED",
        }
        objects = {"scale": plain, "pause-descheduler": descheduler}
        return cls(
            shifts=[shift for shift in shifts if shift["resourceIdentifier"] == CLUSTER_ARN],
            autoshifts=arc.get("autoshifts", []),
            balancer_shifts=[shift for shift in shifts if shift["resourceIdentifier"] != CLUSTER_ARN],
            replicas=plain["spec"]["replicas"],
            changed={kind for kind, found in in_effect.items() if found},
            marked={kind for kind, found in objects.items() if MARK in found["metadata"].get("labels", {})},
            journals=bench.journals(),
        )

    def __str__(self):
        shifts = [(s["awayFrom"], s.get("comment", s["shiftType"])[:27]) for s in self.shifts + self.balancer_shifts]
        journals = [(j["flow"], j["run"][:8], j["state"], len(_outstanding([j]))) for j in self.journals]
        return f"{shifts} {self.replicas} {sorted(self.changed)} {journals}"

    @property
    def manual_shift(self):
        return next((shift for shift in self.shifts if shift["shiftType"] == "ZONAL_SHIFT"), None)

    @property
    def is_held(self):
        return bool(self.changed & {"scale", "pause-descheduler"})

    def has_shift_of(self, comment):
        return any(shift.get("comment", "").startswith(comment) for shift in self.shifts)

    def journals_that_are(self, state):
        return [journal for journal in self.journals if journal["state"] == state]


def _outstanding(journals):
    entries = (entry for journal in journals for entry in journal["entries"])
    return {entry["change"]["kind"] for entry in entries if entry["state"] not in ("undone", "abandoned")}


def _is_meant(shift):
    """Any but a drill's own, which lasts minutes."""
    return not shift["comment"].startswith("shiftbook drill") or shift["expiryTime"].timestamp() > time.time() + 900


def check_turn(person, before, now, was_edited):
    assert now.changed <= _outstanding(now.journals) | now.marked, "a change of ours is not recorded"
    assert not was_edited or now.replicas >= THEIR_REPLICAS, "someone else's value was overwritten"
    if not person:
        return
    if person.name not in ("offboard", "onboard", "recover"):
        assert "register-cluster" not in before.changed - now.changed, "the onboarding was undone unasked"
    if (shift := before.manual_shift) and _is_meant(shift):
        _check_shift_stays(person, shift, now.manual_shift)


def _check_shift_stays(person, was, now):
    seen = person.saw.manual_shift
    saw_it = seen and seen["zonalShiftId"] == was["zonalShiftId"]
    if person.name == "incident end" and was["comment"] != "by hand" and saw_it:
        return
    assert now, "a shift was ended by someone who did not mean to"
    assert now["awayFrom"] == was["awayFrom"], "a shift was moved by someone who did not mean to"
    if now["expiryTime"] < was["expiryTime"] - timedelta(seconds=5):
        said = person.command.so_far
        was_told_to = "Shorten the shift" in said and saw_it and seen["expiryTime"] == was["expiryTime"]
        could_not_know = "[asleep before UpdateZonalShift" in said  # ARC has no conditional write
        assert was_told_to or could_not_know, "a shift was shortened in silence"


def check_last_words(person, ran, now):
    assert "Traceback" not in ran.err, "it crashed"
    if ran.code == -signal.SIGKILL or person.name == "watch" or (ran.code and not ran.out):
        return
    result, zone = ran.json, (ran.json["incident"] or {}).get("zone", {}).get("id")
    said, fine = " ".join([result["summary"], *result["problems"]]), ran.code == 0
    away = [shift for shift in now.shifts + now.autoshifts if shift["awayFrom"] == zone]
    unfinished = [j for j in now.journals_that_are("running") if _outstanding([j])]

    assert not result["not_put_back"] or (ran.code == 4 and (unfinished or now.marked)), "nothing is left to do"
    assert ran.code == 4 or not any(j["run"].startswith(result["run"]) for j in unfinished), "it left something"
    assert "The hold stays" not in said or now.journals_that_are("held") or now.marked, "no hold stays"
    assert away or not re.search("is shifted away|now lasts", result["summary"]), "it is not shifted"
    if "was not shifted" in said:
        assert not any(result["run"] in shift.get("comment", "") for shift in now.shifts), "it did shift"
    if person.name == "incident start" and fine:
        assert away, "it is not shifted"
        assert "pause-descheduler" in now.changed, "it is not held"
    if person.name == "incident extend" and fine:
        assert datetime.fromisoformat(result["incident"]["expires"]) in [s.get("expiryTime") for s in away]
    if person.name == "incident end" and (fine or "is over" in said):
        ours = [shift for shift in now.balancer_shifts if shift["comment"].startswith("shiftbook incident")]
        assert now.shifts + ours + now.journals_that_are("held") == [], "the incident is not over"
        assert not now.is_held or unfinished or ran.code == 4, "something is still held"
    if person.name == "drill" and ran.code in (0, 1):
        comments = [shift.get("comment") for shift in now.shifts + now.balancer_shifts]
        assert f"shiftbook drill {result['run']}" not in comments, "its shift is still on"
    if person.name == "recover" and fine:
        dead = {journal["run"] for journal in person.saw.journals_that_are("running")}
        assert not dead & {journal["run"] for journal in unfinished}, "it did not recover them"
    if person.name in ("onboard", "offboard") and fine:
        is_said_to_be = person.name == "onboard" or "stays registered" in said
        assert ("register-cluster" in now.changed) == is_said_to_be, "that is not how it is registered"
