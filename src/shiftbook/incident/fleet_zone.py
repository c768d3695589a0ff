"""Which clusters of a fleet an incident command with --all is for."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from shiftbook.changes.incident import incident_shifts
from shiftbook.changes.orphans import read_journals_and_marks
from shiftbook.clients.connection import Clients
from shiftbook.errors import ApiError, BadInput, ShiftbookError, describe_error
from shiftbook.model.aws import is_zone_id
from shiftbook.settings import Settings
from shiftbook.text import listing
from shiftbook.waiting import read_side_by_side, read_with_timeout, retrying

_LOOKUP_TIMEOUT = 5  # seconds


def zone_id_for(fleet: Mapping[str, Settings], name_or_id: str) -> str:
    """Returns the zone's id. A name must mean the same zone in each account, which AWS does not promise."""
    if is_zone_id(wanted := name_or_id.strip().lower()):
        return wanted
    reads = [partial(_id_in_account, settings, wanted) for settings in fleet.values()]
    answers = dict(zip(fleet, read_side_by_side(_LOOKUP_TIMEOUT, "EC2", reads), strict=True))
    clusters = defaultdict(list)  # by zone id
    for name, answer in answers.items():
        if answer and isinstance(answer, str):
            clusters[answer].append(name)
    meanings = [f"{zone_id} for {listing(names)}" for zone_id, names in sorted(clusters.items())]
    accounts = {fleet[name].account for names in clusters.values() for name in names} - {None}
    failed = {name: answer for name, answer in answers.items() if isinstance(answer, BaseException)}
    unknown = {name: error for name, error in failed.items() if fleet[name].account not in accounts}
    if len(meanings) > 1 or unknown:
        meanings += [f"unknown for {name} ({describe_error(error).rstrip('.')})" for name, error in unknown.items()]
        raise BadInput(
            f"Nothing was changed, because the name {wanted} is ambiguous. Zone names differ between AWS accounts, "
            f"and this one is {listing(meanings)}. Give the zone's id to --zone."
        )
    if not clusters:
        raise BadInput(f"No cluster of the fleet has a zone {name_or_id!r}.")
    return next(iter(clusters))


def _id_in_account(settings: Settings, name: str) -> str | None:
    if name in settings.zones or (settings.region and not name.startswith(settings.region)):
        return settings.zones.get(name)
    aws = Clients(settings).aws
    return aws.zone_ids().get(name) if name.startswith(aws.region) else None


def is_in_region(settings: Settings, zone_id: str, fleet: Mapping[str, Settings]) -> bool:
    """Tells whether the zone is in the cluster's Region. EC2 is asked only if the settings cannot tell."""
    neighbours = (other for other in fleet.values() if settings.region and other.region == settings.region)
    if stored := next((other.zones for other in (settings, *neighbours) if other.zones), None):
        return any(_region_code(one) == _region_code(zone_id) for one in stored.values())
    return zone_id in retrying(Clients(settings).aws.zone_ids, settings.timing.retry, retries=2).values()


def _region_code(zone_id: str) -> str:
    return zone_id.rpartition("-az")[0]


def why_not_to_start(clients: Clients, zone_id: str) -> str:
    """Says why the cluster needs no shift, or returns nothing. ARC refuses a zone that the cluster is not in."""
    with suppress(ShiftbookError):  # the shift itself then says what is wrong
        if zone_id not in clients.settings.zones.values():
            known = read_with_timeout(_LOOKUP_TIMEOUT, "ARC", lambda: clients.arc.resource(clients.arn))
            if known and known.zone_ids and zone_id not in known.zone_ids:
                return f"The cluster is not in {zone_id}."
    return ""


def why_no_incident(clients: Clients, zone_id: str) -> str:
    """Says why the command skips the cluster. Returns nothing if the cluster has an incident, or may have one."""
    try:
        zones = {shift.zone_id for shift in retrying(partial(incident_shifts, clients), clients.timing.retry, 2)}
    except ApiError:
        return ""
    if not zones:  # its shift may have expired
        try:
            clients.reach_kubernetes()
            journals = retrying(partial(read_journals_and_marks, clients), clients.timing.retry, retries=2)
        except ShiftbookError:
            return ""
        if journals.unreadable:
            return ""
        zones = {journal.hold.zone.id for journal in journals.holds if journal.hold}
    if not zones:
        return "The cluster has no incident."
    return f"Its incident is on {listing(sorted(zones))}." if zone_id and zone_id not in zones else ""
