"""What `incident start` tells of the zone: what is down, what the evidence says, and what leaving it will do."""

from collections.abc import Mapping

from msgspec.structs import replace

from shiftbook import clock
from shiftbook.audit.forecast_report import state_of
from shiftbook.changes.engine import Engine
from shiftbook.errors import Exit, NoGo, ShiftbookError
from shiftbook.hold.plan import HoldSteps
from shiftbook.incident.report import describe_assessment
from shiftbook.model.aws import Zone
from shiftbook.model.incident import Expected, IncidentReport, Overload, TimelineEvent
from shiftbook.model.objects import Objects
from shiftbook.model.signals import ZoneVerdict
from shiftbook.render.document import Styled
from shiftbook.runtime.run import Run
from shiftbook.suggested_command import suggest
from shiftbook.text import plural
from shiftbook.zone_health.assessment import (
    Assessment,
    after_the_hold,
    assess,
    left_short,
    only_in_the_zone,
    overloads_if_left,
)
from shiftbook.zone_health.decision import other_zones_in_trouble
from shiftbook.zone_health.reading import HealthReading
from shiftbook.zone_health.usage_reading import UsageReading

NO_REASON = "No reason was given"
_MOST_EXPECTED, _MOST_NAMED = 200, 10


def assess_leaving(
    health_reading: HealthReading, objects: Objects, zone: Zone, replicas_before: Mapping[str, int]
) -> Assessment:
    """Returns what leaving the zone would do. `health_reading` must be finished."""
    if not (forecasts := health_reading.forecasts):
        raise NoGo(objects.unread.get("Node") or objects.unread["Pod"])
    found = assess(forecasts, forecasts.forecast(zone.name, "outage"), clock.now(), replicas_before)
    found.dangers[:0] = _other_zones(health_reading, zone.name)
    found.cautions.insert(0, f"The evidence: {health_reading.verdict.summary}")
    return found


def default_reason(verdict: ZoneVerdict, zone: Zone) -> str:
    return verdict.evidence_summary(zone.name) or f"{NO_REASON}, and no source showed trouble in the zone"


def brief_after_the_shift(
    run: Run,
    health_reading: HealthReading,
    objects: Objects | None,
    usage: UsageReading | None,
    report: IncidentReport,
    journal: Engine | None,
    planned: HoldSteps | None,
) -> None:
    """Adds the forecast and the evidence to the report.

    `objects` and `usage` are from before the hold. Without them, only AWS's evidence is reported.
    """
    if not objects:
        name = report.zone.name
        report.dangers += _other_zones(health_reading.finish(None, [name]), name) if name else []
    else:
        zone, hold = run.clients.zone(report.zone.id), journal.journal.hold if journal else None
        before = hold.replicas_before if hold else {}

        def assess_with_load() -> Assessment:
            health_reading.finish(objects, [zone.name])
            health_reading.add_usage(usage.usage(health_reading.forecasts) if usage else [])
            return assess_leaving(health_reading, objects, zone, before)

        found = run.step("Forecast", assess_with_load, retry=False)
        found.cautions += usage.notes if usage else []
        report.now, report.notes = found.current_outage.headline(clock.now()), found.cautions
        report.dangers += found.dangers
        after = after_the_hold(found, planned.replicas_after if planned else {})
        report.warnings += only_in_the_zone(after, found.minimums)
        report.overloads = overloads_if_left(found, after)
        _note_still_overloaded(run, report, [one for one in report.overloads if one.stays])
        report.cannot_help = health_reading.cannot_help(zone.name)
        if run.yes:
            document = describe_assessment(found, zone, report.overloads, in_full=False)  # the closing report is full
            if planned and planned.add_pods.changes:
                document.append(Styled("These counts leave out the pods that the hold has just added."))
            run.show("incident-forecast", f"Without {zone}", document)
        if planned:
            needed = {ref: before.get(ref.key, count) for ref, count in planned.replicas_now.items()}
            _note_left_short(run, list(left_short(found, after, needed)))
        if journal and hold and not journal.lock.lost:
            hold.forecast = _expected(found) if hold.forecast is None else hold.forecast
            try:
                health_reading.record(shifted=[zone.name])
            except ShiftbookError as error:
                report.warnings.append(f"The write-up will lack what is down now. {error}")
    report.dangers = list(dict.fromkeys(report.dangers))
    report.timeline += [TimelineEvent(f"Warned: {danger}") for danger in report.dangers]


def _note_left_short(run: Run, sentences: list[str]) -> None:
    for problem in sentences[:_MOST_NAMED]:
        run.result.note_problem(Exit.REFUSED, problem)
    if more := len(sentences[_MOST_NAMED:]):
        rest = f"{plural(more, 'other workload')} will serve with fewer pods too. See `{suggest('status')}`."
        run.result.note_problem(Exit.REFUSED, rest)


def _note_still_overloaded(run: Run, report: IncidentReport, overloads: list[Overload]) -> None:
    """Past a limit, the exit code says so. Many healthy workloads use more than their request, so that is a warning."""
    for one in overloads[:_MOST_NAMED]:
        if one.past_a_limit:
            run.result.note_problem(Exit.REFUSED, f"{one.detail} Give it more pods or CPU, or send it less traffic.")
        else:
            report.warnings.append(one.detail)
    if more := len(overloads[_MOST_NAMED:]):
        report.warnings.append(f"{plural(more, 'other workload')} will stay overloaded too. See `{suggest('status')}`.")


def _other_zones(health_reading: HealthReading, leaving: str) -> list[str]:
    return list(other_zones_in_trouble(leaving, health_reading.health([leaving]), health_reading.verdict.suspect))


def _expected(found: Assessment) -> list[Expected]:
    """Returns the forecast of the pods alone, since the write-up compares it with the pods that were seen."""
    outlooks = (replace(outlook, load=None) for outlook in found.outage.workloads.values() if outlook.desired)
    states = [(state_of(o, found.minimums.get(o.ref, 1)), o) for o in outlooks]
    expected = [
        Expected(str(o.ref), state.lower(), f"{o.surviving} of {o.desired} left, then {o.with_launches}")
        for state, o in states
        if state != "FINE"
    ]
    return sorted(expected, key=lambda one: one.state)[:_MOST_EXPECTED]
