"""Past drills, from their records."""

from itertools import islice
from typing import Annotated

from cyclopts import Parameter, validators

from shiftbook.cli.options import FROM_SETTINGS, Format, Target
from shiftbook.errors import Exit
from shiftbook.runtime import console


def history(
    *,
    zone: Annotated[str | None, Parameter(help="Only this zone, by name or id.")] = None,
    last: Annotated[int, Parameter(help="How many drills. Default: 30.", validator=validators.Number(gte=1))] = 30,
    format: Format = "text",
    target: Target = FROM_SETTINGS,
) -> Exit:
    """Show how drills have gone, for each cluster and zone."""
    from shiftbook.clients.connection import cluster_name
    from shiftbook.clients.store import store_for
    from shiftbook.report.document import Styled
    from shiftbook.report.record import describe_history
    from shiftbook.runtime.history import newest_first

    settings = target.settings()
    if settings.fleet:
        cluster_name(settings)  # each cluster may have a store, and credentials for it, of its own
    store, wanted = store_for(settings), (zone or "").strip().lower()
    unreadable: list[str] = []
    everything = newest_first(store, settings.name, unreadable)
    chosen = (r for r in everything if not zone or (r.drill and wanted in (r.drill.zone.name, r.drill.zone.id)))
    records = list(islice(chosen, last))[::-1]
    document = describe_history(records) or [Styled(f"No such drill is on record in {store}.")]
    document += [Styled(problem, "yellow") for problem in unreadable]
    console.report({"schema": 1, "drills": records, "unreadable": unreadable}, document, format == "json")
    return Exit.REFUSED if unreadable else Exit.FINE
