"""ARC zonal shift."""

import time
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from shiftbook.clients.aws import Aws
from shiftbook.errors import ApiError, Denied, NotFound
from shiftbook.model.aws import ManagedResource, Practice, Shift


class Arc:
    def __init__(self, aws: Aws) -> None:
        self._aws = aws
        # ARC can take minutes to list a new shift, and one that we started must be cancellable at once.
        self._not_listed_yet: dict[str, Shift] = {}
        self._unanswered: dict[str, float] = {}  # by resource, when a start that got no clear reply would expire

    def resource(self, arn: str) -> ManagedResource | None:
        """None if ARC does not know the resource."""
        try:
            found = self._aws.arc.get_managed_resource(resourceIdentifier=arn)
        except NotFound:
            return None
        except Denied as error:
            if not error.is_about_registration:
                raise
            return None
        shifts = [_shift(item, arn) for item in found.get("zonalShifts", [])]
        listed = {shift.zone_id for shift in shifts if shift.is_autoshift}
        shifts += [
            _shift({**item, "shiftType": "ZONAL_AUTOSHIFT"}, arn)
            for item in found.get("autoshifts", [])
            if item["awayFrom"] not in listed
        ]
        practice = found.get("practiceRunConfiguration")
        return ManagedResource(
            shifts=shifts,
            practice=_practice(practice) if practice else None,
            autoshift=found.get("zonalAutoshiftStatus") == "ENABLED",
            zone_ids=sorted(found.get("appliedWeights", {})),
        )

    def resources(self) -> dict[str, list[str]]:
        """The ARN of everything that is registered, and its zones."""
        pages = self._aws.arc.get_paginator("list_managed_resources").paginate()
        return {item["arn"]: item["availabilityZones"] for page in pages for item in page["items"]}

    def active_shifts(self, arn: str) -> list[Shift]:
        resource = self.resource(arn)
        shifts = resource.shifts if resource else []
        for shift in shifts:
            self._not_listed_yet.pop(shift.id, None)
            self._unanswered.pop(arn, None)
        now = datetime.now(UTC)
        unlisted = list(self._not_listed_yet.values())  # the guard's thread may cancel one meanwhile
        return shifts + [s for s in unlisted if s.resource == arn and s.expires and s.expires > now]

    def all_active_shifts(self) -> list[Shift]:
        pages = self._aws.arc.get_paginator("list_zonal_shifts").paginate(status="ACTIVE")
        return [_shift(item, item["resourceIdentifier"]) for page in pages for item in page.get("items", [])]

    def past_shifts(self, arn: str) -> list[Shift]:
        paginator = self._aws.arc.get_paginator("list_zonal_shifts")
        return [
            _shift(item, arn)
            for page in (
                *paginator.paginate(resourceIdentifier=arn, status="CANCELED"),
                *paginator.paginate(resourceIdentifier=arn, status="EXPIRED"),
            )
            for item in page.get("items", [])
        ]

    def region_autoshifts(self) -> list[str]:
        pages = self._aws.arc.get_paginator("list_autoshifts").paginate(status="ACTIVE")
        return [item["awayFrom"] for page in pages for item in page.get("items", [])]

    def start(self, arn: str, zone_id: str, minutes: int, comment: str, practice: bool = False) -> Shift:
        earlier = dict(self._unanswered)
        self._unanswered[arn] = time.monotonic() + minutes * 60
        try:
            if practice:
                answer = self._aws.arc.start_practice_run(resourceIdentifier=arn, awayFrom=zone_id, comment=comment)
                started: Mapping[str, Any] = {**answer, "shiftType": "PRACTICE_RUN"}
            else:
                started = self._aws.arc.start_zonal_shift(
                    resourceIdentifier=arn, awayFrom=zone_id, expiresIn=f"{minutes}m", comment=comment
                )
        except ApiError as error:
            if 400 <= error.status < 500 and not error.is_about_another_shift:  # a clear no
                self._unanswered = earlier
            raise
        self._not_listed_yet[started["zonalShiftId"]] = shift = _shift(started, arn)
        self._unanswered.pop(arn, None)
        return shift

    def may_have_unlisted_shift(self, arn: str) -> bool:
        return (
            arn in self._unanswered and not self.active_shifts(arn) and time.monotonic() < self._unanswered.get(arn, 0)
        )

    def renew(self, shift: Shift, minutes: int, comment: str = "") -> Shift:
        fields = {"expiresIn": f"{minutes}m"} | ({"comment": comment} if comment else {})
        renewed = _shift(self._aws.arc.update_zonal_shift(zonalShiftId=shift.id, **fields), shift.resource)
        if shift.id in self._not_listed_yet:
            self._not_listed_yet[shift.id] = renewed
        return renewed

    def is_still_active(self, shift: Shift) -> bool:
        """ARC's lists lag, and its answer to a write does not. This one changes nothing."""
        try:
            self._aws.arc.update_zonal_shift(zonalShiftId=shift.id, comment=shift.comment)
        except ApiError as error:
            return error.status != 409
        return True

    def cancel(self, shift: Shift) -> None:
        self.cancel_by_id(shift.id, is_practice=shift.kind == "PRACTICE_RUN")

    def cancel_by_id(self, shift_id: str, is_practice: bool = False) -> None:
        try:
            if is_practice:
                self._aws.arc.cancel_practice_run(zonalShiftId=shift_id)
            else:
                self._aws.arc.cancel_zonal_shift(zonalShiftId=shift_id)
        except ApiError as error:
            if error.status != 409:  # it has ended already
                raise
        self._not_listed_yet.pop(shift_id, None)

    def set_practice(self, arn: str, practice: Practice | None, exists: bool) -> None:
        if practice is None:
            self._aws.arc.delete_practice_run_configuration(resourceIdentifier=arn)
            return
        fields: dict[str, Any] = {
            "outcomeAlarms": [{"type": "CLOUDWATCH", "alarmIdentifier": a} for a in practice.outcome_alarms],
            "blockingAlarms": [{"type": "CLOUDWATCH", "alarmIdentifier": a} for a in practice.blocking_alarms],
            "allowedWindows": practice.allowed_windows,
            "blockedWindows": practice.blocked_windows,
            "blockedDates": practice.blocked_dates,
        }
        if exists:  # an omitted list would stay, so empty ones are sent too
            self._aws.arc.update_practice_run_configuration(resourceIdentifier=arn, **fields)
        else:
            given = {name: value for name, value in fields.items() if value}
            self._aws.arc.create_practice_run_configuration(resourceIdentifier=arn, **given)

    def set_autoshift(self, arn: str, enabled: bool) -> None:
        self._aws.arc.update_zonal_autoshift_configuration(
            resourceIdentifier=arn, zonalAutoshiftStatus="ENABLED" if enabled else "DISABLED"
        )


def _shift(item: Mapping[str, Any], arn: str) -> Shift:
    return Shift(
        id=item.get("zonalShiftId", ""),
        resource=arn,
        zone_id=item["awayFrom"],
        kind=item.get("shiftType", "ZONAL_SHIFT"),
        comment=item.get("comment", ""),
        started=item["startTime"].astimezone(UTC),
        expires=item["expiryTime"].astimezone(UTC) if "expiryTime" in item else None,
        status=item.get("status", "ACTIVE"),
        outcome=item.get("practiceRunOutcome", ""),
    )


def _practice(found: Mapping[str, Any]) -> Practice:
    return Practice(
        outcome_alarms=sorted(alarm["alarmIdentifier"] for alarm in found["outcomeAlarms"]),
        blocking_alarms=sorted(alarm["alarmIdentifier"] for alarm in found.get("blockingAlarms", [])),
        allowed_windows=sorted(window.title() for window in found.get("allowedWindows", [])),
        blocked_windows=sorted(window.title() for window in found.get("blockedWindows", [])),
        blocked_dates=sorted(found.get("blockedDates", [])),
    )
