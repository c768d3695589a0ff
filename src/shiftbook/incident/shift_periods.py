"""For how long an incident kept the cluster out of a zone. Pure."""

from collections.abc import Collection, Mapping
from datetime import datetime, timedelta

from shiftbook.model.aws import Shift
from shiftbook.model.incident import ShiftPeriod

_CLOCK_ERROR = timedelta(minutes=1)


def shift_periods(
    zone_id: str,
    shifts: list[Shift],
    own: Collection[str],
    cancelled: Mapping[str, datetime],
    opened: datetime,
    seen_ended: datetime,
) -> list[ShiftPeriod]:
    """Returns at least one period, oldest first.

    `shifts` are all of the cluster's. `own` has the ids of the incident's, whose hold was `opened` then. ARC does not
    record when a shift was cancelled, so unless `cancelled` has that, only the latest possible time is known.
    """
    manual = sorted((shift for shift in shifts if shift.is_manual), key=lambda shift: shift.started)
    here = [shift for shift in manual if shift.zone_id == zone_id]
    chosen = [shift for shift in here if shift.id in own or shift.started >= opened]
    if not any(
        shift.started <= opened + _CLOCK_ERROR for shift in chosen
    ):  # the incident may have joined someone else's
        last = [shift for shift in manual if shift.started <= opened][-1:]
        chosen[:0] = [shift for shift in last if shift in here and shift.expires and shift.expires > opened]
    periods = []
    for shift in chosen:
        if shift.id in cancelled:
            periods.append(ShiftPeriod(shift.started, cancelled[shift.id], is_exact=True))
        elif shift.status == "EXPIRED" and shift.expires:
            periods.append(ShiftPeriod(shift.started, shift.expires, is_exact=True))
        else:
            limits = [shift.expires, seen_ended, *(later.started for later in manual if later.started > shift.started)]
            periods.append(ShiftPeriod(shift.started, max(min(filter(None, limits)), shift.started), is_exact=False))
    return periods or [ShiftPeriod(opened, seen_ended, is_exact=False)]  # ARC may not list an autoshift
