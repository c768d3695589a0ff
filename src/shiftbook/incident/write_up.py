"""Gathers an incident's write-up as it ends."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial

from msgspec.structs import replace

from shiftbook import clock
from shiftbook.changes.comments import reason_in
from shiftbook.changes.journal import Journal
from shiftbook.changes.lock import lock_holder
from shiftbook.errors import NoGo, TimedOut
from shiftbook.incident.observing import Survey, longest_pause, note_written_up, read_observations, survey
from shiftbook.model.incident import Expiry, Hold, WriteUp
from shiftbook.model.kube import moment
from shiftbook.model.observations import AFTERMATH, Observations, Spell, Stretch
from shiftbook.plans.incident import EndPlan
from shiftbook.rules.audit import audit
from shiftbook.runtime.run import Run
from shiftbook.text import listing
from shiftbook.waiting import read_with_timeout, retrying, wait_until

_FOR_THE_LAST_PODS = 60  # seconds


def draft_write_up(run: Run, plan: EndPlan) -> WriteUp:
    """Returns what is known before the release, which stands if the run dies during it."""
    return replace(_from_observations(run, plan, read_observations(run.clients)), cut_short=True)


def write_up(run: Run, plan: EndPlan) -> WriteUp:
    _, hold = _holds(plan)[0]
    last, observations = _look_until_all_is_back(run, plan.zone.name)
    found = _from_observations(run, plan, observations)
    found.launches = _launches(last, min(found.onset.since, found.shifted) if found.onset else found.shifted)
    with suppress(TimedOut):
        seconds = run.settings.incident.forecast_budget * 3
        found.to_fix = read_with_timeout(seconds, "the audit", lambda: list(_to_fix(last, found.spells, hold)))
    note_written_up(run.clients)
    return found


def _holds(plan: EndPlan) -> list[tuple[Journal, Hold]]:
    """Returns the holds for the zone: the incident's own first, and otherwise the oldest."""
    journals = (plan.found.journals or [])[::-1]
    if not (held := [(j, j.hold) for j in journals if j.hold and j.hold.zone.id == plan.zone.id]):
        raise NoGo("No hold was found, so nothing was noted of the incident.")
    return sorted(held, key=lambda pair: pair[0].flow != "incident")


def _from_observations(run: Run, plan: EndPlan, observations: Observations) -> WriteUp:
    zone, held, ended = plan.zone, _holds(plan), clock.now()
    journal, hold = held[0]
    starts = [s.started for s in plan.found.ours if s.resource == plan.found.cluster] or [journal.started]
    shifted = min(*starts, *(one.started for one, _ in held))
    spells = [spell for spell in observations.current if (spell.until or ended) > shifted - AFTERMATH]
    of_the_zone = [spell for spell in spells if spell.key[:2] == ("zone", zone.name)]
    onset = _onset(of_the_zone, shifted)
    began = min(onset.since, shifted) if onset else shifted
    return WriteUp(
        cluster=run.clients.name,
        zone=zone,
        reason=hold.reason,
        who=next((approval.who for approval in journal.approvals if approval.approved), journal.owner),
        onset=onset,
        shifted=shifted,
        ended=ended,
        spells=[spell for spell in spells if spell.kind != "zone" and (spell.until or ended) >= began],
        unwatched=_unwatched(run, observations, began, ended),
        launches=None,
        forecast=hold.forecast,
        to_fix=[],
        expiries=_expiries(run, plan, of_the_zone, began, shifted),
    )


def _expiries(run: Run, plan: EndPlan, trouble: list[Spell], began: datetime, shifted: datetime) -> list[Expiry]:
    """ARC remembers them, so the write-up has them even if nobody was watching."""
    clients, found = run.clients, []
    ids, reasons = {shift.id for shift in plan.found.shifts}, {hold.reason for _, hold in _holds(plan)}
    for shift in retrying(partial(clients.arc.past_shifts, clients.arn), clients.timing.retry, retries=2):
        if not (shift.status == "EXPIRED" and shift.is_manual and shift.zone_id == plan.zone.id and shift.expires):
            continue
        if shift.expires >= began or shift.id in ids or str(shift) in reasons:  # `watch` gives its shift as the reason
            at = shift.expires
            was_unhealthy = any(one.since <= max(at, shifted) and (one.until or at) >= at for one in trouble)
            found.append(Expiry(at, reason_in(shift), was_unhealthy))
    return sorted(found, key=lambda expiry: expiry.at)


def _onset(spells: list[Spell], shifted: datetime) -> Spell | None:
    """A zone may flap. The spell that led to the shift is taken to last until the final recovery."""
    first = next(iter([spell for spell in spells if spell.since <= shifted][-1:] or spells), None)
    return first and replace(first, until=spells[-1].until)


def _look_until_all_is_back(run: Run, zone: str) -> tuple[Survey, Observations]:
    """A pod that waited for its volume can start only now."""
    looks: list[tuple[Survey, Observations]] = []

    def obstacle() -> str:
        look = survey(run.clients, zone)
        looks.append((look, observations := look.record(is_shifted=not looks)))
        waited = (s.name for s in observations.current if s.state == "down" and zone in s.sources and not s.until)
        return "" if look.accused else listing(waited)

    timing = run.settings.timing
    with suppress(TimedOut):
        wait_until("the last pods", obstacle, min(timing.rollout_timeout, _FOR_THE_LAST_PODS), timing.poll)
    if not looks:
        raise NoGo("What was seen of the incident could not be read from the cluster.")
    return looks[-1]


def _unwatched(run: Run, observations: Observations, began: datetime, ended: datetime) -> list[Stretch]:
    """With a watcher running, neither the pause since its last look nor a clock's error of a second is a gap."""
    gaps = observations.unwatched(began, ended)
    if not lock_holder(run.clients.kube, "watch"):
        return gaps
    looks = [until for since, until in observations.watched if since < until]
    is_current = looks and ended - looks[-1] < longest_pause(run.settings)
    return [(a, b) for a, b in gaps if b - a >= timedelta(seconds=1) and (not is_current or a < looks[-1])]


def _launches(look: Survey, since: datetime) -> dict[str, int] | None:
    if not look.evidence:
        return None
    made = ((node.zone, moment(node.metadata.creation_timestamp)) for node in look.evidence.objects.nodes)
    return dict(sorted(Counter(zone for zone, at in made if at and at >= since).items()))


def _to_fix(look: Survey, spells: list[Spell], hold: Hold) -> Iterator[tuple[str, str]]:
    if not look.evidence:
        return
    objects, zone = look.evidence.objects, hold.zone.name
    hurt = {spell.name for spell in spells} | {one.workload for one in hold.forecast or () if one.state == "down"}
    hurt |= {str(store.ref) for store in objects.data_stores or () if store.stops_without(zone)}
    for finding in audit(objects, look.evidence.settings, with_certainty=False).findings:
        if str(finding.subject) in hurt and (zone in finding.zones or not finding.zones):
            yield str(finding.subject), f"{finding.message} {finding.fix} ({finding.rule})"
