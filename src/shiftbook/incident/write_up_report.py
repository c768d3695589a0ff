"""An incident's write-up, as a document."""

from datetime import datetime

from shiftbook.durations import format_duration
from shiftbook.model.incident import ShiftPeriod, WriteUp
from shiftbook.model.observations import TroublePeriod
from shiftbook.render.document import Document, Heading, Rows, Styled, Table
from shiftbook.suggested_command import suggest
from shiftbook.text import listing, plural

_MOST_NAMED = 12
_MOST_SHOWN = 200  # characters of a step's output


def describe_write_ups(by_zone: list[WriteUp]) -> Document:
    document: Document = []
    for one in by_zone:
        document += [Heading(f"Zone {one.zone}", "bold underline")] if by_zone[1:] else []
        document += _describe(one)
    return document


def _describe(found: WriteUp) -> Document:
    workloads = [trouble for trouble in found.spells if trouble.kind == "workload"]
    signals = [trouble for trouble in found.spells if trouble.kind != "workload"]
    document: Document = [Styled(incident_headline(found), "bold"), Table(["", ""], _facts(found))]
    document += [
        Heading("What was down or short"),
        _spells(found, workloads, "No workload was seen to be down or short."),
    ]
    document += [Heading("Alarms and guards"), _spells(found, signals, "None was seen to fire or be breached.")]
    steps: Rows = [[one.name, one.during, one.result, one.undo, one.output[:_MOST_SHOWN]] for one in found.steps]
    if steps:
        document += [Heading("Your own steps"), Table(["Step", "During", "Result", "Undo", "Output"], steps)]
    document += [Heading("The forecast, and what happened"), _comparison(found, workloads)]
    fixes: Rows = [[subject, fix] for subject, fix in found.to_fix]
    fixes += [["Watching", f"Run `{suggest('watch')}`, so that nothing goes unseen."]] if found.unwatched else []
    nothing = Styled(f"Nothing was found for these workloads. For the rest, run `{suggest('audit')}`.")
    return [*document, Heading("What to fix"), Table(["What", "Fix"], fixes) if fixes else nothing]


def incident_headline(found: WriteUp) -> str:
    down = sorted((trouble for trouble in found.spells if trouble.state == "down"), key=found.seconds, reverse=True)
    named = listing((f"{trouble.name} for {_lasted(found, trouble)}" for trouble in down), most=_MOST_NAMED)
    count = plural(len({trouble.name for trouble in down}), "workload")
    said = [_time_shifted(found), f"{count} went down: {named}." if down else "No workload was seen to be down."]
    if unwatched := sum((until - since).total_seconds() for since, until in found.unwatched):
        said.append(
            f"Other outages may be missing, because `watch` did not see {format_duration(unwatched)} of the incident."
        )
    if found.overruled:
        said.append(f"The incident was ended with --force, which overruled this: {found.overruled[0]}")
    if expired := [_time(expiry.at) for expiry in found.expiries if expiry.zone_was_unhealthy]:
        said.append(f"The shift expired at {listing(expired)}, and traffic returned to the unhealthy zone.")
    if found.cut_short:
        said.append("`incident end` was stopped while it released the hold, so this write-up lacks the last minutes.")
    return " ".join(said)


def _time_shifted(found: WriteUp) -> str:
    """Says for how long the cluster was shifted. Older write-ups have no periods."""
    periods = found.periods or [ShiftPeriod(found.shifted, found.ended, is_exact=False)]
    lasted = format_duration(sum((one.until - one.since).total_seconds() for one in periods))
    if all(one.is_exact for one in periods):
        return f"The cluster was shifted for {lasted}."
    return f"The cluster was shifted for at most {lasted}, since ARC does not record when a shift is cancelled."


def _facts(found: WriteUp) -> Rows:
    onset, shift = "Not known: no source showed the zone to stand out while anyone looked.", _time(found.shifted)
    if trouble := found.onset:
        onset = f"{_time(trouble.since)}. {trouble.detail}."
        lag = (found.shifted - trouble.since).total_seconds()
        shift += f", {format_duration(abs(lag))} {'after' if lag >= 0 else 'before'} the onset"
    launches = listing(f"{plural(count, 'node')} in {zone}" for zone, count in (found.launches or {}).items())
    gaps = listing((f"{_time(a)} for {format_duration((b - a).total_seconds())}" for a, b in found.unwatched), most=20)
    expiries: Rows = [["Shift expired", f"{_time(expiry.at)}. {expiry}"] for expiry in found.expiries]
    overruled = " ".join(found.overruled or ["There was nothing to overrule."])
    forced: Rows = [] if found.overruled is None else [["Ended with --force", overruled]]
    caveat = "An outage that began and ended in such a time may be missing, and an end may be shown late."
    return [
        ["Onset", onset],
        ["Shift", f"{shift}, by {found.who}: {found.reason}"],
        *expiries,
        *forced,
        [
            "Zone recovered",
            _time(trouble.until) if trouble and trouble.until else "No source has shown that the zone recovered.",
        ],
        ["Ended", _time(found.ended)],
        ["Node launches", "Not known." if found.launches is None else f"{launches or 'None'}, of those still there."],
        ["Times not watched", f"{gaps}. {caveat}" if gaps else "None: `watch` followed the pods throughout."],
    ]


def _spells(found: WriteUp, spells: list[TroublePeriod], none: str) -> Table | Styled:
    rows: Rows = [
        [trouble.name, trouble.state, _time(trouble.since), _lasted(found, trouble), trouble.detail]
        for trouble in sorted(spells, key=lambda trouble: (trouble.state, -found.seconds(trouble)))
    ]
    return Table(["What", "State", "From", "For", "As first seen"], rows) if rows else Styled(none)


def _comparison(found: WriteUp, workloads: list[TroublePeriod]) -> Table | Styled:
    if found.forecast is None:
        return Styled("No forecast was made.")
    expected = {one.workload: f"{one.state}: {one.counts}" for one in found.forecast}
    over = {trouble.name for trouble in workloads if trouble.until and trouble.until <= found.shifted}
    expected = dict.fromkeys(over, "none: the workload had recovered before the forecast") | expected
    seen = {
        trouble.name: trouble.state for trouble in sorted(workloads, key=lambda trouble: trouble.state, reverse=True)
    }
    rows: Rows = [
        [name, expected.get(name, "fine"), seen.get(name, "nothing wrong")] for name in sorted(expected | seen)
    ]
    headers = ["Workload", "Forecast at the start, for a dead zone", "Seen"]
    return Table(headers, rows) if rows else Styled("All were to be fine, and nothing else was seen.")


def _lasted(found: WriteUp, trouble: TroublePeriod) -> str:
    return format_duration(found.seconds(trouble)) + ("" if trouble.until else ", and not over")


def _time(at: datetime) -> str:
    return f"{at:%Y-%m-%d %H:%M:%S} UTC"
