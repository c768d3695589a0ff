"""ARC zonal shift, with the awkward answers that the real service is reported to give."""

import time
import uuid

from shiftbook.sandbox import CLUSTER_ARN
from shiftbook.sandbox.aws import account
from shiftbook.sandbox.aws.alarms import Alarms
from shiftbook.sandbox.aws.eks import Eks
from shiftbook.sandbox.aws.groups import ScalingGroups
from shiftbook.sandbox.aws.protocol import AwsError, Json
from shiftbook.sandbox.switches import Switches

_PRECEDENCE = ["PRACTICE_RUN", "FIS_EXPERIMENT", "ZONAL_AUTOSHIFT", "ZONAL_SHIFT"]
_PRACTICE_LISTS = ("outcomeAlarms", "blockingAlarms", "allowedWindows", "blockedWindows", "blockedDates")
_LONGEST = 72 * 3600
_EVENTS = {  # for a start and a cancel; a manual shift that expires has none
    "ZONAL_SHIFT": ("Manual Shift Started", "Manual Shift Canceled"),
    "ZONAL_AUTOSHIFT": ("Autoshift In Progress", "Autoshift Completed"),
    "PRACTICE_RUN": ("Practice Run Started", "Practice Run Interrupted"),
    "FIS_EXPERIMENT": ("FIS Experiment Autoshift In Progress", "FIS Experiment Autoshift Canceled"),
}


def _conflict(reason: str, message: str, **fields: str) -> AwsError:
    return AwsError(409, "ConflictException", message, reason=reason, **fields)


def _invalid(reason: str, message: str) -> AwsError:
    return AwsError(400, "ValidationException", message, reason=reason)


class Arc:
    def __init__(
        self, switches: Switches, eks: Eks, alarms: Alarms, groups: ScalingGroups, zone_ids: dict[str, str]
    ) -> None:
        self.switches, self._eks, self._alarms, self._groups = switches, eks, alarms, groups
        self._zone_ids = zone_ids.values()
        self.reset()

    def reset(self) -> None:
        self._shifts: dict[str, Json] = {}
        self._first_seen: dict[str, float] = {}  # when each load balancer and group was found to be registered
        self._practice: dict[str, Json] = {}
        self._shown: dict[str, Json] = {}
        self._autoshift_enabled: set[str] = set()
        self._region_autoshifts: list[Json] = []
        self._observer = "DISABLED"
        self.events: list[tuple[str, Json]] = []  # not yet delivered

    def age(self, seconds: float) -> None:
        """Sets the clock forward, by moving every shift into the past."""
        for shift in self._shifts.values():
            shift["startTime"] -= seconds
            shift["expiryTime"] -= seconds

    def impair(self, zone_id: str | None) -> None:
        """Starts an autoshift in the Region as AWS would or, with no zone, ends it."""
        for autoshift in self._region_autoshifts:
            autoshift |= {"status": "COMPLETED", "endTime": autoshift.get("endTime", time.time())}
        for arn in self._autoshift_enabled:
            self._end(arn, "ZONAL_AUTOSHIFT")
            if zone_id:
                self._start(arn, zone_id, "ZONAL_AUTOSHIFT", _LONGEST, "")
        if zone_id:
            self._region_autoshifts.append({"awayFrom": zone_id, "startTime": time.time(), "status": "ACTIVE"})

    def judge_practice_runs(self) -> None:
        """Fails each practice run whose outcome alarm is firing."""
        for arn, practice in self._practice.items():
            for shift in (shift for shift in self._active(arn) if shift["shiftType"] == "PRACTICE_RUN"):
                if "ALARM" in self._alarm_states(practice, "outcomeAlarms"):
                    _finish(shift, "CANCELED", "FAILED")
                    self.events.append(("Practice Run Failed", shift))

    def start_experiment(self, arn: str, zone_id: str) -> str:
        shift = self._start(self._managed({"resourceIdentifier": arn}), zone_id, "FIS_EXPERIMENT", 60, "")
        return str(shift["zonalShiftId"])

    def knows(self, arn: str) -> bool:
        if arn == CLUSTER_ARN:
            return self._eks.registered(as_of_seconds_ago=self.switches.registration_delay)
        return arn in self._others()

    def applied(self, arn: str) -> Json | None:
        return max(self._active(arn), key=lambda shift: _PRECEDENCE.index(shift["shiftType"]), default=None)

    def newest(self, arn: str) -> Json | None:
        """Returns the newest shift, whether or not it has ended."""
        return next((shift for shift in reversed(self._shifts.values()) if shift["resourceIdentifier"] == arn), None)

    def StartZonalShift(self, request: Json) -> Json:
        arn, seconds = self._managed(request), _seconds(request["expiresIn"])
        return self._start(arn, request["awayFrom"], "ZONAL_SHIFT", seconds, request["comment"])

    def UpdateZonalShift(self, request: Json) -> Json:
        shift = self._still_active(request)
        if shift["shiftType"] == "ZONAL_AUTOSHIFT":
            raise _invalid("AutoshiftUpdateNotAllowed", "An autoshift cannot be updated.")
        if "expiresIn" in request:
            shift["expiryTime"] = time.time() + _seconds(request["expiresIn"])
        shift["comment"] = request.get("comment", shift["comment"])
        return shift

    def CancelZonalShift(self, request: Json) -> Json:
        shift = self._still_active(request)
        self._end(shift["resourceIdentifier"], shift["shiftType"])
        return shift

    def ListZonalShifts(self, request: Json) -> Json:
        wanted = {"status": "ACTIVE"} | {k: request[k] for k in ("status", "resourceIdentifier") if k in request}
        return _page([s for s in self._listed() if wanted.items() <= s.items() and self._has_id(s)], request)

    def GetManagedResource(self, request: Json) -> Json:
        arn = self._managed(request)
        applied = self.applied(arn)
        shifts = [
            shift | {"appliedStatus": "APPLIED" if shift is applied else "NOT_APPLIED"}
            for shift in self._listed()
            if shift["resourceIdentifier"] == arn and shift["status"] == "ACTIVE"
        ]
        if not self.switches.stale_configuration or arn not in self._shown:
            self._shown[arn] = self._configuration(arn)
        return {
            **self._shown[arn],
            "appliedWeights": {zone: float(not applied or zone != applied["awayFrom"]) for zone in self._zone_ids},
            "zonalShifts": list(filter(self._has_id, shifts)),
            "autoshifts": [shift for shift in shifts if shift["shiftType"] == "ZONAL_AUTOSHIFT"],
        }

    def ListManagedResources(self, request: Json) -> Json:
        resources = []
        for arn in filter(self.knows, (CLUSTER_ARN, *self._others())):
            summary = {"availabilityZones": [*self._zone_ids], "practiceRunStatus": _status(arn in self._practice)}
            resources.append(self.GetManagedResource({"resourceIdentifier": arn}) | summary)
        return _page(resources, request)

    def ListAutoshifts(self, request: Json) -> Json:
        return _page([a for a in self._region_autoshifts if a["status"] == request.get("status", "ACTIVE")], request)

    def StartPracticeRun(self, request: Json) -> Json:
        if not self.knows(request["resourceIdentifier"]):
            raise AwsError(404, "ResourceNotFoundException", "The managed resource was not found.")
        arn = self._configured(request)
        if time.strftime("%Y-%m-%d", time.gmtime()) in self._practice[arn].get("blockedDates", ()):
            raise _conflict("PracticeInBlockedDates", "Cannot start practice run on a blocked date")
        if self._alarm_states(self._practice[arn], "blockingAlarms") - {"OK"}:
            raise _conflict("PracticeBlockingAlarmsRed", "Cannot start practice run when blocking alarms are red")
        if self._alarm_states(self._practice[arn], "outcomeAlarms") != {"OK"}:
            raise _conflict("PracticeOutcomeAlarmsRed", "Cannot start practice run when outcome alarms are red")
        comment = request["comment"] if self.switches.practice_keeps_comment else "Practice run"
        return self._start(arn, request["awayFrom"], "PRACTICE_RUN", 1800, comment)

    def CancelPracticeRun(self, request: Json) -> Json:
        if self._still_active(request)["shiftType"] != "PRACTICE_RUN":
            raise _invalid("UnsupportedPracticeCancelShiftType", "This zonal shift is not a practice run.")
        return self.CancelZonalShift(request)

    def CreatePracticeRunConfiguration(self, request: Json) -> Json:
        if (arn := self._managed(request)) in self._practice:
            raise _conflict("PracticeConfigurationAlreadyExists", "A practice run configuration already exists.")
        return self._configure(arn, request)

    def UpdatePracticeRunConfiguration(self, request: Json) -> Json:
        arn = self._configured(request)
        return self._configure(arn, self._practice[arn] | request)

    def DeletePracticeRunConfiguration(self, request: Json) -> Json:
        if (arn := self._configured(request)) in self._autoshift_enabled:
            message = "Zonal autoshift is ENABLED. Cannot delete a practice run configuration."
            raise _conflict("AutoShiftEnabled", message)
        del self._practice[arn]
        self._end(arn, "PRACTICE_RUN")
        return self._configuration(arn)

    def UpdateZonalAutoshiftConfiguration(self, request: Json) -> Json:
        if request["zonalAutoshiftStatus"] == "ENABLED":
            self._autoshift_enabled.add(self._configured(request))
        else:
            self._autoshift_enabled.discard(arn := self._managed(request))
            self._end(arn, "ZONAL_AUTOSHIFT")
        return request

    def GetAutoshiftObserverNotificationStatus(self, request: Json) -> Json:
        return {"status": self._observer}

    def UpdateAutoshiftObserverNotificationStatus(self, request: Json) -> Json:
        self._observer = request["status"]
        return request

    def _start(self, arn: str, zone_id: str, kind: str, seconds: float, comment: str) -> Json:
        if zone_id not in self._zone_ids:
            raise _invalid("InvalidAz", f"{zone_id} is not the id of one of the resource's Availability Zones.")
        for other in self._active(arn):
            if kind != "ZONAL_AUTOSHIFT" and _PRECEDENCE.index(other["shiftType"]) >= _PRECEDENCE.index(kind):
                message = "There's already an active zonal shift for that resource."
                raise _conflict("ZonalShiftAlreadyExists", message, zonalShiftId=other["zonalShiftId"])
        for lower in _PRECEDENCE[:2]:
            self._end(arn, lower)
        now, shift_id = time.time(), str(uuid.uuid4())
        self._shifts[shift_id] = {
            "zonalShiftId": shift_id,
            "resourceIdentifier": arn,
            "awayFrom": zone_id,
            "shiftType": kind,
            "comment": comment,
            "status": "ACTIVE",
            "startTime": now,
            "expiryTime": now + seconds,
        } | ({"practiceRunOutcome": "PENDING"} if kind == "PRACTICE_RUN" else {})
        self.events.append((_EVENTS[kind][0], self._shifts[shift_id]))
        return self._shifts[shift_id]

    def _end(self, arn: str, kind: str) -> None:
        for shift in self._active(arn):
            if shift["shiftType"] == kind:
                _finish(shift, "CANCELED", "INTERRUPTED")
                self.events.append((_EVENTS[kind][1], shift))

    def _others(self) -> list[str]:
        registered, now = account.registered_load_balancers() + self._groups.registered(), time.time()
        self._first_seen = {arn: self._first_seen.get(arn, now) for arn in registered}
        return [arn for arn, at in self._first_seen.items() if now - at >= self.switches.balancer_registration_delay]

    def _has_id(self, shift: Json) -> bool:
        return shift["shiftType"] != "ZONAL_AUTOSHIFT" or self.switches.autoshift_has_id

    def _all(self) -> list[Json]:
        shifts = list(self._shifts.values())
        for shift in shifts:
            if shift["status"] == "ACTIVE" and shift["expiryTime"] <= time.time():
                _finish(shift, "EXPIRED", "SUCCEEDED")
        return shifts

    def _listed(self) -> list[Json]:
        return [shift for shift in self._all() if shift["startTime"] <= time.time() - self.switches.listing_delay]

    def _active(self, arn: str) -> list[Json]:
        return [shift for shift in self._all() if shift["resourceIdentifier"] == arn and shift["status"] == "ACTIVE"]

    def _still_active(self, request: Json) -> Json:
        shift = next((shift for shift in self._all() if shift["zonalShiftId"] == request["zonalShiftId"]), None)
        if shift is None:
            raise AwsError(403, "AccessDeniedException", "")
        if shift["status"] != "ACTIVE":
            message = "You can't update this zonal shift because it's no longer active"
            raise _conflict("ZonalShiftStatusNotActive", message)
        return shift

    def _managed(self, request: Json) -> str:
        if not self.knows(arn := str(request["resourceIdentifier"])):
            raise AwsError(403, "AccessDeniedException", "Requested resource is not available.")
        return arn

    def _configured(self, request: Json) -> str:
        if (arn := self._managed(request)) not in self._practice:
            raise _conflict("PracticeConfigurationDoesNotExist", "Resource does not have a practice run configuration.")
        return arn

    def _configure(self, arn: str, request: Json) -> Json:
        practice = {name: request[name] for name in _PRACTICE_LISTS if request.get(name)}
        if "allowedWindows" in practice and "blockedWindows" in practice:
            raise _invalid("InvalidPracticeWindows", "Allowed and blocked windows cannot be combined.")
        if None in self._alarm_states(practice, "outcomeAlarms") | self._alarm_states(practice, "blockingAlarms"):
            raise _invalid("InvalidAlarmCondition", "An alarm does not exist.")
        self._practice[arn] = practice
        return self._configuration(arn)

    def _configuration(self, arn: str) -> Json:
        practice = {"practiceRunConfiguration": self._practice[arn]} if arn in self._practice else {}
        autoshift = _status(arn in self._autoshift_enabled)
        return {"arn": arn, "name": arn.partition("/")[2], "zonalAutoshiftStatus": autoshift, **practice}

    def _alarm_states(self, practice: Json, role: str) -> set[str | None]:
        return {self._alarms.state(alarm["alarmIdentifier"]) for alarm in practice.get(role, [])}


def _finish(shift: Json, status: str, practice_outcome: str) -> None:
    shift |= {"status": status} | ({"practiceRunOutcome": practice_outcome} if "practiceRunOutcome" in shift else {})


def _status(enabled: bool) -> str:
    return "ENABLED" if enabled else "DISABLED"


def _seconds(expires_in: str) -> int:
    seconds = int(expires_in[:-1]) * (60 if expires_in.endswith("m") else 3600)
    if seconds > _LONGEST:
        raise _invalid("InvalidExpiresIn", "A zonal shift lasts at most 72 hours.")
    return seconds


def _page(items: list[Json], request: Json) -> Json:
    start = int(request.get("nextToken", 0))
    end = start + int(request.get("maxResults", 100))
    return {"items": items[start:end]} | ({"nextToken": str(end)} if end < len(items) else {})
