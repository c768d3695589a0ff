"""Adds today's load and the observed peak to a snapshot. A source that fails leaves them unknown."""

from collections.abc import Sequence
from datetime import timedelta
from functools import partial

from shiftbook import clock
from shiftbook.changes.journal import Journal, read_journals
from shiftbook.clients.aws import Aws
from shiftbook.clients.connection import Clients
from shiftbook.clients.kube import Kube
from shiftbook.clients.load import add_cluster_usage, add_peak, add_usage, prometheus_of
from shiftbook.clients.peak import HISTORY
from shiftbook.clients.prometheus import Prometheus
from shiftbook.clients.store import store_for
from shiftbook.errors import ShiftbookError
from shiftbook.forecast.peak import PeakRequest
from shiftbook.load.disturbances import disturbances
from shiftbook.model.incident import WriteUp
from shiftbook.model.objects import Objects
from shiftbook.model.observations import Stretch
from shiftbook.model.snapshot import Snapshot
from shiftbook.records.names import ENDINGS, drill_names, write_up_names
from shiftbook.records.period import Period
from shiftbook.records.reading import read_newest_first
from shiftbook.runtime.result import Result
from shiftbook.runtime.run import Run, step
from shiftbook.settings import Settings
from shiftbook.waiting import outcomes, start_reading

_LONGEST_INCIDENT = timedelta(days=30)  # a record is named after its start
_MAY_BE_A_DRILL = "The records of drills and incidents could not all be read, so the observed peak may be one of them."


@step("Read the load")
def with_load(run: Run, snapshot: Snapshot, peak: Sequence[str] | None = None) -> Snapshot:
    add_load(snapshot, run.clients, peak)
    return snapshot


def add_load(objects: Objects, clients: Clients, peak: Sequence[str] | None = None) -> None:
    """Adds the usage, and the observed peak unless `peak`, the values of --peak, asks only for other sizes."""
    add_cluster_usage(objects, clients)
    if _wants_observed(peak):
        add_cluster_peak(objects, clients)


def add_cluster_peak(objects: Objects, clients: Clients) -> None:
    """Sets `objects.peak` or `why_no_peak`, where Prometheus is configured. Drills and incidents are left out."""
    was_asked = objects.peak or objects.why_no_peak  # two weeks of history are costly to query, so ask once
    if not was_asked and (prometheus := prometheus_of(clients)):
        add_peak(objects, prometheus, _left_out(objects, clients.settings, clients))


def add_load_to_files(objects: Objects, settings: Settings, peak: Sequence[str] | None = None) -> None:
    """Adds the load that the files lack, unless they may be of another cluster than the settings' Prometheus."""
    is_another = isinstance(objects, Snapshot) and settings.cluster not in (None, objects.cluster.name)
    if not (settings.fleet or is_another):
        add_load_without_eks(objects, None, settings, peak)


def add_load_without_eks(
    objects: Objects, kube: Kube | None, settings: Settings, peak: Sequence[str] | None = None
) -> None:
    """Adds the load that files or a kubeconfig context lack. The settings' Prometheus must be this cluster's."""
    prometheus = None
    if settings.prometheus.url:
        try:
            prometheus = Prometheus(settings.prometheus, Aws.of(settings) if settings.prometheus.sigv4 else None)
        except ShiftbookError as error:
            objects.why_no_peak = f"The requests to Prometheus cannot be signed. {error}"
            objects.notes.append(objects.why_no_peak)
    if not objects.usage:
        add_usage(objects, kube, prometheus, settings.timing.request_timeout)
    if prometheus and _wants_observed(peak) and not objects.peak:
        add_peak(objects, prometheus, _left_out(objects, settings, None))


def _wants_observed(peak: Sequence[str] | None) -> bool:
    return not peak or PeakRequest(peak).observed


def _left_out(objects: Objects, settings: Settings, clients: Clients | None) -> list[Stretch]:
    unreadable: list[str] = []
    records = start_reading(partial(_read_records, settings, clients.aws if clients else None, unreadable))
    journals = start_reading(lambda: read_journals(clients).readable if clients else list[Journal]())
    patience = settings.timing.request_timeout
    (stored,), (still_open,) = outcomes(patience, "records", [records]), outcomes(patience, "journals", [journals])
    is_whole = isinstance(stored, tuple) and isinstance(still_open, list) and not unreadable
    if not is_whole and _MAY_BE_A_DRILL not in objects.notes:
        objects.notes.append(_MAY_BE_A_DRILL)
    drills, incidents = stored if isinstance(stored, tuple) else ([], [])
    shifts = [*objects.past_shifts, *objects.shifts] if isinstance(objects, Snapshot) else []
    return disturbances(drills, incidents, shifts, still_open if isinstance(still_open, list) else [], clock.now())


def _read_records(settings: Settings, aws: Aws | None, unreadable: list[str]) -> tuple[list[Result], list[WriteUp]]:
    store, now = store_for(settings, aws), clock.now()
    names = store.names(f"{settings.name}/", ENDINGS) if settings.name else []
    of_drills, of_incidents = (Period(now - HISTORY - more, None, now) for more in (timedelta(1), _LONGEST_INCIDENT))
    return (
        list(read_newest_first(store, drill_names(names), Result, of_drills, unreadable)),
        list(read_newest_first(store, write_up_names(names), WriteUp, of_incidents, unreadable)),
    )
